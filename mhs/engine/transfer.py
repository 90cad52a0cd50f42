"""One request on its way through the engine, over all its attempts and hops."""

from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING, Any, Protocol

from mhs.engine.body import meter
from mhs.engine.body.store import Body
from mhs.engine.plan import Plan
from mhs.hops import HopRequest
from mhs.net.loop import Timer
from mhs.result import Progress, Result

if TYPE_CHECKING:
    from mhs.engine.channel import Channel
    from mhs.engine.curl.handle import Handle
    from mhs.engine.queue import Lane

# Called once with the tag, the result, and the body if it was held rather than streamed.
OnDone = Callable[[Any, Result, Body | None], None]


class Stream(Protocol):
    """Takes a large body as it arrives. What is left at the end is the result's `body`."""

    def begin(self, tag: Any, head: Result) -> None:
        """A body starts. If one had started before, it is void: this is a retry."""

    def chunk(self, tag: Any, data: bytes) -> None: ...


class Transfer:
    __slots__ = (
        "attempts",
        "body",
        "channel",
        "code",
        "detour",
        "handle",
        "lane",
        "on_done",
        "plan",
        "queued_at",
        "result",
        "shape",
        "started",
        "stream",
        "streamed",
        "submitted",
        "tag",
        "target",
        "timer",
        "url",
        "weight",
    )

    plan: Plan
    shape: HopRequest  # of the present hop
    target: str  # likewise
    weight: int  # bytes of memory that the request takes

    def __init__(
        self, channel: "Channel", url: str, on_done: OnDone, tag: Any, stream: Stream | None
    ) -> None:
        self.channel = channel
        self.url = url
        self.on_done = on_done
        self.tag = tag
        self.stream = stream
        self.submitted = self.queued_at = monotonic()
        self.code = 0  # after a failure, the nearest libcurl code
        self.started = 0.0
        self.attempts = 1
        self.streamed = 0  # the last attempt whose body began in the stream
        self.detour: tuple[int, float] | None = None  # redirects in this attempt, and their time
        self.lane: Lane | None = None
        self.handle: Handle | None = None
        self.timer: Timer | None = None
        self.body: Body | None = None
        self.result: Result | None = None

    def cancel(self) -> None:
        """Stop it. Its `on_done` isn't called after this."""
        self.channel._engine.cancel(self)

    def progress(self) -> Progress:
        return self.handle.progress() if self.handle else Progress("queued", 0, None, 0)

    def trend(self) -> str:
        """Whether the rate is increasing, constant or decreasing."""
        return meter.trend(self.handle.history(), monotonic()) if self.handle else "constant"

    def head(self) -> Result | None:
        """The status and headers so far, once they are complete."""
        return self.handle.head(self) if self.handle else None
