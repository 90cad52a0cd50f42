"""Lists with a URL on each line, and aria2's input format, which extends them.

In aria2's format, tabs separate the mirrors of one file, and its options follow on indented lines.
"""

import re
from collections.abc import Iterable, Iterator

from mhs.bulk.model import ListEntry, parse_checksum
from mhs.bulk.sources.lists.list_file import BLANKS, MAX_LINE, TOO_LONG, NumberedLine
from mhs.bulk.sources.lists.options import ListOptions, OncePerKey
from mhs.bulk.sources.lists.schemes import HOST, URL_OR_HOST_START, URL_START
from mhs.request import Options

QUOTED_START = 200  # characters of a bad line that stand for its URL
ARIA2_OPTION = re.compile(r"^[ \t\xa0]+(?P<name>[a-z][a-z0-9-]*) *=(?P<value>.*)", re.MULTILINE)

_COMMENT = re.compile(r"(?<!\s)\s+#.*")
_SUM = r"(?:(?:md5|sha-?\d+)[:=]\w+|[0-9a-f]{128}|[0-9a-f]{64}|[0-9a-f]{40}|[0-9a-f]{32})"
_URL = rf"(?:[^\s:]+://|(?={HOST}))"
_SUM_AFTER = re.compile(rf"(?P<url>{_URL}[^\t]*?[^\s])\s+(?P<sum>{_SUM})", re.IGNORECASE)
_SUM_BEFORE = re.compile(rf"(?P<sum>{_SUM}) +\*?(?P<url>(?:\S+://|(?={HOST})).+)", re.IGNORECASE)
_SECOND_URL = re.compile(r"\s[,;]?(?:https?|ftps?)://", re.IGNORECASE)
_PROXY_OPTION = re.compile(r"(all|https?|ftp)-proxy")
_QUOTES = {'"': '"', "'": "'", "<": ">", "“": "”", "‘": "’"}


def unquoted(text: str) -> str:
    if len(text) > 2 and _QUOTES.get(text[0]) == text[-1]:
        return text[1:-1].strip(BLANKS)
    return text


def is_plain(text: str, options: ListOptions) -> bool:
    """Whether a list that starts with this line is certainly no table."""
    if _SUM_AFTER.fullmatch(text) or _SUM_BEFORE.fullmatch(text):
        return True
    text = _COMMENT.sub("", text)
    if "\t" in text:
        return bool(_mirrors(text))
    return text[0].isalpha() and bool(options.url_start.match(text))


def read_plain(
    lines: Iterable[NumberedLine], options: ListOptions, look_ahead: bool
) -> Iterator[ListEntry]:
    """`look_ahead` holds each entry back until the next line shows whether options follow it."""
    held: ListEntry | None = None
    # Until an option shows up, tabs between URLs could also be those of a table.
    in_doubt = options.format != "aria2"
    note_once = OncePerKey(options.note)

    def warn_of_mirrors(entry: ListEntry) -> None:
        nonlocal in_doubt
        if in_doubt:
            in_doubt = False
            options.note(
                f"taking the URLs on line {entry.line} for mirrors of one file;"
                " if they are columns of a table, give --column"
            )

    for number, line in lines:
        text = line.strip(BLANKS)
        if not text or text[0] == "#" or text == '""':
            continue
        if line[0] != text[0] and (option := ARIA2_OPTION.match(line)):
            in_doubt = False
            if not held:
                yield _stray_option(number, option["name"], look_ahead)
            else:
                held = _with_option(held, number, option, options, note_once)
            continue
        if len(line) > MAX_LINE:
            entry = ListEntry(number, text[:QUOTED_START], problem=TOO_LONG)
        elif " " in text or "\t" in text:
            entry = spaced_entry(number, text)
        else:
            entry = ListEntry(number, text if text[0] == "h" else unquoted(text))
        ready, held = (held, entry) if look_ahead else (entry, None)
        if ready:
            if ready.mirrors:
                warn_of_mirrors(ready)
            yield ready
    if held:
        if held.mirrors:
            warn_of_mirrors(held)
        yield held


def spaced_entry(number: int, text: str) -> ListEntry:
    """The entry of a line that may hold more than its URL."""
    text = _COMMENT.sub("", text)
    if URL_OR_HOST_START.match(text) and _SECOND_URL.search(text):
        if urls := _mirrors(text):
            return ListEntry(number, urls[0], mirrors=tuple(urls[1:]))
        problem = "more than one URL; put each on a line of its own, or tabs between mirrors"
        return ListEntry(number, text, problem=problem)
    if match := _SUM_AFTER.fullmatch(text) or _SUM_BEFORE.fullmatch(text):
        return _with_checksum(ListEntry(number, unquoted(match["url"])), match["sum"])
    if "\t" in text:
        return ListEntry(number, text, problem="a tab inside the URL; for a table, give --column")
    return ListEntry(number, unquoted(text))


def _mirrors(text: str) -> list[str]:
    """The URLs between a line's tabs. Empty if it holds anything else."""
    urls = [url for cell in text.split("\t") if (url := cell.strip(BLANKS))]
    if all(
        url[0].isalpha() and URL_START.match(url) and not _SECOND_URL.search(url) for url in urls
    ):
        return urls
    return []


def _with_option(
    entry: ListEntry, number: int, option: re.Match[str], options: ListOptions, note: OncePerKey
) -> ListEntry:
    """`entry`, with the aria2 option on the line that has this `number`."""
    name, value = option["name"], _COMMENT.sub("", option["value"]).strip(BLANKS)
    if name == "checksum":
        return _with_checksum(entry, value)
    proxy = _PROXY_OPTION.fullmatch(name)
    if not proxy:
        note(name, f"ignoring the aria2 option {name[:40]!r}, first on line {number}")
    elif flag := options.overruled.get("proxy"):
        note(name, f"ignoring the aria2 option {name!r}, since the command has {flag}")
    elif value and not options.has_consent:  # to ignore it would send the request the open way
        raise options.lacks_consent(number, f"the option {name!r}", "--proxy to overrule it")
    # As in aria2, the proxy of the URL's own scheme goes before all-proxy.
    elif value and (
        not entry.options if proxy[1] == "all" else entry.url.lower().startswith(f"{proxy[1]}:")
    ):
        try:
            return entry._replace(options=Options(proxy=value))
        except ValueError as error:
            return entry._replace(problem=entry.problem or str(error))
    return entry


def _with_checksum(entry: ListEntry, text: str) -> ListEntry:
    try:
        return entry._replace(checksum=parse_checksum(text))
    except ValueError as error:
        return entry._replace(problem=entry.problem or str(error))


def _stray_option(number: int, name: str, look_ahead: bool) -> ListEntry:
    # Not its value: that may be a password.
    cause = "has no URL above it" if look_ahead else "came after its URL had been handed on"
    advice = "" if look_ahead else "; give --input-format aria2"
    return ListEntry(number, "", problem=f"the aria2 option {name[:40]!r} {cause}{advice}")
