"""One client's door to the engine: its transfers, its turn in the queue, its cookies."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mhs.engine.curl.cookies import Jar
from mhs.engine.engine import Engine
from mhs.engine.plan import make_plan
from mhs.engine.queue import Share
from mhs.engine.race import Race
from mhs.engine.transfer import OnDone, Stream, Transfer
from mhs.errors import FAILURES, TransferError
from mhs.net.loop import Timer
from mhs.request import NO_OPTIONS, Options, Request, with_defaults
from mhs.result import Progress, failed

Job = Transfer | Race
OnProgress = Callable[[Any, Progress], None]

_PROGRESS_EVERY = 0.25
# However full the instance is, each client may use this much for its requests.
_ALLOWANCE = 256 * 1024


class Channel:
    def __init__(self, engine: Engine, on_error: Callable[[Exception], None]) -> None:
        """`on_error` is told when one of this client's callbacks raises."""
        self._engine = engine
        self._on_error = on_error
        self._limits = engine.config.limits
        self._share = Share()
        self._transfers: set[Transfer] = set()
        self._stalled: dict[Transfer, None] = {}  # their data waits for the client to read
        self._watched: dict[Job, OnProgress] = {}
        self._ticker: Timer | None = None
        self._jar: Jar | None = None
        self._options = NO_OPTIONS
        self._plan = make_plan(NO_OPTIONS, engine.config)
        self._held = 0
        self._weight = 0
        self._reserved = 0
        self._closed = False

    def fetch(
        self,
        request: str | Request,
        on_done: OnDone,
        tag: Any = None,
        options: Options = NO_OPTIONS,
        stream: Stream | None = None,
    ) -> Transfer:
        """Start a transfer. `on_done` is called later, even for a request that fails at once."""
        if not isinstance(request, str):
            options = with_defaults(request, options)
            request = request.url
        engine = self._engine
        transfer = Transfer(self, request, on_done, tag, stream)
        if self._closed:
            return transfer
        self._transfers.add(transfer)
        engine.pages += 1
        weight = len(request)
        try:
            if options is not self._options:
                self._plan = make_plan(options, engine.config)
                self._options = options
            transfer.plan = plan = self._plan
            if weight > self._limits.max_line:
                raise TransferError(
                    "too_large", f"the URL exceeds max_line ({self._limits.max_line})"
                )
            weight += plan.weight
            engine.submit(transfer)
        except TransferError as error:
            transfer.result = failed(request, error.name, str(error))
            transfer.code = FAILURES[error.name].code
            engine.loop.call_soon(partial(engine.finish, transfer, transfer.result))
        transfer.weight = weight
        self._weight += weight
        engine.weight += weight
        return transfer

    def first(
        self,
        requests: Sequence[str | Request],
        on_done: OnDone,
        tag: Any = None,
        options: Options = NO_OPTIONS,
        hedge: float | None = None,
    ) -> Race:
        """Race mirrors. `on_done` gets the first success, or the last failure."""
        return Race(self, requests, on_done, tag, options, hedge)

    def watch(self, job: Job, on_progress: OnProgress) -> None:
        """Call `on_progress(tag, progress)` four times a second until the job ends."""
        self._watched[job] = on_progress
        if not self._ticker:
            self._ticker = self._engine.loop.call_later(_PROGRESS_EVERY, self._tick)

    @property
    def full(self) -> bool:
        """Whether this client has all the pages that the limits allow. Start no more if so."""
        if len(self._transfers) + self._held >= self._limits.max_pages:
            return True
        return self._weight > _ALLOWANCE and self._engine.weight > self._limits.max_memory

    def limit_per_origin(self, count: int) -> None:
        """Run at most `count` of this client's transfers at once for each origin. 0: any number."""
        self._share.per_lane = count

    def forget_cookies(self) -> None:
        """Give later transfers an empty cookie jar."""
        self._jar = None

    def hold(self, pages: int, size: int) -> None:
        """Count finished pages that are kept for the client, or with negatives, let them go."""
        if not self._closed:
            self._held += pages
            self._engine.pages += pages
            self._weight += size
            self._engine.weight += size

    def reserve(self, size: int) -> bool:
        """Declare that `size` bytes of unfinished input are buffered. False: there is no room."""
        engine, growth = self._engine, size - self._reserved
        if growth > 0 and size > _ALLOWANCE and engine.weight + growth > self._limits.max_memory:
            return False
        if not self._closed:
            engine.weight += growth
            self._reserved = size
        return True

    def _tick(self) -> None:
        try:
            for job, on_progress in list(self._watched.items()):
                if job in self._watched and not self._share.paused:
                    on_progress(job.tag, job.progress())
        except Exception as error:
            self._on_error(error)
        self._ticker = None
        if self._watched:
            self._ticker = self._engine.loop.call_later(_PROGRESS_EVERY, self._tick)

    def _cookies(self) -> Jar:
        if self._jar is None:
            self._jar = Jar()
        return self._jar

    def _remove(self, transfer: Transfer) -> bool:
        """Close a transfer's books. False if that has been done."""
        if transfer not in self._transfers:
            return False
        self._transfers.remove(transfer)
        engine = self._engine
        engine.pages -= 1
        engine.weight -= transfer.weight
        self._weight -= transfer.weight
        if transfer.timer:
            engine.watchdog.disarm(transfer)
        if self._watched or self._stalled:
            self._watched.pop(transfer, None)
            self._stalled.pop(transfer, None)
        return True

    def _set_paused(self, paused: bool) -> None:
        """While the client doesn't read, nothing of its own starts, and its streams stop."""
        self._share.paused = paused
        if not paused:
            self._engine.queue.resume(self._share)
            for transfer in self._stalled:
                if transfer.handle:
                    transfer.handle.flag()
            self._stalled.clear()
            self._engine.multi.touch()

    def _close(self) -> None:
        self._watched.clear()
        for transfer in list(self._transfers):
            transfer.cancel()
        self.reserve(0)
        self.hold(-self._held, -self._weight)
        self._closed = True
