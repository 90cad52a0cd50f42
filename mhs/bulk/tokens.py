"""Recognising one page under many URLs that differ in a random token. No I/O.

A URL alone can't tell a session's id from a product's, so anything that looks random counts as a
token here. The pages' text tells them apart: two products have different words.
"""

import hashlib
import re

_WORD = re.compile(r"[\w%+-]{6,}", re.ASCII)
_SEPARATOR = re.compile(r"([^\w%+-])", re.ASCII)
_is_numbered_name = re.compile(r"[A-Za-z][a-z]{0,9}[-_]?\d{1,5}").fullmatch  # such as page-12
_is_hexadecimal = re.compile(r"[\da-f]{8,}").fullmatch
_may_be_random = re.compile(r"\d|.[A-Z]|[a-z]{12}").search
_MARKUP = re.compile(r"<(script|style)\b.*?(?:</\1|\Z)|<[^<>]*>", re.IGNORECASE | re.DOTALL)
_TIME = re.compile(r"(?<!\d)\d+(?:[:.]\d+)+")  # of the day, or that the page took to make


def token_places(url: str) -> tuple[int, ...]:
    """Which parts of a normalised URL's path and query look like tokens."""
    return tuple(place for place, part in enumerate(_parts(url)) if place and _is_token(part))


def pattern_of(url: str, places: tuple[int, ...]) -> str:
    """The URL without its parts at those places, whatever they look like."""
    return "".join(">" if place in places else part for place, part in enumerate(_parts(url)))


def text_digest(html: bytes) -> str:
    """It is the same for two pages whose text differs only in tokens and times."""
    text = _MARKUP.sub("", html.decode("latin-1"))  # any charset will do for a comparison
    text = _WORD.sub(lambda word: ">" if _is_token(word[0]) else word[0], _TIME.sub("", text))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _parts(url: str) -> list[str]:
    """The origin, and then the words of the rest with what stands between them."""
    path_start = url.index("/", url.index("//") + 2)
    return [url[:path_start], *_SEPARATOR.split(url[path_start:])]


def _is_token(word: str) -> bool:
    if not _WORD.fullmatch(word):
        return False
    return bool(_is_hexadecimal(word) or (_may_be_random(word) and not _is_numbered_name(word)))
