"""The client for asyncio."""

from mhs.client.aio import Client, connect, embedded

__all__ = ["Client", "connect", "embedded"]
