"""A request in JSON, as stream mode and the HTTP frontend both take it.

An entry is a URL, an object with `url` and options, or a race: an object with `first`. An object
may also have an `id` and ask for `progress`. A member that is null counts as absent. The functions
raise RequestError, and take the members that they read out of the entry.
"""

import re
from typing import Any, NamedTuple

from mhs import RequestError
from mhs.request import (
    Options,
    Request,
    check_race,
    options_from_json,
    request_from_json,
    with_defaults,
)

_ID = re.compile(r"[!-~]{1,64}")
_QUOTES_PER_VALUE = 4  # at most: around a member's name and around its text


class RaceEntry(NamedTuple):
    mirrors: list[str | Request]
    options: Options
    hedge: float | None


def read_entry(entry: object, defaults: Options) -> tuple[Request | RaceEntry, bool]:
    """What to fetch, and whether to report its progress. Call `take_id` first."""
    if not isinstance(entry, dict):
        return request_from_json(entry), False
    progress = take_flag(entry, "progress")
    if "first" not in entry:
        return request_from_json(entry), progress
    mirrors, hedge = entry.pop("first"), entry.pop("hedge", None)
    return read_race(mirrors, with_defaults(options_from_json(entry), defaults), hedge), progress


def read_race(mirrors: object, options: Options, hedge: Any) -> RaceEntry:
    if not isinstance(mirrors, list):
        raise RequestError("first must be a list of URLs or requests")
    check_race(mirrors, hedge)
    requests = [m if isinstance(m, str) else request_from_json(m) for m in mirrors]
    return RaceEntry(requests, options, hedge)


def is_id(value: object) -> bool:
    return type(value) in (int, str) and bool(_ID.fullmatch(str(value)))


def take_id(entry: object) -> int | str | None:
    """The client's own name for an entry, if it gave one."""
    id = entry.pop("id", None) if isinstance(entry, dict) else None
    if id is None or is_id(id):
        return id
    raise RequestError("id must be a whole number, or 1 to 64 ASCII characters without spaces")


def take_flag(fields: dict[str, Any], name: str) -> bool:
    value = fields.pop(name, None)
    if value is not None and not isinstance(value, bool):
        raise RequestError(f"{name} must be true or false")
    return bool(value)


def count_values(text: bytes | bytearray, limit: int) -> int:
    """About how many values some JSON has, taking more care if they seem to be over `limit`.

    Parsing can't be interrupted, and makes an object of each value, however short its text. So the
    text's length doesn't bound what it costs.
    """
    count = _count_separators(text)
    if count <= limit:
        return count
    # Most of them may be inside strings.
    unescaped = bytes(text).replace(b"\\\\", b"").replace(b'\\"', b"")
    outside_strings = unescaped.split(b'"', _QUOTES_PER_VALUE * limit)[::2]
    return _count_separators(b"".join(outside_strings))


def _count_separators(text: bytes | bytearray) -> int:
    return text.count(b",") + text.count(b"[") + text.count(b"{")
