"""The tasks that store nothing: checking a link, and searching a body that is not kept."""

import io
import time
from typing import IO

from mhs.bulk.body_bound import BodyBound, BodyWatch
from mhs.bulk.formats.base import FetchedPage
from mhs.bulk.found import Find
from mhs.bulk.model import WorkItem
from mhs.bulk.processors import links
from mhs.bulk.processors.base import ReceivedBody
from mhs.bulk.workers.options import changed
from mhs.bulk.workers.records import record_of
from mhs.bulk.workers.tasks import (
    Again,
    Process,
    Receiver,
    Step,
    Task,
    bodiless,
    unfollowed_location,
)
from mhs.client.calls import EndCall
from mhs.errors import BROKEN_BODY
from mhs.http import heads, robots
from mhs.request import Options
from mhs.result import Progress, Result

_RETRY_CHANCE = 1.0  # seconds for an error page to end, after which the engine would try again
_DOUBTFUL_AFTER_HEAD = (
    "http_status",
    "reset",
    "protocol",
    "truncated",
    "timeout",
    "stalled",
    "too_many_redirects",
)
_FIRST_REDIRECT_STATUS = 300
_TOO_MANY_REQUESTS, _UNAVAILABLE = 429, 503
_IN_MEMORY = 256 << 10  # bytes of a body. A larger one waits in a temporary file.
_LARGEST_PAGE = 32 << 20
_LARGEST_LISTING = 64 << 20  # above what the sitemap protocol allows


def check_for(item: WorkItem, options: Options, work_folder: str, bound: BodyBound) -> Task:
    if item.find & (links.IN_A_PAGE | links.IN_A_LISTING):
        return Search(item, options, work_folder, bound)
    if options.effective_method == "GET" and options.body is None and not item.head_refused:
        return HeadCheck(item, options)
    return GetCheck(item, options, bound)


class Discard(Task):
    """The list wants no body kept, and may want it downloaded all the same."""

    def __init__(self, item: WorkItem, options: Options, bound: BodyBound) -> None:
        self.item = item
        self.options = changed(options, discard_body=True)
        self._watch = BodyWatch(bound, options)

    def receiver(self) -> Receiver:
        return Receiver(None, self._watch.progress)

    def finish(self, result: Result) -> Step:
        self._watch.check()
        return bodiless(self.item, result)


class HeadCheck(Task):
    def __init__(self, item: WorkItem, options: Options) -> None:
        self.item = item
        self.options = changed(options, method="HEAD", max_body=None)

    def finish(self, result: Result) -> Step:
        # Many servers mishandle HEAD. But one that asks for a pause is not asked again.
        asks_for_pause = result.status == _TOO_MANY_REQUESTS or (
            result.status == _UNAVAILABLE and "retry-after" in result.headers
        )
        is_doubtful = result.error in _DOUBTFUL_AFTER_HEAD or unfollowed_location(self.item, result)
        if is_doubtful and not asks_for_pause:
            return Again(self.item._replace(head_refused=True))
        return bodiless(self.item, result)


class GetCheck(Task):
    """It is its own sink, which ends the call as soon as the status is known."""

    def __init__(self, item: WorkItem, options: Options, bound: BodyBound) -> None:
        self.item = item
        self.options = changed(options, max_body=None, discard_body=None, decode=False)
        self._watch = BodyWatch(bound, self.options)
        self._head: Result | None = None
        self._head_came = 0.0

    def receiver(self) -> Receiver:
        return Receiver(self, self._progress)

    def begin(self, head: Result) -> None:
        self._head, self._head_came = head, time.monotonic()
        if head.status not in heads.TRANSIENT_STATUSES:
            raise EndCall

    def write(self, data: bytes) -> None:
        pass

    def finish(self, result: Result) -> Step:
        self._watch.check()
        return bodiless(self.item, self._verdict(result))

    def _progress(self, progress: Progress) -> None:
        self._watch.progress(progress)
        if progress.state != "receiving":
            self._head = None  # the engine is trying again
        elif self._head and time.monotonic() - self._head_came > _RETRY_CHANCE:
            raise EndCall

    def _verdict(self, result: Result) -> Result:
        """The call's result, as its status alone would have it."""
        if result.error == "cancelled" and self._head:
            result = self._head
        elif result.error not in (*BROKEN_BODY, "too_large", "timeout") or not _is_final(result):
            return result
        result.error, result.message = None, ""
        if result.status >= heads.FIRST_ERROR_STATUS:
            result.error, result.message = "http_status", f"HTTP status {result.status}"
        return result


class Search(GetCheck):
    """A check that reads on if the body may hold what the item wants found."""

    def __init__(
        self, item: WorkItem, options: Options, work_folder: str, bound: BodyBound
    ) -> None:
        super().__init__(item, options, bound)
        self._work_folder = work_folder
        is_listing = item.find & links.IN_A_LISTING
        self._room = _LARGEST_LISTING if is_listing else options.max_body or _LARGEST_PAGE
        if Find.SITEMAP_NAMES in item.find:
            self._room = robots.LARGEST_FILE
        self.options = changed(self.options, decode=True)
        self._spool: IO[bytes] | None = None
        self._spooled_head: Result | None = None

    def begin(self, head: Result) -> None:
        self.abandon()
        if not self._wants(head):
            super().begin(head)
            return
        self._head, self._spooled_head = None, head
        self._spool = io.BytesIO()

    def write(self, data: bytes) -> None:
        if self._spool:
            self._spool.write(data)
            if isinstance(self._spool, io.BytesIO) and self._spool.tell() > _IN_MEMORY:
                from tempfile import NamedTemporaryFile

                start = self._spool.getvalue()
                self._spool = NamedTemporaryFile(prefix="new-", dir=self._work_folder)  # noqa: SIM115
                self._spool.write(start)
            if self._spool.tell() > self._room:
                raise EndCall

    def abandon(self) -> None:
        if self._spool:
            self._spool.close()
        self._spool = None

    release = interrupt = abandon

    def finish(self, result: Result) -> Step:
        self._watch.check()
        size = self._spool.tell() if self._spool else len(result.body)
        is_cut = result.error == "cancelled" and size > self._room
        if is_cut and self._spooled_head:
            result = self._spooled_head
        if not self._wants(result):
            self.abandon()
            return super().finish(result)
        # A redirect's own fragment replaces that of the link, whose anchor then doesn't matter.
        has_fragment = any("#" in each.headers.get("location", "") for each in result.redirects)
        if result.error or (has_fragment and self.item.find == Find.ANCHORS):
            self.abandon()
            return bodiless(self.item, result)
        body = ReceivedBody(result.final_url, result.head, result.body, is_whole=not is_cut)
        if isinstance(self._spool, io.BytesIO):
            body = body._replace(data=result.body or self._spool.getvalue())
        elif self._spool:
            self._spool.flush()
            body = body._replace(file=self._spool.name)
        record = record_of(self.item, result, None, None)
        return Process(FetchedPage(self.item, result, body, record), is_to_store=False)

    def _wants(self, head: Result) -> bool:
        is_success = heads.OK <= head.status < _FIRST_REDIRECT_STATUS
        return is_success and links.is_worth_reading(self.item.find, head)


def _is_final(result: Result) -> bool:
    """Whether it has the whole head of a response that leads nowhere else."""
    status, head = result.status, result.head
    return status >= heads.OK and not heads.defect(head) and not heads.location(status, head)
