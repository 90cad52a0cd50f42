"""Reading the JSON that is posted: an order, which is a list of entries with options. No I/O."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mhs import RequestError
from mhs.request import Options
from mhs_frontends.entries import InSteps, read_options, take_flag
from mhs_frontends.http.reply import Refusal
from mhs_frontends.json_reader import BadJson, TooManyValues, read_json
from mhs_frontends.worker import SHORT_INPUT

PER_ORIGIN = 100
MOST_VALUES = 500_000


class FetchOrder(NamedTuple):
    entries: list[Any]  # checked only when their turn comes, and each fails alone
    options: Options
    per_origin: int
    base64: bool
    hedge: Any


def read_order(
    body: bytearray, reserve: Callable[[int], bool], *, race: bool
) -> InSteps[FetchOrder]:
    """`reserve` is told what memory the order takes. Raises RequestError or Refusal."""
    fields = yield from _parse(body, reserve)
    if not isinstance(fields, dict) or not isinstance(fields.get("urls"), list):
        raise RequestError('the body must be a JSON object with a list, as in {"urls": [URL]}')
    entries, base64 = fields.pop("urls"), take_flag(fields, "base64")
    hedge = fields.pop("hedge", None) if race else None
    per_origin = fields.pop("per_origin", None)
    if per_origin is None:
        per_origin = PER_ORIGIN
    elif type(per_origin) is not int or per_origin < 0:
        raise RequestError("per_origin must be a whole number, 0 or more")
    return FetchOrder(entries, (yield from read_options(fields)), per_origin, base64, hedge)


def _parse(body: bytearray, reserve: Callable[[int], bool]) -> InSteps[object]:
    reading = read_json(body, MOST_VALUES)
    try:
        while reserve(max(len(body), next(reading))):
            if len(body) > SHORT_INPUT:
                yield
    except StopIteration as end:
        return end.value
    except TooManyValues as error:
        raise Refusal(413, f"the body {error}; send shorter lists") from None
    except BadJson as error:
        raise RequestError(f"the body {error}") from None
    finally:
        body.clear()
    raise Refusal(503, "max_memory has no room for this request now")
