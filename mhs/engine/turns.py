"""Weighted turns: parties go round in order, and within a party its members do."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Protocol, TypeVar


class PartyMember(Protocol):
    party: Hashable
    weight: int  # how many turns in a row its party gets


T = TypeVar("T", bound=PartyMember)


class Turns(OrderedDict[Hashable, OrderedDict[T, None]]):
    """Each party that has a member waiting, with those members. So it is false while empty."""

    def __init__(self) -> None:
        super().__init__()
        self._serving: Hashable = None
        self._turns_left = 0  # of that party

    def add(self, member: T, first: bool = False) -> None:
        """With `first` it goes ahead of its party's others, or if there are none, of everybody."""
        party = member.party
        if members := self.get(party):
            members[member] = None
            if first:
                members.move_to_end(member, last=False)
            return
        members = self[party] = OrderedDict()
        members[member] = None
        if first or (self._turns_left and party == self._serving):
            self.move_to_end(party, last=False)

    def take(self) -> T:
        """Remove the member whose turn it is."""
        party = next(iter(self))
        members = self[party]
        member = members.popitem(False)[0]
        if not (self._turns_left and party == self._serving):
            self._serving, self._turns_left = party, member.weight
        self._turns_left -= 1
        if not members:
            del self[party]
        elif not self._turns_left:
            self.move_to_end(party)
        return member

    def discard(self, member: T) -> bool:
        """Whether it was waiting. Its party must be the one that it was added with."""
        members = self.get(member.party)
        if not (members and member in members):
            return False
        del members[member]
        if not members:
            del self[member.party]
        return True
