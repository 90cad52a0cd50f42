"""A row's other values, as JSON can hold them."""

import base64
import datetime
import math
import re
from collections.abc import Iterable
from typing import Any

_MAX_DEPTH = 32  # far below what would overflow the stack of whoever pickles or encodes it later
_STRAY_BYTE = re.compile("[\udc80-\udcff]")  # as `ListFile` passes it on


def column_names(header: Iterable[str]) -> list[str]:
    """A name of its own for each column. One that has none goes by its number."""
    names: dict[str, None] = {}
    for number, given in enumerate(header, 1):
        name = given or str(number)
        while name in names:
            name += f"_{number}"
        names[name] = None
    return list(names)


def check_encoding(text: str) -> None:
    """Raises ValueError if keeping `text` would keep garbage."""
    if not text.isascii() and _STRAY_BYTE.search(text):
        raise ValueError("a column to keep is not UTF-8; give the list's --encoding")


def json_value(value: Any, depth: int = 0) -> Any:
    """Raises ValueError if `value` is nested too deeply."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if depth > _MAX_DEPTH:
        raise ValueError(f"a column to keep is nested more than {_MAX_DEPTH} deep")
    if isinstance(value, dict):
        return {key: json_value(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_value(item, depth + 1) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return str(value)  # a UUID, or a decimal, whose digits a float would lose
