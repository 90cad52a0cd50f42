"""The contract between the engine and a rule. A rule sees plain values, and answers with one.

`before` is asked as a hop is about to be queued, and `after` when it has ended. The engine asks a
plan's rules in order, and acts on the first answer that isn't None.
"""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

from mhs import heads
from mhs.hops import HopFailure, HopRequest, Redirect
from mhs.urls import Origin

_FAILURES_OF_A_BODY = ("truncated", "reset", "protocol", "decoding", "stalled")


class Hop(NamedTuple):
    url: str
    origin: Origin
    request: HopRequest
    attempt: int  # from 1
    redirects: int  # so far in this attempt
    seconds_left: float  # until the deadline; infinite without one


class Reply(NamedTuple):
    """How a hop ended."""

    status: int  # 0 if no response came
    head: bytes
    failure: HopFailure | None
    retry_after: float = 0

    @property
    def body_is_broken(self) -> bool:
        """Whether the whole head came, and only the server's body failed."""
        failure = self.failure
        return bool(failure and failure.name in _FAILURES_OF_A_BODY and not heads.defect(self.head))


class Parked(NamedTuple):
    """The hop waits, with no slot, until the rule calls `resume`. Then all rules are asked anew."""

    on_cancel: Callable[[], None]  # called if the request ends meanwhile


class Answer(NamedTuple):
    """A response that needs no transfer, and so takes no slot at its host."""

    head: bytes
    body: bytes


class Retry(NamedTuple):
    """Another attempt, from the request's first URL."""

    delay: float


class Resend(NamedTuple):
    """The same hop once more, at the front of the queue. It counts as no attempt or redirect."""

    request: HopRequest


class HopRule:
    """Override either method, or both. One that isn't overridden is never called."""

    # Whether `after` is also asked about a response with a status below 300.
    sees_successes: ClassVar[bool] = False

    def before(self, hop: Hop, resume: Callable[[], None]) -> Parked | Answer | HopFailure | None:
        """None lets the hop go."""
        return None

    def after(self, hop: Hop, reply: Reply) -> Redirect | Resend | Retry | HopFailure | None:
        """None lets the reply stand as the request's result."""
        return None


class Rules:
    """A plan's rules, sorted once by when they are asked."""

    __slots__ = ("after", "after_success", "before")

    def __init__(self, *rules: HopRule) -> None:
        self.before = tuple(rule for rule in rules if type(rule).before is not HopRule.before)
        self.after = tuple(rule for rule in rules if type(rule).after is not HopRule.after)
        self.after_success = tuple(rule for rule in self.after if rule.sees_successes)
