"""How a run stands, for its progress display and its summary."""

import time
from collections import Counter

from mhs.bulk.record import Record
from mhs.result import Backlogged

_EXAMPLES = 3  # of each cause of failure
_EXAMPLES_OF_BAD_LINES = 10
LONG_WAIT = 5.0  # seconds, from which a wait for a host is announced
_HOSTS_NAMED = 10  # for a long wait, and as many in the summary
_HOSTS_COUNTED = 10_000


class HostDelays:
    """What a run tells its user about the hosts that it has to wait for."""

    def __init__(self) -> None:
        self._slowed: dict[str, str] = {}  # the latest cause, by host
        self._announced: set[str] = set()

    def note(self, delay: Backlogged) -> str | None:
        """Gives what to announce now, if anything."""
        host = delay.host
        if delay.is_learned and (len(self._slowed) < _HOSTS_COUNTED or host in self._slowed):
            self._slowed[host] = delay.cause
        if delay.seconds < LONG_WAIT or host in self._announced:
            return None
        if len(self._announced) > _HOSTS_NAMED:
            return None
        self._announced.add(host)
        if len(self._announced) > _HOSTS_NAMED:
            return "further hosts have long waits too"
        return f"waiting {delay.seconds:,.0f} s for {host}, because of {delay.cause}"

    def summary(self) -> list[str]:
        named = list(self._slowed.items())[:_HOSTS_NAMED]
        lines = [f"slowed down for {host}: {cause}" for host, cause in named]
        if others := len(self._slowed) - len(named):
            more = " or more" if len(self._slowed) == _HOSTS_COUNTED else ""
            lines.append(f"further hosts that were slowed: {others:,}{more}")
        return lines


def _cause_of(record: Record) -> str:
    return f"http_status {record.status}" if record.error == "http_status" else record.error or ""


class RunStats:
    def __init__(self) -> None:
        self.started = time.monotonic()
        self.listed = 0  # entries read so far
        self.list_ended = False
        self.received = 0
        self.size = 0
        self.skipped = 0  # done by an earlier run
        self.unchanged = 0  # likewise, and this one has asked
        self.unchecked = 0  # stored bodies that were to be checked, but couldn't be fetched again
        self.repeated = 0
        self.left_out: Counter[str] = Counter()  # URLs that a crawl didn't fetch, by reason
        self.changes: Counter[str] | None = None  # after a refresh, by kind
        self.failed = 0
        self.causes: Counter[str] = Counter()
        self.examples: dict[str, list[Record]] = {}
        self.delays = HostDelays()
        self.notes: list[str] = []  # for the user, when the run has ended

    def uncount(self, record: Record) -> None:
        """Its URL is fetched again, and will be counted then."""
        if not record.error:
            self.received = max(0, self.received - 1)
            self.size = max(0, self.size - (record.size or 0))
            return
        cause = _cause_of(record)
        self.failed -= 1
        self.causes -= Counter([cause])
        self.examples[cause] = [x for x in self.examples.get(cause, ()) if x.id != record.id]

    def count(self, record: Record) -> None:
        if not record.error:
            self.received += 1
            self.size += record.size or 0
            return
        cause = _cause_of(record)
        self.failed += 1
        self.causes[cause] += 1
        if self.causes[cause] <= (_EXAMPLES_OF_BAD_LINES if record.id is None else _EXAMPLES):
            self.examples.setdefault(cause, []).append(record)
