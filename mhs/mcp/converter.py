"""Bodies are converted in worker processes, so that no page can stall or end the server.

The parsers are C code. On a hostile page they may take quadratic time, fill memory or crash.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
from anyio import to_process

from mhs.errors import TransferError
from mhs.mcp.worker import Bounds, Converted, convert

_WORKERS = 8
_WORKERS_FOR_A_CALL = 2  # so one bad page delays no other, and one bad batch no other call
_USUAL_WORKERS = 2
_WORKER_START = 0.2  # seconds, roughly; most pages take a hundredth of that
_LONGEST_WAIT = 20  # seconds, for a worker


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Killing a worker may reap it before asyncio does, which then warns that it has no status.

    Nobody reads that status, and the warning would look like a fault in the client's log.
    """
    return "will report returncode 255" not in str(record.msg)


logging.getLogger("asyncio").addFilter(_is_worth_logging)


class Converter:
    def __init__(self, bounds: Bounds) -> None:
        self._bounds = bounds
        self._workers = anyio.Semaphore(_WORKERS)
        self._usual_workers = anyio.Semaphore(_USUAL_WORKERS)
        # anyio's own limit is the number of CPUs, which two bad pages might use up.
        self._no_further_limit = anyio.CapacityLimiter(_WORKERS)

    def new_share(self) -> anyio.Semaphore:
        """The workers that one call may use at once."""
        return anyio.Semaphore(_WORKERS_FOR_A_CALL)

    async def warm_up(self) -> None:
        """Start a worker, so that the first call needn't wait for one."""
        await self.convert(b"<p>", "text/html", "http://localhost/", False, self.new_share())

    async def convert(
        self, body: bytes, content_type: str, url: str, raw: bool, share: anyio.Semaphore
    ) -> Converted:
        """Raises TransferError."""
        bounds = self._bounds
        with anyio.move_on_after(_LONGEST_WAIT):
            async with share, self._worker():
                # Shielded, since anyio loses a worker that is cancelled while it starts. The
                # worker ends itself when its time is up.
                with anyio.CancelScope(shield=True):
                    try:
                        return await to_process.run_sync(
                            convert,
                            *(body, content_type, url, raw, bounds),
                            limiter=self._no_further_limit,
                        )
                    except (anyio.BrokenWorkerProcess, MemoryError, RecursionError):
                        limits = f"{bounds.seconds:g} s and {bounds.memory >> 20} MiB"
                        message = f"the page couldn't be converted within {limits}"
                        raise TransferError("conversion", message) from None
                    except Exception as error:  # a parser's fault costs only this page
                        message = f"the page couldn't be converted: {error!r}"
                        raise TransferError("conversion", message) from None
        raise TransferError("busy", "other pages kept all converters busy")

    @asynccontextmanager
    async def _worker(self) -> AsyncIterator[None]:
        """The right to use one. A further one starts only if waiting would take longer."""
        async with AsyncExitStack() as held:
            with anyio.move_on_after(_WORKER_START):
                await held.enter_async_context(self._usual_workers)
            await held.enter_async_context(self._workers)
            yield
