"""Lists that are tables: finding the delimiter, the header and the URL column, and reading rows.

The URLs lead the search. A delimiter is right if it leaves URLs in cells of their own, and the
header is the row above them that names their column. Titles, notes and empty rows then need no
rules. Where two readings remain, the user is asked.
"""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from mhs.bulk.input.source import BLANKS, MAX_LINE, NumberedLine
from mhs.bulk.model import ALGORITHMS, Entry, parse_checksum
from mhs.errors import ConfigError
from mhs.text import one_line

DELIMITERS = "\t,;|"
TOO_LONG = f"the line is longer than {MAX_LINE} characters"
URL_START = re.compile(r"""["'<“‘]?[A-Za-z][A-Za-z0-9+.-]*://""")

_URL_NAME = re.compile(r"[\w -]*(?:ur[li]|link|href|address|website)s?(?:[ _(-].*)?", re.I)
_BARE_NAME = re.compile(r"(?:ur[li]|link|href|address|website)s?", re.I)
_SUM_NAME = re.compile(r"sha\d|md5|hash|sum$|digest")
_FILE_ENDING = re.compile(r"://[^/]*/.*\.[A-Za-z]\w{0,7}\Z")
_URL_TAIL = re.compile(r"[^\s/&:]+[/&]\S*")
_QUOTES = {'"': '"', "'": "'", "<": ">", "“": "”", "‘": "’"}
_MAX_ROW_LINES = 200


class Row(NamedTuple):
    line: int
    cells: list[str]
    text: str  # its first line


class Layout(NamedTuple):
    delimiter: str
    header: Row | None
    column: int
    width: int


def unquoted(text: str) -> str:
    if len(text) > 2 and _QUOTES.get(text[0]) == text[-1]:
        return text[1:-1].strip(BLANKS)
    return text


def key_of(name: str) -> str:
    """A column's name as it is compared: "SHA-256 " and "sha256" are the same."""
    return re.sub(r"[\W_]", "", name.casefold()) or name


def rows(lines: Iterable[NumberedLine], delimiter: str) -> Iterator[Row]:
    """The rows that hold anything, comments included."""
    source = iter(lines)
    again: deque[NumberedLine] = deque()

    def next_line() -> NumberedLine | None:
        return again.popleft() if again else next(source, None)

    while line := next_line():
        number, text = line
        text = text.lstrip("\ufeff")
        if '"' not in text or text.startswith("#"):
            cells = text.split(delimiter)
        else:
            further: list[NumberedLine] = []
            cells = _quoted_row(text, delimiter, next_line, further)
            if not cells:
                again.extendleft(reversed(further))
                cells = _sloppy_row(text, delimiter)
        cells = [cell.strip(BLANKS) for cell in cells]
        if any(cells):
            yield Row(number, cells, text)


def _quoted_row(
    text: str,
    delimiter: str,
    next_line: Callable[[], NumberedLine | None],
    further: list[NumberedLine],
) -> list[str]:
    """The cells of a row that may go on over `further` lines. Empty if its quotes are amiss."""

    def feed() -> Iterator[str]:
        yield text
        while len(further) < _MAX_ROW_LINES and (line := next_line()):
            further.append(line)
            yield line.text

    try:
        cells = next(csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return []
    if further:
        # Two stray quotes look like one long cell, and would swallow the rows between them.
        pieces = [line.split(delimiter) for line in (text, *(line for _, line in further))]
        if sum(len(piece) == len(cells) and bool(_url_columns(piece)) for piece in pieces) > 1:
            return []
    return cells


def _sloppy_row(text: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        cells = []
    return cells if _url_columns(cells) else text.split(delimiter)


def _url_columns(cells: list[str]) -> list[int]:
    return [index for index, cell in enumerate(cells) if URL_START.match(cell.lstrip(BLANKS))]


def _is_comment(row: Row) -> bool:
    return row.text.lstrip(" ").startswith(("#", '"#'))


def _filled(cells: list[str]) -> int:
    """How many cells there are up to the last one that holds anything."""
    return max(index for index, cell in enumerate(cells) if cell) + 1


class _Reading:
    """The start of a list as it looks with one delimiter."""

    def __init__(self, sample: list[NumberedLine], delimiter: str, wanted: str | None) -> None:
        self.delimiter = delimiter
        self.rows = list(rows(sample, delimiter))
        self.data = [r for r in self.rows if not _is_comment(r) and _url_columns(r.cells)]
        self.header = self._named_header(wanted)
        if self.header:
            self.data = [row for row in self.data if row.line > self.header.line]
        self.columns = sorted({index for row in self.data for index in _url_columns(row.cells)})
        widths = Counter(len(row.cells) for row in self.data)
        self.width, self.agreeing = widths.most_common(1)[0] if widths else (1, 0)
        if self.header:
            self.width = len(self.header.cells)

    def _named_header(self, wanted: str | None) -> Row | None:
        def names_urls(row: Row) -> bool:
            if _url_columns(row.cells) or (_is_comment(row) and len(row.cells) == 1):
                return False
            if wanted and not wanted.isdecimal():
                return key_of(wanted) in map(key_of, row.cells)
            below = [r for r in self.data if r.line > row.line]
            if self.data and len(below) * 2 < len(self.data):
                return False
            held = {index for r in below for index in _url_columns(r.cells)}
            return any(
                _URL_NAME.fullmatch(cell.lstrip("# ")) and (index in held or not self.data)
                for index, cell in enumerate(row.cells)
            )

        def merit(row: Row) -> tuple[bool, int, bool]:
            # A title or a comment can have "links" in it too, but it names fewer columns.
            exact = "url" in map(key_of, row.cells)
            return not _is_comment(row), sum(map(bool, row.cells)), exact

        best = max(filter(names_urls, self.rows), key=merit, default=None)
        if (
            best
            and _is_comment(best)
            and not {"url", key_of(wanted or "url")} & {*map(key_of, best.cells)}
        ):
            return None
        return best

    def other_header(self) -> Row | None:
        """The row above the first URL, if it names as many columns as the rows below have."""
        above = [r for r in self.rows if r.line < self.data[0].line and not _is_comment(r)]
        fitting = [
            row
            for row in above
            if len(row.cells) == self.width
            and not any(cell.isdigit() for cell in row.cells)
            and re.fullmatch(r"[^/.:]+", row.cells[self.columns[0]])  # or it is a mistyped URL
        ]
        return max(fitting, key=lambda row: sum(map(bool, row.cells)), default=None)

    @property
    def merit(self) -> tuple[bool, bool, bool, int]:
        split = self.width > 1
        support = self.agreeing if split else sum(len(row.cells) > 1 for row in self.data)
        return bool(self.data), split and bool(self.header), split, support


def find_layout(
    sample: list[NumberedLine], name: str, delimiters: str, wanted: str | None, declared: bool
) -> Layout | None:
    """How to read the list that starts with `sample`; None if it has just a URL on each line.

    `declared` says that the file's name or an option calls it a table.
    """
    readings = [_Reading(sample, delimiter, wanted) for delimiter in delimiters]
    reading = max(readings, key=lambda reading: reading.merit)
    header = reading.header
    if header and not wanted and len(header.cells) == 1:
        # "not a url" on the first line is a bad line, not the name of a column.
        short = declared and len(re.findall(r"[^\W_]+", header.cells[0])) <= 2
        if not short and not _BARE_NAME.fullmatch(header.cells[0]):
            return None
    if not header and not wanted:
        if not reading.data:
            return None
        # One line is one URL, commas and all, unless something shows that this is a table.
        ends_at_delimiter = reading.delimiter == "\t" or reading.data[0].text.startswith('"')
        leading = sum(_url_columns(row.cells)[0] == 0 for row in reading.data)
        if not ends_at_delimiter and leading * 2 >= len(reading.data):
            if not declared:
                return None
            if not reading.other_header():
                _refuse_split_urls(reading, name)
        if reading.width == 1:
            return None
    if not header and reading.data:
        header = reading.other_header()
    column = _choose_column(reading, header, name, wanted)
    width = reading.width
    if wanted and not header:
        width = MAX_LINE  # the user has said where the URL ends
    return Layout(reading.delimiter, header, column, width)


def _refuse_split_urls(reading: _Reading, name: str) -> None:
    def looks_split(row: Row) -> bool:
        whole = row.text.startswith('"') or _FILE_ENDING.search(row.cells[0])
        return not whole and any(map(_URL_TAIL.fullmatch, row.cells[1:]))

    split = [row for row in reading.data if len(row.cells) > 1]
    ragged = len(split) < len(reading.data) and (reading.delimiter == "," or reading.width > 1)
    if lines := [row.line for row in split if ragged or looks_split(row)]:
        raise ConfigError(
            f"{name}, line {lines[0]}: the {reading.delimiter!r} may end a column or be part of"
            " the URL; give --column 1 or --input-format plain"
        )


def _choose_column(reading: _Reading, header: Row | None, name: str, wanted: str | None) -> int:
    names = header.cells if header else []
    keys = [key_of(cell) for cell in names]

    def listed(columns: Iterable[int]) -> str:
        return ", ".join(
            f"{index + 1} ({one_line(names[index][:40])})" if names[index:] else f"{index + 1}"
            for index in columns
        )

    if wanted:
        found = [index for index, key in enumerate(keys) if key == key_of(wanted)]
        if wanted.isdecimal():
            last = max((len(row.cells) for row in reading.rows), default=int(wanted))
            found = [int(wanted) - 1] if 0 < int(wanted) <= last else []
        if not found:
            has = f"its columns are {listed(range(len(names)))}" if names else "it has no header"
            raise ConfigError(f"{name} has no column {wanted!r}; {has}")
    else:
        found = [index for index, key in enumerate(keys) if key == "url"]
        if not found or (reading.columns and not set(found) & set(reading.columns)):
            named = [index for index, cell in enumerate(names) if _URL_NAME.fullmatch(cell)]
            found = reading.columns or named or [0]
    if len(found) > 1:
        raise ConfigError(f"{name} has URLs in the columns {listed(found)}; choose with --column")
    return found[0]


def _unnamed_checksum(cells: list[str], keys: list[str]) -> int | None:
    """The column of what seems meant as a checksum. It could also be an id, so it is not used."""
    for index, cell in enumerate(cells):
        if not keys[index:] or _SUM_NAME.search(keys[index]):
            with suppress(ValueError):
                parse_checksum(cell)
                return index
    return None


def read_table(
    lines: Iterable[NumberedLine], layout: Layout, note: Callable[[str], None]
) -> Iterator[Entry]:
    header, column = layout.header, layout.column
    names = header.cells if header else []
    keys = [re.sub(r"(?<=\d)(?:sum|hash|checksum)$", "", key_of(name)) for name in names]
    sums = [(keys.index(name), name) for name in ALGORITHMS if name in keys]
    sum_columns: list[tuple[int, str | None]] = [*sums]
    if "checksum" in keys:
        sum_columns.append((keys.index("checksum"), None))
    unchecked = not sum_columns
    doubtful = first_doubtful = 0
    for row in rows(lines, layout.delimiter):
        number, cells, text = row
        url = unquoted(cells[column]) if column < len(cells) else ""
        if header and cells == header.cells:
            continue
        if _is_comment(row):
            # A caption such as "#1" or "#cats" can open a row too. Quotes settle it.
            if not URL_START.match(url) or (header and number < header.line):
                continue
            if not text.lstrip(" ").startswith('"'):
                if cells[0][1:2].strip():
                    doubtful, first_doubtful = doubtful + 1, first_doubtful or number
                continue
        if header and number < header.line and not URL_START.match(url):
            continue  # a title
        if len(text) > MAX_LINE:
            yield Entry(number, url[:200], problem=TOO_LONG)
        elif len(cells) > layout.width and _filled(cells) > layout.width:
            problem = (
                f"{_filled(cells)} cells where {layout.width} were expected;"
                f" put quotes around any that contains {layout.delimiter!r}"
            )
            yield Entry(number, url, problem=problem)
        elif not url:
            yield Entry(number, "", problem=f"no URL in column {column + 1}")
        else:
            if unchecked and (at := _unnamed_checksum(cells, keys)) is not None:
                note(
                    f"column {at + 1} is not verified; if it holds checksums,"
                    " name it `checksum` in a header"
                )
            unchecked = False
            given = [(cells[at], name) for at, name in sum_columns if at < len(cells) and cells[at]]
            try:
                yield Entry(number, url, None, parse_checksum(*given[0]) if given else None)
            except ValueError as error:
                yield Entry(number, url, problem=str(error))
    if doubtful:
        more = f" and {doubtful - 1:,} more" if doubtful > 1 else ""
        note(
            f"skipped line {first_doubtful}{more} for the # at the start;"
            " if that is no comment, put quotes around the first cell"
        )
