"""What a model gets: some lines of facts, the page between markers, and what to do next."""

from collections.abc import Sequence

from mhs.content.parts.outline import Outline
from mhs.content.parts.passages import SearchResults
from mhs.mcp.failures import failure_answer
from mhs.mcp.pages import ReadFailure, ReadPage
from mhs.mcp.quoting import framed, quoted, url_line
from mhs.text import one_line, redact

_MUCH_LEFT_OUT = 0.25  # as a share of the text that the page shows
_NOTABLE_AGE = 60  # seconds
_READ_ANEW = "Note: the page was fetched anew, so it may differ from a part that you read earlier."


def page_answer(page: ReadPage, length: int) -> str:
    reading = page.reading
    lines = [
        url_line("URL", page.final_url),
        f"Title: {quoted(reading.page.title)}",
        f"Status: {page.status}",
        *_notes(page),
    ]
    if not reading.page.markdown:
        lines.append("The page has no text.")
    elif reading.findings:
        lines += _findings(page, reading.findings)
    elif reading.outline:
        lines += _outline(page, reading.outline)
    else:
        lines += _text(page, length)
    return "\n".join(lines)


def batch_answers(outcomes: Sequence[ReadPage | ReadFailure], budget: int) -> list[str]:
    sizes = [
        each.reading.span.end - each.reading.span.start if isinstance(each, ReadPage) else 0
        for each in outcomes
    ]
    return [
        page_answer(each, length) if isinstance(each, ReadPage) else failure_answer(each)
        for each, length in zip(outcomes, fair_shares(sizes, budget), strict=True)
    ]


def fair_shares(sizes: Sequence[int], budget: int) -> list[int]:
    """Equal shares, except that what the short ones leave goes to the long ones."""
    shares = [0] * len(sizes)
    for served, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[index] = min(sizes[index], budget // (len(sizes) - served))
        budget -= shares[index]
    return shares


def _notes(page: ReadPage) -> list[str]:
    wanted, reading, notes = page.wanted, page.reading, []
    if page.age is None and wanted.start:
        notes.append(_READ_ANEW)
    elif page.age and page.age >= _NOTABLE_AGE and not wanted.start:
        notes.append(
            f"Note: this copy is {page.age // 60:.0f} min old. To renew it, call fetch with only "
            "the url, and no #fragment."
        )
    if reading.no_section:
        notes.append(f"Note: the fragment is ignored, as {one_line(reading.no_section)}")
    if reading.options != wanted.options:
        notes.append("Note: this is outside the main content, so indexes need whole_page=true.")
    elif reading.page.left_out >= _MUCH_LEFT_OUT and not (
        wanted.start or reading.section or reading.options.whole
    ):
        notes.append(
            f"Note: {reading.page.left_out:.0%} of the page's text is left out as not its main "
            "content. whole_page=true includes it."
        )
    return notes


def _text(page: ReadPage, length: int) -> list[str]:
    reading, text = page.reading, page.reading.page.markdown
    start, end = reading.span.start, min(reading.span.start + length, reading.span.end)
    if start >= len(text):
        lines = [f"No more content: the page has {len(text)} characters."]
    else:
        caption = f"Characters {start} to {end} of {len(text)}"
        if reading.section:
            caption += f", in the fragment's section, which ends at {reading.section.end}"
        lines = [framed(caption, text[start:end])]
    if end < reading.span.end:
        if not page.wanted.start:
            lines.append(_shortcuts(page))
        lines.append(f"The text is cut here. To continue, {_call(page, f'start_index={end}')}")
    elif end >= len(text) and not reading.is_whole:
        lines.append("The page goes on, but the rest is past this tool's limit.")
    return lines


def _shortcuts(page: ReadPage) -> str:
    ways = ['find="some words" gives the passages that match']
    if not page.wanted.raw:
        is_pdf = "page=1" in (page.reading.page.anchors or {})
        ways.append("outline=true the headings")
        ways.append("url#page=N one page" if is_pdf else "url#fragment one section")
        if page.reading.options.links and not is_pdf:
            ways.append("links=false a shorter text")
    return f"To read less, with fetch: {', '.join(ways)}."


def _findings(page: ReadPage, findings: SearchResults) -> list[str]:
    text, scope = page.reading.page.markdown, _scope(page)
    if not findings.passages:
        wider = ", or the url without #fragment or start_index" * (scope != "the page")
        return [f"Nothing in {scope} matches. Try other words, or outline=true{wider}."]
    lines = [framed(f"The best matches in {scope}, best first", findings.shown(text))]
    if findings.absent:
        may_be_outside = page.reading.page.left_out and not page.reading.options.whole
        advice = " whole_page=true also searches around the main content." * bool(may_be_outside)
        lines.append(f"Not found: {quoted(' '.join(findings.absent))}.{advice}")
    if findings.has_more:
        lines.append("More matches need other words or a larger max_length.")
    if not page.reading.is_whole:
        lines.append("The page's end is past this tool's limit, and wasn't searched.")
    return [*lines, f"To read on from a passage, {_call(page, 'and its start_index')}"]


def _outline(page: ReadPage, outline: Outline) -> list[str]:
    size, scope = len(page.reading.page.markdown), _scope(page)
    if not outline.lines:
        return [f"There are no headings in {scope}. The page has {size} characters. Try find."]
    caption = f"The outline of {scope}; the whole text has {size} characters"
    lines = [framed(caption, "\n".join(outline.lines))]
    if outline.lacks_levels:
        lines.append(f"Deeper levels are left out. max_length={outline.whole_length} gives all.")
    if outline.next_start is not None:
        following = _call(page, f"outline=true, start_index={outline.next_start}")
        lines.append(f"The outline is cut here. To continue, {following}")
    return [
        *lines,
        f"To read a section, {_call(page, 'its start_index, and its size as max_length')}",
    ]


def _scope(page: ReadPage) -> str:
    scope = "the fragment's section" if page.reading.section else "the page"
    return f"{scope} from character {page.wanted.start}" if page.wanted.start else scope


def _call(page: ReadPage, last: str) -> str:
    """It names every argument that decides which text an index counts in."""
    # A password isn't repeated, and stars in its place would be sent as the password.
    arguments = [f"url={quoted(page.url)}" if redact(page.url) == page.url else "the same url"]
    if page.wanted.raw:
        arguments.append("raw=true")
    else:
        arguments += ["whole_page=true"] * page.reading.options.whole
        arguments += ["links=false"] * (not page.reading.options.links)
    return f"call fetch with {', '.join([*arguments, last])}"
