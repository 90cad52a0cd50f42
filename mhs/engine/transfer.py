"""The engine's records: a request on its way, and the client that it belongs to."""

from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple, Protocol

from mhs.engine.account import ClientAccount
from mhs.engine.plan import Plan
from mhs.engine.queue_records import ClientAndHost, ClientQueue, OriginQueue
from mhs.engine.rules.base import Recorder, Witness
from mhs.http.hops import HopRequest
from mhs.http.streamed_body import StreamedBody
from mhs.http.urls import Origin
from mhs.net.loop import Timer
from mhs.result import Progress, RedirectResponse, Result
from mhs.sink import Sink


class Control(Protocol):
    """The engine, as far as a transfer's owner can reach it through the transfer."""

    def cancel(self, transfer: "Transfer") -> None: ...

    def set_transfer_paused(self, transfer: "Transfer", paused: bool) -> None: ...

    def progress(self, transfer: "Transfer") -> Progress: ...

    def trend(self, transfer: "Transfer") -> str: ...

    def head(self, transfer: "Transfer") -> Result | None: ...


class ClientState:
    __slots__ = ("account", "closed", "control", "on_error", "queue", "transfers", "watched")

    def __init__(
        self, control: Control, account: ClientAccount, on_error: Callable[[Exception], None]
    ) -> None:
        self.control = control
        self.account = account
        self.on_error = on_error  # told when one of this client's callbacks raises
        self.queue = ClientQueue()
        self.transfers: set[Transfer] = set()  # that owe their result
        self.watched: dict[Any, Callable[[Any, Progress], None]] = {}  # by transfer or race
        self.closed = False


class RuleWait(Protocol):
    """A hop that has yet to get past the rules."""

    @property
    def waits_for(self) -> str: ...

    def cancel(self) -> None: ...


class Lookup(NamedTuple):
    """The lookup that was made for a hop. Times are the engine's clock's."""

    began: float
    ended: float | None = None


class Excuses(NamedTuple):
    """The attempts that a host refused for overload, which don't count against `retries`."""

    attempts: int = 0
    answers: int = 0  # that the host had given at the latest of them


_NO_EXCUSES = Excuses()


class Transfer:
    """One request, over all its attempts and hops. The engine alone writes to it."""

    __slots__ = (
        "attempts",
        "client",
        "code",
        "excuses",
        "holds_body",
        "lookup",
        "on_done",
        "origin",
        "paused",
        "plan",
        "queue",
        "queued_at",
        "recorder",
        "redirects",
        "request",
        "request_bytes",
        "result",
        "rule_check",
        "seconds_spent",
        "sink",
        "started",
        "streamed_attempt",
        "submitted",
        "tag",
        "target",
        "timer",
        "upload",
        "url",
        "witness",
    )

    plan: Plan
    request_bytes: int  # of memory
    # The present hop:
    target: str
    origin: Origin
    request: HopRequest

    def __init__(
        self,
        client: ClientState,
        url: str,
        on_done: Callable[..., None],
        tag: Any,
        sink: Sink | None,
    ) -> None:
        self.client = client
        self.url = url
        self.on_done = on_done
        self.tag = tag
        self.sink = sink
        self.holds_body = sink is None  # then the engine makes a sink of its own, when needed
        self.upload: StreamedBody | None = None
        self.paused = False
        self.submitted = self.queued_at = monotonic()
        self.started = 0.0
        self.attempts = 1
        self.excuses = _NO_EXCUSES
        self.streamed_attempt = 0  # the last one whose body began in the sink
        self.redirects: tuple[RedirectResponse, ...] = ()  # in this attempt
        self.seconds_spent = 0.0  # by this attempt's earlier hops
        self.lookup: Lookup | None = None
        self.rule_check: RuleWait | None = None
        self.recorder: Recorder | None = None
        self.witness: Witness | None = None
        self.queue: OriginQueue | None = None  # while it waits there or runs
        self.timer: Timer | None = None
        self.code = 0  # after a failure, the nearest libcurl code
        self.result: Result | None = None

    @property
    def host(self) -> str:
        """That of the present hop. Empty if the request was refused before its first."""
        return self.origin.host if hasattr(self, "origin") else ""

    @property
    def whose(self) -> ClientAndHost:
        """What the present hop is counted under."""
        return self.client.queue.identity, self.host

    @property
    def lookup_seconds(self) -> float:
        """What the present hop's lookup took."""
        lookup = self.lookup
        return lookup.ended - lookup.began if lookup and lookup.ended else 0.0

    def cancel(self) -> None:
        """Stop it. Its `on_done` isn't called after this."""
        self.client.control.cancel(self)

    def pause(self) -> None:
        """Give its sink no more until `resume`. The origin is slowed down meanwhile."""
        self.client.control.set_transfer_paused(self, True)

    def resume(self) -> None:
        self.client.control.set_transfer_paused(self, False)

    def progress(self) -> Progress:
        return self.client.control.progress(self)

    def trend(self) -> str:
        """Whether the rate is increasing, constant or decreasing."""
        return self.client.control.trend(self)

    def head(self) -> Result | None:
        """The status and headers so far, once they are complete."""
        return self.client.control.head(self)
