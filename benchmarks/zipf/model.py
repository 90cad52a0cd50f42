"""The list and its pages. All follows from the size, so every process agrees on it."""

import random
import re
from functools import cache
from typing import NamedTuple

from benchmarks.wide.model import ABSENT, DOMAIN, LIVE, SILENT

AT_ONCE, PER_HOST = 100, 8
ROUND_TRIP = 0.04  # seconds
HTTP1_PORT, HTTP2_PORT = 443, 8443  # this nginx can't choose the protocol by the host's name
FILES = 100
_MEDIAN_SIZE, _SIZE_SPREAD = 20_000, 1.0  # of a log-normal distribution, before compression
_FIRST_ADDRESS = 0x0A010000  # 10.1.0.0, which is beyond the link


class SkewedWeb(NamedTuple):
    """The host of rank n has 1/n of the first one's URLs. Every other host speaks HTTP/2.

    A host has ten pages in each folder, and a page's name ends with the number of its body.
    """

    hosts: int
    size: int  # URLs

    def fate(self, number):
        if number % 100 != 99:
            return LIVE
        return SILENT if number % 500 == 499 else ABSENT

    def address(self, number):
        return (_FIRST_ADDRESS + number).to_bytes(4, "big")

    def counts(self):
        """How many URLs each host has."""
        first = self.size / sum(1 / rank for rank in range(1, self.hosts + 1))
        counts = [max(1, int(first / rank)) for rank in range(1, self.hosts + 1)]
        for index in range(self.size - sum(counts)):  # what rounding down has left over
            counts[index % self.hosts] += 1
        return counts

    def urls(self):
        chance = random.Random(0)
        urls = [
            f"https://h{number}.{DOMAIN}:{HTTP2_PORT if number % 2 else HTTP1_PORT}"
            f"/{page // 10}/{page}-{chance.randrange(FILES):02}.html".replace(
                f":{HTTP1_PORT}/", "/"
            )
            for number, count in enumerate(self.counts())
            for page in range(count)
        ]
        chance.shuffle(urls)
        return urls


@cache
def bodies():
    """Made of words, so that they shrink to about a quarter, as real pages do."""
    chance = random.Random(0)
    words = [chance.randbytes(chance.randint(2, 6)).hex() for _ in range(300)]
    sizes = [int(_MEDIAN_SIZE * chance.lognormvariate(0, _SIZE_SPREAD)) for _ in range(FILES)]
    return [" ".join(chance.choices(words, k=size // 9)).encode() for size in sizes]


def file_of(url):
    """Where wget2 keeps a page, and the other peer that stores them."""
    return re.sub(r"https://|:\d+", "", url)


def body_of(url):
    return bodies()[int(url.removesuffix(".html")[-2:])]
