"""A run on this machine: a Fetcher in this process and, where that pays, more in child processes.

They share the hosts as a Dask cluster's workers do (sharder.py). Unless their number is given,
children are added while all processes are saturated, cores are left, and there are hosts to give.

The run's first host stays in this process and skips the sharder, so one host costs nothing extra.
"""

import math
import os
import socket
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from mhs.bulk.model import Outcome, Running, Settings, WorkItem
from mhs.bulk.storage.lock import Lock
from mhs.bulk.workers.fetcher import Fetcher
from mhs.bulk.workers.protocol import WorkerState, WorkReport, flush_all
from mhs.bulk.workers.sharder import HostSharder
from mhs.result import Backlogged

if TYPE_CHECKING:
    from mhs.bulk.workers.child import ChildWorker

_REVIEW_EVERY = 0.25  # seconds
_SATURATED = 0.7  # of a core
_WORTH_SHARING = 200  # items that are left
_LEAST_PARALLEL = 8  # for a process that is added unasked
_ITEMS_PER_HOST_SLOT = 12
_READ_AHEAD = 25_000  # items, to see which hosts are long, and to bring a host's items together
_NEW_HOSTS = 500  # that are handed out at a time
_REQUESTS_FOR_A_CONNECTION = 2  # that take about as long as opening one
_CHILD_POLL = 0.005
_MOST_LOSSES = 16  # after which no child is started any more


class Processes:
    def __init__(self, settings: Settings, lock: Lock, note: Callable[[str], None]) -> None:
        self._settings = settings
        self._lock = lock
        self._note = note
        self._fetcher = Fetcher(settings)
        self.cookies = self._fetcher.cookies
        self._sharder = HostSharder(settings, _ITEMS_PER_HOST_SLOT)
        self._here = WorkerState(settings.parallel)  # this process
        self._children: list[ChildWorker] = []
        self._first_host: str | None = None
        self._parallel = settings.parallel  # of all processes together
        self._owed = 0
        self._losses = 0
        self._outcomes: list[Outcome] = []
        self._is_reviewed = False
        self._reviewed_at = time.monotonic()
        self._cpu_seconds = {self._here: time.thread_time()}  # as of the last review

    def __len__(self) -> int:
        return self._owed

    @property
    def hungry(self) -> bool:
        wanting = self._owed < _READ_AHEAD or self._is_a_worker_hungry()
        return wanting and self._sharder.queue.has_room

    def _is_a_worker_hungry(self) -> bool:
        return self._fetcher.hungry or any(child.hungry for child in self._children)

    def add(self, item: WorkItem) -> None:
        self._owed += 1
        self._first_host = self._first_host or item.host
        if item.host == self._first_host:
            self._fetcher.add(item)
        else:
            self._sharder.queue.add(item)

    def wait(self, timeout: float) -> list[Outcome]:
        if self._sharder.fatal:
            raise self._sharder.fatal
        if self._settings.processes and len(self._sharder.queue):
            self._grow_to(min(self._settings.processes, self._settings.parallel))
        if self._sharder.hand_out([self._here, *self._children], self._new_hosts()) >= _NEW_HOSTS:
            timeout = 0  # they may not be enough
        if self._here.unsent:
            for item in self._here.next_order().items:
                self._fetcher.add(item)
        if self._children:
            self._share_parallel()
        own = self._fetcher.wait(min(timeout, _CHILD_POLL) if self._children else timeout)
        if self._here.items:
            self._hear(self._here, WorkReport(own))
        else:
            self._outcomes += own
        for child in list(self._children):
            self._exchange(child)
        if time.monotonic() > self._reviewed_at + _REVIEW_EVERY:
            self._review()
        outcomes, self._outcomes = self._outcomes, []
        self._owed -= len(outcomes)
        return outcomes

    def flush(self) -> bool:
        children_are_done = flush_all(self._children)
        return self._fetcher.flush() and children_are_done

    def running(self) -> list[Running]:
        return self._fetcher.running() + [x for each in self._children for x in each.report.running]

    def take_delays(self) -> list[Backlogged]:
        return self._fetcher.take_delays() + self._sharder.take_delays()

    def close(self) -> None:
        for child in self._children:
            child.ask_to_end()
        try:
            self._fetcher.close()
        finally:
            for child in self._children:
                child.end()
            self._sharder.queue.close()

    def _new_hosts(self) -> int:
        """How many may begin. Most are kept back until the first review, which may add a child."""
        if not self._is_a_worker_hungry():
            return 0
        if self._is_reviewed:
            return _NEW_HOSTS
        return min(_NEW_HOSTS, self._settings.parallel - len(self._here.hosts))

    def _exchange(self, child: "ChildWorker") -> None:
        try:
            report = child.next_report()
        except (OSError, EOFError):
            self._drop(child)
            return
        if report:
            self._hear(child, report)
            child.send_order()

    def _hear(self, worker: WorkerState, report: WorkReport) -> None:
        self._outcomes += report.outcomes
        self._sharder.hear(worker, report)

    def _drop(self, child: "ChildWorker") -> None:
        child.end(at_once=True)
        self._children.remove(child)
        self._losses += 1
        self._note(f"lost the process {child.pid}; its URLs go to the others")
        self._outcomes += self._sharder.take_back(child)
        self._share_parallel()

    @property
    def _of_first_host(self) -> int:
        return len(self._fetcher) - len(self._here.items)

    def _share_parallel(self) -> None:
        """The run's slots are for all together. Each gets a share by what it could use."""
        parallel = max(self._parallel, 1 + len(self._children))
        per_host = self._settings.per_host or parallel
        workers = [self._here, *self._children]
        needs = [min(len(m.items), per_host * len(m.hosts), parallel) for m in workers]
        needs[0] = min(needs[0] + min(self._of_first_host, per_host), parallel)
        spare = parallel - len(workers)  # beyond the one that each has
        for child, need in zip(self._children, needs[1:], strict=True):
            child.parallel = 1 + spare * need // (sum(needs) or 1)
        self._fetcher.limit_parallel(parallel - sum(child.parallel for child in self._children))

    def _review(self) -> None:
        loads, count = self._loads(), 1 + len(self._children)
        all_started = all(child.report.cpu_seconds for child in self._children)
        for child in list(self._children):
            # Not by the clock, since the whole run may have been suspended.
            if child.has_frozen(_REVIEW_EVERY):
                self._drop(child)
        has_hosts = sum(len(worker.hosts) for worker in (self._here, *self._children)) >= count
        is_saturated = sum(loads) / count > _SATURATED
        if is_saturated and all_started and has_hosts and self._owed > _WORTH_SHARING:
            self._grow_to(min(2 * count, self._most_unasked()))
        is_any_busy = max(loads) > _SATURATED
        self._parallel = self._useful_parallel() if is_any_busy else self._settings.parallel
        self._share_parallel()
        self._is_reviewed = True

    def _loads(self) -> list[float]:
        """The part of a core that each process has used since the last call."""
        now, before = time.monotonic(), self._cpu_seconds
        self._cpu_seconds = {self._here: time.thread_time()}
        self._cpu_seconds.update((child, child.report.cpu_seconds) for child in self._children)
        elapsed, self._reviewed_at = now - self._reviewed_at, now
        return [(used - before.get(each, 0)) / elapsed for each, used in self._cpu_seconds.items()]

    def _useful_parallel(self) -> int:
        """How many slots let the other hosts end when the longest does, which has `per_host`.

        On a busy processor, more would only make each request slower, and so the longest host too.
        """
        parallel, queue = self._settings.parallel, self._sharder.queue
        hosts = (host for worker in (self._here, *self._children) for host in worker.hosts)
        longest = max(self._of_first_host, max(map(queue.count_of, hosts), default=1))
        work = self._owed + _REQUESTS_FOR_A_CONNECTION * queue.host_count
        useful = math.ceil((self._settings.per_host or parallel) * work / longest)
        return min(parallel, max(useful, parallel // 2))  # the others may be slower than it is

    def _most_unasked(self) -> int:
        """A run isn't split unasked if it has one jar or one trace, or a server does its work."""
        settings, engine = self._settings, self._settings.engine
        if settings.processes or engine.server or engine.verbose or engine.cookies is not None:
            return 1
        affinity = getattr(os, "sched_getaffinity", None)
        cores = len(affinity(0)) if affinity else os.cpu_count() or 1
        return min(cores, settings.parallel // _LEAST_PARALLEL)

    def _grow_to(self, count: int) -> None:
        sources: list[WorkerState] = [self._here, *self._children]
        while 1 + len(self._children) < count and self._losses < _MOST_LOSSES:
            from mhs.bulk.workers.child import ChildWorker

            try:
                ours, theirs = socket.socketpair()
                with theirs:
                    self._fetcher.share_limits(ours)
                    child = ChildWorker(self._settings, self._lock.for_workers(), theirs)
            except OSError as error:
                self._note(f"can't start another process: {error.strerror}")
                self._losses = _MOST_LOSSES
                return
            self._children.append(child)
            if sources:
                self._move_long_hosts(sources.pop(0), child)

    def _move_long_hosts(self, source: WorkerState, target: WorkerState) -> None:
        """Every other one, since a long list of a few hosts never brings a new host."""
        count_of = self._sharder.queue.count_of
        long = [host for host, given in source.hosts.items() if count_of(host) > 2 * given]
        long.sort(key=count_of, reverse=True)
        # The longest stays, since a move costs it its connections. That may be the run's first.
        longest = count_of(long[0]) if long else 0
        first_is_longest = source is self._here and self._of_first_host >= longest
        for host in long[0 if first_is_longest else 1 :: 2]:
            self._sharder.move(host, source, target)
