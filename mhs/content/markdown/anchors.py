"""Where each id and <a name> of a page is in its Markdown.

turbohtml doesn't tell where it wrote an element. So each piece of text gets a numbered mark, and
the page is written a second time. Marks add no lines, so a mark's line there is its text's line in
the real Markdown.
"""

import re
from bisect import bisect_left
from itertools import accumulate

from turbohtml import Element, Node, Text

from mhs.content.markdown.tree import HEADING_TAGS, child_elements, text_nodes
from mhs.content.markdown.values import Span
from mhs.content.markdown.writing import write_markdown

_MARK = re.compile("\ufdd0(\\d+)\ufdd1")  # no page has these two: they count as invisible


def find_anchors(body: Element, markdown: str) -> dict[str, Span]:
    """This spoils the tree."""
    targets: dict[str, Element] = {}
    for element in body.select("[id]"):
        targets.setdefault(element.attr("id") or "", element)
    for element in body.select("a[name]"):
        targets.setdefault(element.attr("name") or "", element)
    if not targets:
        return {}
    pieces = _Pieces(body)
    lines = markdown.split("\n")
    starts = [0, *accumulate(len(line) + 1 for line in lines)]
    line_of = _lines_of_marks(write_markdown(body), pieces.count, len(lines))
    spans = {}
    for name, element in targets.items():
        if shown := pieces.shown_by(element):
            first, last = line_of[shown[0]], line_of[shown[-1]]
            if shown[0] in pieces.in_code:
                first = _fence_beside(lines, first, -1)
            if shown[-1] in pieces.in_code:
                last = _fence_beside(lines, last, 1)
            spans[name] = Span(starts[first], starts[max(first, last) + 1] - 1)
    return spans


class _Pieces:
    """Marks and numbers the pieces of text and the images, in the order of the page."""

    def __init__(self, body: Element) -> None:
        self.count = 0
        self.in_code: set[int] = set()
        self._inside: dict[Element, range] = {}
        self._mark_all(body)
        self._headings = [h for h in body.iter_elements(HEADING_TAGS) if self._inside.get(h)]
        self._heading_starts = [self._inside[heading].start for heading in self._headings]
        self._section_ends = self._find_section_ends()
        self._definition_ends = self._find_definition_ends(body)

    def shown_by(self, element: Element) -> range:
        """The pieces that a reader who follows a link to this element has come for."""
        element = element.closest("pre") or element
        own = self._inside.get(element)
        if own is None:
            return range(0)
        # An anchor in a heading or a term stands for it, and so does an empty one just before it.
        holder = element.closest("h1, h2, h3, h4, h5, h6, dt")
        if holder in self._inside:
            own = self._inside[holder]
        for ends in self._section_ends, self._definition_ends:
            if own.start in ends:
                title, end = ends[own.start]
                return range(own.start, end) if own.stop <= title.stop else own
        if own:
            return own
        item = element.closest("li, tr, p")
        if item and self._inside.get(item):
            return self._inside[item]
        following = bisect_left(self._heading_starts, own.start)
        is_last = following == len(self._headings)
        return range(own.start, self.count if is_last else self._heading_starts[following])

    def _mark_all(self, body: Element) -> None:
        pending: list[Node | tuple[Element, int]] = [body]
        while pending:
            node = pending.pop()
            if isinstance(node, tuple):
                self._inside[node[0]] = range(node[1], self.count)
            elif isinstance(node, Text):
                self._mark(node)
            elif isinstance(node, Element):
                pending.append((node, self.count))
                if node.tag == "pre":
                    self._mark_code(node)
                elif node.tag == "img":
                    node.attrs["alt"] = self._next_mark()
                else:
                    pending += reversed(list(node.children))

    def _mark(self, text: Text) -> None:
        if words := text.data.rstrip():
            text.data = words + self._next_mark() + text.data[len(words) :]

    def _mark_code(self, block: Element) -> None:
        """On its first line and its last."""
        if texts := [text for text in text_nodes(block) if text.data.strip()]:
            self.in_code |= {self.count, self.count + 1}
            data = texts[0].data
            indent = len(data) - len(data.lstrip())
            texts[0].data = data[:indent] + self._next_mark() + data[indent:]
            self._mark(texts[-1])

    def _next_mark(self) -> str:
        self.count += 1
        return f"\ufdd0{self.count - 1}\ufdd1"

    def _find_section_ends(self) -> dict[int, tuple[range, int]]:
        """By a heading's first piece: its own pieces, and where its section ends."""
        ends = {}
        next_start = dict.fromkeys(HEADING_TAGS, self.count)  # of this level or a higher one
        for heading in reversed(self._headings):
            own = self._inside[heading]
            ends[own.start] = own, next_start[heading.tag]
            next_start.update((tag, own.start) for tag in HEADING_TAGS if tag >= heading.tag)
        return ends

    def _find_definition_ends(self, body: Element) -> dict[int, tuple[range, int]]:
        """The same for a term. Several terms may share a definition, which may have parts."""
        ends = {}
        for terms in {term.parent for term in body.select("dt") if term in self._inside}:
            end, is_after_term = 0, True
            for child in reversed(child_elements(terms) if terms else []):
                own = self._inside[child]
                if child.tag == "dd" and is_after_term:
                    end, is_after_term = own.stop, False
                elif child.tag == "dt" and own:
                    ends[own.start] = own, max(end, own.stop)
                    is_after_term = True
        return ends


def _lines_of_marks(marked: str, marks: int, lines: int) -> list[int]:
    found = {
        int(mark): min(number, lines - 1)
        for number, line in enumerate(marked.split("\n"))
        for mark in _MARK.findall(line)
    }
    line = 0  # a piece that wasn't written counts as being with the one before it
    return [line := found.get(mark, line) for mark in range(marks)]


def _fence_beside(lines: list[str], number: int, step: int) -> int:
    """Only blank lines are between a block's first or last code and its fence."""
    while 0 <= number + step < len(lines):
        number += step
        if lines[number].strip("> \t"):
            break
    return number
