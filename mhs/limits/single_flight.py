"""Doing a piece of work once for all engines: fetching a page for the cache, or a robots.txt.

Work that is under way is a *flight*, known by a key. Whoever joins it first leads it, and the
others wait for its outcome. If the leader leaves without one, or its engine dies or freezes, the
next leads.

The elector runs beside the broker. It hears of a flight once from each engine, however many wait
there. It can keep an outcome for a while, and then gives that to whoever comes late.
"""

import json
import zlib
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

from cachetools import LRUCache

from mhs.limits.messages import (
    Awaited,
    Coordinator,
    FlightEnd,
    FromElector,
    Join,
    Lead,
    Leave,
    StillLeading,
    ToElector,
    Withdraw,
)
from mhs.net.loop import Loop, Timer

Member = Callable[[FromElector], None]  # an engine, known by the function that sends to it

_LONGEST_SILENCE = 1.0  # of a leader that others wait for
_MOST_KEPT = 8 << 20  # bytes of outcomes. Each engine also keeps those that it has heard.
_BYTES_PER_OUTCOME = 550  # what one takes besides its key and its texts


class _Kept(NamedTuple):
    packed_texts: bytes  # a robots.txt shrinks to about a quarter
    until: float
    size: int


class Elector:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._flights: dict[str, list[Member]] = {}  # the leader first
        self._kept: LRUCache[str, _Kept] = LRUCache(_MOST_KEPT, lambda kept: kept.size)
        self._silent: set[Member] = set()  # leaders, since they were last asked
        self._roll_call: Timer | None = None

    def receive(self, member: Member, message: ToElector) -> None:
        self._silent.discard(member)
        if isinstance(message, Join):
            self._join(member, message.key)
        elif isinstance(message, Leave):
            self._leave(member, message.key)
        elif isinstance(message, Withdraw):
            self._kept.pop(message.key, None)
        elif isinstance(message, FlightEnd):
            self._keep(message)
            for other in self._flights.pop(message.key, ()):
                if other != member:
                    other(message)

    def detach(self, member: Member) -> None:
        for key in list(self._flights):
            self._leave(member, key)

    def _join(self, member: Member, key: str) -> None:
        kept = self._kept.get(key)
        if kept and kept.until > self._loop.now:
            texts = json.loads(zlib.decompress(kept.packed_texts))
            member(FlightEnd(key, texts, kept.until - self._loop.now))
            return
        members = self._flights.setdefault(key, [])
        members.append(member)
        if len(members) <= 2:
            members[0](Lead(key) if len(members) == 1 else Awaited(key))
        if len(members) > 1 and not self._roll_call:
            self._roll_call = self._loop.call_later(_LONGEST_SILENCE, self._call_the_roll)

    def _call_the_roll(self) -> None:
        awaited = {key: members[0] for key, members in self._flights.items() if len(members) > 1}
        silent, self._silent, self._roll_call = self._silent, set(), None
        for key, leader in awaited.items():
            if leader in silent:
                self._leave(leader, key)
            elif leader not in self._silent:
                self._silent.add(leader)
                leader(Awaited(key))
        if awaited:
            self._roll_call = self._loop.call_later(_LONGEST_SILENCE, self._call_the_roll)

    def _leave(self, member: Member, key: str) -> None:
        members = self._flights.get(key, [])
        if member not in members:
            return
        was_leader = members[0] == member
        members.remove(member)
        if not members:
            del self._flights[key]
        elif was_leader:
            members[0](Lead(key))
            if len(members) > 1:
                members[0](Awaited(key))

    def _keep(self, outcome: FlightEnd) -> None:
        self._kept.pop(outcome.key, None)
        if outcome.seconds:
            packed = zlib.compress(json.dumps(outcome.texts).encode(), level=1)
            size = _BYTES_PER_OUTCOME + len(outcome.key) + len(packed)
            self._kept[outcome.key] = _Kept(packed, self._loop.now + outcome.seconds, size)


class Participant(Protocol):
    def lead(self) -> None:
        """It is to do the work, and then to `conclude` the flight or `leave` it."""

    def is_awaited(self) -> None:
        """It leads, and others wait for it."""

    def hear(self, outcome: FlightEnd) -> None:
        """The flight has ended, under another's lead."""


class _Flight:
    __slots__ = ("awaited", "leader", "waiting")

    def __init__(self) -> None:
        self.leader: Participant | None = None  # if it is in this engine
        self.waiting: OrderedDict[Participant, None] = OrderedDict()
        self.awaited = False  # by another engine


class SingleFlight:
    """One engine's side."""

    def __init__(self, loop: Loop, coordinator: Coordinator | None) -> None:
        """Without a `coordinator`, it has an elector of its own."""
        self.has_other_engines = coordinator is not None
        self._send: Callable[[ToElector], None] = coordinator or partial(
            Elector(loop).receive, lambda message: loop.call_soon(partial(self.receive, message))
        )
        # A flight stays here until the elector has answered, even if all have left it.
        self._flights: dict[str, _Flight] = {}

    def join(self, key: str, participant: Participant) -> None:
        """It is told later whether it leads."""
        flight = self._flights.get(key)
        if flight is None:
            flight = self._flights[key] = _Flight()
            self._send(Join(key))
        flight.waiting[participant] = None
        if flight.leader:
            flight.leader.is_awaited()

    def leave(self, key: str, participant: Participant) -> None:
        flight = self._flights.get(key)
        if flight and flight.leader is participant:
            self._choose_leader(key, flight)
        elif flight:
            flight.waiting.pop(participant, None)

    def conclude(self, outcome: FlightEnd, participant: Participant) -> None:
        """Nothing happens unless `participant` is the leader."""
        flight = self._flights.get(outcome.key)
        if flight and flight.leader is participant:
            self._send(outcome)
            self.receive(outcome)

    def withdraw(self, key: str) -> None:
        """Have the elector forget an outcome early."""
        self._send(Withdraw(key))

    def receive(self, message: FromElector) -> None:
        if isinstance(message, Awaited):
            self._send(StillLeading())
        flight = self._flights.get(message.key)
        if flight is None:
            if isinstance(message, Lead):  # a deposed leader's late outcome has ended it here
                self._send(Leave(message.key))
            return
        if isinstance(message, Lead):
            self._choose_leader(message.key, flight)
        elif isinstance(message, Awaited):
            flight.awaited = True
            if flight.leader:
                flight.leader.is_awaited()
        else:
            del self._flights[message.key]
            for participant in flight.waiting:
                participant.hear(message)

    def _choose_leader(self, key: str, flight: _Flight) -> None:
        if not flight.waiting:
            del self._flights[key]
            self._send(Leave(key))
            return
        leader = flight.leader = flight.waiting.popitem(last=False)[0]
        leader.lead()
        if flight.leader is leader and (flight.awaited or flight.waiting):
            leader.is_awaited()
