"""The sections of a text that is Markdown already, under the fragments that sites give them."""

import re
from collections import Counter

from mhs.content.markdown.values import Span

_FENCE = re.compile(r"\s*(`{3,}|~{3,})(.*)")
_HEADING = re.compile(r"(#{1,6})[ \t]+(.*)")
_OWN_ID = re.compile(r"\{ ?#([\w.:-]+) ?\}$")  # as in "## Options {#opts}"
_NOT_IN_SLUG = re.compile(r"\]\([^()]*\)|[^\w\- ]")  # a link's target, or punctuation


def heading_spans(markdown: str) -> dict[str, Span]:
    """Each reaches to the next heading of the same or a higher level."""
    spans: dict[str, Span] = {}
    unfinished: list[tuple[int, str]] = []  # the level and name of each section that we are in
    uses: Counter[str] = Counter()
    fence, start, end_of_text = "", 0, 0

    def finish(level: int) -> None:
        while unfinished and unfinished[-1][0] >= level:
            name = unfinished.pop()[1]
            spans[name] = Span(spans[name].start, end_of_text)

    for line in markdown.split("\n"):
        if found := _FENCE.match(line):
            if not fence and "`" not in found[2]:
                fence = found[1]
            elif found[1].startswith(fence) and not found[2].strip():
                fence = ""
        elif not fence and (found := _HEADING.match(line)):
            finish(len(found[1]))
            slug = _slug(found[2].rstrip("# \t\r"))
            name = f"{slug}-{uses[slug]}" if uses[slug] else slug
            uses[slug] += 1
            spans[name] = Span(start, start)
            unfinished.append((len(found[1]), name))
        if line.strip():
            end_of_text = start + len(line)
        start += len(line) + 1
    finish(1)
    return spans


def _slug(heading: str) -> str:
    own = _OWN_ID.search(heading)
    return own[1] if own else _NOT_IN_SLUG.sub("", heading.lower()).replace(" ", "-")
