"""Making other people's text fit for a log line, a reply or a message."""

import re
from collections.abc import Iterable

LONGEST_NAME = 64

# With the marks that set the writing direction, which would turn the rest of a line around.
_CONTROL = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_WELL_FORMED = re.compile(
    r"[A-Za-z][A-Za-z0-9+.-]*://([^/?#\\]*@)?(?:\[[\w:.]*\]|[^/?#\\:@]*)(?::\d*)?(?:[/?#]|\Z)"
)
_SCHEME = re.compile(r"[^:@]*:[/\\]+")
# Here an "@" is part of an address or of a path, and nothing before it is a login.
_NO_LOGIN = re.compile(
    r"\s*(?:(?:mailto|xmpp|sips?|tel|sms|callto|facetime|acct):[^:@/]*@"
    r"|javascript:|magnet:\?|data:[^@:]*,|(?!.*//)[^:@/]*/[^:]*\Z)",
    re.IGNORECASE,
)


def one_line(text: str) -> str:
    """`text` with line ends and other control characters spelled as escapes."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def client_name(text: str) -> str:
    """`text`, fit to stand for a client in the status and the access log."""
    # Stricter than one_line: a character that doesn't show would let one name pass for another.
    spelled = (c if c.isprintable() else ascii(c)[1:-1] for c in text.strip()[:LONGEST_NAME])
    return "".join(spelled)[:LONGEST_NAME]


def redact(url: str) -> str:
    """`url` with its password starred out. A login without a password may be a token."""
    if "@" not in url or _NO_LOGIN.match(url):
        return url
    # Where a URL is malformed, the password may reach as far as the last "@".
    match = _WELL_FORMED.match(url)
    end = match.end(1) - 1 if match else url.rindex("@")
    if end < 0:
        return url
    scheme = _SCHEME.match(url, 0, end)
    start = scheme.end() if scheme else 0
    login, colon, password = url[start:end].partition(":")
    return f"{url[:start]}{login + colon if password else ''}***{url[end:]}"


def size_text(size: float) -> str:
    for unit in "B", "kB", "MB", "GB":
        if size < 999.5:  # three digits at most, after rounding
            return f"{size:.0f} {unit}" if unit == "B" or size >= 99.95 else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown `word`: the nearest known one, if any is near."""
    import difflib

    nearest = difflib.get_close_matches(word[:40].lower(), list(known), n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""
