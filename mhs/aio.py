"""The client for asyncio."""

from mhs.client.aio import Client, Queue, Reply, connect, embedded

__all__ = ["Client", "Queue", "Reply", "connect", "embedded"]
