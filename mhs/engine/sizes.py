"""About how much memory the objects around a request take, for the client's account."""

from itertools import chain

from mhs.request import Options, Request

TRANSFER_BYTES = 1024  # for one that is yet to be made, and so is no page of the account
_STRING_BYTES = 60
_OPTIONS_BYTES = 600
_HEADER_BYTES = 64 + 2 * _STRING_BYTES


def options_overhead(options: Options) -> int:
    """What options take beyond their text."""
    return _OPTIONS_BYTES + _HEADER_BYTES * len(options.given.get("headers", ()))


def header_text(options: Options) -> int:
    return sum(map(len, chain.from_iterable(options.given.get("headers", ()))))


def size_of(request: str | Request) -> int:
    if isinstance(request, str):
        return _STRING_BYTES + len(request)
    texts = (value for value in request.given.values() if isinstance(value, str | bytes))
    size = sum(map(len, chain([request.url], texts, request.auth or ())))
    return size + header_text(request) + options_overhead(request)
