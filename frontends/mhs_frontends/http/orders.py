"""Reading the JSON that is posted: an order, which is a list of entries with options. No I/O."""

import json
from typing import Any, NamedTuple

from mhs import RequestError
from mhs.request import Options, options_from_json
from mhs_frontends.entries import count_values, take_flag
from mhs_frontends.http.reply import Refusal

PER_ORIGIN = 100
MOST_VALUES = 500_000
_BYTES_PER_VALUE = 64


class Order(NamedTuple):
    entries: list[Any]  # checked only when their turn comes, and each fails alone
    options: Options
    per_origin: int
    base64: bool
    hedge: Any


def estimate_memory(body: bytes | bytearray) -> int:
    """About how much memory the parsed body will take."""
    values = count_values(body, MOST_VALUES)
    if values > MOST_VALUES:
        raise Refusal(413, f"the body has over {MOST_VALUES} JSON values; send shorter lists")
    return len(body) + _BYTES_PER_VALUE * values


def read_order(body: bytes | bytearray, *, race: bool) -> Order:
    """Raises RequestError."""
    fields = _parse(body)
    if not isinstance(fields, dict) or not isinstance(fields.get("urls"), list):
        raise RequestError('the body must be a JSON object with a list, as in {"urls": [URL]}')
    entries, base64 = fields.pop("urls"), take_flag(fields, "base64")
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
