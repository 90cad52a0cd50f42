"""The task that stores a body.

A small body is checked here and goes to the file writer. What can take long, such as the checksum
of a large file or the compression of a WARC record, is left to other threads.
"""

from collections.abc import Iterable
from functools import partial

from mhs.bulk.model import Found, Outcome, Record, Running, WorkItem
from mhs.bulk.output import validators
from mhs.bulk.output.bodies import EncodingFormat, FileTree, examine, examine_part, record_of
from mhs.bulk.output.names import condition_of
from mhs.bulk.workers import finding
from mhs.bulk.workers.options import changed
from mhs.bulk.workers.tasks import (
    Again,
    InThread,
    Receiver,
    Step,
    Task,
    WriteFile,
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

Output = FileTree | EncodingFormat


class Download(Task):
    def __init__(
        self,
        item: WorkItem,
        options: Options,
        output: Output,
        parts: str,
        in_thread: digests.InThread,
    ) -> None:
        """`parts` is the folder of partial files."""
        self.item = item
        self._output = output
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
        item, output = self.item, self._output
        record = examine(item, result, body)
        if record["error"]:
            return Outcome(record, None, item.stored)
        found = finding.search(item.find, result, body) if item.find else None
        if item.stored and (outcome := unchanged(item, record, found)):
            return outcome
        if isinstance(output, FileTree):
            return WriteFile(output.place(item, record), body, Outcome(record, found))
        return InThread(lambda: Outcome(output.put_bytes(item, result, body, record), found))

    def _keep_part(self, result: Result) -> Step:
        item, part = self.item, self._part
        record = examine_part(item, result, part)
        if record["error"]:
            part.discard()
            # A wrong checksum, for which the bytes of an earlier call may be to blame.
            return Again(item) if part.total else Outcome(record, None, item.stored)
        found = Found() if item.find else None
        if item.find and finding.is_worth_reading(item.find, result):
            with open(part.path, "rb") as file:
                start = file.read(min(part.size, finding.MAX_SEARCHED))
            found = finding.search(item.find, result, start)
        outcome = unchanged(item, record, found)
        if not outcome:
            self._output.put(item, result, part.head, part.path, record)
        part.discard()
        return outcome or Outcome(record, found)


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
    has_moved = record.get("final_url") != stored.get("final_url")
    if has_moved and any(key in stored for key in validators.KEYS):
        # A redirect or a mirror now gives another file, of which the validators say nothing.
        return Again(item._replace(stored=validators.without_validators(stored)))
    return Outcome(stored | {"url": record["url"]} | (item.extra or {}), None, stored)


def unchanged(item: WorkItem, record: Record, found: Found | None) -> Outcome | None:
    """The outcome, if the stored copy has the very bytes that have come again."""
    stored = item.stored
    if not stored or stored["sha256"] != record["sha256"]:
        return None
    kept = validators.without_validators(stored)
    for key in "final_url", "served_by":
        kept.pop(key, None)
    return Outcome(kept | record | {"path": stored["path"]}, found, stored)


def _algorithms(item: WorkItem) -> Iterable[str]:
    """The manifest always has SHA-256, and the list may expect another."""
    return {"sha256", item.checksum.partition(":")[0]} if item.checksum else ("sha256",)
