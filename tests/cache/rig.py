"""Driving a cache as the engine does, without any origin."""

import queue
import threading
from contextlib import contextmanager
from email.utils import formatdate

from mhs.cache import BodyFile, Cache, Hit, Miss, Query, ResponseAction

URL = "http://example.test/page"
START = 1_800_000_000.0
ADDRESS = "192.0.2.1"


def query(*headers, method="GET", private=(), max_age=None, bypass=False, has_body=False):
    pairs = [tuple(part.strip() for part in header.split(":", 1)) for header in headers]
    return Query(method, pairs, has_body=has_body, private=private, max_age=max_age, bypass=bypass)


def head(*lines, status=200):
    return "\r\n".join([f"HTTP/1.1 {status} Reason", *lines, "", ""]).encode("latin-1")


def date(seconds_from_start):
    return formatdate(START + seconds_from_start, usegmt=True)


def body_of(hit):
    """None if its file is gone or damaged."""
    if not isinstance(hit.body, BodyFile):
        return hit.body
    try:
        return b"".join(iter(lambda: hit.body.read(50_000), b"")) if hit.body.open() else None
    finally:
        hit.body.close()


@contextmanager
def stalled_disk(cache):
    stalled, resume = threading.Event(), threading.Event()
    cache._store._writer.submit(lambda: (stalled.set(), resume.wait()))
    stalled.wait()
    try:
        yield
    finally:
        resume.set()


class Rig:
    """A cache with a clock to set, and the engine's part in a hop."""

    def __init__(self, folder, size=64 << 20):
        self.now = START
        self.callbacks = queue.SimpleQueue()
        self.cache = Cache(str(folder), size, self.callbacks.put, lambda: self.now)
        self.shareable = None

    def lookup(self, asked=None, url=URL, trusts=None, waiting_since=0):
        return self.cache.lookup(url, asked or query(), trusts, waiting_since)

    def source(self, *args, **kwargs):
        found = self.lookup(*args, **kwargs)
        return found.source if isinstance(found, Hit) else None

    def body(self, *args, **kwargs):
        found = self.lookup(*args, **kwargs)
        return body_of(found) if isinstance(found, Hit) else None

    def respond(self, miss, response, body=b"", address=ADDRESS, seconds_taken=0):
        """Returns the action and the hit, once other processes can see the outcome."""
        assert isinstance(miss, Miss)
        action = miss.begin(response, address, seconds_taken)
        if action is ResponseAction.STORE:
            for start in range(0, len(body), 16_000):
                miss.write(body[start : start + 16_000])
        hit = miss.finish(lambda shareable: setattr(self, "shareable", shareable))
        self.callbacks.get(timeout=30)()
        return action, hit

    def store(self, *lines, status=200, body=b"page", asked=None, url=URL):
        return self.respond(self.lookup(asked, url), head(*lines, status=status), body)[0]
