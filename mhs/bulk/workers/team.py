"""Sharing a run's items out among fetchers: local processes, or the workers of a Dask cluster.

A host belongs to one member, whose engine can so keep its limits and its connections. The team
keeps every item until its outcome has come, so those of a lost member just go back into the queue.
"""

from collections import Counter, OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from mhs.bulk.hosts import HostQueue
from mhs.bulk.model import Outcome, Running, Settings, WorkItem

_REMEMBERED_HOSTS = 100_000  # besides those that have items out


class Member:
    """The team's record of one fetcher."""

    def __init__(self) -> None:
        self.items: dict[str, WorkItem] = {}  # that owe their outcome
        self.hosts: Counter[str] = Counter()  # of those
        self.running: list[Running] = []
        self.is_lost = False

    def give(self, item: WorkItem) -> None:
        raise NotImplementedError


class _Move(NamedTuple):
    """A host that changes hands once its former owner has finished what it was given."""

    source: Member
    held: list[WorkItem]


class Team:
    def __init__(self, settings: Settings, items_per_host_slot: int) -> None:
        """What a member is given of one host must last until it is given more."""
        ahead = items_per_host_slot * min(settings.per_host or settings.parallel, settings.parallel)
        self.queue = HostQueue(min(ahead, 4 + int(4 * settings.rate)) if settings.rate else ahead)
        self._owners: OrderedDict[str, Member] = OrderedDict()
        self._moves: dict[str, _Move] = {}

    def hand_out(self, members: Sequence[Member]) -> None:
        """A new host goes to whichever of `members` has the fewest."""
        while members and (item := self.queue.pop()):
            if item.host in self._moves:
                self._moves[item.host].held.append(item)
                continue
            member = self._owners.get(item.host)
            if member is None or member.is_lost:
                member = min(members, key=lambda member: (len(member.hosts), len(member.items)))
                if len(self._owners) > _REMEMBERED_HOSTS:
                    self._forget_an_idle_host(members)
                self._owners[item.host] = member
            self._owners.move_to_end(item.host)
            member.items[item.id] = item
            member.hosts[item.host] += 1
            member.give(item)

    def _forget_an_idle_host(self, members: Sequence[Member]) -> None:
        # An idle host stays with its member for a while, which knows when it was last asked.
        busy = sum(len(member.hosts) for member in members)
        while len(self._owners) > _REMEMBERED_HOSTS + busy:
            host, member = self._owners.popitem(last=False)
            if host in member.hosts:
                self._owners[host] = member

    def settle(self, member: Member, outcome: Outcome) -> str | None:
        """Gives the item's host. None if the member didn't have that item from the team."""
        item = member.items.pop(outcome.record.id or "", None)
        if item is None:
            return None
        self.queue.done(item)
        member.hosts[item.host] -= 1
        if not member.hosts[item.host]:
            del member.hosts[item.host]
            if item.host in self._moves:
                self._put_back(self._moves.pop(item.host).held)
        return item.host

    def move(self, host: str, source: Member, target: Member) -> None:
        """The two never fetch from the host at the same time."""
        if host not in self._moves and self._owners.get(host) is source:
            self._owners[host] = target
            if host in source.hosts:
                self._moves[host] = _Move(source, [])

    def take_back(self, member: Member) -> None:
        """The member is lost, and has stopped."""
        member.is_lost = True
        for host in [host for host, move in self._moves.items() if move.source is member]:
            self._put_back(self._moves.pop(host).held)
        self._put_back(list(member.items.values()))
        member.items, member.hosts, member.running = {}, Counter(), []

    def _put_back(self, items: list[WorkItem]) -> None:
        for item in reversed(items):
            self.queue.put_back(item)
            self.queue.done(item)
