"""Reading the JSON that is posted: the order as a whole, and each entry of its list. No I/O."""

import json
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
from mhs_frontends.http.reply import Refusal

PER_ORIGIN = 100
# Parsing can't be interrupted, and makes an object of each value, however short its text.
MOST_VALUES = 500_000
_BYTES_PER_VALUE = 64
_ID = re.compile(r"[!-~]{1,64}")


class Order(NamedTuple):
    entries: list[Any]  # checked only when their turn comes, and each fails alone
    options: Options
    per_origin: int
    base64: bool
    hedge: Any


class Race(NamedTuple):
    mirrors: list[str | Request]
    options: Options
    hedge: float | None


def weigh(body: bytes | bytearray) -> int:
    """About how much memory the parsed body will take."""
    values = _separators(body)
    if values > MOST_VALUES:  # unless most of them are inside strings
        plain = body.replace(b"\\\\", b"").replace(b'\\"', b"")
        if plain.count(b'"') <= 4 * MOST_VALUES:
            values = _separators(b"".join(bytes(plain).split(b'"')[::2]))
    if values > MOST_VALUES:
        raise Refusal(413, f"the body has over {MOST_VALUES} JSON values; send shorter lists")
    return len(body) + _BYTES_PER_VALUE * values


def _separators(text: bytes | bytearray) -> int:
    return text.count(b",") + text.count(b"[") + text.count(b"{")


def read_order(body: bytes | bytearray, *, race: bool) -> Order:
    """Raises RequestError."""
    fields = _parse(body)
    if not isinstance(fields, dict) or not isinstance(fields.get("urls"), list):
        raise RequestError('the body must be a JSON object with a list, as in {"urls": [URL]}')
    entries, base64 = fields.pop("urls"), _flag(fields, "base64")
    hedge = fields.pop("hedge", None) if race else None
    per_origin = fields.pop("per_origin", None)
    if per_origin is None:
        per_origin = PER_ORIGIN
    elif type(per_origin) is not int or per_origin < 0:
        raise RequestError("per_origin must be a whole number, 0 or more")
    return Order(entries, options_from_json(fields), per_origin, base64, hedge)


def _parse(body: bytes | bytearray) -> object:
    try:
        return json.loads(body.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise RequestError(f"the body is not UTF-8 at byte {error.start}") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise RequestError(f"the body is not JSON: {error.msg} ({place})") from None
    except (ValueError, RecursionError):
        raise RequestError("the body's JSON is nested too deeply, or has a huge number") from None


def _flag(fields: dict[str, Any], name: str) -> bool:
    value = fields.pop(name, None)
    if value is not None and not isinstance(value, bool):
        raise RequestError(f"{name} must be true or false")
    return bool(value)


def read_race(mirrors: object, options: Options, hedge: Any) -> Race:
    """Raises RequestError."""
    if not isinstance(mirrors, list):
        raise RequestError("first must be a list of URLs or requests")
    check_race(mirrors, hedge)
    requests = [m if isinstance(m, str) else request_from_json(m) for m in mirrors]
    return Race(requests, options, hedge)


def take_id(entry: object) -> int | str | None:
    """Take the caller's own name for an entry out of it. Raises RequestError."""
    id = entry.pop("id", None) if isinstance(entry, dict) else None
    if id is None or (type(id) in (int, str) and _ID.fullmatch(str(id))):
        return id
    raise RequestError("id must be a whole number, or 1 to 64 ASCII characters without spaces")


def read_entry(entry: object, defaults: Options) -> tuple[Request | Race, bool]:
    """What to fetch, and whether to report its progress. Raises RequestError."""
    if not isinstance(entry, dict):
        return request_from_json(entry), False
    progress = _flag(entry, "progress")
    if "first" not in entry:
        return request_from_json(entry), progress
    mirrors, hedge = entry.pop("first"), entry.pop("hedge", None)
    return read_race(mirrors, with_defaults(options_from_json(entry), defaults), hedge), progress
