"""What a host's answers have taught, and which requests each lesson applies to. No I/O.

Overload belongs to one server, so it is kept by port: a dead port slows no other. A 429 and a
stated limit belong to the credentials that they came with.
"""

from typing import NamedTuple

from mhs.limits.messages import Feedback, Lane
from mhs.limits.quota import Quota
from mhs.limits.throttle import Throttle

_MOST_LIMITS = 1000  # of each kind at one host. Beyond that, the oldest is forgotten.


class Coverage(NamedTuple):
    """Some of a host's requests. None stands for any."""

    port: int | None
    credentials: str | None


class LearnedLimits:
    def __init__(self) -> None:
        self._throttles: dict[Coverage, Throttle] = {}
        self._quotas: dict[Coverage, Quota] = {}
        self.needed_until = 0.0  # unless there is more news
        self.version = 0  # changes when a limit is added or dropped

    def __bool__(self) -> bool:
        return bool(self._throttles or self._quotas)

    @property
    def is_throttled(self) -> bool:
        return any(throttle.is_slowing for throttle in self._throttles.values())

    def all(self) -> list[Throttle | Quota]:
        return [*self._quotas.values(), *self._throttles.values()]

    def covering(self, lane: Lane) -> list[Throttle | Quota]:
        return [*self._quotas_for(lane).values(), *self._throttles_for(lane).values()]

    def _throttles_for(self, lane: Lane) -> dict[Coverage, Throttle]:
        scopes = Coverage(lane.port, None), Coverage(lane.port, lane.credentials)
        return {scope: self._throttles[scope] for scope in scopes if scope in self._throttles}

    def _quotas_for(self, lane: Lane) -> dict[Coverage, Quota]:
        scopes = Coverage(None, None), Coverage(None, lane.credentials)
        return {scope: self._quotas[scope] for scope in scopes if scope in self._quotas}

    def prepare(self, news: Feedback, adapts: bool) -> None:
        """Add the limits that `learn` will need, so that their slots can be counted first."""
        lane = news.lane
        whose = lane.credentials if news.is_personal else None
        if _shows_overload(news) and adapts and Coverage(lane.port, whose) not in self._throttles:
            self._throttles[Coverage(lane.port, whose)] = Throttle()
            self.version += 1
        stated = ((whose, news.retry_after > 0), (lane.credentials, news.remaining is not None))
        for credentials, is_stated in stated:
            if is_stated and Coverage(None, credentials) not in self._quotas:
                self._quotas[Coverage(None, credentials)] = Quota(reopens_gently=adapts)
                self.version += 1

    def learn(self, news: Feedback, now: float, idle_slots: int) -> None:
        """`idle_slots` are those of the lane's slots that its engine isn't using."""
        lane, sent = news.lane, news.sent
        whose = lane.credentials if news.is_personal else None
        for scope, throttle in self._throttles_for(lane).items():
            load = max(news.running, throttle.slots_in_use - idle_slots)
            if not news.trouble:
                throttle.note_good_answer(now, sent, load)
            elif scope.credentials == whose and _shows_overload(news):
                throttle.trouble = news.trouble
                throttle.note_refusal(now, sent, load, news.patience, news.is_repeat)
        for scope, quota in self._quotas_for(lane).items():
            if not news.trouble:
                quota.note_good_answer(now, sent)
            elif news.remaining == 0:
                quota.note_refusal()
            if news.retry_after and scope.credentials == whose:
                quota.note_retry_after(news.answered, news.retry_after)
            elif news.remaining is not None and scope.credentials is not None:
                quota.note_statement(news.answered, sent, news.remaining, news.reset)
        self._drop_unneeded(lane, now)

    def _drop_unneeded(self, lane: Lane, now: float) -> None:
        for table, own in (
            (self._throttles, self._throttles_for(lane)),
            (self._quotas, self._quotas_for(lane)),
        ):
            unneeded = [scope for scope, limit in own.items() if not limit.is_needed(now)]
            for scope in unneeded:
                del table[scope]
                self.version += 1
            while len(table) > _MOST_LIMITS:
                del table[next(iter(table))]
                self.version += 1


def _shows_overload(news: Feedback) -> bool:
    """A refusal that a stated limit explains needs no other cure than keeping to that."""
    return bool(news.trouble) and news.remaining != 0
