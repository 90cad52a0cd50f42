"""Work items in, outcomes out, with one client: an embedded engine or a connection to a server.

An item waits for its host (hosts.py), and becomes a task with one call. The task says what follows
from the result: an outcome, another call, a file to write, or work for another thread. An item
with mirrors, or one that is split, has several calls, which mirrored.py looks after.

An embedded engine holds the limits itself, on every hop. It is given more calls than it may run,
so that hosts which it has paused (Retry-After, the wait before a retry) leave no slot idle. A
server knows nothing of this run's limits, so it gets exactly as many calls as they allow.
"""

import errno
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from mhs.bulk.hosts import HostQueue
from mhs.bulk.model import FolderError, Outcome, Running, Settings, WorkItem, has_body
from mhs.bulk.output.bodies import FileTree
from mhs.bulk.output.file_writer import FileWriter
from mhs.bulk.output.folder import PARTS, WORK
from mhs.bulk.workers.downloads import Download, Output
from mhs.bulk.workers.finding import IN_A_LISTING
from mhs.bulk.workers.links import Discard, check_for
from mhs.bulk.workers.manners import BusyHosts, SlowStart
from mhs.bulk.workers.options import options_for
from mhs.bulk.workers.tasks import Again, InThread, Step, Task, WriteFile, failed
from mhs.client.blocking import Client
from mhs.client.blocking_calls import BlockingCalls
from mhs.client.calls import Calls, OnProgress
from mhs.client.driver import Driver, embedded_driver, server_driver
from mhs.config import EngineSettings
from mhs.errors import Error, RequestError, TransferError
from mhs.files import listing, new_token
from mhs.result import Result
from mhs.sink import Sink

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

    from mhs.bulk.workers.mirrored import MirroredDownloads

_MAX_CALLS = 40_000  # below the default of max_pages
_MAX_FINISHING = 200  # past this, transfers wait for the other threads
_MIN_WINDOW = 1000  # calls given to an embedded engine
_MIN_WINDOW_WITH_ROBOTS = 10_000  # since each host with a Crawl-delay keeps a few waiting
_CALLS_PER_SLOT = 4
_MAX_OUTCOMES = 1000  # gathered in one `wait`
_FINISHING_POLL = 0.002  # seconds between two looks at the other threads and the file writer
_MAX_THREADS = 4
_TOO_MANY_REQUESTS = 429
_FULL = (errno.ENOSPC, errno.EDQUOT)


class _Finishing(NamedTuple):
    """A task whose body another thread is checking or storing."""

    task: Task
    status: int


class Fetcher:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._parts = f"{settings.folder}/{PARTS}"
        self._output = _open_output(settings)
        self._writer = FileWriter(f"{settings.folder}/{WORK}/new-{new_token()}")
        self._driver = _open_driver(settings)
        self.cookies = self._driver.cookies
        if settings.cookies is not None:
            Client(self._driver).set_cookies(settings.cookies)
        self._calls = BlockingCalls(self._driver, reraises=False)
        self._window, per_host = _window_and_host_limit(settings)
        obeys_robots = bool(settings.options.robots)
        self._queue = HostQueue(per_host, slow_start=obeys_robots)
        self._slow_start = SlowStart(self._queue) if obeys_robots else None
        self._busy = BusyHosts(self._queue, settings.max_wait) if settings.max_wait else None
        self._active: set[Task] = set()
        self._unsent: list[tuple[Task, Sink | None, OnProgress | None]] = []  # of those
        self._mirrored: MirroredDownloads | None = None  # until an item needs it
        self._begun_in_ranges = _begun_in_ranges(self._parts)
        self._finishing: dict[Future[Step], _Finishing] = {}
        self._threads: ThreadPoolExecutor | None = None
        self._outcomes: list[Outcome] = []
        self._parallel = settings.parallel
        self._owed = 0
        self._fatal: FolderError | None = None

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
        if self._settings.server:
            self._window = min(count, _MAX_CALLS)
        else:
            self._driver.run(lambda backend: backend.limit_transfers(count))

    def wait(self, timeout: float) -> list[Outcome]:
        if self._fatal:
            raise self._fatal
        self._start_what_can()
        if self._outcomes:
            timeout = 0
        elif self._finishing or self._writer or (self._mirrored and self._mirrored.needs_polling):
            timeout = min(timeout, _FINISHING_POLL)
        elif (self._free_slots() > 0 or self._mirrored) and (
            due := self._queue.next_due()
        ) is not None:
            timeout = min(timeout, due)
        if len(self._calls) and len(self._finishing) < _MAX_FINISHING:
            for call in self._calls.wait(timeout):
                if self._mirrored and call.tag not in self._active:
                    self._mirrored.call_ended(call)
                else:
                    self._call_ended(call.tag, call.result)
        else:
            time.sleep(timeout)
        self._collect()
        if self._mirrored:
            self._advance(self._mirrored)  # first, so that files that are begun go before new ones
        self._start_what_can()
        outcomes, self._outcomes = self._outcomes, []
        self._owed -= len(outcomes)
        return outcomes

    def running(self) -> list[Running]:
        return [running for task in self._running_tasks() if (running := task.running())]

    def close(self) -> None:
        try:
            self._calls.close()
            self._driver.close()
        finally:
            for task in self._running_tasks():
                task.abandon()
            for task, _ in self._finishing.values():
                task.interrupt()
            self._writer.close()
            if self._output:
                self._output.close()
            if self._threads:
                self._threads.shutdown(cancel_futures=True)
            self._queue.close()

    def _running_tasks(self) -> list[Task]:
        return [*self._active, *(self._mirrored.tasks if self._mirrored else ())]

    # Starting

    def _free_slots(self) -> int:
        mirrored = self._mirrored.slots if self._mirrored else 0
        return self._window - len(self._active) - mirrored - len(self._finishing)

    def _start_what_can(self) -> None:
        free = self._free_slots()
        while free > 0 and len(self._outcomes) < _MAX_OUTCOMES and (item := self._queue.pop()):
            try:
                if self._settings.rate:
                    self._queue.keep_pace(item, self._settings.rate)
                self._start(item)
                free = self._free_slots() if self._mirrored else free - 1
            except Exception as error:
                self._fail_by_exception(item, error)
                self._queue.done(item)
        if self._unsent:
            self._calls.do(self._send)

    def _send(self, calls: Calls) -> None:
        """All in one visit to the back end, which costs more than adding a call does."""
        unsent, self._unsent = self._unsent, []
        for task, sink, on_progress in unsent:
            calls.add(task.item.url, task.options, task, sink, on_progress)

    def _start(self, item: WorkItem) -> None:
        if (
            (item.mirrors or self._settings.split > 1 or item.id in self._begun_in_ranges)
            and self._output
            and has_body(item.options)
            and not item.find
        ):
            self._open_mirrored().start(item, self._output, self._in_thread)
            return
        task = self._task_for(item)
        sink, on_progress = task.receiver()
        if self._slow_start:
            on_progress = self._slow_start.watching(item, on_progress)
        self._unsent.append((task, sink, on_progress))
        self._active.add(task)

    def _task_for(self, item: WorkItem) -> Task:
        options = options_for(item, self._settings.options)
        if not self._output or (item.find and item.find & IN_A_LISTING):
            return check_for(item, options)
        if not has_body(item.options):
            return Discard(item, options)
        return Download(item, options, self._output, self._parts, self._in_thread)

    def _open_mirrored(self) -> "MirroredDownloads":
        if not self._mirrored:
            from mhs.bulk.workers.mirrored import MirroredDownloads

            self._mirrored = MirroredDownloads(
                self._settings, self._calls, self._queue, self._slow_start, self._free_slots
            )
        return self._mirrored

    # Finishing

    def _advance(self, mirrored: "MirroredDownloads") -> None:
        for task in mirrored.advance():
            result = task.file.result
            try:
                if task.error:
                    raise task.error
                assert result
                self._take(task.finish(result), task, result.status)
            except Exception as error:
                task.abandon()
                self._fail_by_exception(task.item, error, result.status if result else 0)

    def _call_ended(self, task: Task, result: Result) -> None:
        self._active.remove(task)
        if self._slow_start:
            self._slow_start.note(task.item, result)
        try:
            step = task.finish(result)
            if isinstance(step, Again):
                self._queue.put_back(step.item)
            elif not (self._busy and self._waits_out(self._busy, task.item, step)):
                self._take(step, task, result.status)
        except Exception as error:
            task.abandon()
            self._fail_by_exception(task.item, error, result.status)
        self._queue.done(task.item)

    def _waits_out(self, busy: BusyHosts, item: WorkItem, step: Step) -> bool:
        if not isinstance(step, Outcome) or step.record["status"] != _TOO_MANY_REQUESTS:
            busy.answered(item)
            return False
        message = f"the host was still busy after {self._settings.max_wait:g} s"
        for each in busy.refused(item):
            self._outcomes.append(failed(each, "http_status", message, _TOO_MANY_REQUESTS))
        return True

    def _take(self, step: Step, task: Task, status: int) -> None:
        if isinstance(step, WriteFile):
            self._writer.add(step.path, step.body, (task.item, step.outcome))
        elif isinstance(step, InThread):
            self._finishing[self._in_thread(step.work)] = _Finishing(task, status)
        elif isinstance(step, Again):
            self._queue.add(step.item)
        else:
            self._outcomes.append(step)

    def _collect(self) -> None:
        for future in [future for future in self._finishing if future.done()]:
            task, status = self._finishing.pop(future)
            try:
                self._take(future.result(), task, status)
            except Exception as error:
                task.abandon()
                self._fail_by_exception(task.item, error, status)
        for (item, outcome), number in self._writer.finished() if self._writer else ():
            if number:
                cause = OSError(number, os.strerror(number))
                self._fail_by_exception(item, cause, outcome.record["status"])
            else:
                self._outcomes.append(outcome)

    def _fail_by_exception(self, item: WorkItem, error: Exception, status: int = 0) -> None:
        """Whatever goes wrong with one page, the run goes on. A rerun would only meet it again."""
        if isinstance(error, RequestError):
            name, message = "bad_request", str(error)
        elif isinstance(error, TransferError):
            name, message = error.name, str(error)
        elif isinstance(error, Error):
            raise error  # the server is gone, which is no page's fault
        elif isinstance(error, OSError):
            reason = error.strerror or str(error)
            name, message = "storage", f"can't write the file: {reason}"
            if error.errno in _FULL:
                self._fatal = FolderError(f"can't write to {self._settings.folder}: {reason}")
        else:
            name, message = "internal", f"{type(error).__name__}: {error}"
        self._outcomes.append(failed(item, name, message, status))

    def _in_thread(self, function: Callable[..., Any], *arguments: Any) -> "Future[Any]":
        if not self._threads:
            from concurrent.futures import ThreadPoolExecutor

            self._threads = ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1), "mhs-store")
        return self._threads.submit(function, *arguments)


def _window_and_host_limit(settings: Settings) -> tuple[int, int]:
    """How many calls may be out at once: in all, and for one host."""
    per_host = min(settings.per_host or settings.parallel, settings.parallel)
    if settings.server:
        return min(settings.parallel, _MAX_CALLS), per_host
    least = _MIN_WINDOW_WITH_ROBOTS if settings.options.robots else _MIN_WINDOW
    return min(max(least, _CALLS_PER_SLOT * settings.parallel), _MAX_CALLS), 2 * per_host


def _begun_in_ranges(parts: str) -> set[str]:
    """The ids of the partial files that only a mirrored download can continue."""
    if not (ids := listing(parts)):
        return set()
    from mhs.client.download.sparse import holds_ranges

    return {id for id in ids if holds_ranges(f"{parts}/{id}")}


def _open_output(settings: Settings) -> Output | None:
    if settings.output == "warc":
        from mhs.bulk.output.warc import Archive

        return Archive(settings.folder, settings.options)
    if settings.output == "webdataset":
        from mhs.bulk.output.webdataset import SampleWriter

        return SampleWriter(settings.folder)
    if settings.output == "markdown":
        from mhs.bulk.output.markdown import MarkdownTree

        return MarkdownTree(settings.folder)
    return FileTree(settings.folder) if settings.output == "files" else None


def _open_driver(settings: Settings) -> Driver:
    if settings.server:
        return server_driver(*settings.server, verbose=settings.verbose)
    return embedded_driver(
        {
            "max_transfers": settings.parallel,
            "per_host": settings.per_host,
            "per_host_rate": settings.rate,
            "max_retries": max(EngineSettings().max_retries, settings.options.retries or 0),
            "max_body": 0,
            "proxy": settings.proxy,
            "ca_file": settings.ca_file,
            "dns_servers": settings.dns_servers,
        },
        verbose=settings.verbose,
    )
