"""How a run stands, for its progress display and its summary."""

import time
from collections import Counter

from mhs.bulk.record import Record

_EXAMPLES = 3  # of each cause of failure
_EXAMPLES_OF_BAD_LINES = 10


class RunStats:
    def __init__(self) -> None:
        self.started = time.monotonic()
        self.listed = 0  # entries read so far
        self.list_ended = False
        self.received = 0
        self.size = 0
        self.skipped = 0  # done by an earlier run
        self.unchanged = 0  # likewise, and this one has asked
        self.repeated = 0
        self.left_out: Counter[str] = Counter()  # URLs that a crawl didn't fetch, by reason
        self.failed = 0
        self.causes: Counter[str] = Counter()
        self.examples: dict[str, list[Record]] = {}
        self.notes: list[str] = []  # for the user, when the run has ended

    def count(self, record: Record) -> None:
        error = record.error
        if not error:
            self.received += 1
            self.size += record.size or 0
            return
        cause = f"{error} {record.status}" if error == "http_status" else error
        self.failed += 1
        self.causes[cause] += 1
        if self.causes[cause] <= (_EXAMPLES_OF_BAD_LINES if record.id is None else _EXAMPLES):
            self.examples.setdefault(cause, []).append(record)
