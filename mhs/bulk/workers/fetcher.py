"""Work items in, outcomes out, with one client: an embedded engine or a connection to a server.

An item waits for its host (hosts.py), and becomes a task with one call. The task says what follows
from the result: an outcome, another call, or a body for the pipeline. A large file
may take several calls, which downloads.py looks after.

The engine does all the pacing, here or in a server. It is given more calls than it may run, so
that slow hosts leave no slot idle, and it says at which hosts more calls would only wait.
"""

import socket
import time
from dataclasses import replace

from mhs.bulk.hosts import HostQueue
from mhs.bulk.model import Outcome, Running, Settings, WorkItem, has_body
from mhs.bulk.processors.links import IN_A_LISTING
from mhs.bulk.stats import LONG_WAIT
from mhs.bulk.storage.lock import WORK
from mhs.bulk.workers.checks import Discard, check_for
from mhs.bulk.workers.downloads import Downloads, StoreBody
from mhs.bulk.workers.options import options_for
from mhs.bulk.workers.pipeline import Pipeline
from mhs.bulk.workers.tasks import Again, Step, Task, failed
from mhs.client.blocking_calls import BlockingCalls
from mhs.client.calls import Calls
from mhs.request import Options
from mhs.result import Backlogged, Result

_MAX_CALLS = 40_000  # below the default of max_pages
_MAX_FINISHING = 200  # past this, transfers wait for the other threads
_MAX_RENDERING = 32  # pages that wait for the browser. Past this, no more are asked for.
_MIN_WINDOW = 1000  # calls given to the engine
_MIN_WINDOW_WITH_GAPS = 10_000  # since each host with a rate or a Crawl-delay keeps a few waiting
_PAST_THE_WINDOW = 1000
_CALLS_PER_SLOT = 4
_MAX_OUTCOMES = 1000  # gathered in one `wait`
_FINISHING_POLL = 0.002  # seconds between two looks at the other threads and the file writer
_TOO_MANY_REQUESTS = 429


class Fetcher:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._driver = settings.engine.open(
            max_transfers=settings.parallel,
            per_host=settings.per_host,
            per_host_rate=settings.rate,
            adapt=settings.adapt,
        )
        self.cookies = self._driver.cookies
        self._calls = BlockingCalls(self._driver, reraises=False)
        self._calls.calls.waits_when_empty = True  # the engine may be serving other processes
        self._options = _with_pacing(settings)
        self._pipeline = Pipeline(settings, self._driver, self._options)
        self._window = _window(settings)
        per_host = min(settings.per_host or settings.parallel, settings.parallel)
        self._queue = HostQueue(2 * per_host, max(_MIN_WINDOW // 2, 2 * settings.parallel))
        self._delays: dict[str, Backlogged] = {}  # by host, until they are taken
        self._busy_since: dict[str, float] = {}  # when each host began to answer only 429
        self._active: set[Task] = set()
        self._unsent: list[Task] = []  # of those
        largest_body = self._pipeline.format.largest_body if self._pipeline.format else 0
        self._downloads = Downloads(settings, largest_body, self._pipeline.in_thread)
        self._parallel = 0
        self._owed = 0
        self.limit_parallel(settings.parallel)
        self._driver.run(lambda backend: backend.watch_backlogs(self._note_backlogs))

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
        if count != self._parallel:
            self._parallel = count
            self._driver.run(lambda backend: backend.limit_transfers(count))

    def share_limits(self, sock: socket.socket) -> None:
        """Keep the host limits for the fetcher that calls `join_limits` with the other end."""
        self._driver.run(lambda backend: backend.share_limits(sock))

    def join_limits(self, sock: socket.socket) -> None:
        self._driver.run(lambda backend: backend.join_limits(sock))

    def wait(self, timeout: float) -> list[Outcome]:
        if self._pipeline.fatal:
            raise self._pipeline.fatal
        self._start_what_can()
        if self._pipeline.ends:
            timeout = 0
        elif self._pipeline.is_busy or self._downloads.needs_polling:
            timeout = min(timeout, _FINISHING_POLL)
        # Pages in the browser wait for transfers themselves.
        if len(self._pipeline) < _MAX_FINISHING or len(self._pipeline.rendering):
            for call in self._calls.wait(timeout):
                if call.tag in self._active:  # or else a Download reads it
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

    def flush(self) -> bool:
        return self._pipeline.storage.flush()

    def running(self) -> list[Running]:
        return [running for task in self._downloads.tasks if (running := task.running())]

    def take_delays(self) -> list[Backlogged]:
        delays, self._delays = self._delays, {}
        return list(delays.values())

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

    def _note_backlogs(self, backlogs: list[Backlogged]) -> None:
        self._queue.note_backlogs({each.host: each.waiting for each in backlogs})
        for each in backlogs:
            if each.is_learned or each.seconds >= LONG_WAIT:
                self._delays[each.host] = each

    def _free_slots(self) -> int:
        if len(self._pipeline.rendering) >= _MAX_RENDERING:
            return 0
        return self._window - len(self._active) - len(self._pipeline)

    def _start_what_can(self) -> None:
        """Hosts that have begun may go past the window, or their connections would sit idle."""
        if len(self._pipeline.rendering) >= _MAX_RENDERING:
            return
        free = self._free_slots()
        while (
            free > -_PAST_THE_WINDOW
            and len(self._pipeline.ends) < _MAX_OUTCOMES
            and (item := self._queue.pop(may_begin=free > 0))
        ):
            try:
                task = self._task_for(item)
                self._unsent.append(task)
                self._active.add(task)
                free -= 1
            except Exception as error:
                self._pipeline.fail(item, error)
                self._queue.done(item)
        if self._unsent:
            self._calls.do(self._send)

    def _send(self, calls: Calls) -> None:
        """All in one visit to the back end, which costs more than adding a call does."""
        unsent, self._unsent = self._unsent, []
        for task in unsent:
            task.send(calls)

    def _task_for(self, item: WorkItem) -> Task:
        options = options_for(item, self._options)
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

        def finish(result: Result) -> Step | None:
            step = task.finish(result)
            if isinstance(step, Again):
                self._queue.put_back(step.item)
            elif not (self._settings.max_wait and self._asks_again(task.item, step)):
                return step
            return None

        self._pipeline.run(task, result.status, finish, result)
        self._queue.done(task.item)

    def _asks_again(self, item: WorkItem, step: Step) -> bool:
        """After a 429, until the host has answered nothing else for `max_wait`."""
        if not isinstance(step, Outcome) or step.record.status != _TOO_MANY_REQUESTS:
            self._busy_since.pop(item.host, None)
            return False
        self._queue.add(item)  # at the end, since it may be this URL alone that is refused
        now = time.monotonic()
        if now - self._busy_since.setdefault(item.host, now) >= self._settings.max_wait:
            self._give_up_on_host_of(item)
        return True

    def _give_up_on_host_of(self, item: WorkItem) -> None:
        items = self._queue.withdraw(item)
        tasks = {task for task in self._active if task.item.host == item.host}
        self._calls.do(lambda calls: calls.drop(lambda call: call.tag in tasks))
        self._active -= tasks
        for task in tasks:
            task.abandon()
            items.append(task.item)
            self._queue.done(task.item)
        message = f"the host was still busy after {self._settings.max_wait:g} s"
        for each in items:
            self._pipeline.ends.append(failed(each, "http_status", message, _TOO_MANY_REQUESTS))


def _with_pacing(settings: Settings) -> Options:
    options = replace(
        settings.options, gentle=settings.adapt or None, max_wait=settings.max_wait or None
    )
    if settings.max_wait and not settings.adapt:  # only its retries slow a busy host's links down
        options = replace(options, retries=max(1, options.retries or 0))
    if settings.engine.server:  # an engine of the run's own has these in its config
        options = replace(options, per_host=settings.per_host, per_host_rate=settings.rate)
    return options


def _window(settings: Settings) -> int:
    """How many calls may be out at once. Each costs more through a server."""
    has_gaps = (settings.options.robots or settings.rate) and not settings.engine.server
    least = _MIN_WINDOW_WITH_GAPS if has_gaps else _MIN_WINDOW
    return min(max(least, _CALLS_PER_SLOT * settings.parallel), _MAX_CALLS)
