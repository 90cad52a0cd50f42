"""changes.jsonl: what a refresh has found added, changed and gone.

Once a page's new line is in the manifest, no later run can see that it has changed. So each change
is first appended to a working file, which lasts until a refresh is complete.
"""

import json
import os
from collections import Counter
from contextlib import closing, suppress

from mhs.bulk.names import CHANGES
from mhs.bulk.record import Record
from mhs.bulk.scratch import scratch_database
from mhs.bulk.storage.base import Storage
from mhs.bulk.storage.lock import PENDING_CHANGES

ADDED, CHANGED, GONE = "added", "changed", "gone"


def change_between(old: Record | None, new: Record) -> str | None:
    if not (old and old.is_live):
        return ADDED if new.is_live else None
    if new.is_gone or new.location:
        return GONE
    if not new.is_live:
        return None  # it is out of reach, and may be back
    if new.text_hash:
        return CHANGED if new.text_hash != old.text_hash else None
    return CHANGED if new.sha256 != old.sha256 else None


class ChangeLog:
    def __init__(self, folder: str, storage: Storage) -> None:
        self._storage = storage
        self._pending = f"{folder}/{PENDING_CHANGES}"

    def note(self, changes: list[tuple[str, str]]) -> None:
        """Each is a URL and its change."""
        if changes:
            with open(self._pending, "a") as file:  # a new line first, in case the last is torn
                file.writelines(f"\n{json.dumps(change)}" for change in changes)

    def publish(self, complete: bool) -> Counter[str]:
        """Write changes.jsonl, with each URL once. Gives the number of each kind."""
        with closing(scratch_database("changes (url PRIMARY KEY, first, last)")) as database:
            upsert = "INSERT INTO changes VALUES (:url, :change, :change) ON CONFLICT (url)"
            with suppress(FileNotFoundError), open(self._pending, "rb") as file:
                for line in file:
                    with suppress(ValueError):
                        url, change = json.loads(line)
                        row = {"url": url, "change": change}
                        database.execute(f"{upsert} DO UPDATE SET last = :change", row)
            counts = Counter({ADDED: 0, CHANGED: 0, GONE: 0})

            def line_of(url: str, first: str, last: str) -> bytes:
                change = GONE if last == GONE else ADDED if first == ADDED else CHANGED
                counts[change] += 1
                return json.dumps({"url": url, "change": change}).encode() + b"\n"

            rows = database.execute("SELECT * FROM changes ORDER BY url")
            self._storage.replace(CHANGES, (line_of(*row) for row in rows))
        if complete:
            with suppress(FileNotFoundError):
                os.unlink(self._pending)
        return counts
