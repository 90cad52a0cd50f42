"""What earlier runs have done in a folder, and the lines and figures that this one adds."""

import os

from mhs.bulk.model import Find, Outcome, Record, Settings, WorkItem, has_body
from mhs.bulk.output.manifest import Manifest
from mhs.bulk.tally import Tally

_REFRESH_FAILURE = "refresh_failure"
# Those that a worker or the ledger sets. Any other came with the item, as its `extra`.
_OWN_KEYS = frozenset(
    {"version", "id", "url", "state", "status", "path", "size", "sha256", "error", "message"}
    | {"line", "final_url", "checksum", "offset", "length", "markdown_size", "location"}
    | {"etag", "last_modified", "served_by", _REFRESH_FAILURE}
)


class Ledger:
    def __init__(self, settings: Settings, manifest: Manifest, tally: Tally) -> None:
        self.settings = settings
        self.manifest = manifest
        self.tally = tally
        self._folder = os.fsencode(f"{settings.folder}/")

    def earlier(self, item: WorkItem) -> Record | None:
        """The item's line, if an earlier run has done all that this one would."""
        record = self.manifest.latest(item.id)
        if not record or record["state"] != "received":
            return None
        if "location" in record:
            return record if Find.REDIRECT in item.find else None
        if self.settings.output == "none" or not has_body(item.options):
            return record
        return record if agrees(record, item.checksum) and self.is_done(record) else None

    def is_done(self, record: Record) -> bool:
        """Whether the line's body is stored as this run would store it."""
        if record["state"] != "received" or "location" in record:
            return False
        output = self.settings.output
        return output == "none" or (format_of(record) == output and self._is_intact(record))

    def write(self, outcomes: list[Outcome], counted: bool = True) -> None:
        """Add their lines. If a stored copy outlasts a failure, the line still describes it."""
        if not outcomes:
            return
        self.manifest.append(map(_line_of, outcomes))
        for record, _, stored in outcomes if counted else ():
            if stored and not record["error"]:
                self.tally.unchanged += 1
            else:
                self.tally.count(record)

    def file_of(self, record: Record) -> bytes:
        return self._folder + str(record["path"]).encode()

    def _is_intact(self, record: Record) -> bool:
        try:
            size = os.stat(self.file_of(record)).st_size
        except (OSError, ValueError):
            return False
        if "offset" in record:
            return bool(size >= record["offset"] + record["length"])
        return bool(size == record.get("markdown_size", record["size"]))


def format_of(record: Record) -> str:
    """How the line's body is stored, by the names of `Settings.output`."""
    if not record["path"]:
        return "none"
    if "offset" in record:
        return "webdataset" if record["path"].endswith(".tar") else "warc"
    return "markdown" if "markdown_size" in record else "files"


def agrees(record: Record, checksum: str | None) -> bool:
    return not checksum or checksum in (f"sha256:{record['sha256']}", record.get("checksum"))


def extra_keys(record: Record) -> Record:
    return {key: value for key, value in record.items() if key not in _OWN_KEYS}


def copy_to_keep(record: Record) -> Record | None:
    """An earlier line as an item's `stored`. None if it has neither a file nor a redirect."""
    if not (record["path"] or "location" in record):
        return None
    return {key: value for key, value in record.items() if key != _REFRESH_FAILURE}


def _line_of(outcome: Outcome) -> Record:
    record, _, stored = outcome
    if stored and record["error"]:
        cause = {key: record[key] for key in ("error", "status", "message")}
        return stored | {"url": record["url"], _REFRESH_FAILURE: cause}
    return record
