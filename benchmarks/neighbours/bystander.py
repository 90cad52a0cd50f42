"""The well-behaved client: it asks for one small page after another, and times each."""

import select
import sys
import time
import zlib

from benchmarks import bodies
from benchmarks.neighbours.wire import RIGHT, Stream

PAUSE = 0.005


def watch(port, base):
    """Runs until the next line on stdin. A request that fails ends it."""
    stream, url, checksum = Stream(port), f"{base}/page/0", zlib.crc32(bodies.small(0))
    waits, verdict = [], RIGHT
    yield
    while verdict == RIGHT and not (waits and select.select([sys.stdin], [], [], PAUSE)[0]):
        began = time.monotonic()
        try:
            stream.send([url])
            verdict = stream.result().verdict(checksum)
        except OSError:
            verdict = "lost its connection"
        waits.append(time.monotonic() - began)
    yield {"waits": waits, "verdict": verdict}
