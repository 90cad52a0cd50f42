"""What runs in a worker process: one conversion, under bounds that the kernel enforces."""

import resource
import signal
from contextlib import suppress
from typing import NamedTuple

from mhs.content.markdown import page_markdown, page_source

_LONGEST_TITLE = 200


class Bounds(NamedTuple):
    seconds: float = 10
    memory: int = 1 << 30
    characters: int = 5_000_000  # absolute links can make the text far larger than the body


class Converted(NamedTuple):
    title: str
    text: str
    is_whole: bool  # False if the text went on past the bound


def convert(body: bytes, content_type: str, url: str, raw: bool, bounds: Bounds) -> Converted:
    _lower_limit(resource.RLIMIT_DATA, bounds.memory)
    _lower_limit(resource.RLIMIT_CORE, 0)
    # The signal's default action ends the process even inside C code, or with no parent left.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, bounds.seconds)
    try:
        title, text = (
            page_source(body, content_type) if raw else page_markdown(body, content_type, url)
        )
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    is_whole = len(text) <= bounds.characters
    return Converted(title[:_LONGEST_TITLE], text[: bounds.characters], is_whole)


def _lower_limit(kind: int, most: int) -> None:
    with suppress(ValueError):  # it is lower already, or this system doesn't have it
        resource.setrlimit(kind, (most, most))
