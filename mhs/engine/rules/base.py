"""The contract between the engine and a rule. A rule sees plain values, and answers with one.

`before` is asked as a hop is about to be queued, and `after` when it has ended. The engine asks a
plan's rules in order, and acts on the first answer that isn't None or Proceed.
"""

from collections.abc import Callable
from typing import ClassVar, NamedTuple, Protocol

from mhs.engine.clock import Clock
from mhs.errors import BROKEN_BODY
from mhs.http import heads
from mhs.http.hops import HopFailure, HopRequest, Redirect
from mhs.http.urls import Origin
from mhs.limits.single_flight import SingleFlight
from mhs.net.loop import Loop
from mhs.net.threads import Threads
from mhs.request import Options
from mhs.result import Result


class Hop(NamedTuple):
    url: str
    origin: Origin
    request: HopRequest
    attempt: int  # from 1, without those that an overloaded host has refused
    redirects: int  # so far in this attempt
    seconds_left: float  # until the deadline; infinite without one


class HopReply(NamedTuple):
    """How a hop ended."""

    status: int  # 0 if no response came
    head: bytes
    failure: HopFailure | None
    retry_after: float = 0  # seconds for which its host is paused because of it
    is_answer: bool = False  # a rule gave it, and would give the same again

    @property
    def body_is_broken(self) -> bool:
        """Whether the whole head came, and only the server's body failed."""
        failure = self.failure
        return bool(failure and failure.name in BROKEN_BODY and not heads.defect(self.head))


class Parked(NamedTuple):
    """The hop waits, with no slot, until the rule calls `resume` on its control."""

    on_cancel: Callable[[], None]  # called if the request ends before the rule has decided
    reason: str  # what it waits for, for the message of a deadline


class StoredBody(Protocol):
    """A body in a file."""

    size: int

    def open(self) -> bool:
        """Called in a thread. False if it is gone or damaged: the rules are then asked anew."""

    def read(self, most: int) -> bytes:
        """May raise OSError or TransferError."""

    def close(self) -> None: ...


class Answer(NamedTuple):
    """A response that needs no transfer, and so takes no slot at its host."""

    head: bytes
    body: bytes | StoredBody  # as it was sent, so perhaps compressed
    source: str | None = None  # for `Result.cache`


class Retry(NamedTuple):
    """Another attempt, from the request's first URL."""

    delay: float


class Resend(NamedTuple):
    """The same hop once more, at the front of the queue. It counts as no attempt or redirect."""

    request: HopRequest


class Contact(NamedTuple):
    """How a hop has reached its origin."""

    addresses: tuple[str, ...]  # that the guard has judged
    cookies: str | None  # as they were sent, if it has a jar, which may have changed since
    seconds: float  # from its start to its head


class Recorder(Protocol):
    """Sees one hop's response as it arrives, and may put another in its place."""

    asked: HopRequest  # what the client has asked for, and a further hop starts from
    sent: HopRequest  # what this hop sends

    def begin(self, head: bytes, contact: Contact) -> bool:
        """Whether the client may be shown this response. It can be called more than once."""

    def write(self, data: bytes) -> None:
        """A piece of the body as it was sent."""

    def end(self, reply: HopReply) -> Answer | Resend | None:
        """What stands in for the reply. An Answer does so unless a rule gives another hop."""

    def abandon(self) -> None:
        """The hop is given up, and `end` won't be called."""


class Witness(Protocol):
    """Sees what becomes of one hop, whoever answers it, and changes nothing.

    One of `end`, `pass_on` and `cancel` is called last, unless the hop is cancelled as it waits.
    """

    @property
    def size(self) -> int:
        """How much has been written to it."""

    def write(self, data: bytes) -> None:
        """A piece of the body as it was sent."""

    def start_over(self) -> None:
        """The hop is sent again."""

    def end(self, reply: HopReply, is_retried: bool) -> None: ...

    def pass_on(self, answer: Answer) -> Answer:
        """The client is to get a rule's answer. It gets the one returned, with the same bytes."""

    def cancel(self, head: bytes) -> None:
        """The client has given up, perhaps before a head came."""


class Proceed(NamedTuple):
    """The hop may go, on these terms."""

    crawl_delay: float = 0
    recorder: Recorder | None = None


Verdict = Proceed | Parked | Answer | HopFailure | None
Decision = Callable[[], Verdict]
NextStep = Redirect | Resend | Retry | HopFailure | None  # what `after` answers


class HopControl(Protocol):
    """What a rule can do with a hop that it has been asked about."""

    seconds_spent: float  # of the attempt's `timeout`. A rule may add to it.

    @property
    def is_queued(self) -> bool:
        """Whether it waits for a slot at its host."""

    def resume(self, decide: Decision) -> None:
        """End a parked hop's wait. At its next turn, `decide` gives this rule's verdict."""

    def hurry(self) -> bool:
        """Put it ahead of its client's other hops. False if its own client holds it up."""

    def set_witness(self, make: Callable[[], Witness]) -> None:
        """A hop that is sent again keeps the witness that it has."""


class Fetch(Protocol):
    def __call__(
        self,
        url: str,
        request: HopRequest,
        options: Options,
        on_done: Callable[[Result], None],
        most: int = ...,
    ) -> Callable[[], None]:
        """Make a request of the engine's own. Gives the function that cancels it."""


class Services(NamedTuple):
    """What the engine lends to its rules."""

    loop: Loop
    clock: Clock
    threads: Threads
    flights: SingleFlight
    fetch: Fetch
    # Given a port and whether only public addresses will do, the guard's test of an address.
    address_test: Callable[[int, bool], Callable[[str], bool] | None]
    add_to_counter: Callable[[str], None]  # one, given the counter's name


class HopRule:
    """Override either method, or both. One that isn't overridden is never called."""

    # Whether `after` is also asked about a response with a status below 300.
    sees_successes: ClassVar[bool] = False

    def before(self, hop: Hop, control: HopControl) -> Verdict:
        """None lets the hop go."""
        return None

    def after(self, hop: Hop, reply: HopReply) -> NextStep:
        """None lets the reply stand as the request's result."""
        return None


class Rules:
    """A plan's rules, sorted once by when they are asked."""

    __slots__ = ("after", "after_success", "all", "before")

    def __init__(self, *rules: HopRule) -> None:
        self.all = rules
        self.before = tuple(rule for rule in rules if type(rule).before is not HopRule.before)
        self.after = tuple(rule for rule in rules if type(rule).after is not HopRule.after)
        self.after_success = tuple(rule for rule in self.after if rule.sees_successes)
