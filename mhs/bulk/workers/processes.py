"""A run on this machine: a Fetcher in this process and, where that pays, more in child processes.

They share the hosts as a Dask cluster's workers do (team.py). Unless their number is given,
children are added while all processes are saturated, cores are left, and there are hosts to give.

The run's first host stays in this process and passes the team by, so one host costs nothing extra.
"""

import os
import time
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from mhs.bulk.model import Outcome, Running, Settings, WorkItem
from mhs.bulk.workers.fetcher import Fetcher
from mhs.bulk.workers.team import Member, Team
from mhs.errors import Error

if TYPE_CHECKING:
    from mhs.bulk.workers.child import Child

_REVIEW_EVERY = 0.25  # seconds
_SATURATED = 0.7  # of a core, on average over the processes
_WORTH_SHARING = 200  # items that are left
_LEAST_PARALLEL = 8  # for a process that is added unasked
_BUSY_HOST = 10  # outcomes between two reviews. A slower host costs too little to be moved.
_ITEMS_PER_HOST_SLOT = 12
_CHILD_POLL = 0.005
_MOST_LOSSES = 16  # after which no child is started any more


class _Here(Member):
    def __init__(self, fetcher: Fetcher) -> None:
        super().__init__()
        self._fetcher = fetcher

    def give(self, item: WorkItem) -> None:
        self._fetcher.add(item)


class Processes:
    def __init__(self, settings: Settings, lock: int, note: Callable[[str], None]) -> None:
        """`lock` is the descriptor that locks the folder."""
        self._settings = settings
        self._lock = lock
        self._note = note
        self._fetcher = Fetcher(settings)
        self.cookies = self._fetcher.cookies
        self._team = Team(settings, _ITEMS_PER_HOST_SLOT)
        self._here = _Here(self._fetcher)
        self._children: list[Child] = []
        self._first_host: str | None = None
        self._owed = 0
        self._losses = 0
        self._fatal: Error | None = None
        self._finished: Counter[tuple[Member, str]] = Counter()  # by host, since the last review
        self._reviewed_at, self._cpu_seconds = time.monotonic(), time.thread_time()

    def __len__(self) -> int:
        return self._owed

    @property
    def hungry(self) -> bool:
        wanting = self._fetcher.hungry or any(child.hungry for child in self._children)
        return wanting and self._team.queue.has_room

    def add(self, item: WorkItem) -> None:
        self._owed += 1
        self._first_host = self._first_host or item.host
        if item.host == self._first_host:
            self._fetcher.add(item)
        else:
            self._team.queue.add(item)

    def wait(self, timeout: float) -> list[Outcome]:
        if self._fatal:
            raise self._fatal
        if self._settings.processes and len(self._team.queue):
            self._grow_to(min(self._settings.processes, self._settings.parallel))
        self._team.hand_out([self._here, *self._children])
        if self._children:
            self._share_parallel()
        outcomes = self._fetcher.wait(min(timeout, _CHILD_POLL) if self._children else timeout)
        if self._here.items:
            self._settle(self._here, outcomes)
        for child in list(self._children):
            outcomes += self._hear(child)
        if time.monotonic() > self._reviewed_at + _REVIEW_EVERY:
            self._review()
        self._owed -= len(outcomes)
        return outcomes

    def running(self) -> list[Running]:
        return self._fetcher.running() + [x for child in self._children for x in child.running]

    def close(self) -> None:
        for child in self._children:
            child.ask_to_end()
        try:
            self._fetcher.close()
        finally:
            for child in self._children:
                child.end()
            self._team.queue.close()

    def _hear(self, child: "Child") -> list[Outcome]:
        try:
            outcomes = child.exchange()
        except Error as error:
            self._fatal = error
        except (OSError, EOFError):
            self._drop(child)
        else:
            self._settle(child, outcomes)
            return outcomes
        return []

    def _settle(self, member: Member, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            if host := self._team.settle(member, outcome):
                self._finished[member, host] += 1

    def _drop(self, child: "Child") -> None:
        child.end(at_once=True)
        self._children.remove(child)
        self._losses += 1
        self._note(f"lost the process {child.pid}; its URLs go to the others")
        self._team.take_back(child)
        self._share_parallel()

    def _share_parallel(self) -> None:
        """`--parallel` holds for all together. Each gets a share by what it could use."""
        parallel = self._settings.parallel
        per_host = self._settings.per_host or parallel
        members = [self._here, *self._children]
        needs = [min(len(m.items), per_host * len(m.hosts), parallel) for m in members]
        of_first_host = len(self._fetcher) - len(self._here.items)
        needs[0] = min(needs[0] + min(of_first_host, per_host), parallel)
        spare = parallel - len(members)  # beyond the one that each has
        for child, need in zip(self._children, needs[1:], strict=True):
            child.parallel = 1 + spare * need // (sum(needs) or 1)
        self._fetcher.limit_parallel(parallel - sum(child.parallel for child in self._children))

    def _review(self) -> None:
        now = time.monotonic()
        cpu_seconds = time.thread_time() + sum(child.cpu_seconds for child in self._children)
        count = 1 + len(self._children)
        load = (cpu_seconds - self._cpu_seconds) / (now - self._reviewed_at) / count
        self._reviewed_at, self._cpu_seconds = now, cpu_seconds
        all_started = all(child.cpu_seconds for child in self._children)
        for child in list(self._children):
            # Not by the clock, since the whole run may have been suspended.
            if child.has_frozen(_REVIEW_EVERY):
                self._drop(child)
        has_hosts = sum(len(member.hosts) for member in (self._here, *self._children)) >= count
        if load > _SATURATED and all_started and has_hosts and self._owed > _WORTH_SHARING:
            self._grow_to(min(2 * count, self._most_unasked()))
        self._finished.clear()

    def _most_unasked(self) -> int:
        """A run isn't split unasked if it has one jar or one trace, or a server does its work.

        Nor if it has a rate, which each process would allow a host that redirects lead to.
        """
        settings = self._settings
        has_jar = settings.engine.cookies is not None
        if (
            settings.processes
            or settings.engine.server
            or settings.engine.verbose
            or settings.rate
            or has_jar
        ):
            return 1
        affinity = getattr(os, "sched_getaffinity", None)
        cores = len(affinity(0)) if affinity else os.cpu_count() or 1
        return min(cores, settings.parallel // _LEAST_PARALLEL)

    def _grow_to(self, count: int) -> None:
        sources: list[Member] = [self._here, *self._children]
        while 1 + len(self._children) < count and self._losses < _MOST_LOSSES:
            from mhs.bulk.workers.child import Child

            try:
                child = Child(self._settings, self._lock)
            except OSError as error:
                self._note(f"can't start another process: {error.strerror}")
                self._losses = _MOST_LOSSES
                return
            self._children.append(child)
            if sources:
                self._move_busy_hosts(sources.pop(0), child)

    def _move_busy_hosts(self, source: Member, target: Member) -> None:
        """Every other one, since a long list of a few hosts never brings a new host."""
        busy = [
            host
            for (member, host), count in self._finished.most_common()
            if member is source and count >= _BUSY_HOST
        ]
        for host in busy[0 if source is self._here else 1 :: 2]:  # here, the first host stays
            self._team.move(host, source, target)
