"""The task that receives a body which is to be stored, and verifies it."""

from collections.abc import Iterable
from functools import partial

from mhs.bulk import validators
from mhs.bulk.formats.base import FetchedPage
from mhs.bulk.model import Outcome, Running, WorkItem, labelled
from mhs.bulk.names import condition_of
from mhs.bulk.processors.base import ReceivedBody
from mhs.bulk.record import Record
from mhs.bulk.workers.options import changed
from mhs.bulk.workers.records import examine, examine_part, record_of
from mhs.bulk.workers.tasks import (
    Again,
    InThread,
    Process,
    Receiver,
    Step,
    Task,
    bodiless,
    failed,
    unfollowed_location,
)
from mhs.client.download import digests
from mhs.client.download.resume import ResumableFile, may_continue
from mhs.http.heads import NOT_MODIFIED, PARTIAL_CONTENT
from mhs.request import Options, with_defaults
from mhs.result import Result
from mhs.text import redact


class Download(Task):
    def __init__(
        self,
        item: WorkItem,
        options: Options,
        parts: str,
        in_thread: digests.InThread,
    ) -> None:
        """`parts` is the folder of partial files."""
        self.item = item
        part = self._part = ResumableFile(f"{parts}/{item.id}", _algorithms(item), in_thread)
        part.may_break_off = may_continue(options)
        if item.stored:
            options = if_changed(item, options)
        self.options = part.take_over(options) if part.may_break_off else options

    def receiver(self) -> Receiver:
        return Receiver(self._part, self._part.progress)

    def running(self) -> Running | None:
        part, url = self._part, redact(self.item.url)
        if not part.last_progress or not part.begun:
            return None
        if part.total:
            return Running(url, part.size, part.total, part.offset)
        return Running(url, part.last_progress.received, part.last_progress.total)

    def release(self) -> None:
        self._part.discard()

    def abandon(self) -> None:
        self._part.set_aside()

    def interrupt(self) -> None:
        if self._part.digests:
            self._part.digests.abandoned = True

    def finish(self, result: Result) -> Step:
        item, part = self.item, self._part
        if unfollowed_location(item, result):
            part.discard()
            return bodiless(item, result)
        if part.begun or part.offset:
            part.conclude(result)
            if part.broke_off:
                part.set_aside()
                return Again(item._replace(retries_used=item.retries_used + 1))
            if part.stale:
                part.discard()
                return Again(item)
        if part.error:
            raise part.error
        if result.error:
            part.set_aside()
            return failed(item, result.error, result.message, result.status)
        if result.status == PARTIAL_CONTENT and self._is_unasked_piece(result):
            part.discard()
            message = "the server sent only a range of the file"
            return failed(item, "truncated", message, result.status)
        if result.status == NOT_MODIFIED:
            return not_modified(item, result)
        if part.path:
            return InThread(partial(self._keep_part, result))
        return self._keep_bytes(result, part.buffered() if part.begun else result.body)

    def _is_unasked_piece(self, result: Result) -> bool:
        whole = f"bytes 0-{result.size - 1}/{result.size}"
        in_part = result.headers.get("content-range", whole) != whole
        return in_part and self._part.may_break_off and not self._part.total

    def _keep_bytes(self, result: Result, body: bytes) -> Step:
        record = examine(self.item, result, body)
        if record.error:
            return Outcome(record, None, self.item.stored)
        return keep(self.item, result, ReceivedBody(result.final_url, result.head, body), record)

    def _keep_part(self, result: Result) -> Step:
        item, part = self.item, self._part
        record = examine_part(item, result, part)
        if record.error:
            part.discard()
            # A wrong checksum, for which the bytes of an earlier call may be to blame.
            return Again(item) if part.total else Outcome(record, None, item.stored)
        return keep(item, result, ReceivedBody(result.final_url, part.head, file=part.path), record)


def if_changed(item: WorkItem, options: Options) -> Options:
    """The options that spare the body, if the item's stored copy is current."""
    if not item.stored:
        return options
    options = changed(options, cache=False)  # only the origin can tell
    if may_continue(options) and not condition_of(item):
        return with_defaults(options, validators.conditions(item.stored))
    return options


def not_modified(item: WorkItem, result: Result) -> Step:
    stored = item.stored
    record = record_of(item, result, None, None)
    if not stored:
        return Outcome(record)
    has_moved = record.final_url != stored.final_url
    if has_moved and (stored.etag or stored.last_modified):
        # A redirect or a mirror now gives another file, of which the validators say nothing.
        return Again(item._replace(stored=validators.without_validators(stored)))
    return Outcome(labelled(stored.replace(url=record.url), item), None, stored)


def keep(item: WorkItem, result: Result, body: ReceivedBody, record: Record) -> Process:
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
        last_modified=record.last_modified,
    )
    return Process(FetchedPage(item, result, body, labelled(kept, item)), is_to_store=False)


def _algorithms(item: WorkItem) -> Iterable[str]:
    """The manifest always has SHA-256, and the list may expect another."""
    return {"sha256", item.checksum.partition(":")[0]} if item.checksum else ("sha256",)
