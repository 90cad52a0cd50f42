import pickle
import sys

import pytest

import mhs
from benchmarks.survival import KINDS, count_survivors
from mhs.content.markdown import MarkdownOptions, page_markdown, page_source
from tests.content.documents import make_pdf
from tests.support.nginx import real_site

URL = "http://site.test/a/page"


def markdown(html):
    return page_markdown(html.encode(), "text/html", URL).markdown


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<p>out</p><main>in<script>no()</script></main><footer>out</footer>", "in"),
        ("<p>out</p><div role=main>in</div>", "in"),
        ("<main hidden>old</main><main>in</main>", "in"),
        ("<main>one<div role=main>two</div></main><main>three</main>", "one\n\ntwo\n\nthree"),
        ("<main><nav>contents</nav></main>", "contents"),
        ("<main> </main><p>beside it</p>", "beside it"),
        ("<nav>a</nav><p role=navigation>b</p><p>text</p><aside>note</aside>", "text\n\nnote"),
        ("<nav><p>all there is</p></nav>", "all there is"),
        ("<div><template shadowrootmode=open>shown</template></div>", "shown"),
        ("", ""),
    ],
)
def test_which_part_is_taken(html, expected):
    assert markdown(html) == expected


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<base href=/b/><a href='x#y' title=tip>t</a>", "[t](http://site.test/b/x#y)"),
        ("<img src=i.png alt=t>", "![t](http://site.test/a/i.png)"),
        ("<a href='javascript:go()'>t</a> <img src='data:image/png;base64,AA' alt=i>", "t i"),
        ("<iframe src=/x title=t></iframe>", "[t](http://site.test/x)"),
        ("<code>f(<a href=/x>t</a>)</code>", "`f(`[`t`](http://site.test/x)`)`"),
        ("<pre>a <a href=/x>t</a></pre>", "```\na t\n```\n\nLinks: [t](http://site.test/x)"),
        ("<pre><a href=#L1>1</a> a</pre>", "```\n1 a\n```"),
        ("<a href=/x><h2>t</h2><p>more</p></a>", "## [t](http://site.test/x)\n\nmore"),
        ("<table><tr><th>a<th>b<tr><td>1<td>2</table>", "| a | b |\n| --- | --- |\n| 1 | 2 |"),
        ("<table><td><h1>t</h1><td><pre>a\n b</pre></table>", "# t\n\n```\na\n b\n```"),
    ],
)
def test_structure_survives(html, expected):
    assert markdown(html) == expected


@pytest.mark.parametrize(
    "name",
    [
        "index.html",
        "library/re.html",
        "library/asyncio-task.html",
        "reference/expressions.html",
        "tutorial/classes.html",
        "c-api/arg.html",
    ],
)
def test_pythons_manual_survives(name):
    html, url = (real_site() / name).read_bytes(), f"http://site.test/{name}"
    text = page_markdown(html, "text/html", url).markdown
    had, kept = count_survivors(html, url, text)
    assert had["links"] > 10
    assert [kind for kind in KINDS if kept[kind] < 0.99 * had[kind]] == []
    assert "Report a Bug" not in text


def test_titles_and_charsets():
    html = "<svg><title>icon</title></svg><title> Caf\xe9\n au lait</title>".encode("latin-1")
    assert page_markdown(html, "text/html; charset=latin1", URL).title == "Café au lait"
    assert page_source(html, "text/html; charset=latin1").title == "Café au lait"
    for text in (b"# Hello\n", b"---\na: b\ntitle: 'Hello'\n---\n# No", b"---\na: b\n---\n# Hello"):
        assert page_markdown(text, "text/markdown", URL).title == "Hello"


@pytest.mark.parametrize(
    "content_type", ["text/plain", "Text/Markdown", "application/json", "application/ld+json", ""]
)
def test_text_passes_through(content_type):
    text = '{"a_b": "<b>*é*</b>"}\n'
    assert page_markdown(text.encode(), content_type, URL).markdown == text


def test_anything_else_gives_its_type_and_size():
    assert page_markdown(b"\0" * 9, "image/png; a=b", URL).markdown == "[image/png, 9 bytes]"
    assert page_markdown(b"\0" * 9, "", URL).markdown == "[unknown type, 9 bytes]"
    assert page_source(b"\0" * 9, "image/png").markdown == "[image/png, 9 bytes]"
    assert page_source(b"text", "application/octet-stream").markdown == "text"


@pytest.mark.parametrize("content_type", ["application/pdf", "application/octet-stream"])
def test_a_pdf_gives_its_text(content_type):
    pdf = make_pdf("First page", "", "Third page")
    page = page_markdown(pdf, content_type, URL)
    assert page.title == "A paper"
    assert page.markdown == "[Page 1]\n\nFirst page\n\n[Page 2]\n\n[Page 3]\n\nThird page"
    for fragment in "page=3", "zoom=50&page=3":
        assert page.markdown[slice(*page.span_of(fragment))] == "[Page 3]\n\nThird page"
    assert page.span_of("page=4") is None


def test_a_pdf_without_text_is_a_failure_that_says_why(monkeypatch):
    def failure(body):
        with pytest.raises(mhs.ConversionError) as raised:
            page_markdown(body, "application/pdf", URL)
        copy = pickle.loads(pickle.dumps(raised.value))
        assert (copy.name, str(copy)) == ("conversion", str(raised.value))
        return copy

    assert failure(b"%PDF-1.4 junk").reason == "broken"
    assert failure(make_pdf("")).reason == "no_text"
    lock = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O ({'o' * 32}) /U ({'u' * 32}) >> /Root"
    assert failure(make_pdf("text").replace(b"/Root", lock.encode())).reason == "locked"
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    assert failure(make_pdf("text")).reason == "missing_extra"
    assert "pip install pypdfium2" in str(failure(make_pdf("text")))


PAGE = (
    "<title>T</title><nav><a href=/>Home</a></nav><main><h1>Tea</h1>"
    "<p class=ad>Buy</p><p>See <a href=/x>this</a> <img src=i.png alt=cup></p>"
    "<table><tr><th>a<th>b<tr class=x><td>1<td>2<tr><td>3<td>4</table></main>"
)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"drop": ".ad, table", "links": False}, "# Tea\n\nSee this"),
        ({"whole": True, "drop": "p, table"}, "[Home](http://site.test/)\n\n# Tea"),
        ({"select": "a", "links": False}, "Home\n\nthis"),
        ({"select": "main", "drop": "p, table"}, "# Tea"),
        ({"select": "body", "drop": "main", "links": False}, "Home"),
        ({"select": "tr:first-child, .x"}, "| a | b |\n| --- | --- |\n| 1 | 2 |"),
        ({"drop": "body"}, ""),
    ],
)
def test_options(options, expected):
    page = page_markdown(PAGE.encode(), "text/html", URL, MarkdownOptions(**options), anchors=True)
    assert page.markdown == expected
    assert pickle.loads(pickle.dumps(page)) == page


@pytest.mark.parametrize("selector", ["p[", "", "//div", "a >", ":nonsense"])
@pytest.mark.parametrize("name", ["select", "drop"])
def test_a_malformed_selector_is_refused_up_front(name, selector):
    with pytest.raises(mhs.RequestError, match=f"{name}: .* is not a CSS selector"):
        MarkdownOptions(**{name: selector}).check()


def test_a_selector_that_matches_nothing_is_a_failure():
    with pytest.raises(mhs.ConversionError, match="matches 'article'") as raised:
        page_markdown(PAGE.encode(), "text/html", URL, MarkdownOptions(select="article"))
    assert raised.value.reason == "no_match"


def test_it_says_how_much_was_left_out():
    html = b"<nav>menu</nav><main>twelve signs</main><p hidden>this doesn't count</p>"
    assert page_markdown(html, "text/html", URL).left_out == 0.25
    assert page_markdown(html, "text/html", URL, MarkdownOptions(whole=True)).left_out == 0


def test_a_result_has_a_title_and_takes_options(origin):
    url = origin.page("/page", PAGE, headers={"Content-Type": "text/html"})
    junk = origin.page("/junk", "junk", headers={"Content-Type": "application/pdf"})
    with mhs.embedded() as client:
        page, pdf = client.fetch(url), client.fetch(junk)
    assert (page.title, pdf.title) == ("T", "")
    assert page.to_markdown() == page.markdown
    assert page.to_markdown(whole=True, drop="p, table", links=False) == "Home\n\n# Tea"
    assert page.to_markdown(select="h1") == "# Tea"
    assert pdf.markdown.startswith("[application/pdf, 4 bytes: the PDF can't be read")
    with pytest.raises(mhs.ConversionError):
        pdf.to_markdown()


def test_a_result_has_markdown_and_links_from_its_final_url(origin):
    html = "<nav><a href=/>home</a></nav><img src=i alt=''><h1><a href=next>On</a></h1>"
    url = origin.page("/docs/page", html, headers={"Content-Type": "text/html"})
    with mhs.embedded() as client:
        page, failed = client.fetch(origin.url("/redirect", to=url)), client.fetch("no url")
    assert page.markdown.endswith(f"# [On]({origin.url('/docs/next')})")
    assert page.links == [origin.url("/"), origin.url("/docs/next")]
    assert (failed.markdown, failed.links) == ("", [])
