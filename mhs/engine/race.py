"""Several mirrors of one page: the first success wins, and the others are cancelled."""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

from mhs.engine.body.store import Body
from mhs.engine.engine import Engine
from mhs.engine.transfer import ClientState, Transfer
from mhs.net.loop import Timer
from mhs.request import Request, check_race
from mhs.result import Progress, Result

_CAUSES_SHOWN = 8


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
        self._timer: Timer | None = None
        # Mirrors that wait for their turn take memory too.
        self._request_bytes = sum(map(_size_of, requests)) if hedge else 0
        client.account.add(0, self._request_bytes)
        for _ in range(1 if hedge else len(requests)):
            self._start_next()

    def cancel(self) -> None:
        """Stop all mirrors. `on_done` isn't called after this."""
        if self._timer:
            self._timer.cancel()
        while self._running:
            self._running.popitem()[1].cancel()
        self._client.watched.pop(self, None)
        self._client.account.add(0, -self._request_bytes)
        self._request_bytes = 0

    def progress(self) -> Progress:
        """That of the mirror that has got furthest."""
        snapshots = (transfer.progress() for transfer in self._running.values())
        return max(snapshots, key=lambda p: p.received, default=Progress("queued", 0, None, 0))

    def _start_next(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._client.closed:
            return
        index, engine = self._next, self._engine
        self._next += 1
        transfer = self._fetch(self._requests[index], self._done, index)
        self._running[index] = transfer
        engine.count_deadline_from(transfer, self._begun)
        if self._hedge and self._next < len(self._requests):
            self._timer = engine.loop.call_later(self._hedge, self._start_next)

    def _done(self, index: int, result: Result, body: Body | None) -> None:
        del self._running[index]
        if result.error:
            self._causes.append(f"mirror {index}: {result.message}")
            if self._next < len(self._requests):
                self._start_next()
            if self._running:
                return
            if len(self._requests) > 1:
                result.message = "every mirror failed; " + "; ".join(self._causes[:_CAUSES_SHOWN])
        self.cancel()
        result.facts = result.facts._replace(mirror=index, total=(monotonic() - self._begun) * 1e6)
        self._on_done(self.tag, result, body)


def _size_of(request: str | Request) -> int:
    if isinstance(request, str):
        return len(request)
    return len(request.url) + len(request.body or b"") + len(str(request.headers))
