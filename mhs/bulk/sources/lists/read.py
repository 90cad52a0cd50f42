"""Telling a list's format, and handing it to the reader of that format."""

import re
from collections.abc import Iterator
from itertools import chain

from mhs.bulk.model import ListEntry
from mhs.bulk.sources.lists import tables
from mhs.bulk.sources.lists.json_lines import read_json_lines
from mhs.bulk.sources.lists.list_file import BLANKS, ListFile, NumberedLine
from mhs.bulk.sources.lists.markup import read_bookmarks, read_xml_sitemap
from mhs.bulk.sources.lists.options import ListOptions
from mhs.bulk.sources.lists.parquet import read_parquet
from mhs.bulk.sources.lists.plain import ARIA2_OPTION, is_plain, read_plain
from mhs.bulk.sources.lists.schemes import URL_START, missing_scheme, with_scheme
from mhs.errors import ConfigError

_SAMPLE_LINES = 60
_MAX_SAMPLE_WITH_COMMENTS = 6000
_ENDING = re.compile(r"\.(csv|tsv|jsonl|ndjson)(?:\.gz)?$", re.IGNORECASE)
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\n?', re.IGNORECASE)
_URL_CELL = re.compile(r'(?:^|[\t,;|])"?url"?(?:[\t,;|]|$)', re.IGNORECASE)
_JSON_ARRAY = re.compile(r'\[\s*(?:$|[{"])')
_JSON_LINE = re.compile(r'\{[^\t]*|\{.*\}|"[^"]*\\[/u][^"]*"')
_XML = re.compile(
    r"\A\s*<\?xml|(?:^|-->) *<(?:\w+:)?(?:urlset|sitemapindex|rss|RDF|feed)[\s>]", re.MULTILINE
)
_BOOKMARKS = re.compile(r"^ *<!DOCTYPE NETSCAPE-Bookmark", re.IGNORECASE | re.MULTILINE)
_HTML = re.compile(r"\s*<(?:!DOCTYPE html|html)\b", re.IGNORECASE)


def read_list(source: ListFile, options: ListOptions) -> Iterator[ListEntry]:
    """An entry for each line that is no comment. Raises ConfigError if the list is ambiguous."""

    def note(text: str) -> None:
        options.note(f"{source.name}: {text}")

    source.begin()
    if not source.damage:
        own = options._replace(format=_format_of(source, options), name=source.name, note=note)
        yield from with_scheme(_entries(source, own), options.default_scheme, note)
    if source.damage:
        yield ListEntry(source.damage.line, "", problem=source.damage.cause)


def _format_of(source: ListFile, options: ListOptions) -> str | None:
    """None if only the lines can tell."""
    if source.is_parquet:
        return "parquet"
    if options.format == "sitemap" and URL_START.match(source.start.lstrip()):
        return "plain"  # a text sitemap
    if options.format:
        return options.format
    if ending := _ENDING.search(source.name):
        return ending[1].lower().replace("ndjson", "jsonl")
    if _BOOKMARKS.search(source.start):
        return "bookmarks"
    if _XML.search(source.start):
        return "sitemap"
    if _HTML.match(source.start):
        raise ConfigError(
            f"{source.name} is an HTML page; `--input-format bookmarks` takes its links"
        )
    return "parquet" if source.name.lower().endswith(".parquet") else None


def _entries(source: ListFile, options: ListOptions) -> Iterator[ListEntry]:
    if options.format == "parquet":
        return read_parquet(source, options)
    if options.format == "sitemap":
        return read_xml_sitemap(source, options)
    if options.format == "bookmarks":
        return read_bookmarks(source, options)
    # A URL on a pipe must not wait for the next line, unless options are likely to stand there.
    look_ahead = (
        not source.may_block or options.format == "aria2" or bool(ARIA2_OPTION.search(source.start))
    )
    if options.format in ("plain", "aria2"):
        return read_plain(source.lines(), options, look_ahead)
    return _read_lines(source.lines(), source.name, options, look_ahead)


def _read_lines(
    lines: Iterator[NumberedLine], name: str, options: ListOptions, look_ahead: bool
) -> Iterator[ListEntry]:
    """A plain list, JSON Lines or a table, as its first lines show."""
    format, column = options.format, options.column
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
            return read_json_lines(chain(sample, lines), options)
        if meaningful == 1 and not format and not column and is_plain(text, options):
            return read_plain(chain(sample, lines), options, look_ahead)
        if meaningful == _SAMPLE_LINES or (
            meaningful == 2 and "://" in text and _URL_CELL.search(sample[-2].text)
        ):
            break
    if not meaningful:
        return iter(())
    if format == "tsv" and not any("\t" in text for _, text in sample):
        delimiters = ""  # misnamed, or with one column
    declared = bool(format or column)
    layout = _find_layout(sample, name, delimiters or tables.DELIMITERS, options, declared)
    everything = chain(sample, lines)
    if layout is None:
        return read_plain(everything, options, look_ahead)
    if layout.width == 1 and layout.header:
        entries = read_plain(everything, options, look_ahead)
        return _without_header(entries, layout.header, options)
    return tables.read_table(everything, layout, options)


def _find_layout(
    sample: list[NumberedLine], name: str, delimiters: str, options: ListOptions, declared: bool
) -> tables.TableLayout | None:
    try:
        return tables.find_layout(sample, name, delimiters, options, declared)
    except tables.NoSuchColumn:
        if options.default_scheme:
            raise
        # Delimiters are found by the URLs between them, so the column may be there all the same.
        lenient = options._replace(default_scheme="https")
        if layout := tables.find_layout(sample, name, delimiters, lenient, declared):
            for entry in tables.read_table(sample, layout, lenient._replace(note=lambda _: None)):
                if lenient.url_start.match(entry.url):
                    cause = missing_scheme(entry.url)
                    raise ConfigError(f"{name}, line {entry.line}: {cause}") from None
        raise


def _without_header(
    entries: Iterator[ListEntry], header: tables.Row, options: ListOptions
) -> Iterator[ListEntry]:
    """A table of one column: no delimiter in it can be anything but part of a URL."""
    for entry in entries:
        above = entry.line is not None and entry.line <= header.line
        if entry.url != header.cells[0] and (not above or options.url_start.match(entry.url)):
            yield entry
