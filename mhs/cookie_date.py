"""The date in a cookie's Expires, by the algorithm of RFC 6265, 5.1.1. No I/O.

The standard library's parser reads no date before 1970, and none in asctime's form. Servers delete
cookies with both.
"""

import re
from datetime import datetime, timezone

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DELIMITERS = re.compile(r"[\t\x20-\x2f\x3b-\x40\x5b-\x60\x7b-\x7e]+")
# A word is the first of these that it fits, and that no earlier word was.
_PARTS = {
    "time": re.compile(r"\d\d?:\d\d?:\d\d?(?!\d)", re.ASCII),
    "day": re.compile(r"\d\d?(?!\d)", re.ASCII),
    "month": re.compile("|".join(_MONTHS), re.ASCII | re.IGNORECASE),
    "year": re.compile(r"\d{2,4}(?!\d)", re.ASCII),
}
_EARLIEST_YEAR = 1601


def parse_cookie_date(text: str) -> float | None:
    """Unix time, or None if `text` is no date."""
    found: dict[str, str] = {}
    for word in _DELIMITERS.split(text):
        for part, pattern in _PARTS.items():
            if part not in found and (match := pattern.match(word)):
                found[part] = match[0]
                break
    if len(found) < len(_PARTS):
        return None
    year, month = int(found["year"]), _MONTHS.index(found["month"].lower()) + 1
    year += 2000 if year < 70 else 1900 if year < 100 else 0
    hour, minute, second = map(int, found["time"].split(":"))
    try:
        moment = datetime(year, month, int(found["day"]), hour, minute, second, 0, timezone.utc)
    except ValueError:
        return None
    return moment.timestamp() if year >= _EARLIEST_YEAR else None
