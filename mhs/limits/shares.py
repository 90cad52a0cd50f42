"""Whose turn it is at one host. No I/O, and no clock.

Turns go by party: a client with a name, over all its connections, lanes and engines. The clients of
a lane that have no name form a party too, which weighs as much as their number.

Each party has a virtual time, `next_turn`, which each start advances by the inverse of the party's
weight. The party with the earliest is served first.

The price of turns by party is that a slot which passes from one name to another goes through the
broker, even within an instance.
"""

from bisect import insort
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Generic, TypeVar

T = TypeVar("T")

# A party is briefly out of the line while its engine hears of a grant, or its client of a result.
# It may make up for so many turns, and no more, so that a long absence earns nothing.
_TURNS_MADE_UP = 3
# A newcomer is served soon. But if it were always first, a row of new names would starve the rest.
_NEWCOMERS_WAIT = 1 / 8
_MOST_IDLE_PARTIES = 1024
_by_turn = attrgetter("next_turn")


class Party(Generic[T]):
    __slots__ = ("lanes", "next_turn", "slots", "waiting", "weight")

    def __init__(self, next_turn: float) -> None:
        self.next_turn = next_turn
        self.weight = 1
        self.slots = 0
        self.lanes = 0  # that the host's account has for it
        self.waiting: dict[T, None] = {}  # those of them that wait, the longest first


class WaitingLine(Generic[T]):
    def __init__(self) -> None:
        self._order: list[Party[T]] = []  # those that wait, by turn
        self._named: dict[str, Party[T]] = {}
        self._turn = 0.0  # the latest that has been served
        self._tidy_at = _MOST_IDLE_PARTIES

    def __bool__(self) -> bool:
        return bool(self._order)

    def __iter__(self) -> Iterator[T]:
        return (lane for party in self._order for lane in party.waiting)

    def sole_lane(self) -> T | None:
        """The lane that waits, if there is exactly one."""
        if len(self._order) == 1 and len(lanes := self._order[0].waiting) == 1:
            return next(iter(lanes))
        return None

    def party_for_new_lane(self, name: str) -> Party[T]:
        if len(self._named) >= self._tidy_at:
            self._named = {key: party for key, party in self._named.items() if party.lanes}
            self._tidy_at = 2 * len(self._named) + _MOST_IDLE_PARTIES
        party = self._named.get(name) or Party(self._turn + _NEWCOMERS_WAIT)
        if name:
            self._named[name] = party
        party.lanes += 1
        return party

    def add(self, party: Party[T], lane: T) -> None:
        if not party.waiting:
            party.next_turn = max(party.next_turn, self._turn - _TURNS_MADE_UP)
            insort(self._order, party, key=_by_turn)
        party.waiting[lane] = None

    def remove(self, party: Party[T], lane: T, starts: int = 0) -> None:
        """Take a lane out of the line, which has been granted so many `starts`."""
        if lane not in party.waiting:
            return
        del party.waiting[lane]
        self._order.remove(party)
        if starts:
            self._turn = max(self._turn, party.next_turn)
            party.next_turn += starts / party.weight
        if party.waiting:
            insort(self._order, party, key=_by_turn)


def next_for_a_slot(parties: Sequence[Party[T]]) -> Party[T]:
    """Which of these, given in the order of their turns, gets a scarce slot.

    By turns alone, a party with long transfers would come to hold nearly every slot. So those who
    are a whole slot short of their share go first, and those who have their share must wait.
    """
    slots = 1 + sum(party.slots for party in parties)
    weight = sum(party.weight for party in parties)
    short = (each for each in parties if (each.slots + 1) * weight <= slots * each.weight)
    below = (each for each in parties if each.slots * weight < slots * each.weight)
    return next(short, None) or next(below)  # with the free slot counted, somebody is below
