"""What each client has asked of each host, for a server's status.

Only a server's engines count this. Their instance empties the table a few times a second, and
passes the sums on to the scheduler, so the table stays small however many hosts there are.
"""

from collections import Counter, defaultdict
from http import HTTPStatus

from mhs.engine.queue_records import ClientAndHost
from mhs.http.hops import HopFailure

# A host can answer with any number, and each kind of problem may become a label in the metrics.
_KNOWN_STATUSES = frozenset(map(int, HTTPStatus))
# The messages of other failures may quote a path, which not everybody may see.
_FAILURES_WITH_A_PUBLIC_MESSAGE = ("dns", "connect", "tls", "certificate")


class Traffic:
    """One client's counts at one host. The zeros are the class's, which makes a new one cheap."""

    sent = 0  # hops that were started
    unsent = 0  # hops that ended without reaching the host: in the cache, at a rule, in a lookup
    bytes = 0
    cache_hits = 0
    failed = 0  # transfers
    cancelled = 0
    retries = 0
    answers = 0
    microseconds = 0.0  # until the first byte, over all answers
    problems: Counter[str] | None = None  # hops, by error status or by the failure's name
    message = ""  # of the latest failure to reach the host

    def note_problem(self, status: int, failure: HopFailure | None) -> None:
        if status > 399:
            kind = str(status) if status in _KNOWN_STATUSES else "4xx" if status < 500 else "5xx"
        elif failure:
            kind = failure.name
            if kind in _FAILURES_WITH_A_PUBLIC_MESSAGE:
                self.message = failure.message
        else:
            return
        if self.problems is None:
            self.problems = Counter()
        self.problems[kind] += 1


TrafficTable = defaultdict[ClientAndHost, Traffic]
