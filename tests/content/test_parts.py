"""Outlines, and the passages that `find` gives."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mhs.content.markdown import MarkdownOptions, Span
from mhs.content.parts.layout import lay_out
from mhs.content.parts.passages import find_passages
from mhs.content.reading import FetchedBody, Wanted, read_part
from tests.content.documents import make_pdf

FILLER = "".join(f"<h2>Part {n}</h2><p>Some of the usual words, {n} times.</p>" for n in range(30))


def read(body, content_type="text/html; charset=utf-8", url="http://a.test/", **wanted):
    body = body if isinstance(body, bytes) else body.encode()
    return read_part(FetchedBody(body, content_type, url), Wanted(**wanted))


def best(body, words, *arguments, **wanted):
    reading = read(body, *arguments, find=words, **wanted)
    return reading.findings.passages[0].shown(reading.page.markdown)


def definition(name, *paragraphs):
    text = "".join(f"<p>{paragraph}</p>" for paragraph in paragraphs)
    return f"<dl><dt id={name}><code>{name}(path, timeout=None)</code><dd>{text}</dl>"


def test_a_parameter_is_found_in_the_definition_that_is_named():
    long = "Words that say nothing. " * 50
    page = "<h1>API</h1>" + "".join(
        definition(f"jobs.{name}", long, long, f"After <em>timeout</em>, it gives {n}.", long)
        for n, name in enumerate(["start", "stop", "wait"])
    )
    for words in "stop timeout", "jobs.stop() timeout", "what is the timeout of stop?":
        assert "it gives 1" in best(page, words)
        assert "in: API > jobs.stop(path, timeout=None)\n" in best(page, words)


@pytest.mark.parametrize(
    ("words", "right", "wrong"),
    [
        ("max_size", "Set max_size here", "The max of any size"),
        ("max size", "Set maxSize here", "The size"),
        ("max_size", "Set maxSize here", "The size"),
        ("-v", "-v says more", "-V and --v print v"),
        ("%j", "%j counts days", "j is a letter"),
        ("C++", "C++ works", "C works, and C is C"),
        ("copies running", "It can run a copy", "A runway for cops"),
        ("lock", "The lock holds", "The locks hold"),
        ("day of the year", "It is the day of the year", "A year has a day and a year"),
        ("cafe", "Le Café ferme", "Le cabaret"),
        ("Verbindung", "Alle Verbindungen enden", "Das Verbot"),
        ("ошибки", "Это ошибка сети", "Это ошейник"),
        ("超时时间", "默认的超时时间是三十秒。", "时间过得很快。"),
        ("猫", "我的猫很小", "我的狗很小"),
        ("タイムアウト", "接続のタイムアウトは30秒です", "アウトドアの時間"),
        ("시간", "연결 시간은 삼십 초", "연결 속도"),
        ("किताब", "यह किताब है", "कि ताब"),
        ("secret", "The secret is here", "<a href=/secret/secret>A link</a>"),
        ("install", "To install it, run make", "<ul><li><a href=#i>Install</a></ul>"),
    ],
)
def test_the_better_match_comes_first(words, right, wrong):
    page = f"<h2>No</h2><p>{wrong}</p>{FILLER}<h2>Yes</h2><p>{right}</p>"
    assert "in: Yes\n" in best(page, words)


def test_a_row_comes_with_its_header_and_without_the_other_rows():
    rows = "".join(f"<tr><td>item{n}<td>{n * 7}<td>like item{n + 1}" for n in range(2000))
    page = f"<h1>Stock</h1><table><tr><th>Name<th>Price<th>Note{rows}</table>"
    label, header, _, *found = best(page, "price of item1500").splitlines()
    assert label.endswith("in: Stock")
    assert header == "| Name | Price | Note |"
    assert "| item1500 | 10500 | like item1501 |" in found
    assert len(found) <= 2


def test_a_match_in_a_pdf_names_its_page():
    pdf = make_pdf("Opening words", "The melting point is high", "The end")
    assert "in: Page 2\n" in best(pdf, "melting points", "application/pdf")
    assert (
        read(pdf, "application/pdf", outline=True).outline.lines[1].startswith("# [Page 2] The m")
    )


@pytest.mark.parametrize("length", [300, 5000])
def test_a_match_in_one_long_line_fits_the_length(length):
    data = json.dumps([{"name": f"user{n}"} for n in range(5000)], separators=(",", ":"))
    found = best(data, "user4321", "application/json", length=length)
    assert '"user4321"' in found
    assert len(found) <= length


def test_words_that_the_page_lacks_are_named():
    assert read(FILLER, find="the usual zebra").findings.absent == ["zebra"]
    assert read(FILLER, find="the zebra").findings.passages == []


def test_an_outline_has_headings_and_definitions_but_no_comments():
    page = f"<h1>A <code>b_c</code></h1><pre># no</pre>{definition('f', 'x')}<h2>D</h2>e"
    reading = read(page, outline=True)
    text = reading.page.markdown
    assert reading.outline.lines == [
        f"# A b_c (start_index=0, {len(text)} characters)",
        f"- f(path, timeout=None) (start_index={text.index('`f(')}, 26 characters)",
        f"## D (start_index={text.index('## D')}, 7 characters)",
    ]
    assert read("# comment\nx = 1", "text/x-python", outline=True).outline.lines == []
    readme = read("Title\n=====\n\n# Next", "text/plain", "http://a.test/a.md", outline=True)
    assert len(readme.outline.lines) == 2


def test_a_long_outline_loses_its_deepest_levels_and_then_is_cut():
    page = "".join(f"<h2>Top {n}</h2>" + "<h3>Below</h3>" * 9 for n in range(10))
    outline = read(page, outline=True, length=600).outline
    assert (len(outline.lines), outline.lacks_levels, outline.next_start) == (10, True, None)
    assert len(read(page, outline=True, length=outline.whole_length).outline.lines) == 100
    cut = read(page, outline=True, length=200)
    assert cut.page.markdown[cut.outline.next_start :].startswith("## Top 4")


def test_a_sites_own_markdown_loses_its_links_too():
    text = "[![b](b.svg)](ci) See [a](http://a.test/(1)) and `x[0](y)`.\n\n```\n[c](d)\n```"
    reading = read(text, "text/markdown", options=MarkdownOptions(links=False))
    assert reading.page.markdown == " See a and `x[0](y)`.\n\n```\n[c](d)\n```"


PIECES = [
    "# ",
    "```",
    "| a |",
    "| - |",
    "\n",
    "\n\n",
    "- ",
    "===",
    "word ",
    "a" * 130,
    "\r\n",
    "語",
]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=40), st.sampled_from(["markdown", "plain"]))
def test_any_text_is_searched_whole_and_passages_do_not_overlap(pieces, form):
    text = "".join(pieces) + " needle"
    layout = lay_out(text, form, {}, longest=1)
    assert "".join("".join(text[b.start : b.end] for b in layout.blocks).split()) == "".join(
        text.split()
    )
    passages = sorted(find_passages(layout, Span(0, len(text)), "needle word", 5000).passages)
    assert passages
    assert all(a.end <= b.start for a, b in pairwise(passages))
