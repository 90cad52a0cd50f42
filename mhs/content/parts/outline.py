"""A text's headings, with where each starts and how long its section is."""

from typing import NamedTuple

from mhs.content.markdown import Span
from mhs.content.parts.layout import DEFINITION_LEVEL, Layout, Section

_FEWEST_ENTRIES = 5  # fewer give no overview, so it is better to cut a longer list


class Outline(NamedTuple):
    lines: list[str]
    whole_length: int  # the characters that it would take with every level
    lacks_levels: bool  # the deepest were left out to make it fit
    next_start: int | None  # where it goes on, if it was cut


def outline_of(layout: Layout, within: Span, length: int) -> Outline:
    """As many levels as fit into `length` characters."""
    sections = [each for each in layout.sections if within.start <= each.start < within.end]
    entries = every_entry = [(section, _line(section)) for section in sections]
    for level in sorted({section.level for section in sections}, reverse=True):
        higher = [(section, line) for section, line in entries if section.level < level]
        if _length_of(entries) <= length or len(higher) < _FEWEST_ENTRIES:
            break
        entries = higher
    lines: list[str] = []
    next_start = None
    for section, line in entries:
        length -= len(line) + 1
        if length < 0 and lines:
            next_start = section.start
            break
        lines.append(line)
    return Outline(lines, _length_of(every_entry), len(entries) < len(every_entry), next_start)


def _line(section: Section) -> str:
    depth = section.level - DEFINITION_LEVEL
    mark = "#" * section.level if depth < 0 else "  " * depth + "-"
    size = section.end - section.start
    return f"{mark} {section.title} (start_index={section.start}, {size} characters)"


def _length_of(entries: list[tuple[Section, str]]) -> int:
    return sum(len(line) + 1 for _, line in entries)
