"""How a URL starts, and completing one that lacks its scheme."""

import re
from collections.abc import Callable, Iterable, Iterator

from mhs.bulk.model import ListEntry

# A lone word is no host: it would turn a header or an "N/A" into a request.
_NAME = r"(?:[\w-]{1,63}\.){1,126}[^\W\d_][\w-]{0,62}\.?|localhost"
_ADDRESS = r"\d{1,3}(?:\.\d{1,3}){3}|\[[0-9A-Fa-f]*:[0-9A-Fa-f:.]+\]"
HOST = rf"""(?://)?(?:(?:{_NAME}|{_ADDRESS})(?::\d+)?|[^\W\d][\w-]*:\d{{2,5}})(?![^/?#\s"'>”’])"""
_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]*://"
_QUOTE = r"""["'<“‘]?"""

URL_START = re.compile(_QUOTE + _SCHEME)
URL_OR_HOST_START = re.compile(f"{_QUOTE}(?:{_SCHEME}|{HOST})")
_HOST_START = re.compile(HOST)


def missing_scheme(url: str) -> str:
    """What to tell the user about a URL that starts with its host."""
    host = url.lstrip("/").partition("/")[0].partition("?")[0]
    return f"the scheme is missing before {host[:80]!r}; `--default-scheme https` adds one"


def with_scheme(
    entries: Iterable[ListEntry], scheme: str | None, note: Callable[[str], None]
) -> Iterator[ListEntry]:
    """Puts `scheme` before each URL that starts with its host. Without one, warns once."""
    warned = False

    def completed(url: str) -> str:
        nonlocal warned
        if not _HOST_START.match(url):
            return url
        if scheme:
            return f"{scheme}://{url.removeprefix('//')}"
        if not warned:
            warned = True
            note(missing_scheme(url))
        return url

    for entry in entries:
        if entry.problem or (entry.url.startswith(("https://", "http://")) and not entry.mirrors):
            yield entry
        else:
            mirrors = tuple(map(completed, entry.mirrors))
            yield entry._replace(url=completed(entry.url), mirrors=mirrors)
