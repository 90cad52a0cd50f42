"""The task that receives a body which is to be stored, and verifies it.

Most bodies are small. They come in one call and stay in memory. A Download (mhs.download) takes
that call over once the body proves large, slow or odd. An item with mirrors, with --split or with a
partial file has a Download from the start.
"""

import os
import time
from functools import partial
from typing import TYPE_CHECKING

from mhs.bulk import validators
from mhs.bulk.formats import format_class
from mhs.bulk.formats.base import FetchedPage
from mhs.bulk.model import Outcome, Running, Settings, WorkItem, labelled
from mhs.bulk.processors.base import ReceivedBody
from mhs.bulk.record import Record
from mhs.bulk.storage.lock import PARTS
from mhs.bulk.workers.options import for_a_file
from mhs.bulk.workers.records import examine, record_of
from mhs.bulk.workers.tasks import (
    Again,
    InThread,
    Process,
    Step,
    Task,
    bodiless,
    unfollowed_location,
)
from mhs.client.buffered import BufferedCall, DownloadCalls
from mhs.client.calls import Call, Calls
from mhs.download import WORTH_KEEPING, compression, fail_unless_page
from mhs.download.digests import InThread as RunInThread
from mhs.download.space import DiskSpace
from mhs.errors import Cause
from mhs.http import heads
from mhs.http.hops import too_large
from mhs.request import Options
from mhs.result import Progress, Result, failed
from mhs.text import redact

if TYPE_CHECKING:
    from mhs.download.download import Download

_IN_MEMORY = 256 << 10  # bytes of a body
_LARGEST_OTHER_BODY = 1 << 20  # bytes of an error page that are archived
_SLOW_AFTER = 8  # reports of progress while the body comes, which are four a second


class Downloads:
    """What the tasks of one fetcher share, and those among them that have a Download."""

    def __init__(self, settings: Settings, largest_body: int, in_thread: RunInThread) -> None:
        self.settings = settings
        self.largest_body = largest_body  # that the format takes, or 0
        self.in_thread = in_thread
        self.is_archive = settings.output != "none" and format_class(settings.output).is_archive
        self.parts = f"{settings.folder}/{PARTS}"
        self.space = DiskSpace()
        self.tasks: dict[StoreBody, None] = {}  # a set in order

    @property
    def needs_polling(self) -> bool:
        """Whether a task waits for something other than its calls."""
        return any(task.needs_polling for task in self.tasks)

    def advance(self, calls: Calls) -> list["StoreBody"]:
        """Give each task a turn, inside the back end. Gives those that now have their `result`."""
        ended = [task for task in list(self.tasks) if task.advance(calls)]
        for task in ended:
            del self.tasks[task]
        return ended


class _FirstCall(BufferedCall):
    """It keeps a small body to itself. Any other it hands over, as events for a Download."""

    window = 0  # it needs none, since a Download reads each portion at once
    _reader: "StoreBody"  # once it has been handed over
    _size = 0
    _reports = 0
    # The body of an error or a redirect. A Download drops it, and an archive wants it.
    other_body: bytearray | None = None

    def begin(self, head: Result) -> None:
        self.other_body = None if head.status == heads.OK else bytearray()
        if self.tag and self._size < WORTH_KEEPING:
            self._begun, self._size = True, 0
            self.events.clear()
            self.events.append(head)
        else:
            self._hand_over()
            super().begin(head)

    def write(self, data: bytes) -> None:
        self._size += len(data)
        if self.other_body is not None and len(self.other_body) < _LARGEST_OTHER_BODY:
            self.other_body += data
        if self.tag and self._size < _IN_MEMORY:
            self.events.append(data)
        else:
            self._hand_over()
            super().write(data)
            self._reader.read(self.calls)  # while the bytes are still in the processor's cache

    def progress(self, progress: Progress) -> None:
        if self.tag and progress.state != "receiving" and not self._size:
            return  # thousands wait like this, and each is told four times a second
        Call.progress(self, progress)
        self._reports += progress.state == "receiving"
        is_large = max(progress.received, progress.total or 0) >= _IN_MEMORY
        if is_large or self._size >= WORTH_KEEPING or self._reports >= _SLOW_AFTER:
            self._hand_over()
        if not self.tag:
            super().progress(progress)

    def finish(self, result: Result) -> None:
        if self.tag and self._is_odd(result):
            self._hand_over()
        if not self.tag:
            if result.status != heads.OK:
                self.other_body = bytearray((self._begun and self.other_body) or b"") + result.body
            super().finish(result)
            return
        if self._begun:
            chunks = (event for event in self.events if isinstance(event, bytes))
            result.body = b"".join((*chunks, result.body))
            self.events.clear()
        Call.finish(self, result)

    def _is_odd(self, result: Result) -> bool:
        """Whether there is something to keep or to ask for again."""
        if result.error:
            return self._size >= WORTH_KEEPING or compression.may_be_to_blame(result, self.options)
        if result.status == heads.PARTIAL_CONTENT:
            return True
        is_encoded = heads.is_encoded(result.head)
        return is_encoded and compression.may_be_packed_twice(result, self.options)

    def _hand_over(self) -> None:
        task, self.tag = self.tag, None  # so the fetcher leaves its end to the Download
        if task:
            self._reader = task
            task.needs_download(self)
            self.calls.notify()


class StoreBody(Task):
    result: Result  # once its Download has ended
    # There is one of these for every URL, and few get a Download, so these are class defaults.
    _first_call: _FirstCall | None = None
    _download: "Download | None" = None
    _error: Exception | None = None

    def __init__(self, item: WorkItem, options: Options, shared: Downloads) -> None:
        self.item = item
        self.options = for_a_file(item, options, shared.largest_body)
        self._shared = shared
        self._folder = f"{shared.parts}/{item.id}"

    def send(self, calls: Calls) -> None:
        item, shared = self.item, self._shared
        if item.mirrors or shared.settings.split > 1 or os.access(self._folder, os.F_OK):
            self.needs_download(None)
        else:
            _FirstCall(calls, item.address, self.options, self, _ignore).proceed(calls)

    def needs_download(self, first_call: _FirstCall | None) -> None:
        self._first_call = first_call
        self._shared.tasks[self] = None

    @property
    def needs_polling(self) -> bool:
        return not self._download or bool(self._download.hashing)

    def read(self, calls: Calls) -> None:
        """Let its Download take what has come. An exception fails this task alone."""
        if self._error:
            return
        try:
            if not self._download:
                self._calls = DownloadCalls(calls, self._first_call)
                self._download = self._open()
            self._download.work()
        except Exception as error:
            self._error = error

    def advance(self, calls: Calls) -> bool:
        """Read, and start and cancel calls. Gives whether it has ended."""
        self.read(calls)
        if self._download and not self._error:
            try:
                self._calls.proceed(calls)
                if result := self._download.result:
                    self.result, self._error = result, self._download.error
                return bool(result)
            except Exception as error:
                self._error = error
        self.result = failed(self.item.url, "internal", "")
        self._calls.close(calls)
        return True

    def _open(self) -> "Download":
        from mhs.download.download import Download
        from mhs.download.partial import PartialFile
        from mhs.download.pieces import Mirror

        item, shared, settings = self.item, self._shared, self._shared.settings
        return Download(
            [Mirror(url, self.options) for url in dict.fromkeys([item.address, *item.mirrors])],
            PartialFile(
                self._folder, shared.in_thread, checksum=item.checksum, algorithms=["sha256"]
            ),
            self._calls,
            most_calls=min(settings.split, settings.per_host or settings.split, settings.parallel),
            space=shared.space,
            bound=settings.body_bound.for_request(self.options).failure,
            first_call=self._first_call,
        )

    def running(self) -> Running | None:
        if not self._download or (progress := self._download.progress()).state != "receiving":
            return None
        url = redact(self.item.url)
        return Running(url, progress.received, progress.total, self._download.resumed)

    def release(self) -> None:
        if self._download:
            self._download.close()

    def abandon(self) -> None:
        if self._download:
            self._download.set_aside()

    def finish(self, result: Result) -> Step:
        if self._error:
            raise self._error
        item, download = self.item, self._download
        if result.status != heads.OK:
            self._fail_unless_page(result)
        if result.error or result.status == heads.NOT_MODIFIED or unfollowed_location(item, result):
            # To set a file aside can take a sync.
            return InThread(partial(self._no_body, result)) if download else self._no_body(result)
        if download:
            record = examine(item, result, download.digests)
            record.served_by = list(map(redact, download.sources)) if item.mirrors else None
            body = ReceivedBody(
                result.final_url, result.head, file=download.file.path, ended_at=time.time()
            )
        else:
            record = examine(item, result, result.body)
            body = ReceivedBody(result.final_url, result.head, result.body, ended_at=time.time())
        if record.error:
            return Outcome(record, None, item.stored)
        return keep_if_same(item, result, body, record)

    def _fail_unless_page(self, result: Result) -> None:
        fail_unless_page(result, self.options)
        stored, status = self.item.stored, result.status
        # For a POST these are a success, but none that may replace an earlier answer's body.
        if result.ok and stored and status in heads.NO_PAGE and status != stored.status:
            result.error, result.message = "http_status", f"HTTP status {status}: no page"

    def _no_body(self, result: Result) -> Step:
        self.release()
        if result.ok and result.status == heads.NOT_MODIFIED:
            return _not_modified(self.item, result)
        most, shared = self.options.max_body, self._shared
        if most and (result.error, result.message) == too_large(most)[:2]:
            if most == shared.largest_body:
                kind = shared.settings.output
                result.message = f"the body is over {most >> 20} MiB, the most for --format {kind}"
            elif most == shared.settings.options.max_body:
                result.message = f"the body exceeds --max-size ({most})"
        outcome = bodiless(self.item, result)
        return self._archived(outcome, result) if shared.is_archive and self.item.find else outcome

    def _archived(self, outcome: Outcome, result: Result) -> Step:
        """A crawl's archive also has the redirects and error pages that a browser would meet."""
        item, record, stored = self.item, outcome.record, self.item.stored
        if not (record.location or record.error == "http_status") or heads.defect(result.head):
            return outcome
        if stored and record.error:
            return outcome  # the page that is stored stays the one that is replayed
        if stored and stored.path and stored.location == record.location:
            return Outcome(labelled(stored, item), None, stored)
        data = result.body
        if self._download:
            call = self._first_call
            is_its_answer = call and call.finished and call.result.head == result.head
            data = bytes(call.other_body or b"") if call and is_its_answer else b""
        is_whole = len(data) == result.size and result.cause in (None, Cause.STATUS)
        body = ReceivedBody(result.final_url, result.head, data, "", is_whole, time.time())
        return Process(FetchedPage(item, result, body, record))


def _ignore(_: Progress) -> None:
    """A call reports its progress only if it has a callback."""


def _not_modified(item: WorkItem, result: Result) -> Step:
    stored = item.stored
    record = record_of(item, result, None, None)
    if not stored:
        return Outcome(record)
    has_moved = record.final_url != stored.final_url
    if has_moved and (stored.etag or stored.last_modified):
        # A redirect or a mirror now gives another file, of which the validators say nothing.
        return Again(item._replace(stored=validators.without_validators(stored)))
    return Outcome(labelled(stored.replace(url=record.url), item), None, stored)


def keep_if_same(item: WorkItem, result: Result, body: ReceivedBody, record: Record) -> Process:
    """A stored copy stays if it has the very bytes that have come again."""
    stored = item.stored
    if not stored or stored.sha256 != record.sha256:
        return Process(FetchedPage(item, result, body, record))
    kept = stored.replace(
        url=record.url,
        status=record.status,
        final_url=record.final_url,
        served_by=record.served_by,
        checksum=record.checksum or stored.checksum,
        etag=record.etag,
        etag_encoding=record.etag_encoding,
        last_modified=record.last_modified,
    )
    return Process(FetchedPage(item, result, body, labelled(kept, item)), is_to_store=False)
