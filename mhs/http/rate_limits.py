"""The rate limit that a response states, and whose limit that is. No I/O.

These forms are read:

    RateLimit: "default";r=14;t=3                 the IETF draft, from version 8
    RateLimit: limit=15, remaining=14, reset=3    version 7
    RateLimit-Remaining, RateLimit-Reset          earlier versions
    X-RateLimit-Remaining, X-RateLimit-Reset      custom; also spelled X-Rate-Limit-
"""

import hashlib
import re
from contextlib import suppress
from typing import NamedTuple

from mhs.http.hops import HopRequest

_FIELD = re.compile(rb"\n(?:x-)?rate-?limit(|-remaining|-reset|-reset-after):([^\n]*)")
_DATE = re.compile(rb"\ndate:([^\n]*)")
_QUOTED = re.compile(rb'"(?:[^"\\]|\\.)*"')
_NUMBER = rb"(\d{1,16}(?:\.\d{1,9})?)"
_PARAMETER = re.compile(rb"\b(r|t|remaining|reset)=" + _NUMBER)
_VALUE = re.compile(rb"\s*" + _NUMBER + rb"s?\s*(?:[,;]|$)").match
_LONGEST_FIELD = 2000
_UNIX_TIME, _UNIX_MILLISECONDS = 1e9, 1e12  # a reset above this is a time, and not a duration
_NOTABLE_SKEW = 2.0  # seconds between two clocks. Date is too coarse to correct less.
_UNSTATED_RESET = 1.0
_CREDENTIAL = re.compile(
    r"auth|api[-_]?key|(?:access|subscription|app)[-_]?key|token|secret"
).search
_CHANGES_WITH_EACH_REQUEST = re.compile(r"[cx]srf|idempotency|nonce|page|time").search


class StatedLimit(NamedTuple):
    remaining: int  # requests
    reset: float  # seconds until there are more


def stated_limit(head: bytes, unix_time: float) -> StatedLimit | None:
    """The tightest, if there are several."""
    head = head.lower()
    fields: dict[bytes, bytes] = {}
    pairs: list[tuple[bytes | None, bytes | None]] = []
    for suffix, value in _FIELD.findall(head):
        if suffix:
            fields.setdefault(suffix, value[:_LONGEST_FIELD].strip())
        else:
            pairs += _policies(value[:_LONGEST_FIELD])
    pairs.append((fields.get(b"-remaining"), fields.get(b"-reset-after") or fields.get(b"-reset")))
    limits = [
        StatedLimit(int(float(number[1])), _seconds_until(reset, head, unix_time))
        for remaining, reset in pairs
        if remaining and (number := _VALUE(remaining))
    ]
    return min(limits, key=lambda limit: (limit.remaining, -limit.reset), default=None)


def _policies(value: bytes) -> list[tuple[bytes | None, bytes | None]]:
    value = _QUOTED.sub(b"", value)
    whole = dict(_PARAMETER.findall(value))
    each = [dict(_PARAMETER.findall(item)) for item in value.split(b",")]
    return [(whole.get(b"remaining"), whole.get(b"reset"))] + [
        (item.get(b"r"), item.get(b"t")) for item in each
    ]


def _seconds_until(reset: bytes | None, head: bytes, unix_time: float) -> float:
    number = _VALUE(reset or b"")
    when = float(number[1]) if number else _time_of(reset or b"")
    if when >= _UNIX_TIME:
        date = _DATE.search(head)
        their_time = (date and _time_of(date[1])) or unix_time
        now = their_time if abs(their_time - unix_time) > _NOTABLE_SKEW else unix_time
        when = (when / 1000 if when >= _UNIX_MILLISECONDS else when) - now
    return when if when > 0 else _UNSTATED_RESET


def _time_of(value: bytes) -> float:
    """The Unix time of an HTTP date or an ISO 8601 one. 0 if it is neither."""
    from datetime import datetime
    from email.utils import parsedate_to_datetime

    text = value.decode("latin-1").strip().upper()
    for parse in parsedate_to_datetime, datetime.fromisoformat:
        with suppress(ValueError, OverflowError):
            return parse(text.replace("Z", "+00:00")).timestamp()
    return 0


def credentials_digest(request: HopRequest) -> str:
    """Equal for requests that a host takes for the same user's. Empty for an anonymous one."""
    headers = [(name.lower(), value) for name, value in request.headers]
    secrets = [h for h in headers if _CREDENTIAL(h[0]) and not _CHANGES_WITH_EACH_REQUEST(h[0])]
    if not (secrets or request.auth):  # cookies change often, so they count only by themselves
        secrets = [header for header in headers if header[0] == "cookie"]
    # To the host, a request through another proxy comes from another address.
    proxy = request.access and request.access.proxy and request.access.proxy.url
    if not (secrets or request.auth or proxy):
        return ""
    described = ascii((sorted(secrets), request.auth, proxy or ""))
    return hashlib.sha256(described.encode()).hexdigest()[:32]
