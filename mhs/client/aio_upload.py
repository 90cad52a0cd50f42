"""Reading a streamed request body under asyncio, in a task of its own."""

import asyncio
from collections.abc import Callable

from mhs.client.upload import BodyFeed


def start_feeding(feed: BodyFeed, kick: Callable[[], None]) -> "asyncio.Task[None]":
    """`kick` gives the back end a turn. The task ends when the feed is over."""
    has_room = asyncio.Event()
    awaited = feed.source.awaited_pieces() if feed.source.is_awaitable else None

    async def read() -> bytes | Exception | None:
        if not awaited:
            return await asyncio.to_thread(feed.read)
        try:
            return await anext(awaited, None)
        except Exception as error:
            return error

    async def run() -> None:
        try:
            while not feed.is_over:
                if feed.room > 0:
                    feed.pass_on(await read())
                    kick()
                    await asyncio.sleep(0)  # a source need never wait
                else:
                    has_room.clear()
                    await has_room.wait()
        except asyncio.CancelledError:
            # Unless the feed is over, it came from the source, and the request must not hang.
            feed.pass_on(RuntimeError("it was cancelled"))
            kick()
            raise

    task = asyncio.create_task(run())
    feed.on_change = lambda: task.cancel() if feed.is_over else has_room.set()
    return task
