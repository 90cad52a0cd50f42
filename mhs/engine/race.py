"""Several mirrors of one page: the first success wins, and the others are cancelled."""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

from mhs.engine.body.store import Body
from mhs.engine.engine import Engine
from mhs.engine.sizes import TRANSFER_BYTES, header_text, size_of
from mhs.engine.transfer import ClientState, Transfer
from mhs.net.backlog import Steps
from mhs.net.loop import Timer
from mhs.request import Options, Request, check_race, why_not_the_page, with_defaults
from mhs.result import Progress, Result

_CAUSES_SHOWN = 8
_MIRRORS_IN_A_STEP = 8
_CANCELS_IN_A_STEP = 16


def cancel_in_steps(transfers: list[Transfer]) -> Steps:
    """Empties the list from its end, so that a freed slot seldom goes to one of the others."""
    while transfers:
        transfers.pop().cancel()
        if transfers and len(transfers) % _CANCELS_IN_A_STEP == 0:
            yield


class Race:
    """Bodies are held until the race is decided: the first to begin may yet be cut off."""

    def __init__(
        self,
        engine: Engine,
        client: ClientState,
        fetch: Callable[..., Transfer],
        requests: Sequence[str | Request],
        on_done: Callable[[Any, Result, Body | None], None],
        tag: Any,
        options: Options,
        hedge: float | None,
    ) -> None:
        check_race(requests, hedge)
        self.tag = tag
        self._engine = engine
        self._client = client
        self._fetch = fetch
        self._requests = requests
        self._on_done = on_done
        self._hedge = hedge
        self._begun = monotonic()
        self._next = 0
        self._running: dict[int, Transfer] = {}
        self._causes: list[str] = []
        self._second_best: tuple[int, Result, Body | None] | None = None
        self._timer: Timer | None = None
        self._options = options
        self._over = False
        self._cancelled = False
        # A mirror that is yet to start counts as if it had, since nothing holds it back later.
        self._bytes_per_start = TRANSFER_BYTES + header_text(options)
        self._counted_bytes = 0
        self._count(sum(map(size_of, requests)) + len(requests) * self._bytes_per_start)
        if hedge:
            self._start_next()
        else:
            engine.backlog.run(self._start_all())

    def cancel(self) -> None:
        """Stop all mirrors. `on_done` isn't called after this."""
        self._cancelled = True
        self._engine.backlog.run(self._stop())

    def _count(self, size: int) -> None:
        self._counted_bytes += size
        self._client.account.add(0, size)

    def _stop(self) -> Steps:
        self._over = True
        if self._timer:
            self._timer.cancel()
        self._client.watched.pop(self, None)
        self._count(-self._counted_bytes)
        running, self._running = self._running, {}
        return cancel_in_steps(list(running.values()))

    def pause(self) -> None:
        """Nothing to do: a race's body is held until it is whole."""

    def resume(self) -> None:
        """Likewise."""

    def progress(self) -> Progress:
        """That of the mirror that has got furthest."""
        snapshots = (transfer.progress() for transfer in self._running.values())
        return max(snapshots, key=lambda p: p.received, default=Progress("queued", 0, None, 0))

    def _start_all(self) -> Steps:
        while self._next < len(self._requests) and not (self._over or self._client.closed):
            self._start_next()
            if self._next % _MIRRORS_IN_A_STEP == 0:
                yield

    def _start_next(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._client.closed:
            return
        index, engine = self._next, self._engine
        self._next += 1
        self._count(-self._bytes_per_start)
        transfer = self._fetch(self._requests[index], self._done, index, self._options)
        self._running[index] = transfer
        engine.count_deadline_from(transfer, self._begun)
        if self._hedge and self._next < len(self._requests):
            self._timer = engine.loop.call_later(self._hedge, self._start_next)

    def _done(self, index: int, result: Result, body: Body | None) -> None:
        if self._over:  # a loser, which was still to be cancelled
            return
        del self._running[index]
        # An answer such as a firewall's 202 comes quickly, and must not beat a mirror's page.
        if result.error or self._lacks_the_page(index, result):
            if not result.error:
                self._second_best = self._second_best or (index, result, body)
            elif len(self._causes) < _CAUSES_SHOWN:
                self._causes.append(f"mirror {index}: {result.message}")
            if self._next < len(self._requests):
                if self._hedge:
                    self._start_next()
                return
            if self._running:
                return
            if self._second_best:
                index, result, body = self._second_best
            elif len(self._requests) > 1:
                result.message = "every mirror failed; " + "; ".join(self._causes)
        result.facts = result.facts._replace(mirror=index, total=(monotonic() - self._begun) * 1e6)
        self._engine.backlog.run(self._conclude(result, body))

    def _lacks_the_page(self, index: int, result: Result) -> bool:
        request, options = self._requests[index], self._options
        if isinstance(request, Request):
            options = with_defaults(request, options)
        return bool(why_not_the_page(result.head, options))

    def _conclude(self, result: Result, body: Body | None) -> Steps:
        # The losers go first: an embedded engine may stand still once its owner has the result.
        yield from self._stop()
        if not (self._cancelled or self._client.closed):
            try:
                self._on_done(self.tag, result, body)
            except Exception as error:
                self._client.on_error(error)
