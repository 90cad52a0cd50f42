"""The kinds of value that a request option can take: how each is checked, and its JSON Schema."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final, NamedTuple

from mhs.body_source import BodySource
from mhs.errors import RequestError
from mhs.settings import is_rate

UNLESS_ARCHIVE: Final = "unless_archive"

_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROLS = bytes([*range(0x09), *range(0x0A, 0x20), 0x7F])  # all but the tab
_FRAMING = frozenset({"content-length", "transfer-encoding"})
_MOST_HEADERS = 1000  # each start of a transfer goes through them all


class OptionKind(NamedTuple):
    # Given an option's name and value, it returns the value to keep, or raises RequestError.
    check: Callable[[str, object], Any]
    schema: dict[str, Any]


def _checked_rate(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not is_rate(value):
        raise RequestError(f"{name} must be a number of requests a second, or 0")
    return value


def _checked_seconds(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1e9:
        raise RequestError(f"{name} must be a number of seconds, 0 or more")
    return value


def _checked_count(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value < 2**62:
        raise RequestError(f"{name} must be a whole number, 0 or more")
    return value


def _checked_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise RequestError(f"{name} must be true or false")
    return value


def _checked_decode(name: str, value: object) -> object:
    if not isinstance(value, bool) and value != UNLESS_ARCHIVE:
        raise RequestError(f'{name} must be true, false or "{UNLESS_ARCHIVE}"')
    return value


def _checked_egress(name: str, value: object) -> object:
    if value not in ("public", "any"):
        raise RequestError(f'{name} must be "public" or "any"')
    return value


def _checked_method(name: str, value: object) -> str:
    if not isinstance(value, str) or not _TOKEN.fullmatch(value) or value.upper() == "CONNECT":
        raise RequestError(f"{name} must be an HTTP method other than CONNECT, such as GET")
    return value.upper()


def _checked_proxy(name: str, value: object) -> object:
    from mhs.http.proxies import parse_proxy

    parse_proxy(_checked_text(name, value))
    return value


def _checked_login(name: str, value: object) -> tuple[str, ...]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise RequestError(f"{name} must be a pair: login and password")
    return tuple(_checked_text(name, part) for part in value)


def _checked_text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise RequestError(f"{name} must be a string")
    if not _is_safe(value):
        raise RequestError(f"{name} must not contain CR, LF or other control characters")
    return value


def _is_safe(text: str) -> bool:
    # A regular expression would take ten times as long, and the text may have megabytes.
    try:
        data = text.encode()
    except UnicodeEncodeError:  # half of a surrogate pair
        return False
    return len(data.translate(None, _CONTROLS)) == len(data)


def _checked_body(_name: str, value: object) -> bytes | BodySource:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if not isinstance(value, str):
        return value if isinstance(value, BodySource) else BodySource(value)
    try:
        return value.encode()
    except UnicodeEncodeError:
        raise RequestError("body is not valid Unicode text") from None


def _checked_headers(_name: str, value: object) -> tuple[tuple[str, str], ...]:
    shape = "headers must map names to values, or be a list of name and value pairs"
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise RequestError(shape)
    pairs: list[tuple[str, str]] = []
    for pair in value.items() if isinstance(value, Mapping) else value:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise RequestError(shape)
        if len(pairs) == _MOST_HEADERS:
            raise RequestError(f"a request may have at most {_MOST_HEADERS} headers")
        name, text = pair
        if not isinstance(name, str) or not _TOKEN.fullmatch(name):
            raise RequestError("a header's name must be one word, without a colon, CR or LF")
        if name.lower() in _FRAMING:
            raise RequestError(f"the header {name} is set from the body; leave it out")
        pairs.append((name, _checked_text(f"the header {name}", text)))
    return tuple(pairs)


_STRING = {"type": "string"}
_PAIR = {"type": "array", "items": _STRING, "minItems": 2, "maxItems": 2}
_MAP_OR_PAIRS = [
    {"type": "object", "additionalProperties": _STRING},
    {"type": "array", "items": _PAIR},
]

RATE = OptionKind(_checked_rate, {"type": "number", "minimum": 0})
SECONDS = OptionKind(_checked_seconds, {"type": "number", "minimum": 0})
COUNT = OptionKind(_checked_count, {"type": "integer", "minimum": 0})
FLAG = OptionKind(_checked_flag, {"type": "boolean"})
TEXT = OptionKind(_checked_text, _STRING)
METHOD = OptionKind(_checked_method, _STRING)
PROXY = OptionKind(_checked_proxy, _STRING)
BODY = OptionKind(_checked_body, _STRING)
LOGIN = OptionKind(_checked_login, _PAIR)
HEADERS = OptionKind(_checked_headers, {"oneOf": _MAP_OR_PAIRS})
DECODE = OptionKind(_checked_decode, {"enum": [True, False, UNLESS_ARCHIVE]})
EGRESS = OptionKind(_checked_egress, _STRING | {"enum": ["public", "any"]})
