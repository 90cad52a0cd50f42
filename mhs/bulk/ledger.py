"""What earlier runs have done in a folder, and the lines and figures that this one adds."""

from mhs.bulk.changes import ChangeLog, change_between
from mhs.bulk.formats import format_class
from mhs.bulk.formats.base import Format
from mhs.bulk.found import Find
from mhs.bulk.manifest import Manifest
from mhs.bulk.model import Outcome, Settings, WorkItem, has_body
from mhs.bulk.record import Record, RefreshFailure, failure
from mhs.bulk.stats import RunStats
from mhs.bulk.storage.base import Storage
from mhs.bulk.storage.sync import is_damaged
from mhs.bulk.validators import without_validators
from mhs.http.heads import ACCEPTED, NOT_MODIFIED
from mhs.render.values import AUTO, MODES, NEVER
from mhs.request import NO_OPTIONS

_NOT_NEWER = "they haven't changed since the list's etag or modified_since"


class Ledger:
    def __init__(
        self, settings: Settings, manifest: Manifest, storage: Storage, stats: RunStats
    ) -> None:
        self.settings = settings
        self.manifest = manifest
        self.stats = stats
        self.storage = storage
        self._format = Format if settings.output == "none" else format_class(settings.output)
        self._format.prepare(manifest, self.storage)
        tells_changes = settings.refresh and settings.output != "none"
        self._changes = ChangeLog(settings.folder, storage) if tells_changes else None

    def earlier(self, item: WorkItem) -> Record | None:
        """The item's line, if an earlier run has done all that this one would."""
        record = self.manifest.latest(item.id)
        if not record or record.state != "received":
            return None
        if record.location:
            is_missing = self._format.is_archive and not self._is_stored(record)
            return record if Find.REDIRECT in item.find and not is_missing else None
        if self.settings.output == "none" or not has_body(item.options):
            return record
        if record.status == ACCEPTED and (item.options or NO_OPTIONS).effective_method == "GET":
            return None  # versions 1.0 and 1.1 took a firewall's challenge for the page
        return record if agrees(record, item.checksum) and self.is_done(record) else None

    def is_done(self, record: Record) -> bool:
        """Whether the line's body is stored as this run would store it."""
        if record.state != "received" or record.location:
            return False
        if self.settings.render.is_on and self._might_render(record):
            return False
        return self.settings.output == "none" or self._is_stored(record)

    def lacks_check(self, record: Record) -> bool:
        """Whether the line's body was stored without the check that this run makes."""
        return bool(self.settings.expect and record.path and not record.width)

    def write(self, outcomes: list[Outcome], counted: bool = True) -> None:
        """Add their lines. If a stored copy outlasts a failure, the line still describes it."""
        if not outcomes:
            return
        lines = list(map(_line_of, outcomes))
        same = self._note_changes(lines) if self._changes else ()
        self.manifest.append(lines)
        for record, _, stored in outcomes if counted else ():
            if stored and self.lacks_check(stored):
                self.stats.unchecked += 1
            if (stored or record.id in same) and not record.error:
                self.stats.unchanged += 1
            elif record.is_live and (reason := self._format.reason_to_omit(record)):
                self.stats.left_out[reason] += 1
            elif record.status == NOT_MODIFIED and record.condition and not record.error:
                self.stats.left_out[_NOT_NEWER] += 1
            else:
                self.stats.count(record)

    def mark_gone(self, records: list[Record]) -> None:
        self.write([Outcome(record.replace(gone=True)) for record in records], counted=False)

    def copy_to_keep(self, record: Record) -> Record | None:
        """An earlier line as an item's `stored`. None if it has neither a file nor a redirect."""
        if not (record.path or record.location):
            return None
        if self.lacks_check(record) or (record.path and not self._format.is_current(record)):
            record = without_validators(record)  # a 304 would leave nothing to convert anew
        return record.replace(refresh_failure=None, gone=record.is_gone)

    def conclude(self, complete: bool) -> None:
        """Write what is derived from the lines, which are now all there."""
        if self._changes:
            self.stats.changes = self._changes.publish(complete)
        self._format.conclude(self.manifest, self.storage)

    def unlist_damaged(self, since: int) -> None:
        """Mark as failed what has been written since then and hasn't reached the disk whole."""
        count = 0

        def failed(record: Record) -> Record:
            nonlocal count
            count += 1
            return failure(record.id, record.url, None, "storage", "the file is damaged").replace(
                columns=record.columns,
                occurrence=record.occurrence,
                depth=record.depth,
                referrer=record.referrer,
            )

        folder = self.settings.folder
        damaged = (each for each in self.manifest.current() if is_damaged(folder, each, since))
        self.manifest.append_many(map(failed, damaged))
        self.manifest.refresh()
        if count:
            self.stats.notes.append(
                f"URLs to fetch again because the last run left them damaged: {count:,}"
            )

    def _note_changes(self, lines: list[Record]) -> set[str | None]:
        """Gives the ids of the pages that are as they were."""
        assert self._changes
        changes, same = [], set()
        for line in lines:
            old = self.manifest.latest(line.id) if line.id else None
            if change := change_between(old, line):
                changes.append((line.url, change))
            elif line.is_live and old and self.is_done(old):
                same.add(line.id)
        self._changes.note(changes)
        return same

    def _might_render(self, record: Record) -> bool:
        """Whether this run might render a page that an earlier one has stored as it came."""
        from mimetypes import guess_type

        # A shell would have failed in a format that keeps text.
        earlier = record.render or (AUTO if self._format.keeps_text else NEVER)
        if record.rendered or MODES.index(earlier) >= MODES.index(self.settings.render.mode):
            return False
        # A line doesn't tell its body's type. Where the name does, a large file is spared.
        named = guess_type(record.url.partition("?")[0].partition("#")[0])[0] or "html"
        return any(word in named for word in ("html", "php", "cgi", "perl"))

    def _is_stored(self, record: Record) -> bool:
        return (
            record.stored_as == self.settings.output
            and self._format.has_same_options(record, self.settings)
            and self.is_intact(record)
        )

    def is_intact(self, record: Record) -> bool:
        size = self.storage.size_of(record.path or "")
        if size is not None and (end := record.shard_end):
            return size >= end
        return size == record.size_on_disk


def agrees(record: Record, checksum: str | None) -> bool:
    return not checksum or checksum in (f"sha256:{record.sha256}", record.checksum)


def _line_of(outcome: Outcome) -> Record:
    record, _, stored = outcome
    if stored and record.error:
        cause = RefreshFailure(record.error, record.status, record.message)
        return stored.replace(
            url=record.url, refresh_failure=cause, gone=stored.gone and not record.is_gone
        )
    return record.replace(gone=False) if stored and record.gone else record
