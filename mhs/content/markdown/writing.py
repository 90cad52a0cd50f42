"""Writes a prepared tree as Markdown."""

import re

from turbohtml import Element, Markdown

from mhs.content.markdown import formulas

_STYLE = Markdown(
    inline=Markdown.Inline(sup="^", sub="~"),
    tables=Markdown.Tables(cell_blocks="text"),
    converters={formulas.TAG: formulas.write_formula},
)
_FENCE = re.compile(r"(?:[ >]|- |\d+[.)] )*(`{3,}|~{3,})([^`]*)")
# An escape and a code span are matched so that what they hold is passed over.
_EMPHASIS_TAG = re.compile(r"(\\.|(?P<ticks>`+).*?(?P=ticks)|</?(?:em|strong)>)")
_MARKS = {"<em>": "*", "<strong>": "**"}


def write_markdown(body: Element) -> str:
    """turbohtml's text, without its runs of blank lines and its emphasis in raw HTML."""
    lines: list[str] = []
    fence = ""
    for line in body.to_markdown(_STYLE).split("\n"):
        found = _FENCE.fullmatch(line) if "`" in line or "~" in line else None
        if fence:
            if found and found[1].startswith(fence) and not found[2]:
                fence = ""
        elif found:
            fence = found[1]
        elif "<" in line and ("em>" in line or "strong>" in line):
            line = _replace_emphasis_tags(line)
        elif not line.strip() and not (lines and lines[-1].strip()):
            continue
        lines.append(line)
    return "\n".join(lines)


def _replace_emphasis_tags(line: str) -> str:
    """By asterisks where a parser takes those for emphasis, and elsewhere by nothing."""
    split = _EMPHASIS_TAG.split(line)
    del split[2::3]  # the group of backticks
    parts = list(filter(None, split))
    opened: list[int] = []
    for end, part in enumerate(parts):
        if part in _MARKS:
            opened.append(end)
        elif part in ("</em>", "</strong>"):
            parts[end] = ""
            if opened:
                start = opened.pop()
                before, after = (
                    parts[start - 1][-1:] if start else "",
                    "".join(parts[end + 1 : end + 2]),
                )
                fits = _may_border(before, parts[start + 1][:1]) and _may_border(
                    after[:1], parts[end - 1][-1:]
                )
                parts[start] = parts[end] = _MARKS[parts[start]] if fits else ""
    for start in opened:
        parts[start] = ""
    return "".join(parts)


def _may_border(outside: str, inside: str) -> bool:
    return bool(inside.strip()) and outside != "*" and (inside.isalnum() or not outside.isalnum())
