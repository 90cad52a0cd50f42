"""The model of the web. All about a host follows from its number, so every process agrees on it."""

import hashlib
from typing import NamedTuple

from benchmarks import pages

DOMAIN = "wide.test"
NAME_SERVER = "127.0.0.1"
QUICKEST_ANSWER, SLOWEST_ANSWER = 0.010, 0.150
ABSENT_SHARE, SILENT_SHARE = 0.05, 0.02
ORIGIN_SECONDS = 0.1
PAGE_SIZE = 10 * 1024
COUNTED_SHARE = 0.99  # the clock stops when this share of the live pages is in

LIVE, ABSENT, SILENT = "live", "absent", "silent"


class Web(NamedTuple):
    """Over TLS every name is live, and the origin has no delay."""

    hosts: int
    at_once: int
    tls: bool

    def fate(self, number):
        draw = _draw(b"fate", number)
        if self.tls or draw >= ABSENT_SHARE + SILENT_SHARE:
            return LIVE
        return ABSENT if draw < ABSENT_SHARE else SILENT

    def address(self, number):
        return address(number)

    def live_hosts(self):
        return {number for number in range(self.hosts) if self.fate(number) == LIVE}

    def urls(self, port):
        scheme = "https" if self.tls else "http"
        for number in range(self.hosts):
            yield f"{scheme}://h{number}.{DOMAIN}:{port}/{PAGE_SIZE}/{number % pages.FILES:02}"


def host_number(url):
    return int(url[url.index("//h") + 3 : url.index(".")])


def answer_seconds(number):
    return QUICKEST_ANSWER + (SLOWEST_ANSWER - QUICKEST_ANSWER) * _draw(b"delay", number)


def address(number):
    """Four bytes, from 127.1.0.0 up. With an address for each host, ports never run out."""
    return (0x7F010000 + number).to_bytes(4, "big")


def _draw(purpose, number):
    """Evenly spread from 0 to 1, and ten times cheaper than seeding `random`."""
    digest = hashlib.blake2b(b"%b%d" % (purpose, number), digest_size=4).digest()
    return int.from_bytes(digest, "big") / 2**32
