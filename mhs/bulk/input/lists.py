"""Telling a list's format, and reading plain lists and JSON Lines. Tables have their own module."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

from mhs.bulk.input import tables
from mhs.bulk.input.source import BLANKS, MAX_LINE, NumberedLine, Source
from mhs.bulk.model import ALGORITHMS, Entry, parse_checksum
from mhs.errors import ConfigError
from mhs.request import OPTION_NAMES, Options, options_from_json

_SAMPLE_LINES = 60
_MAX_SAMPLE_WITH_COMMENTS = 6000
_QUOTED_START = 200  # characters of a bad line that stand for its URL
_ENDING = re.compile(r"\.(csv|tsv|jsonl|ndjson)(?:\.gz)?$", re.IGNORECASE)
_COMMENT = re.compile(r"(?<!\s)\s+#.*")
_SUM = r"(?:(?:md5|sha-?\d+)[:=]\w+|[0-9a-f]{128}|[0-9a-f]{64}|[0-9a-f]{40}|[0-9a-f]{32})"
_SUM_AFTER = re.compile(rf"(?P<url>[^\s:]+://[^\t]*?[^\s])\s+(?P<sum>{_SUM})", re.IGNORECASE)
_SUM_BEFORE = re.compile(rf"(?P<sum>{_SUM}) +\*?(?P<url>\S+://.+)", re.IGNORECASE)
_SECOND_URL = re.compile(r"\s[,;]?(?:https?|ftps?)://", re.IGNORECASE)
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\n?', re.IGNORECASE)
_URL_CELL = re.compile(r'(?:^|[\t,;|])"?url"?(?:[\t,;|]|$)', re.IGNORECASE)
_JSON_ARRAY = re.compile(r'\[\s*(?:$|[{"])')
_JSON_LINE = re.compile(r'\{[^\t]*|\{.*\}|"[^"]*\\[/u][^"]*"')
_JSON_URL = re.compile(r'"url"\s*:\s*"([^"]*)"')
_OPTION_KEYS = frozenset({*OPTION_NAMES, "body_base64"})
_SUM_KEYS = (*ALGORITHMS, "checksum")


def read_list(
    source: Source,
    format: str | None = None,
    column: str | None = None,
    note: Callable[[str], None] = lambda text: None,
) -> Iterator[Entry]:
    """An entry for each line that is no comment. Raises ConfigError if the list is ambiguous."""
    if not format and (ending := _ENDING.search(source.name)):
        format = ending[1].lower().replace("ndjson", "jsonl")
    yield from _entries(source.lines(), source.name, format, column, note)
    if source.damage:
        yield Entry(source.damage.number, "", problem=source.damage.text)


def _entries(
    lines: Iterator[NumberedLine],
    name: str,
    format: str | None,
    column: str | None,
    note: Callable[[str], None],
) -> Iterator[Entry]:
    if format == "plain":
        return _read_plain(lines)
    # Look no further than needed: the next line of a pipe may be long in coming.
    sample: list[NumberedLine] = []
    delimiters = "\t" if format == "tsv" else ""
    meaningful = 0
    for line in lines:
        text = line.text.strip(BLANKS)
        if not sample and (hint := _EXCEL_HINT.fullmatch(line.text)):
            delimiters, format = hint[1], "csv"
            continue
        if text.startswith("#") and not meaningful:
            sample = sample[-1:]  # only the last comments can be a header
        if text or meaningful:
            sample.append(line)
        if not text or text.startswith("#"):
            if len(sample) < _MAX_SAMPLE_WITH_COMMENTS:
                continue
            break
        meaningful += 1
        if meaningful == 1 and _JSON_ARRAY.match(text):
            raise ConfigError(f"{name} is a JSON array, not JSON Lines; `jq -c '.[]'` converts it")
        if meaningful == 1 and text == "{":
            raise ConfigError(f"{name} has JSON spread over several lines; `jq -c .` joins them")
        if format == "jsonl" or (not format and _JSON_LINE.fullmatch(text)):
            return _read_json(chain(sample, lines), column, note)
        if meaningful == 1 and not format and not column and _is_plain(text):
            return _read_plain(chain(sample, lines))
        if meaningful == _SAMPLE_LINES or (
            meaningful == 2 and "://" in text and _URL_CELL.search(sample[-2].text)
        ):
            break
    if not meaningful:
        return iter(())
    if format == "tsv" and not any("\t" in text for _, text in sample):
        delimiters = ""  # misnamed, or with one column
    declared = bool(format or column)
    layout = tables.find_layout(sample, name, delimiters or tables.DELIMITERS, column, declared)
    everything = chain(sample, lines)
    if layout is None:
        return _read_plain(everything)
    if layout.width == 1 and layout.header:
        return _read_column(everything, layout.header)
    return tables.read_table(everything, layout, lambda text: note(f"{name}: {text}"))


def _is_plain(text: str) -> bool:
    if _SUM_AFTER.fullmatch(text) or _SUM_BEFORE.fullmatch(text):
        return True
    bare = text[0].isalpha() and "\t" not in _COMMENT.sub("", text)
    return bare and bool(tables.URL_START.match(text))


def _read_column(lines: Iterable[NumberedLine], header: tables.Row) -> Iterator[Entry]:
    """A table of one column: no delimiter in it can be anything but part of a URL."""
    for entry in _read_plain(lines):
        above = entry.line is not None and entry.line <= header.line
        if entry.url != header.cells[0] and (not above or tables.URL_START.match(entry.url)):
            yield entry


def _read_plain(lines: Iterable[NumberedLine]) -> Iterator[Entry]:
    for number, line in lines:
        text = line.strip(BLANKS)
        if not text or text[0] == "#" or text == '""':
            continue
        if len(line) > MAX_LINE:
            yield Entry(number, text[:_QUOTED_START], problem=tables.TOO_LONG)
        elif " " in text or "\t" in text:
            yield _spaced_entry(number, _COMMENT.sub("", text))
        else:
            yield Entry(number, text if text[0] == "h" else tables.unquoted(text))


def _spaced_entry(number: int, text: str) -> Entry:
    if tables.URL_START.match(text) and _SECOND_URL.search(text):
        return Entry(number, text, problem="more than one URL; put each on a line of its own")
    if match := _SUM_AFTER.fullmatch(text) or _SUM_BEFORE.fullmatch(text):
        try:
            return Entry(number, tables.unquoted(match["url"]), None, parse_checksum(match["sum"]))
        except ValueError as error:
            return Entry(number, match["url"], problem=str(error))
    if "\t" in text:
        return Entry(number, text, problem="a tab inside the URL; for a table, give --column")
    return Entry(number, tables.unquoted(text))


def _read_json(
    lines: Iterable[NumberedLine], column: str | None, note: Callable[[str], None]
) -> Iterator[Entry]:
    url_key = (column or "url").lower()

    @lru_cache(maxsize=256)
    def check_key(key: str) -> str | None:
        """Data sets carry keys of their own, but a misspelt option must not pass as one."""
        import difflib

        near = difflib.get_close_matches(key[:40], [*_OPTION_KEYS, *_SUM_KEYS], 1, cutoff=0.82)
        if near:
            return f"unknown option {key[:40]!r}; did you mean {near[0]!r}?"
        note(f"ignoring the key {key[:40]!r}, which is no request option")
        return None

    for number, line in lines:
        text = line.strip(BLANKS)
        if not text or text.startswith(("#", "//")):
            continue
        try:
            if len(line) > MAX_LINE:
                raise ValueError(tables.TOO_LONG)
            yield _json_entry(number, text, url_key, check_key)
        except ValueError as error:
            # Never the whole line: it may hold passwords.
            match = _JSON_URL.search(text)
            url = match[1] if match else "" if '"' in text else text[:_QUOTED_START]
            yield Entry(number, url, problem=str(error))


def _number(text: str) -> float | None:
    """Data frames write 3 as 3.0, and a missing value as NaN."""
    number = float(text)
    return None if text == "NaN" else int(number) if number.is_integer() else number


_decode = json.JSONDecoder(parse_float=_number, parse_constant=_number).decode


def _json_entry(
    number: int, text: str, url_key: str, check_key: Callable[[str], str | None]
) -> Entry:
    if text[0].isalpha() and tables.URL_START.match(text):
        return _spaced_entry(number, _COMMENT.sub("", text))
    try:
        value = _decode(text.removesuffix(","))
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON: {error.msg}, at column {error.colno}") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    if isinstance(value, str):
        return Entry(number, value.strip(BLANKS))
    if not isinstance(value, dict):
        raise ValueError("expected a URL or a JSON object")
    values = {key.strip().lower(): item for key, item in value.items() if item is not None}
    url = values.pop(url_key, None)
    if not isinstance(url, str):
        raise ValueError(f'"{url_key}" is missing or no string; --column names another key')
    checksums = [
        parse_checksum(str(given), key if key in ALGORITHMS else None)
        for key in _SUM_KEYS
        if (given := values.pop(key, "")) != ""
    ]
    chosen: dict[str, Any] = {}
    for key, item in values.items():
        if key in _OPTION_KEYS:
            chosen[key] = item
        elif problem := check_key(key):
            raise ValueError(problem)
    options = _options(json.dumps(chosen)) if chosen else None
    return Entry(number, url.strip(BLANKS), options, checksums[0] if checksums else None)


@lru_cache(maxsize=16)
def _options(text: str) -> Options:
    """Lines with equal options share one object, which the engine sets up once."""
    return options_from_json(json.loads(text))
