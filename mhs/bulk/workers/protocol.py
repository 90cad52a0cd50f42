"""What a run and its workers say to each other, over a socket (child.py) or through Dask.

They take turns: the run sends an Order, and the worker answers with a Report. So neither can be
stuck in a send while the other is too. The worker goes on fetching in between.
"""

import math
import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from mhs.bulk.model import Outcome, Running, WorkItem
from mhs.bulk.workers.fetcher import Fetcher
from mhs.errors import Error
from mhs.result import Backlogged

_ORDER_CHECK = 0.005  # seconds
_RUNNING_CHECK = 0.2
_ENOUGH = 250  # outcomes, for a report to go at once


class WorkOrder(NamedTuple):
    items: list[WorkItem]
    parallel: int  # the worker's share of the run's
    flush: bool = False  # the run has all its outcomes, and waits for the shards to be stored


class WorkReport(NamedTuple):
    outcomes: Sequence[Outcome] = ()
    running: Sequence[Running] = ()
    delays: Sequence[Backlogged] = ()
    hungry: bool = True
    cpu_seconds: float = 0.0  # of its fetching thread, so far
    error: Error | None = None  # why the whole run must stop
    is_flushed: bool = False


class RunLink(Protocol):
    """A worker's end of the transport."""

    def next_order(self) -> WorkOrder | None:
        """It never waits. Raises EOFError when the worker is to stop."""

    def send(self, report: WorkReport) -> None: ...


def work(fetcher: Fetcher, link: RunLink, linger: float) -> None:
    """A worker's life, until EOFError. A report gathers outcomes for `linger` seconds."""
    outcomes: list[Outcome] = []
    running: list[Running] = []
    report_due, running_due = math.inf, 0.0
    is_to_flush = False
    while True:
        if order := link.next_order():
            is_to_flush = order.flush
            fetcher.limit_parallel(order.parallel)
            for item in order.items:
                fetcher.add(item)
            report_due = time.monotonic() + linger
        outcomes += fetcher.wait(_ORDER_CHECK)
        now = time.monotonic()
        if now >= report_due or (len(outcomes) >= _ENOUGH and report_due < math.inf):
            if now >= running_due:
                running, running_due = fetcher.running(), now + _RUNNING_CHECK
            delays = fetcher.take_delays()
            report = WorkReport(outcomes, running, delays, fetcher.hungry, time.thread_time())
            link.send(report._replace(is_flushed=is_to_flush and fetcher.flush()))
            outcomes, report_due = [], math.inf


class WorkerState:
    """What a run knows of one worker. A transport's subclass adds the way to reach it."""

    def __init__(self, parallel: int) -> None:
        self.parallel = parallel
        self.items: dict[str, WorkItem] = {}  # that owe their outcome
        self.hosts: Counter[str] = Counter()  # of those
        self.unsent: list[WorkItem] = []  # of those
        self.report = WorkReport(hungry=False)  # the latest
        self.is_lost = False
        self.is_to_flush = False

    @property
    def hungry(self) -> bool:
        return self.report.hungry and not self.unsent

    def next_order(self) -> WorkOrder:
        items, self.unsent = self.unsent, []
        if items:  # they may be all that it wanted
            self.report = self.report._replace(hungry=False)
        return WorkOrder(items, self.parallel, self.is_to_flush)


def flush_all(workers: Sequence[WorkerState]) -> bool:
    """Have the next orders ask for a flush. Gives whether all have reported it done."""
    for worker in workers:
        worker.is_to_flush = True
    return all(worker.report.is_flushed for worker in workers)
