"""The soak's hostile neighbours, and the bystander whose waits show what they cost.

Each function that yields runs in a process of its own, until the next line on stdin.
"""

import itertools
import select
import socket
import sys
import threading
import time
import zlib
from collections import Counter
from contextlib import closing, suppress

from benchmarks import bodies
from benchmarks.neighbours.wire import RIGHT, Stream
from benchmarks.server import read_instances

INTERVAL = 0.01  # between the bystander's requests to one instance
REQUESTS_IN_A_SESSION = 100  # it reconnects, or it would keep a replaced instance alive
REST = 2  # seconds between a neighbour's rounds
CUT_OFF = "cut off"
_NO_SUCH_NAME = b"\x81\x83"  # the flags of a response


def _told_to_stop(within):
    return bool(select.select([sys.stdin], [], [], within)[0])


def name_server():
    """Never answers for a name with "silent" in it, and says of any other that it doesn't exist."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{server.getsockname()[1]}"
        while sys.stdin not in select.select([server, sys.stdin], [], [])[0]:
            query, client = server.recvfrom(4096)
            if b"silent" not in query.lower():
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


def misbehave(kind, admin_port, origin, nginx):
    """Visits the instances in turn. Gives its verdicts, and the instances that cut a round off."""
    verdicts, cut_off_by = Counter(), []
    yield
    for number in itertools.count():
        instances = list(read_instances(admin_port).items())
        port, pid = instances[number % len(instances)]
        with suppress(OSError), closing(Stream(port)) as stream:  # it may be on its way out
            try:
                # No retry may hide a failure.
                stream.send([{"defaults": {"retries": 0}}])
                verdicts += NEIGHBOURS[kind][0](stream, origin, nginx, number)
            except OSError:
                cut_off_by.append(pid)
        if _told_to_stop(REST):
            break
    yield {"verdicts": verdicts, "cut_off_by": cut_off_by}


def bystand(admin_port, origin):
    """Keeps asking every instance for a small page. Gives each (pid, start, end, verdict)."""
    records, threads, done = [], {}, threading.Event()
    yield
    while not _told_to_stop(0.25):
        for port, pid in read_instances(admin_port).items():
            if pid not in threads:
                arguments = port, pid, f"{origin}/page/0", records, done
                threads[pid] = threading.Thread(target=_watch, args=arguments)
                threads[pid].start()
    done.set()
    for thread in threads.values():
        thread.join()
    yield records


def _watch(port, pid, url, records, done):
    checksum = zlib.crc32(bodies.small(0))
    while not done.is_set():
        began = time.monotonic()  # connecting counts as a part of the first wait
        try:
            stream = Stream(port)
        except OSError:  # it has retired, or has been struck
            return
        with closing(stream):
            for _ in range(REQUESTS_IN_A_SESSION):
                try:
                    stream.send([url])
                    verdict = stream.result().verdict(checksum)
                except OSError:
                    verdict = CUT_OFF
                records.append((pid, began, time.monotonic(), verdict))
                if verdict == CUT_OFF:
                    return
                time.sleep(INTERVAL)
                began = time.monotonic()
