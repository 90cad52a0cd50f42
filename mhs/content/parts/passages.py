"""The passages of a text that best match some words, each with enough around it to be read."""

from typing import NamedTuple

from mhs.content.markdown import Span
from mhs.content.parts.layout import LONGEST_TERM, Block, Layout
from mhs.content.parts.ranking import rank

_MOST_PASSAGES = 10
_MOST_BLOCKS_TRIED = 200
_WORST_SCORE = 0.4  # as a share of the best
_SHORT_SECTION = 900  # characters. Such a one is given whole.
_SHORT_BLOCK = 250  # such a one seldom says enough alone
_LONGEST_GROWN = 1500
_BETWEEN_BLOCKS = 2  # characters
_SEPARATOR = "\n\n"


class Passage(NamedTuple):
    start: int
    end: int
    headings: tuple[str, ...]  # from the outermost
    header: str  # of its table, if it starts among the rows

    def shown(self, text: str) -> str:
        place = f"start_index={self.start}"
        label = f"{place}, in: {' > '.join(self.headings)}" if self.headings else place
        return "\n".join(filter(None, [f"--- {label}", self.header, text[self.start : self.end]]))


class SearchResults(NamedTuple):
    passages: list[Passage]  # the best first
    absent: list[str]  # the words that the text doesn't have in any form
    has_more: bool  # good matches were left out for lack of room

    def shown(self, text: str) -> str:
        return _SEPARATOR.join(passage.shown(text) for passage in self.passages)


def find_passages(layout: Layout, within: Span, words: str, length: int) -> SearchResults:
    """As they are shown, they take up to `length` characters. There is one even if none fits."""
    blocks = [each for each in layout.blocks if each.end > within.start and each.start < within.end]
    scores, absent = rank(layout, blocks, words)
    least = _WORST_SCORE * max(scores.values(), default=0)
    good = sorted((n for n in scores if scores[n] >= least), key=lambda n: -scores[n])
    chosen: list[Passage] = []
    has_more = len(good) > _MOST_BLOCKS_TRIED
    for number in good[:_MOST_BLOCKS_TRIED]:
        for first, last in _with_context(layout, blocks, number), (number, number):
            wider = _joined(chosen, _passage(layout, blocks[first], blocks[last].end))
            size = len(SearchResults(wider, [], False).shown(layout.text))
            if size <= length and len(wider) <= _MOST_PASSAGES:
                chosen = wider
                break
        else:
            has_more = True
            if not chosen:
                return SearchResults([_cut(layout, blocks[number], length)], absent, has_more)
    return SearchResults(chosen, absent, has_more)


def _with_context(layout: Layout, blocks: list[Block], number: int) -> tuple[int, int]:
    """The first block and the last of the passage around this one."""
    block = blocks[number]
    section = block.section
    first = last = number
    if block.header and block.start != block.header.start:
        return first, last

    def may_add(other: int) -> bool:
        if not 0 <= other < len(blocks):
            return False
        size = blocks[max(other, last)].end - blocks[min(other, first)].start
        is_inside = section is None or section.start <= blocks[other].start < section.end
        return is_inside and size <= _LONGEST_GROWN

    if section and section.end - section.start <= _SHORT_SECTION:
        while may_add(first - 1):
            first -= 1
        while may_add(last + 1):
            last += 1
        return first, last
    # Plain text was divided blindly, and a title has all its matter after it.
    is_plain = layout.form != "markdown"
    is_title = section is not None and section.start == block.start
    while may_add(last + 1) and (
        (is_plain and last == number)
        or (is_title and blocks[last].end - block.start < _SHORT_SECTION)
        or blocks[last].end - block.start < _SHORT_BLOCK
        or layout.text[blocks[last].end - 1] in ":\uff1a"  # either colon
    ):
        last += 1
    if may_add(first - 1):
        before = blocks[first - 1]
        if is_plain or block.kind == "code" or before.end - before.start < LONGEST_TERM:
            first -= 1
    return first, last


def _passage(layout: Layout, first: Block, end: int) -> Passage:
    headings = tuple(section.title for section in first.section.trail()) if first.section else ()
    if layout.form == "pdf":
        headings = tuple(title[1:].partition("]")[0] for title in headings)  # only "Page 8"
    header = first.header if first.header and first.header.end < first.start else Span(0, 0)
    return Passage(first.start, end, headings, layout.text[header.start : header.end])


def _joined(chosen: list[Passage], new: Passage) -> list[Passage]:
    """Passages that overlap become one, and so do neighbours that have the same headings."""

    def touches(other: Passage) -> bool:
        gap = max(other.start, new.start) - min(other.end, new.end)
        return gap < 0 or (gap <= _BETWEEN_BLOCKS and other.headings == new.headings)

    touching = [passage for passage in chosen if touches(passage)]
    if not touching:
        return [*chosen, new]
    whole = min(*touching, new)._replace(end=max(each.end for each in (*touching, new)))
    return [whole if each is touching[0] else each for each in chosen if each not in touching[1:]]


def _cut(layout: Layout, block: Block, length: int) -> Passage:
    """Where room is this short, the text matters more than what stands above it."""
    passage = _passage(layout, block, block.end)._replace(header="")
    passage = passage._replace(headings=passage.headings[-1:])
    room = length - len(passage.shown("")) - 1
    return passage._replace(end=min(block.end, block.start + max(room, length // 2, 1)))
