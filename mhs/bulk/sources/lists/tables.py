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
from itertools import zip_longest
from typing import NamedTuple

from mhs.bulk.model import ALGORITHMS, ListEntry, parse_checksum
from mhs.bulk.sources.lists.columns import check_encoding, column_names
from mhs.bulk.sources.lists.list_file import BLANKS, MAX_LINE, TOO_LONG, NumberedLine
from mhs.bulk.sources.lists.options import ListOptions
from mhs.bulk.sources.lists.plain import unquoted
from mhs.bulk.sources.lists.schemes import URL_START
from mhs.errors import ConfigError
from mhs.text import one_line

DELIMITERS = "\t,;|"

_URL_NAME = re.compile(r"[\w -]*(?:ur[li]|link|href|address|website)s?(?:[ _(-].*)?", re.I)
_BARE_NAME = re.compile(r"(?:ur[li]|link|href|address|website)s?", re.I)
_SUM_NAME = re.compile(r"sha\d|md5|hash|sum$|digest")
_FILE_ENDING = re.compile(r"(?:://|\A(?!.*://))[^/]*/.*\.[A-Za-z]\w{0,7}\Z")
_URL_TAIL = re.compile(r"[^\s/&:]+[/&]\S*")
_WELL_QUOTED = re.compile(r'\s*"[^"]*(?:""[^"]*)*"\s*')
_MAX_ROW_LINES = 200


class Row(NamedTuple):
    line: int
    cells: list[str]
    text: str  # its first line


class TableLayout(NamedTuple):
    delimiter: str
    header: Row | None
    column: int
    width: int


class NoSuchColumn(ConfigError):
    pass


def key_of(name: str) -> str:
    """A column's name as it is compared: "SHA-256 " and "sha256" are the same."""
    return re.sub(r"[\W_]", "", name.casefold()) or name


def rows(
    lines: Iterable[NumberedLine], delimiter: str, url_start: re.Pattern[str]
) -> Iterator[Row]:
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
            cells = _quoted_row(text, delimiter, url_start, next_line, further)
            if not cells:
                again.extendleft(reversed(further))
                cells = _sloppy_row(text, delimiter, url_start)
        cells = [cell.strip(BLANKS) for cell in cells]
        if any(cells):
            yield Row(number, cells, text)


def _quoted_row(
    text: str,
    delimiter: str,
    url_start: re.Pattern[str],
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
        whole_rows = [piece for piece in pieces if len(piece) == len(cells)]
        if sum(bool(_url_columns(piece, url_start)) for piece in whole_rows) > 1:
            return []
    return cells


def _sloppy_row(text: str, delimiter: str, url_start: re.Pattern[str]) -> list[str]:
    try:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        cells = []
    pieces = text.split(delimiter)
    if not _url_columns(cells, url_start):
        return pieces
    if len(pieces) != len(cells):
        return cells
    # Quotes that don't enclose their cell are part of its text, but no URL starts with one.
    return [
        cell if _WELL_QUOTED.fullmatch(piece) or url_start.match(cell.lstrip(BLANKS)) else piece
        for cell, piece in zip(cells, pieces, strict=True)
    ]


def _url_columns(cells: list[str], url_start: re.Pattern[str]) -> list[int]:
    return [index for index, cell in enumerate(cells) if url_start.match(cell.lstrip(BLANKS))]


def _is_comment(row: Row) -> bool:
    return row.text.lstrip(" ").startswith(("#", '"#'))


def _filled(cells: list[str]) -> int:
    """How many cells there are up to the last one that holds anything."""
    return max(index for index, cell in enumerate(cells) if cell) + 1


class _Reading:
    """The start of a list as it looks with one delimiter."""

    def __init__(self, sample: list[NumberedLine], delimiter: str, options: ListOptions) -> None:
        self.delimiter = delimiter
        self._url_start = options.url_start
        self.rows = list(rows(sample, delimiter, options.url_start))
        self.data = [r for r in self.rows if not _is_comment(r) and self.url_columns(r)]
        self.header = self._named_header(options.column)
        if self.header:
            self.data = [row for row in self.data if row.line > self.header.line]
        self.columns = sorted({index for row in self.data for index in self.url_columns(row)})
        widths = Counter(len(row.cells) for row in self.data)
        self.width, self.agreeing = widths.most_common(1)[0] if widths else (1, 0)
        if self.header:
            self.width = len(self.header.cells)

    def url_columns(self, row: Row) -> list[int]:
        return _url_columns(row.cells, self._url_start)

    def _named_header(self, wanted: str | None) -> Row | None:
        def names_urls(row: Row) -> bool:
            if _url_columns(row.cells, URL_START) or (_is_comment(row) and len(row.cells) == 1):
                return False
            if wanted and not wanted.isdecimal():
                return key_of(wanted) in map(key_of, row.cells)
            if self.url_columns(row):
                return False
            below = [r for r in self.data if r.line > row.line]
            if self.data and len(below) * 2 < len(self.data):
                return False
            held = {index for r in below for index in self.url_columns(r)}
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
    sample: list[NumberedLine], name: str, delimiters: str, options: ListOptions, declared: bool
) -> TableLayout | None:
    """How to read the list that starts with `sample`; None if it has just a URL on each line.

    `declared` says that the file's name or an option calls it a table.
    """
    wanted = options.column
    readings = [_Reading(sample, delimiter, options) for delimiter in delimiters]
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
        leading = sum(reading.url_columns(row)[0] == 0 for row in reading.data)
        if not ends_at_delimiter and leading * 2 >= len(reading.data):
            if not declared:
                return None
            if not reading.other_header():
                _refuse_split_urls(reading, name)
        if reading.width == 1:
            return None
    if not header and reading.data:
        header = reading.other_header()
    widest = max((len(row.cells) for row in reading.rows), default=MAX_LINE)
    column = choose_column(name, header.cells if header else [], widest, reading.columns, wanted)
    width = reading.width
    if wanted and not header:
        width = MAX_LINE  # the user has said where the URL ends
    return TableLayout(reading.delimiter, header, column, width)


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


def choose_column(
    name: str, names: list[str], width: int, holding_urls: list[int], wanted: str | None
) -> int:
    """The URL column of the list `name`, from 0. `names` is empty if it has no header."""
    keys = [key_of(cell) for cell in names]

    def listed(columns: Iterable[int]) -> str:
        return ", ".join(
            f"{index + 1} ({one_line(names[index][:40])})" if names[index:] else f"{index + 1}"
            for index in columns
        )

    if wanted:
        found = [index for index, key in enumerate(keys) if key == key_of(wanted)]
        if wanted.isdecimal():
            found = [int(wanted) - 1] if 0 < int(wanted) <= width else []
        if not found:
            has = f"its columns are {listed(range(len(names)))}" if names else "it has no header"
            raise NoSuchColumn(f"{name} has no column {wanted!r}; {has}")
    else:
        found = [index for index, key in enumerate(keys) if key == "url"]
        if not found or (holding_urls and not set(found) & set(holding_urls)):
            named = [index for index, cell in enumerate(names) if _URL_NAME.fullmatch(cell)]
            found = holding_urls or named or [0]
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


def checksum_columns(names: list[str]) -> list[tuple[int, str | None]]:
    """Each column of checksums with its algorithm, if its name tells that. Strongest first."""
    keys = [re.sub(r"(?<=\d)(?:sum|hash|checksum)$", "", key_of(name)) for name in names]
    return [
        (keys.index(key), key if key in ALGORITHMS else None)
        for key in (*ALGORITHMS, "checksum")
        if key in keys
    ]


def _other_cells(row: Row, layout: TableLayout, names: list[str]) -> dict[str, str]:
    """By name. Cells that a short row lacks are empty, and empty ones without a name left out."""
    given = layout.header.cells if layout.header else []
    if len(row.cells) > len(names):
        names = column_names(given + [""] * (len(row.cells) - len(given)))
    cells = {
        name: cell
        for index, (name, cell, title) in enumerate(
            zip_longest(names, row.cells, given, fillvalue="")
        )
        if index != layout.column and (cell or title)
    }
    check_encoding("".join([*cells, *cells.values()]))
    return cells


def read_table(
    lines: Iterable[NumberedLine], layout: TableLayout, options: ListOptions
) -> Iterator[ListEntry]:
    header, column = layout.header, layout.column
    note, url_start = options.note, options.url_start
    names = header.cells if header else []
    keys = [key_of(name) for name in names]
    kept_names = column_names(names)
    sum_columns = checksum_columns(names)
    unchecked = not sum_columns
    doubtful = first_doubtful = 0
    for row in rows(lines, layout.delimiter, url_start):
        number, cells, text = row
        url = unquoted(cells[column]) if column < len(cells) else ""
        if header and cells == header.cells:
            continue
        if _is_comment(row):
            # A caption such as "#1" or "#cats" can open a row too. Quotes settle it.
            if not url_start.match(url) or (header and number < header.line):
                continue
            if not text.lstrip(" ").startswith('"'):
                if cells[0][1:2].strip():
                    doubtful, first_doubtful = doubtful + 1, first_doubtful or number
                continue
        if header and number < header.line and not url_start.match(url):
            continue  # a title
        if len(text) > MAX_LINE:
            yield ListEntry(number, url[:200], problem=TOO_LONG)
        elif len(cells) > layout.width and _filled(cells) > layout.width:
            problem = (
                f"{_filled(cells)} cells where {layout.width} were expected;"
                f" put quotes around any that contains {layout.delimiter!r}"
            )
            yield ListEntry(number, url, problem=problem)
        elif not url:
            yield ListEntry(number, "", problem=f"no URL in column {column + 1}")
        else:
            if unchecked and (at := _unnamed_checksum(cells, keys)) is not None:
                note(
                    f"column {at + 1} is not verified; if it holds checksums,"
                    " name it `checksum` in a header"
                )
            unchecked = False
            given = [(cells[at], name) for at, name in sum_columns if at < len(cells) and cells[at]]
            try:
                checksum = parse_checksum(*given[0]) if given else None
                columns = _other_cells(row, layout, kept_names) if options.keep_columns else None
                yield ListEntry(number, url, None, checksum, columns=columns)
            except ValueError as error:
                yield ListEntry(number, url, problem=str(error))
    if doubtful:
        more = f" and {doubtful - 1:,} more" if doubtful > 1 else ""
        note(
            f"skipped line {first_doubtful}{more} for the # at the start;"
            " if that is no comment, put quotes around the first cell"
        )
