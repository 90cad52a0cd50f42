"""Sharing the bounded workers out among the calls that have bodies to convert."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

import anyio

from mhs.content.markdown import MarkdownOptions, PageText
from mhs.content.reading import FetchedBody, Reading, Wanted, read_part
from mhs.content.workers import WorkBounds, WorkerPool
from mhs.errors import TransferError

_WORKERS = 8
_WORKERS_FOR_A_CALL = 2  # so one bad page delays no other, and one bad batch no other call
_USUAL_WORKERS = 2
_WORKER_START = 0.2  # seconds, roughly; most pages take a hundredth of that
_LONGEST_WAIT = 20  # seconds, for a worker
_BOUNDS = WorkBounds(seconds=10)
_CHARACTERS = 5_000_000  # absolute links can make the text far larger than the body

T = TypeVar("T")


class Converter:
    def __init__(self, bounds: WorkBounds = _BOUNDS, characters: int = _CHARACTERS) -> None:
        self._pool = WorkerPool(_WORKERS, bounds)
        self._characters = characters
        self._workers = anyio.Semaphore(_WORKERS)
        self._usual_workers = anyio.Semaphore(_USUAL_WORKERS)

    def close(self) -> None:
        self._pool.close()

    def new_share(self) -> anyio.Semaphore:
        """The workers that one call may use at once."""
        return anyio.Semaphore(_WORKERS_FOR_A_CALL)

    async def warm_up(self) -> None:
        """Start a worker, so that the first call needn't wait for one."""
        page = FetchedBody(b"<p>", "text/html", "http://localhost/")
        await self.read(page, Wanted(), {}, self.new_share())

    async def read(
        self,
        fetched: FetchedBody,
        wanted: Wanted,
        known: dict[MarkdownOptions, PageText],
        share: anyio.Semaphore,
    ) -> Reading:
        """As `read_part` does. Raises TransferError."""
        arguments = fetched, wanted, dict(known), self._characters
        if wanted.options in known and not wanted.needs_layout:
            return read_part(*arguments)  # there is nothing to parse
        return await self.in_worker(share, read_part, *arguments)

    async def in_worker(
        self, share: anyio.Semaphore, function: Callable[..., T], *arguments: Any
    ) -> T:
        """Raises TransferError."""
        with anyio.move_on_after(_LONGEST_WAIT) as wait:
            async with share, self._worker():
                wait.deadline = float("inf")  # the worker has a bound of its own
                work = self._pool.submit(function, *arguments)
                return await asyncio.wrap_future(work)
        raise TransferError("busy", "other pages kept all converters busy")

    @asynccontextmanager
    async def _worker(self) -> AsyncIterator[None]:
        """The right to use one. A further one starts only if waiting would take longer."""
        async with AsyncExitStack() as held:
            with anyio.move_on_after(_WORKER_START):
                await held.enter_async_context(self._usual_workers)
            await held.enter_async_context(self._workers)
            yield
