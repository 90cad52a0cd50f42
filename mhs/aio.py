"""The client for asyncio."""

from mhs.client.aio import Client, Reply, connect, embedded

__all__ = ["Client", "Reply", "connect", "embedded"]
