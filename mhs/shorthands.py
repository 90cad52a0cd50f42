"""`params`, `json` and `data`: Python's ways to write a query and a body. No I/O."""

import json
from collections.abc import Iterable, Mapping, Set
from numbers import Number
from typing import Any

from mhs.errors import RequestError

Fields = Mapping[str, Any] | Iterable[tuple[str, Any]] | str | bytes


def encode_fields(option: str, fields: Fields) -> str:
    """As in a form. A list repeats its name, None leaves it out, and text is taken as encoded."""
    from urllib.parse import urlencode

    try:
        if isinstance(fields, str | bytes):
            return fields if isinstance(fields, str) else fields.decode()
        if hasattr(fields, "read"):
            raise _not_plain(option, fields)
        pairs = []
        for pair in fields.items() if isinstance(fields, Mapping) else fields:
            if not isinstance(pair, list | tuple):
                raise TypeError
            name, values = pair
            is_several = isinstance(values, list | tuple | Set | range)
            for value in values if is_several else [values]:
                if value is not None:
                    pairs.append((_plain(option, name), _plain(option, value)))
        return urlencode(pairs)
    except RequestError:
        raise
    except (TypeError, ValueError):
        raise RequestError(
            f"{option} must map names to plain values, or be a list of name and value pairs"
        ) from None


def _plain(option: str, value: object) -> str | bytes:
    """Of a file or a container, `str` would give a description instead of the content."""
    if isinstance(value, str | bytes):
        return value
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    kinds = type(value).__mro__[:-1]  # all but `object`
    has_own_text = isinstance(value, Number) or any("__str__" in vars(kind) for kind in kinds)
    if not has_own_text or isinstance(value, Iterable) or hasattr(value, "read"):
        raise _not_plain(option, value)
    return str(value)


def _not_plain(option: str, value: object) -> RequestError:
    advice = ": read the file first, or send it as body" if hasattr(value, "read") else ""
    kind = type(value).__name__
    return RequestError(f"{option} must map names to plain values, and has a {kind}{advice}")


def with_query(url: str, query: str) -> str:
    """`url`, with `query` after any that it has."""
    if not query:
        return url
    start, mark, fragment = url.strip().partition("#")
    joint = "?" if "?" not in start else "" if start.endswith(("?", "&")) else "&"
    return f"{start}{joint}{query}{mark}{fragment}"


def encode_body(body: object, value: object, data: Fields | None) -> tuple[str | bytes, str]:
    """The body and its Content-Type, from `json` or `data`."""
    if sum(given is not None for given in (body, value, data)) > 1:
        raise RequestError("give only one of body, json and data")
    if data is not None:
        encoded = data if isinstance(data, bytes) else encode_fields("data", data)
        return encoded, "application/x-www-form-urlencoded"
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise RequestError(f"json can't be encoded: {error}") from None
    return text, "application/json"
