"""Tables as Markdown can have them: a grid of single cells that hold no blocks."""

from turbohtml import Element, Text

from mhs.content.markdown.tree import BIG_BLOCKS, child_elements, text_length

# One that holds whole blocks, or says that it is none, only lays the page out.
LAYOUT_TABLES = f'table:is([role="presentation"], [role="none"], :has({BIG_BLOCKS}))'

_CELLS = ("th", "td")
_LONGEST_REPEATED = 80  # characters of a merged cell. An arrow points to a longer one.
_LONGEST_HTML = 500  # the same, with its links
_MOST_GROWTH = 10  # places in the grid for each cell of the page


def prepare_tables(body: Element) -> None:
    for table in body.select(LAYOUT_TABLES):
        _flatten(table)
    for table in body.select("table"):
        if header := table.select_one("tbody ~ thead:first-of-type"):
            table.insert(0, header)  # it is shown first, wherever it stands
        for footer in table.select("tfoot"):
            table.append(footer)  # it is shown last, wherever it stands
        for caption in table.select("caption"):
            caption.tag = "p"
            table.insert_before(caption)
        rows = {row: _cells_of(row) for row in table.select("tr")}
        if sum(map(len, rows.values())) <= 1:
            _flatten(table)
        elif (grid := _lay_out(rows)) is not None:
            _fill(rows, grid)
        else:
            _write_as_lines(table, rows)


def _cells_of(row: Element) -> list[Element]:
    return [cell for cell in child_elements(row) if cell.tag in _CELLS]


def _flatten(table: Element) -> None:
    """It becomes a sequence of its cells."""
    pending = [table]
    while pending:
        element = pending.pop()
        if element.tag in ("table", "thead", "tbody", "tfoot", "tr"):
            pending += child_elements(element)
        element.tag = "div"


def _write_as_lines(table: Element, rows: dict[Element, list[Element]]) -> None:
    _flatten(table)
    for cells in rows.values():
        for cell in cells:
            cell.tag = "span"
        for cell in cells[1:]:
            cell.insert_before(Text(" | "))


def _lay_out(rows: dict[Element, list[Element]]) -> list[dict[int, Element]] | None:
    """For each row, the cell that covers each column. None if that grid is mostly padding."""
    room = _MOST_GROWTH * sum(map(len, rows.values())) + 100
    widest = max(map(len, rows.values()))
    groups = [row.parent for row in rows]
    grid: list[dict[int, Element]] = [{} for _ in rows]
    for top, cells in enumerate(rows.values()):
        column = 0
        for cell in cells:
            while column in grid[top]:
                column += 1
            width = _span(cell, "colspan") or 1
            if len(cells) == 1:
                width = min(width, widest)  # colspan=100 is a way to say "all"
            for below in range(top, min(top + (_span(cell, "rowspan") or len(grid)), len(grid))):
                if groups[below] != groups[top]:
                    break
                if (room := room - width) < 0:
                    return None
                grid[below].update(dict.fromkeys(range(column, column + width), cell))
            column += width
    padding = len(grid) * _width_of(grid) - sum(map(len, grid))
    return grid if padding <= room else None


def _span(cell: Element, name: str) -> int:
    value = (cell.attr(name) or "").strip()[:6]
    return int(value) if value.isdecimal() else 1


def _width_of(grid: list[dict[int, Element]]) -> int:
    return max(max(places, default=0) for places in grid) + 1


def _fill(rows: dict[Element, list[Element]], grid: list[dict[int, Element]]) -> None:
    """A merged cell is repeated in each place that it covers, so that every row stands alone."""
    width = _width_of(grid)
    repeated: dict[Element, str | None] = {}  # each merged cell's HTML, unless that is long
    for (row, cells), places in zip(rows.items(), grid, strict=True):
        unplaced = set(cells)
        for cell in cells:
            if cell.attr("colspan") is not None or cell.attr("rowspan") is not None:
                cell.attrs.pop("colspan", None)
                cell.attrs.pop("rowspan", None)
                html = cell.inner_html
                is_short = text_length(cell) <= _LONGEST_REPEATED and len(html) <= _LONGEST_HTML
                repeated[cell] = html if is_short else None
        if len(cells) == width:
            continue
        if not places:
            row.extract()
            continue
        is_title = len(cells) == 1 and set(places.values()) == unplaced and cells[0].tag == "td"
        for column in range(width):
            cover = places.get(column)
            if cover in unplaced:
                unplaced.remove(cover)
                row.append(cover)
            elif cover is None or is_title:
                row.append(Element("td"))
            else:
                row.append(_copy(repeated.get(cover), cover.parent == row))


def _copy(html: str | None, is_in_same_row: bool) -> Element:
    copy = Element("td")
    copy.set_inner_html(("←" if is_in_same_row else "↑") if html is None else html)
    return copy
