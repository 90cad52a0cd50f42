"""What is looked for in a body, and what is found. A parsing worker imports little else."""

import enum
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct


class Find(enum.IntFlag):
    """What a worker is to look for in a response."""

    NOTHING = 0
    REDIRECT = enum.auto()  # report it as the record's `location`, and don't follow it
    LINKS = enum.auto()
    ANCHORS = enum.auto()  # and the fragments of any links
    TEXT_DIGEST = enum.auto()
    SITEMAP = enum.auto()  # the URLs of a sitemap, which is not stored
    SITEMAP_NAMES = enum.auto()  # the sitemaps that a robots.txt names; likewise


class FoundLink(Struct, frozen=True, gc=False):
    """All that one page says about one URL. A named tuple would be much slower to pickle."""

    url: str  # without a fragment, unless that is a route in a rendered page
    requisite: bool = False
    nofollow: bool = False
    fragments: Sequence[str] = ()


class Found(NamedTuple):
    """What a worker has found in a body."""

    links: Sequence[FoundLink] = ()
    anchors: Sequence[str] | None = None  # None unless it is HTML, and was searched to its end
    malformed: Sequence[str] = ()  # references that are no URL
    is_stylesheet: bool = False
    sitemaps: Sequence[str] = ()
    problem: str = ""  # why the body could not be read to its end
    is_read: bool = False  # whether it is of a type whose links were looked for
    referrer_policy: str = ""
    without_referrer: Sequence[str] = ()  # the links that are to be followed with no Referer
    text_digest: str = ""  # of a page whose URL may hold a token; see tokens.py
    warnings: Sequence[str] = ()  # about faults in a sitemap that cost no URL
    # For a check: the lines of each link, with its fragment, and of each malformed reference.
    lines: Mapping[str, Sequence[int]] = {}
