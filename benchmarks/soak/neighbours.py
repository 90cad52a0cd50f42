"""The soak's hostile neighbours, and its name server."""

import itertools
import re
import select
import socket
import sys
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from benchmarks import bodies
from benchmarks.neighbours.wire import RIGHT, Stream
from benchmarks.report import Table

REST = 5  # seconds between a neighbour's rounds
_FOUND, _NO_SUCH_NAME = b"\x81\x80", b"\x81\x83"  # the flags of a response
_TYPE_A = b"\0\1"
# For the name in the question: type A, class IN, a minute to live, and 127.0.0.1.
_LOOPBACK_RECORD = b"\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4\x7f\0\0\1"


def name_server():
    """Names with "site" are 127.0.0.1, those with "silent" get no answer, and no others exist."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        server.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{server.getsockname()[1]}"
        while sys.stdin not in select.select([server, sys.stdin], [], [])[0]:
            query, client = server.recvfrom(4096)
            question = query[12 : query.index(b"\0", 12) + 5]
            if b"site" in question.lower():
                record = _LOOPBACK_RECORD if question[-4:-2] == _TYPE_A else b""
                counts = bytes([0, 1, 0, bool(record), 0, 0, 0, 0])
                server.sendto(query[:2] + _FOUND + counts + question + record, client)
            elif b"silent" not in question.lower():
                server.sendto(query[:2] + _NO_SUCH_NAME + query[4:], client)


def _tiny_chunks(stream, origin, nginx, number):
    return stream.fetch([f"{origin}/chunks/30000"] * 30, bodies.repeated(30_000))


def _bombs(stream, origin, nginx, number):
    urls = [f"{origin}/brotli/20", f"{origin}/gzip/20"] * 5
    return stream.fetch(urls, bodies.repeated(20 * bodies.BLOCK))


def _stalled_reader(stream, origin, nginx, number):
    stream.send([f"{origin}/large/10"] * 8)
    time.sleep(5)
    return stream.verdicts(8, b"".join(map(bodies.block, range(10))))


def _dead_names(stream, origin, nginx, number):
    names = (f"{fate}-{number}-{n}.test" for fate in ("silent", "absent") for n in range(250))
    return stream.fetch([f"http://{name}/" for name in names], b"")


def _goaway(stream, origin, nginx, number):
    return stream.fetch([f"{nginx}/page"] * 300, bodies.small(0))


# What each does in a round, and how its requests may end.
NEIGHBOURS = {
    "tiny chunks": (_tiny_chunks, {RIGHT}),
    "gzip and brotli bombs": (_bombs, {RIGHT}),
    "a stalled reader": (_stalled_reader, {RIGHT, "stalled"}),
    "dead names": (_dead_names, {"dns", "timeout", "stalled"}),  # the last two in a freeze
    "GOAWAY": (_goaway, {RIGHT}),
}


def _instances_in(log):
    """The port and pid of each that serves. The admin report would cost the server more."""
    text = Path(log).read_text()
    gone = set(re.findall(r"(?:lost|retiring) instance \d+ \(pid (\d+)", text))
    started = re.findall(r"starting instance (\d+) \(pid (\d+)", text)
    return [(int(port), int(pid)) for port, pid in started if pid not in gone]


def misbehave(kind, log, origin, nginx):
    """In a worker. For each line on stdin: a rest, a visit to the next instance, and its report."""
    yield
    for number in itertools.count():
        time.sleep(REST)
        instances = _instances_in(log)
        port, pid = instances[number % len(instances)]
        verdicts = {}
        with suppress(OSError), closing(Stream(port)) as stream:  # it may be on its way out
            try:
                # No retry may hide a failure. The cache would make one request of equal ones, so
                # it has a part in only one visit in three.
                stream.send([{"defaults": {"retries": 0, "cache": number % 3 == 0}}])
                verdicts = NEIGHBOURS[kind][0](stream, origin, nginx, number)
            except OSError:
                verdicts = None
        yield {"pid": pid, "verdicts": verdicts}


class Visits:
    """What the neighbours have reported."""

    def __init__(self):
        self._verdicts = {kind: Counter() for kind in NEIGHBOURS}
        self._cut_off_by = {kind: [] for kind in NEIGHBOURS}

    def add(self, kind, report):
        if report["verdicts"] is None:
            self._cut_off_by[kind].append(report["pid"])
        else:
            self._verdicts[kind].update(report["verdicts"])

    def table(self, struck):
        """`struck` has the ids of the instances that the soak killed, or froze for good."""
        table = Table("Soak: hostile neighbours", "Neighbour", "Its requests", "Rounds cut off")
        for kind, (_, allowed) in NEIGHBOURS.items():
            verdicts, cut_off_by = self._verdicts[kind], self._cut_off_by[kind]
            outcome = ", ".join(f"{count:,} {name}" for name, count in verdicts.most_common())
            table.row(kind, outcome, len(cut_off_by))
            sound = verdicts and verdicts.keys() <= allowed and set(cut_off_by) <= struck
            table.target(f"{kind}: each ends as {' or '.join(sorted(allowed))}", outcome, sound)
        return table
