"""A request in JSON, as stream mode and the HTTP frontend both take it.

An entry is a URL, an object with `url` and options, or a race: an object with `first`. An object
may also have an `id` and ask for `progress`. A member that is null counts as absent. The functions
raise RequestError, and take the members that they read out of the entry. Those that may take
long are generators, which yield after each short step and return their result.
"""

import base64
import re
from collections.abc import Generator
from typing import Any, NamedTuple, TypeVar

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
_BASE64_PIECE = 256 * 1024

T = TypeVar("T")
InSteps = Generator[None, None, T]


class RaceEntry(NamedTuple):
    mirrors: list[str | Request]
    options: Options
    hedge: float | None


def read_entry(entry: object, defaults: Options) -> InSteps[tuple[Request | RaceEntry, bool]]:
    """What to fetch, and whether to report its progress. Call `take_id` first."""
    if not isinstance(entry, dict):
        return request_from_json(entry), False
    progress = take_flag(entry, "progress")
    if "first" not in entry:
        yield from _decode_large_body(entry)
        return request_from_json(entry), progress
    mirrors, hedge = entry.pop("first"), entry.pop("hedge", None)
    options = with_defaults((yield from read_options(entry)), defaults)
    return (yield from read_race(mirrors, options, hedge)), progress


def read_options(fields: object) -> InSteps[Options]:
    yield from _decode_large_body(fields)
    return options_from_json(fields)


def read_race(mirrors: object, options: Options, hedge: Any) -> InSteps[RaceEntry]:
    if not isinstance(mirrors, list):
        raise RequestError("first must be a list of URLs or requests")
    check_race(mirrors, hedge)
    for place, mirror in enumerate(mirrors):
        if not isinstance(mirror, str):
            yield from _decode_large_body(mirror)
            mirrors[place] = request_from_json(mirror)
            yield
    return RaceEntry(mirrors, options, hedge)


def _decode_large_body(fields: object) -> InSteps[None]:
    """Turn a long `body_base64` into `body`."""
    if not isinstance(fields, dict) or fields.get("body") is not None:
        return
    text = fields.get("body_base64")
    if not isinstance(text, str) or len(text) <= _BASE64_PIECE:
        return
    pieces = []
    try:
        for start in range(0, len(text), _BASE64_PIECE):
            if text[start - 1 : start] == "=":
                raise ValueError("padding before the end")
            pieces.append(base64.b64decode(text[start : start + _BASE64_PIECE], validate=True))
            yield
    except ValueError:
        raise RequestError("body_base64 is not base64") from None
    fields.update(body=b"".join(pieces), body_base64=None)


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
