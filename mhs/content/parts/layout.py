"""A text divided into sections, which have titles, and into blocks, which are searched.

This reads lines and builds no tree: a Markdown parser needs hundreds of bytes for each cell of a
table, and a table may have megabytes.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, NamedTuple

from mhs.content.markdown import Span

TextForm = Literal["markdown", "pdf", "plain"]
BlockKind = Literal["heading", "text", "code", "row"]

DEFINITION_LEVEL = 7  # below the six of headings
LONGEST_TERM = 80  # characters, unless it is code, such as a signature

_LONGEST_BLOCK = 1500  # characters
_LONGEST_PLAIN_BLOCK = 400  # a PDF has no blank lines, so its blocks are about a paragraph long
_LONGEST_TITLE = 120
_LONGEST_SIGNATURE = 50  # a longer one has no parameters in its title
_DEEPEST_DEFINITION = 12

_FENCE = re.compile(r"[\s>]*(?:(?:[-*+]|\d+\.) +)?(`{3,}(?!`)(?!.*`)|~{3,})")
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+\S")
_UNDERLINE = re.compile(r"(={3,}|-{3,})\s*")
_ITEM = re.compile(r"[\s>]*(?:[-*+]|\d+[.)]) ")
_ROW = re.compile(r"[\s>]*\|")
_HEADER_RULE = re.compile(r"(?=.*\|)(?=.*-)[\s>|:-]+")
_LINK_TARGET = re.compile(r"\]\((?:[^()\s]|\([^()\s]*\)){0,2000}(?: \"[^\"\n]{0,300}\")?\)")
_CODE_OR_IMAGE = re.compile(rf"(`[^`]*`)|!\[[^\[\]]*{_LINK_TARGET.pattern}")
_CODE_OR_LINK = re.compile(rf"(`[^`]*`)|\[([^\[\]]*){_LINK_TARGET.pattern}")
_ESCAPE = re.compile(r"\\([!-/:-@\[-`{-~])")
_MARKUP = re.compile(r"`+([^`]*)`+|\\([!-/:-@\[-`{-~])|!?\[|[\]*]")
# Where to divide a long block, from the best place to the worst.
_BREAKS = [re.compile(f"(?s).*(?:{end})") for end in (r"[.:]\r?\n", r"\n", r"\. |。", r"[\s,、]")]


@dataclass(eq=False)
class Section:
    """What stands under a heading, a term with its definition, or a page of a PDF."""

    title: str
    level: int
    start: int
    end: int
    parent: "Section | None" = None

    def trail(self) -> list["Section"]:
        """From the outermost section to this one."""
        return [*self.parent.trail(), self] if self.parent else [self]


class Block(NamedTuple):
    """A heading, a paragraph, an item of a list, a row or some code; or a piece of a long one."""

    start: int
    end: int
    kind: BlockKind
    header: Span | None = None  # of a row's table
    section: Section | None = None  # the innermost


class Layout(NamedTuple):
    text: str
    form: TextForm
    sections: list[Section]  # these two are in the order of the text
    blocks: list[Block]

    def words_of(self, part: Block | Span) -> str:
        """Its text, without the link targets and escapes that would spoil a search."""
        text = self.text[part.start : part.end]
        return _ESCAPE.sub(r"\1", _LINK_TARGET.sub("]", text)) if self.form == "markdown" else text


def lay_out(
    text: str, form: TextForm, anchors: dict[str, Span], longest: int = _LONGEST_BLOCK
) -> Layout:
    """Markdown has no mark for a definition, so `anchors` tell where those are, and PDF pages.

    With a small `longest`, blocks are divided further, so that they fit into a short answer.
    """
    most = _LONGEST_BLOCK if form == "markdown" else _LONGEST_PLAIN_BLOCK
    longest = min(max(longest, _LONGEST_TITLE), most)
    if form == "markdown":
        blocks = list(_divided(text, _markdown_blocks(text), longest))
        sections = _headed_sections(text, blocks)
        sections += _definitions(text, blocks, anchors.values())
    else:
        blocks = list(_divided(text, _paragraphs(text), longest))
        sections = _pdf_pages(text, list(anchors.values())) if form == "pdf" else []
    sections.sort(key=lambda section: (section.start, -section.end))
    return Layout(text, form, sections, list(_placed(blocks, sections)))


def without_links(markdown: str) -> str:
    """Links become their text, and images go. Code stays as it is."""
    pieces, done = [], 0
    for block in _markdown_blocks(markdown):
        if block.kind != "code":
            text = _CODE_OR_IMAGE.sub(r"\1", markdown[block.start : block.end])
            pieces += [markdown[done : block.start], _CODE_OR_LINK.sub(r"\1\2", text)]
            done = block.end
    return "".join(pieces) + markdown[done:]


def _lines(text: str) -> Iterator[tuple[int, str]]:
    lines = text.split("\n")
    return zip(accumulate((len(line) + 1 for line in lines), initial=0), lines, strict=False)


def _paragraphs(text: str) -> Iterator[Block]:
    for paragraph in re.finditer(r"(?m)^[^\S\n]*\S.*(?:\n[^\S\n]*\S.*)*", text):
        yield Block(*paragraph.span(), "text")


def _markdown_blocks(text: str) -> list[Block]:
    blocks: list[Block] = []
    fence = ""
    for start, line in _lines(text):
        end = start + len(line)
        last = blocks[-1] if blocks and blocks[-1].end == start - 1 else None  # on the line above
        is_after_text = last is not None and last.kind == "text"
        if fence and last:
            blocks[-1] = last._replace(end=end)
            mark = line.strip("> \t\r")
            fence = "" if mark.startswith(fence) and not mark.strip(fence[0]) else fence
        elif opening := _FENCE.match(line):
            fence = opening[1]
            blocks.append(Block(start, end, "code"))
        elif not line.strip("> \t\r"):
            continue
        elif _HEADING.match(line):
            blocks.append(Block(start, end, "heading"))
        elif last and is_after_text and _UNDERLINE.fullmatch(line) and _is_one_line(text, last):
            blocks[-1] = Block(last.start, end, "heading")
        elif last and not last.header and _HEADER_RULE.fullmatch(line):
            blocks[-1] = Block(last.start, end, "row", Span(last.start, end))
        elif last and last.header and "|" in line:
            blocks.append(Block(start, end, "row", last.header))
        elif last and is_after_text and not (_ITEM.match(line) or _ROW.match(line)):
            blocks[-1] = last._replace(end=end)
        else:
            blocks.append(Block(start, end, "text"))
    return blocks


def _is_one_line(text: str, block: Block) -> bool:
    return text.find("\n", block.start, block.end) < 0


def _divided(text: str, blocks: Iterable[Block], longest: int) -> Iterator[Block]:
    for block in blocks:
        while block.end - block.start > longest:
            least, most = block.start + longest // 3, block.start + longest
            places = (pattern.match(text, least, most) for pattern in _BREAKS)
            cut = next((place.end() for place in places if place), most)
            yield block._replace(end=cut - (text[cut - 1] == "\n"))
            block = block._replace(
                start=cut, kind="text" if block.kind == "heading" else block.kind
            )
        yield block


def _title(markdown: str) -> str:
    shown = _MARKUP.sub(lambda mark: mark[1] or mark[2] or "", _LINK_TARGET.sub("]", markdown))
    return _shortened(shown)


def _shortened(title: str) -> str:
    title = " ".join(title.split())
    return title if len(title) <= _LONGEST_TITLE else title[:_LONGEST_TITLE] + "…"


def _headed_sections(text: str, blocks: list[Block]) -> list[Section]:
    sections: list[Section] = []
    unfinished: list[Section] = []
    for block in blocks:
        if block.kind == "heading":
            line, _, underline = text[block.start : block.end].partition("\n")
            if marks := _HEADING.match(line):
                level, line = len(marks[1]), line[marks.end(1) :]
            else:
                level = 1 if underline.startswith("=") else 2
            unfinished = [section for section in unfinished if section.level < level]
            sections.append(Section(_title(line), level, block.start, block.end))
            unfinished.append(sections[-1])
        for section in unfinished:
            section.end = block.end
    return sections


def _definitions(text: str, blocks: list[Block], anchors: Iterable[Span]) -> Iterator[Section]:
    """An anchor stands for a definition if it has a term first, and then more."""
    by_start = {block.start: block for block in blocks if block.kind == "text"}
    # Of several anchors with one start, the shortest is the term's, and the others wrap it.
    ends: dict[int, int] = {}
    for start, end in sorted(anchors, reverse=True):
        if start in by_start and by_start[start].end < end:
            ends[start] = end
    for start, end in ends.items():
        term = text[start : by_start[start].end].strip()
        title = _title(term)
        is_code = term.startswith("`") and term.endswith("`")
        is_name = len(title) <= LONGEST_TERM and title[-1:].isalnum() and not _ITEM.match(term)
        if is_code or (is_name and text.find("\n#", start, end) < 0):
            if is_code and "(" in title and len(title) > _LONGEST_SIGNATURE:
                title = title.partition("(")[0] + "(…)"
            yield Section(title, DEFINITION_LEVEL, start, end)


def _pdf_pages(text: str, pages: list[Span]) -> list[Section]:
    """A page's title is its marker, and its first line that is no running header or page number."""
    tops = [text[start:end].split("\n", 6)[:6] for start, end in pages]
    uses = Counter(line.strip("0123456789 ") for top in tops for line in top)
    sections = []
    for page, (marker, *lines) in zip(pages, tops, strict=True):
        first = next((line for line in lines if uses[line.strip("0123456789 ")] == 1), "")
        sections.append(Section(_shortened(f"{marker} {first[:60]}"), 1, *page))
    return sections


def _placed(blocks: list[Block], sections: list[Section]) -> Iterator[Block]:
    """Gives each block its section, and each section its parent."""
    waiting = sections[::-1]
    current: Section | None = None
    for block in blocks:
        while current and current.end <= block.start:
            current = current.parent
        while waiting and waiting[-1].start <= block.start:
            section = waiting.pop()
            while current and current.end < section.end:  # it ends inside this one
                current = current.parent
            if current and section.level == DEFINITION_LEVEL:
                if current.level == _DEEPEST_DEFINITION:
                    current = current.parent
                section.level = max(DEFINITION_LEVEL, current.level + 1 if current else 0)
            section.parent, current = current, section
        yield Block(block.start, block.end, block.kind, block.header, current)
