"""Work items in, outcomes out, with one client: an embedded engine or a connection to a server.

An item waits for its host (hosts.py), and becomes a task with one call. The task says what follows
from the result: an outcome, another call, or a body for the pipeline. A large file
may take several calls, which downloads.py looks after.

An embedded engine holds the limits itself, on every hop. It is given more calls than it may run,
so that hosts which it has paused (Retry-After, the wait before a retry) leave no slot idle. A
server knows nothing of this run's limits, so it gets exactly as many calls as they allow.
"""

import time

from mhs.bulk.hosts import HostQueue
from mhs.bulk.model import Outcome, Running, Settings, WorkItem, has_body
from mhs.bulk.processors.links import IN_A_LISTING
from mhs.bulk.storage.lock import WORK
from mhs.bulk.workers.checks import Discard, check_for
from mhs.bulk.workers.downloads import Downloads, StoreBody
from mhs.bulk.workers.manners import BusyHosts, SlowStart
from mhs.bulk.workers.options import options_for
from mhs.bulk.workers.pipeline import Pipeline
from mhs.bulk.workers.tasks import Again, Step, Task, failed
from mhs.client.blocking_calls import BlockingCalls
from mhs.client.calls import Calls, OnProgress
from mhs.result import Result

_MAX_CALLS = 40_000  # below the default of max_pages
_MAX_FINISHING = 200  # past this, transfers wait for the other threads
_MIN_WINDOW = 1000  # calls given to an embedded engine
_MIN_WINDOW_WITH_ROBOTS = 10_000  # since each host with a Crawl-delay keeps a few waiting
_CALLS_PER_SLOT = 4
_MAX_OUTCOMES = 1000  # gathered in one `wait`
_FINISHING_POLL = 0.002  # seconds between two looks at the other threads and the file writer
_TOO_MANY_REQUESTS = 429


class Fetcher:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pipeline = Pipeline(settings)
        self._driver = settings.engine.open(
            max_transfers=settings.parallel,
            per_host=settings.per_host,
            per_host_rate=settings.rate,
        )
        self.cookies = self._driver.cookies
        self._calls = BlockingCalls(self._driver, reraises=False)
        self._window, per_host = _window_and_host_limit(settings)
        obeys_robots = bool(settings.options.robots)
        self._queue = HostQueue(per_host, slow_start=obeys_robots)
        self._slow_start = SlowStart(self._queue) if obeys_robots else None
        self._busy = BusyHosts(self._queue, settings.max_wait) if settings.max_wait else None
        self._active: set[Task] = set()
        self._unsent: list[tuple[Task, OnProgress | None]] = []  # of those
        largest_body = self._pipeline.format.largest_body if self._pipeline.format else 0
        self._downloads = Downloads(settings, largest_body, self._pipeline.in_thread)
        self._parallel = settings.parallel
        self._owed = 0

    def __len__(self) -> int:
        return self._owed

    @property
    def hungry(self) -> bool:
        return self._free_slots() > 0 and self._queue.has_room

    def add(self, item: WorkItem) -> None:
        self._owed += 1
        self._queue.add(item)

    def limit_parallel(self, count: int) -> None:
        """Start a transfer only while fewer than `count` run, which is at most `--parallel`."""
        if count == self._parallel:
            return
        self._parallel = count
        if self._settings.engine.server:
            self._window = min(count, _MAX_CALLS)
        else:
            self._driver.run(lambda backend: backend.limit_transfers(count))

    def wait(self, timeout: float) -> list[Outcome]:
        if self._pipeline.fatal:
            raise self._pipeline.fatal
        self._start_what_can()
        if self._pipeline.ends:
            timeout = 0
        elif self._pipeline.is_busy or self._downloads.needs_polling:
            timeout = min(timeout, _FINISHING_POLL)
        elif self._free_slots() > 0 and (due := self._queue.next_due()) is not None:
            timeout = min(timeout, due)
        if len(self._calls) and len(self._pipeline) < _MAX_FINISHING:
            for call in self._calls.wait(timeout):
                if call.tag:  # or else a Download reads it
                    self._call_ended(call.tag, call.result)
        else:
            time.sleep(timeout)
        if self._downloads.tasks:
            self._advance_downloads()
        self._start_what_can()
        outcomes = []
        for end in self._pipeline.collect():
            if isinstance(end, Again):
                self._queue.add(end.item)
            else:
                outcomes.append(end)
        self._owed -= len(outcomes)
        return outcomes

    def running(self) -> list[Running]:
        return [running for task in self._downloads.tasks if (running := task.running())]

    def close(self) -> None:
        try:
            self._calls.close()
            self._driver.close()
        finally:
            for task in self._active:
                task.abandon()
            self._pipeline.close()
            self._queue.close()

    # Starting

    def _free_slots(self) -> int:
        return self._window - len(self._active) - len(self._pipeline)

    def _start_what_can(self) -> None:
        free = self._free_slots()
        while free > 0 and len(self._pipeline.ends) < _MAX_OUTCOMES and (item := self._queue.pop()):
            try:
                if self._settings.rate:
                    self._queue.keep_pace(item, self._settings.rate)
                self._start(item)
                free -= 1
            except Exception as error:
                self._pipeline.fail(item, error)
                self._queue.done(item)
        if self._unsent:
            self._calls.do(self._send)

    def _send(self, calls: Calls) -> None:
        """All in one visit to the back end, which costs more than adding a call does."""
        unsent, self._unsent = self._unsent, []
        for task, on_progress in unsent:
            task.send(calls, on_progress)

    def _start(self, item: WorkItem) -> None:
        task = self._task_for(item)
        on_progress = task.receiver().on_progress
        if self._slow_start:
            on_progress = self._slow_start.watching(item, on_progress)
        self._unsent.append((task, on_progress))
        self._active.add(task)

    def _task_for(self, item: WorkItem) -> Task:
        options = options_for(item, self._settings.options)
        bound = self._settings.body_bound
        if not self._pipeline.format or (item.find and item.find & IN_A_LISTING):
            return check_for(item, options, f"{self._settings.folder}/{WORK}", bound)
        if not has_body(item.options):
            return Discard(item, options, bound)
        return StoreBody(item, options, self._downloads)

    # Finishing

    def _advance_downloads(self) -> None:
        ended: list[StoreBody] = []
        self._calls.do(lambda calls: ended.extend(self._downloads.advance(calls)))
        for task in ended:
            self._call_ended(task, task.result)

    def _call_ended(self, task: Task, result: Result) -> None:
        self._active.remove(task)
        if self._slow_start:
            self._slow_start.note(task.item, result)

        def finish(result: Result) -> Step | None:
            step = task.finish(result)
            if isinstance(step, Again):
                self._queue.put_back(step.item)
            elif not (self._busy and self._waits_out(self._busy, task.item, step)):
                return step
            return None

        self._pipeline.run(task, result.status, finish, result)
        self._queue.done(task.item)

    def _waits_out(self, busy: BusyHosts, item: WorkItem, step: Step) -> bool:
        if not isinstance(step, Outcome) or step.record.status != _TOO_MANY_REQUESTS:
            busy.answered(item)
            return False
        message = f"the host was still busy after {self._settings.max_wait:g} s"
        for each in busy.refused(item):
            self._pipeline.ends.append(failed(each, "http_status", message, _TOO_MANY_REQUESTS))
        return True


def _window_and_host_limit(settings: Settings) -> tuple[int, int]:
    """How many calls may be out at once: in all, and for one host."""
    per_host = min(settings.per_host or settings.parallel, settings.parallel)
    if settings.engine.server:
        return min(settings.parallel, _MAX_CALLS), per_host
    least = _MIN_WINDOW_WITH_ROBOTS if settings.options.robots else _MIN_WINDOW
    return min(max(least, _CALLS_PER_SLOT * settings.parallel), _MAX_CALLS), 2 * per_host
