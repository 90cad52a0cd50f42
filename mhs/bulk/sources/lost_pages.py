"""The source of the pages whose worker was lost before it had uploaded their shard.

Their own source has settled them, and a list on a pipe can't be read again. So each item is kept
on disk until the run ends.
"""

import pickle
from collections.abc import Iterable

from mhs.bulk.ledger import Ledger
from mhs.bulk.model import Outcome, WorkItem, failure_of
from mhs.bulk.processors.links import IN_A_LISTING
from mhs.bulk.record import Record
from mhs.bulk.scratch import scratch_database
from mhs.bulk.workers.options import options_for
from mhs.request import may_repeat

_SLICE = 500
_NOT_REPEATED = "its worker was lost with the response, and the request is not safe to repeat"


class LostPages:
    def __init__(self, ledger: Ledger) -> None:
        self.ended = True
        self._ledger = ledger
        self._database = scratch_database("items (id PRIMARY KEY, item)", "lost (id PRIMARY KEY)")

    def remember(self, items: list[WorkItem]) -> None:
        rows = ((item.id, pickle.dumps(item)) for item in items if not item.find & IN_A_LISTING)
        self._database.executemany("INSERT OR REPLACE INTO items VALUES (?, ?)", rows)

    def add(self, records: Iterable[Record]) -> int:
        """Have these fetched and counted anew. Gives their number."""
        count = 0
        for record in records:
            if self._database.execute(
                "INSERT OR IGNORE INTO lost VALUES (?)", [record.id]
            ).rowcount:
                self._ledger.stats.uncount(record)
                count += 1
        self.ended = not count
        return count

    def take(self) -> list[WorkItem]:
        query = "SELECT id, item FROM lost CROSS JOIN items USING (id) LIMIT ?"
        rows = self._database.execute(query, (_SLICE,)).fetchall()
        self._database.executemany("DELETE FROM lost WHERE id = ?", (row[:1] for row in rows))
        self.ended = not rows
        items, failures = [], []
        for _, pickled in rows:
            item = pickle.loads(pickled)
            if may_repeat(options_for(item, self._ledger.settings.options)):
                items.append(item)
            else:
                failure = failure_of(item, "instance_lost", _NOT_REPEATED)
                failures.append(Outcome(failure, None, item.stored))
        self.settle(failures)
        return items

    def settle(self, outcomes: list[Outcome]) -> None:
        self._ledger.write(outcomes)

    def conclude(self, complete: bool) -> None:
        pass

    def close(self) -> None:
        self._database.close()
