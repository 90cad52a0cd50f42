"""The well-behaved client whose waits show what the soak's load and its neighbours cost others."""

import itertools
import threading
import time
import zlib
from collections import Counter, deque
from contextlib import closing

from benchmarks import bodies
from benchmarks.neighbours.section import MOST_WAIT
from benchmarks.neighbours.wire import RIGHT, Stream
from benchmarks.report import Table, milliseconds
from benchmarks.server import read_instances

INTERVAL = 0.05  # between its requests to one instance
_REQUESTS_IN_A_SESSION = 40  # it reconnects, or it would keep a replaced instance alive
_ROUND = 0.5  # seconds between its reports
_ROUNDS_BETWEEN_REPORTS = 30
_RESOLUTION = 4  # decimal places of a second
_CUT_OFF = "cut off"


class _Bystander:
    def __init__(self, url):
        self.records = deque()  # each (pid, start, end, verdict)
        self.active_until = 0
        self._url = url

    def watch(self, port, pid):
        checksum = zlib.crc32(bodies.small(0))
        while True:
            began = time.monotonic()  # connecting counts as a part of the first wait
            try:
                stream = Stream(port)
            except OSError:  # it has retired, or has been struck
                return
            with closing(stream):
                for _ in range(_REQUESTS_IN_A_SESSION):
                    try:
                        stream.send([self._url])
                        verdict = stream.result().verdict(checksum)
                    except OSError:
                        verdict = _CUT_OFF
                    self.records.append((pid, began, time.monotonic(), verdict))
                    if verdict == _CUT_OFF or time.monotonic() > self.active_until:
                        return
                    time.sleep(INTERVAL)
                    began = time.monotonic()


def bystand(admin_port, instances, origin):
    """In a worker. Asks every instance for a small page, for as long as lines come on stdin."""
    bystander, threads = _Bystander(f"{origin}/page/0"), {}
    yield
    for number in itertools.count():
        bystander.active_until = time.monotonic() + 2 * _ROUND
        threads = {pid: thread for pid, thread in threads.items() if thread.is_alive()}
        # The report is costly, so it is read only as often as by a monitor, unless one is missing.
        is_due = len(threads) != instances or number % _ROUNDS_BETWEEN_REPORTS == 0
        for port, pid in read_instances(admin_port).items() if is_due else ():
            if pid not in threads:
                threads[pid] = threading.Thread(
                    target=bystander.watch, args=(port, pid), daemon=True
                )
                threads[pid].start()
        time.sleep(_ROUND)
        yield [bystander.records.popleft() for _ in range(len(bystander.records))]


class Waits:
    """The bystander's waits, counted by length, so that a long run takes no more memory."""

    def __init__(self, disturber):
        self._disturber = disturber
        self._all, self._undisturbed, self._calm = Counter(), Counter(), Counter()
        self._sent = Counter()
        self._failed = 0

    def add(self, records):
        for pid, began, ended, verdict in records:
            # Without the added ones, an instance that stood for a second would be one slow request.
            wait = ended - began
            waits = [
                round(wait - n * INTERVAL, _RESOLUTION) for n in range(max(1, int(wait / INTERVAL)))
            ]
            self._all.update(waits)
            self._sent["all"] += 1
            if not self._disturber.is_in_outage(pid, began, ended):
                self._undisturbed.update(waits)
                self._sent["undisturbed"] += 1
                self._failed += verdict != RIGHT
                if not self._disturber.is_near_strike(began, ended):
                    self._calm.update(waits)
                    self._sent["calm"] += 1

    def tail(self):
        return _percentile(self._undisturbed, 99)

    def table(self):
        caption = (
            f"A client asks each instance for a small page, {INTERVAL * 1e3:.0f} ms after its last "
            "answer. A long wait also counts for each request that it kept from being sent. The "
            "second row leaves out the requests that met an instance while the soak had it frozen "
            "or killed. The third also leaves out those on other instances in the next 2 s, "
            "which may have waited for an equal request in the victim."
        )
        columns = "Requests", "Sent", "Median", "90th percentile", "99th percentile", "Worst"
        table = Table("Soak: a well-behaved client's waits", *columns, caption=caption)
        for name, sent, waits in (
            ("all", self._sent["all"], self._all),
            ("but for the soak's own strikes", self._sent["undisturbed"], self._undisturbed),
            ("and for their effect on other instances", self._sent["calm"], self._calm),
        ):
            figures = (milliseconds(_percentile(waits, percent)) for percent in (50, 90, 99, 100))
            table.row(name, f"{sent:,}", *figures)
        what = f"but for those strikes, the 99th percentile is under {MOST_WAIT * 1e3:.0f} ms"
        table.target(what, milliseconds(self.tail()), self.tail() < MOST_WAIT)
        table.target("but for those strikes, none fails", self._failed, not self._failed)
        return table


def _percentile(counts, percent):
    left = counts.total() * percent / 100
    for value in sorted(counts):
        left -= counts[value]
        if left <= 0:
            return value
    return float("nan")
