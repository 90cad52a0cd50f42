"""The main content of labelled pages, and what is kept of Python's manual, beside trafilatura."""

import time
from collections import Counter, defaultdict
from itertools import islice
from pathlib import Path
from statistics import mean

import trafilatura
import turbohtml
from markdown_it import MarkdownIt

from benchmarks.extraction.pages import FILE, Overlap, overlap, read_pages
from benchmarks.report import BenchmarkError, Table
from benchmarks.survival import count_survivors
from mhs.content.markdown import page_markdown

HTML = "text/html; charset=utf-8"
TURN = 25  # pages that one extractor does before the other has its turn
MANUAL_SAMPLE = 10  # trafilatura takes a minute for all of the manual, so it gets each tenth page
STRUCTURES = "headings", "code blocks", "tables"

_PARSER = MarkdownIt("commonmark", {"maxNesting": 100}).enable(["table", "strikethrough"])


def run(args, _work):
    if not (args.pages / FILE).is_file():
        raise BenchmarkError(f"{args.pages} has no {FILE}")
    step = max(1, round(1 / args.scale))
    yield _main_content(list(islice(read_pages(args.pages), 0, None, step)))
    manuals = sorted(Path("/usr/share/doc").glob("python3*/html"))
    if not manuals:
        raise BenchmarkError("Python's manual is missing: apt install python3-doc")
    yield _manual(sorted(manuals[-1].rglob("*.html"))[::step])


def _by_mhs(page):
    return page_markdown(page.html.encode(), HTML, page.url)


def _by_trafilatura(page):
    return trafilatura.extract(page.html, include_comments=False) or ""


def _plain_text(markdown):
    """Without link targets and images, which would count as wrong words."""
    parts = []
    for block in _PARSER.parse(markdown):
        if block.type == "inline":
            shown = (part for part in block.children if part.type not in ("image", "html_inline"))
            parts.append("".join(" " if "break" in part.type else part.content for part in shown))
        elif block.type == "html_block":
            parts.append(turbohtml.parse(block.content).text)
        else:
            parts.append(block.content)
    return "\n".join(parts)


def _extract_in_turns(pages):
    results, seconds = defaultdict(list), Counter()
    for extract in _by_mhs, _by_trafilatura:
        extract(pages[0])  # imports are not what is measured
    for start in range(0, len(pages), TURN):
        for extract in _by_mhs, _by_trafilatura:
            started = time.process_time()
            results[extract] += map(extract, pages[start : start + TURN])
            seconds[extract] += time.process_time() - started
    return results, seconds


def _main_content(pages):
    results, seconds = _extract_in_turns(pages)
    scores = defaultdict(list)
    readable = shells = 0
    for page, ours, theirs in zip(pages, results[_by_mhs], results[_by_trafilatura], strict=True):
        pair = overlap(_plain_text(ours.markdown), page.text), overlap(theirs, page.text)
        for kind in "all", page.type:
            scores[kind, False].append(pair)
            if page.is_held_back:
                scores[kind, True].append(pair)
        if page.text and max(score.recall for score in pair) > 0.5:
            readable += 1
            shells += ours.needs_javascript

    ms, their_ms = (seconds[each] / len(pages) * 1e3 for each in (_by_mhs, _by_trafilatura))
    caption = (
        f"Means over each page's words. mhs took {ms:.1f} ms of CPU a page, and trafilatura "
        f"{trafilatura.__version__} {their_ms:.1f} ms. Pages held back had no part in the model."
    )
    columns = "Pages", "Number", "Precision", "Recall", "F1", "trafilatura's F1"
    table = Table("The main content", *columns, caption=caption)
    for is_held_back, label in (False, ""), (True, ", held back"):
        means = {}
        for kind in sorted(kind for kind, part in scores if part == is_held_back):
            pairs = scores[kind, is_held_back]
            ours, theirs = means[kind] = [_mean(side) for side in zip(*pairs, strict=True)]
            table.row(kind + label, len(pairs), *(f"{each:.3f}" for each in (*ours, theirs.f1)))
        if means:
            _judge(table, label, means)
    ratio = ms / their_ms
    table.target("at most 0.25× trafilatura's CPU", f"{ratio:.2f}×", ratio <= 0.25)
    table.aim("0.12×", f"{ratio:.2f}×", ratio <= 0.12)
    what = "under 1% of the pages with text are taken for shells"
    table.target(what, f"{shells} of {readable:,}", shells < 0.01 * readable)
    return table


def _mean(scores):
    return Overlap(*map(mean, zip(*scores, strict=True)))


def _judge(table, label, means):
    ours = means["all"][0]
    is_met = ours.f1 >= 0.86 and ours.recall >= 0.92
    table.target(f"F1 0.86, recall 0.92{label}", f"{ours.f1:.3f}, {ours.recall:.3f}", is_met)
    table.aim(f"F1 0.88{label}", f"{ours.f1:.3f}", ours.f1 >= 0.88)
    lead, kind = min((ours.f1 - theirs.f1, kind) for kind, (ours, theirs) in means.items())
    table.target(f"no type 0.02 below trafilatura{label}", f"{kind}: {lead:+.3f}", lead >= -0.02)


def _manual(paths):
    had, kept, sample_had, sample_kept = Counter(), Counter(), Counter(), Counter()
    for number, path in enumerate(paths):
        html, url = path.read_bytes(), f"http://docs.test/{path.name}"
        page_had, page_kept = count_survivors(html, url, page_markdown(html, HTML, url).markdown)
        had, kept = had + page_had, kept + page_kept
        if number % MANUAL_SAMPLE == 0:
            theirs = trafilatura.extract(html, output_format="markdown") or ""
            sample_had += page_had
            sample_kept += count_survivors(html, url, theirs)[1]
    columns = "Kind", "In the HTML", "In mhs's Markdown", "In trafilatura's, on each tenth page"
    table = Table(f"{len(paths)} pages of Python's manual", *columns)
    for kind in STRUCTURES:
        theirs = f"{sample_kept[kind]:,} of {sample_had[kind]:,}"
        table.row(kind, f"{had[kind]:,}", f"{kept[kind]:,}", theirs)
    lost = sum(had[kind] - kept[kind] for kind in STRUCTURES)
    table.target("none is lost", lost, not lost)
    return table
