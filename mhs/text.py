"""Making other people's text fit for a log line, a reply or a message."""

import re
from collections.abc import Iterable

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
# Greedy up to the authority's last "@", as URL parsers read it. The scheme may be missing.
_USERINFO = re.compile(r"^(\s*(?:[A-Za-z][A-Za-z0-9+.-]*:[/\\]+)?)([^/?#\\]*)@")
# A password typed with a bare "/", "?" or "#" makes a URL whose port is no number.
_BROKEN_USERINFO = re.compile(r"^(\s*[A-Za-z][A-Za-z0-9+.-]*://)([^/?#:\[]*:(?!\d*[/?#]).*)@")


def one_line(text: str) -> str:
    """`text` with line ends and other control characters spelled as escapes."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def redact(url: str) -> str:
    """`url` with its password starred out. A login without a password may be a token."""
    match = "@" in url and (_USERINFO.match(url) or _BROKEN_USERINFO.match(url))
    if not match:
        return url
    login, colon, password = match[2].partition(":")
    shown = f"{login}{colon}" if password else ""
    return f"{match[1]}{shown}***@{url[match.end() :]}"


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown `word`: the nearest known one, if any is near."""
    import difflib

    nearest = difflib.get_close_matches(word[:40].lower(), list(known), n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""
