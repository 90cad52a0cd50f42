"""Work items in, records out, with one client: an embedded engine or a connection to a server.

An item waits for its host (hosts.py), perhaps for robots.txt, and becomes a call. A small body is
checked and goes to the file writer. What can take long, such as the checksum of a large file or the
compression of a WARC record, is left to other threads. The transfers go on meanwhile.

An embedded engine holds the limits itself, on every hop. It is given more calls than it may run,
so that hosts which it has paused (Retry-After, the wait before a retry) leave no slot idle. A
server knows nothing of this run's limits, so it gets exactly as many calls as they allow.
"""

import errno
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from mhs import urls
from mhs.bulk.hosts import HostQueue
from mhs.bulk.model import (
    FolderError,
    Record,
    Running,
    Settings,
    WorkItem,
    failure,
    has_body,
)
from mhs.bulk.output.bodies import FileTree, examine, keep_part, record_of
from mhs.bulk.output.folder import PARTS
from mhs.bulk.workers.links import LinkCheck
from mhs.bulk.workers.robots import Robots, RobotsFile, next_hop
from mhs.client.blocking import Client
from mhs.client.blocking_calls import BlockingCalls
from mhs.client.download.resume import ResumableFile, may_continue
from mhs.client.driver import Driver, embedded_driver, server_driver
from mhs.config import EngineSettings
from mhs.errors import Error, RequestError, TransferError
from mhs.heads import NOT_MODIFIED, PARTIAL_CONTENT
from mhs.request import Options, with_defaults
from mhs.result import Result
from mhs.text import redact

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

    from mhs.bulk.output.warc import Archive

_MAX_CALLS = 40_000  # below the default of max_pages
_MAX_FINISHING = 200  # past this, transfers wait for the other threads
_MIN_WINDOW = 1000  # calls given to an embedded engine
_CALLS_PER_SLOT = 4
_MAX_RECORDS = 1000  # gathered in one `wait`
_FINISHING_POLL = 0.002  # seconds between two looks at the other threads and the file writer
_MAX_THREADS = 4
_FULL = (errno.ENOSPC, errno.EDQUOT)


class _Finishing(NamedTuple):
    """A body that another thread is checking or storing."""

    item: WorkItem
    status: int
    part: ResumableFile


class Fetcher:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._parts = f"{settings.folder}/{PARTS}"
        self._output = _open_output(settings)
        self._writer = self._output.writer if isinstance(self._output, FileTree) else None
        self._driver = _open_driver(settings)
        self.cookies = self._driver.cookies
        if settings.cookies is not None:
            Client(self._driver).set_cookies(settings.cookies)
        self._calls = BlockingCalls(self._driver, reraises=False)
        self._window = settings.parallel
        per_host = min(settings.per_host or settings.parallel, settings.parallel)
        if not settings.server:
            self._window = max(_MIN_WINDOW, _CALLS_PER_SLOT * settings.parallel)
            per_host *= 2
        self._window = min(self._window, _MAX_CALLS)
        self._queue = HostQueue(per_host)
        self._robots = Robots(settings.options) if settings.robots else None
        self._options_for = lru_cache(maxsize=16)(self._merged_options)
        self._usually_continues = may_continue(settings.options)
        self._active: dict[ResumableFile, WorkItem] = {}
        self._finishing: dict[Future[Record], _Finishing] = {}
        self._threads: ThreadPoolExecutor | None = None
        self._records: list[Record] = []
        self._owed = 0
        self._fatal: FolderError | None = None

    def __len__(self) -> int:
        return self._owed

    @property
    def hungry(self) -> bool:
        return self._has_free_slot() and self._queue.has_room

    def add(self, item: WorkItem) -> None:
        self._owed += 1
        self._queue.add(item)

    def wait(self, timeout: float) -> list[Record]:
        if self._fatal:
            raise self._fatal
        self._start_what_can()
        if self._records:
            timeout = 0
        elif self._finishing or self._writer:
            timeout = min(timeout, _FINISHING_POLL)
        elif self._has_free_slot() and (due := self._queue.next_due()) is not None:
            timeout = min(timeout, due)
        if len(self._calls) and len(self._finishing) < _MAX_FINISHING:
            for call in self._calls.wait(timeout):
                then, item, *details = call.tag
                try:
                    then(item, call.result, *details)
                except Exception as error:
                    self._fail_by_exception(item, error, call.result.status)
                self._queue.done(item)
        else:
            time.sleep(timeout)
        self._collect()
        self._start_what_can()
        records, self._records = self._records, []
        self._owed -= len(records)
        return records

    def running(self) -> list[Running]:
        return [r for part, item in self._active.items() if (r := _running(item, part))]

    def close(self) -> None:
        try:
            self._calls.close()
            self._driver.close()
        finally:
            for part in self._active:
                part.set_aside()
            for _, _, part in self._finishing.values():
                if part.digests:
                    part.digests.abandoned = True
            if self._output:
                self._output.close()
            if self._threads:
                self._threads.shutdown(cancel_futures=True)
            self._queue.close()

    # Starting

    def _has_free_slot(self) -> bool:
        return len(self._calls) + len(self._finishing) < self._window

    def _start_what_can(self) -> None:
        free = self._window - len(self._calls) - len(self._finishing)
        while free > 0 and len(self._records) < _MAX_RECORDS and (item := self._queue.pop()):
            try:
                if self._robots:
                    free -= self._start_if_allowed(item, self._robots)
                    continue
                if self._settings.rate:
                    self._queue.keep_pace(item, self._settings.rate)
                self._start(item)
                free -= 1
            except Exception as error:
                self._fail_by_exception(item, error)
                self._queue.done(item)

    def _merged_options(self, own: Options | None) -> Options:
        common = self._settings.options
        if own is None:
            return common
        options = with_defaults(own, common)
        if common.max_body and not 0 < (options.max_body or 0) <= common.max_body:
            options = replace(options, max_body=common.max_body)
        return options

    def _request(self, item: WorkItem) -> tuple[str, Options]:
        if item.redirected:
            url, options = item.redirected.url, item.redirected.options
        else:
            url, options = item.url, self._options_for(item.options)
        return url, _changed(options, follow_redirects=False) if self._robots else options

    def _start(self, item: WorkItem) -> None:
        url, options = self._request(item)
        if not self._output or not has_body(item.options):
            self._start_without_body(item, url, options)
            return
        part = ResumableFile(
            f"{self._parts}/{item.id}", _algorithms(item.checksum), self._in_thread
        )
        if item.retries_used:
            options = _changed(options, retries=max(0, (options.retries or 0) - item.retries_used))
        if self._usually_continues if options is self._settings.options else may_continue(options):
            part.may_break_off = True
            options = part.take_over(options)
        self._active[part] = item
        self._calls.add(url, options, (self._got_body, item, part), part, part.progress)

    def _start_without_body(self, item: WorkItem, url: str, options: Options) -> None:
        if self._output:  # the list says so, and may want the body downloaded all the same
            self._calls.add(url, _changed(options, discard_body=True), (self._got_verdict, item))
        elif options.effective_method == "GET" and options.body is None and not item.head_refused:
            options = _changed(options, method="HEAD", max_body=None)
            self._calls.add(url, options, (self._got_answer_to_head, item))
        else:
            check = LinkCheck()
            options = _changed(options, max_body=None, discard_body=None, decode=False)
            self._calls.add(url, options, (self._got_check, item, check), check, check.progress)

    # robots.txt

    def _start_if_allowed(self, item: WorkItem, robots: Robots) -> bool:
        """Whether a call was made, for the item or for its origin's robots.txt."""
        target, origin, _ = urls.parse(item.redirected.url if item.redirected else item.target)
        rules = robots.rules(origin)
        if rules and (refusal := rules.refusal(target)):
            self._queue.done(item)
            self._fail(item, *refusal)
            return False
        delay = rules.delay if rules else 0
        if rates := [rate for rate in (self._settings.rate, delay and 1 / delay) if rate]:
            self._queue.keep_pace(item, min(rates), one_at_a_time=bool(delay))
        if rules or not origin.scheme.startswith("http"):
            self._start(item)
        else:
            file = RobotsFile(origin)
            tag = (self._got_robots, item, robots, file)
            self._calls.add(file.url, robots.options_for(item, origin), tag, file)
            self._queue.hold(item, True)
        return True

    def _got_robots(self, item: WorkItem, result: Result, robots: Robots, file: RobotsFile) -> None:
        self._queue.hold(item, False)
        robots.learn(file, result)
        self._queue.put_back(item)

    def _follow(self, item: WorkItem, result: Result) -> bool:
        """Whether `result` is a redirect that is now queued, or has failed."""
        if not self._robots or not result.ok:
            return False
        try:
            hop = next_hop(item, self._options_for(item.options), result)
        except TransferError as error:
            self._fail(item, error.name, str(error), result.status)
            return True
        if hop:
            self._queue.add(hop)
        return bool(hop)

    # Finishing

    def _got_answer_to_head(self, item: WorkItem, result: Result) -> None:
        # Many servers mishandle HEAD. But one that asks for a pause is not asked again.
        refused = result.error in ("http_status", "reset", "protocol")
        if refused and result.status not in (429, 503):
            self._queue.put_back(item._replace(head_refused=True))
        else:
            self._got_verdict(item, result)

    def _got_check(self, item: WorkItem, result: Result, check: LinkCheck) -> None:
        self._got_verdict(item, check.verdict(result))

    def _got_verdict(self, item: WorkItem, result: Result) -> None:
        if result.error:
            self._fail(item, result.error, result.message, result.status)
        elif not self._follow(item, result):
            self._records.append(record_of(item, result, None, None))

    def _got_body(self, item: WorkItem, result: Result, part: ResumableFile) -> None:
        del self._active[part]
        if self._robots and self._follow(item, result):
            part.set_aside()
            return
        if part.begun or part.offset:
            part.conclude(result)
            if part.broke_off:
                part.set_aside()
                self._queue.put_back(item._replace(retries_used=item.retries_used + 1))
                return
            if part.stale:
                part.discard()
                self._queue.put_back(item)
                return
        output = self._output
        assert output
        if part.error:
            part.set_aside()
            self._fail_to_store(item, result.status, part.error)
        elif result.error:
            part.set_aside()
            self._fail(item, result.error, result.message, result.status)
        elif (
            result.status == PARTIAL_CONTENT
            and not part.total
            and self._is_unasked_piece(item, result)
        ):
            part.discard()
            self._fail(item, "truncated", "the server sent only a range of the file", result.status)
        elif result.status == NOT_MODIFIED:
            self._records.append(record_of(item, result, None, None))
        elif part.path:
            future = self._in_thread(keep_part, output, item, result, part)
            self._finishing[future] = _Finishing(item, result.status, part)
        else:
            body = part.buffered() if part.begun else result.body
            record = examine(item, result, body)
            if record["error"]:
                self._records.append(record)
            elif isinstance(output, FileTree):
                output.put_soon(item, body, record)
            else:
                future = self._in_thread(output.put_bytes, item, result, body, record)
                self._finishing[future] = _Finishing(item, result.status, part)

    def _is_unasked_piece(self, item: WorkItem, result: Result) -> bool:
        whole = f"bytes 0-{result.size - 1}/{result.size}"
        in_part = result.headers.get("content-range", whole) != whole
        return in_part and may_continue(self._options_for(item.options))

    def _collect(self) -> None:
        for (item, record), number in self._writer.finished() if self._writer else ():
            if number:
                self._fail_to_store(item, record["status"], OSError(number, os.strerror(number)))
            else:
                self._records.append(record)
        for future in [future for future in self._finishing if future.done()]:
            item, status, part = self._finishing.pop(future)
            try:
                record = future.result()
            except Exception as error:
                part.set_aside()
                self._fail_by_exception(item, error, status)
                continue
            if record["error"] and part.total:
                self._queue.add(item)  # a wrong checksum, and the older bytes may be to blame
            else:
                self._records.append(record)

    def _fail(self, item: WorkItem, error: str, message: str, status: int = 0) -> None:
        self._records.append(failure(item.id, redact(item.url), item.line, error, message, status))

    def _fail_by_exception(self, item: WorkItem, error: Exception, status: int = 0) -> None:
        """Whatever goes wrong with one page, the run goes on. A rerun would only meet it again."""
        if isinstance(error, RequestError):
            self._fail(item, "bad_request", str(error), status)
        elif isinstance(error, Error):
            raise error  # the server is gone, which is no page's fault
        elif isinstance(error, OSError):
            self._fail_to_store(item, status, error)
        else:
            self._fail(item, "internal", f"{type(error).__name__}: {error}", status)

    def _fail_to_store(self, item: WorkItem, status: int, error: OSError) -> None:
        reason = error.strerror or str(error)
        self._fail(item, "storage", f"can't write the file: {reason}", status)
        if error.errno in _FULL:
            self._fatal = FolderError(f"can't write to {self._settings.folder}: {reason}")

    def _in_thread(self, function: Callable[..., Any], *arguments: Any) -> "Future[Any]":
        if not self._threads:
            from concurrent.futures import ThreadPoolExecutor

            self._threads = ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1), "mhs-store")
        return self._threads.submit(function, *arguments)


def _open_output(settings: Settings) -> "FileTree | Archive | None":
    if settings.output == "warc":
        from mhs.bulk.output.warc import Archive

        return Archive(settings.folder, settings.options)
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


@lru_cache(maxsize=64)
def _changed(options: Options, **changes: Any) -> Options:
    return replace(options, **changes)


def _algorithms(checksum: str | None) -> Iterable[str]:
    """The manifest always has SHA-256, and the list may expect another."""
    return {"sha256", checksum.partition(":")[0]} if checksum else ("sha256",)


def _running(item: WorkItem, part: ResumableFile) -> Running | None:
    if not part.last_progress or not part.begun:
        return None
    if part.total:
        return Running(redact(item.url), part.size, part.total, part.offset)
    return Running(redact(item.url), part.last_progress.received, part.last_progress.total)
