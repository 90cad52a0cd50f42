import sys

import pytest

import mhs
from benchmarks.survival import KINDS, count_survivors
from mhs.content.markdown import page_markdown, page_source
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
    pdf = make_pdf("First page", "Second page")
    assert page_markdown(pdf, content_type, URL) == ("A paper", "First page\n\nSecond page")


def test_a_pdf_without_text_says_why(monkeypatch):
    def read(body):
        return page_markdown(body, "application/pdf", URL).markdown

    assert read(b"%PDF-1.4 junk").startswith("[application/pdf, 13 bytes. It can't be read")
    assert "may be a scan" in read(make_pdf(""))
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    assert "pip install pypdfium2" in read(make_pdf("text"))


def test_a_result_has_markdown_and_links_from_its_final_url(origin):
    html = "<nav><a href=/>home</a></nav><img src=i alt=''><h1><a href=next>On</a></h1>"
    url = origin.page("/docs/page", html, headers={"Content-Type": "text/html"})
    with mhs.embedded() as client:
        page, failed = client.fetch(origin.url("/redirect", to=url)), client.fetch("no url")
    assert page.markdown.endswith(f"# [On]({origin.url('/docs/next')})")
    assert page.links == [origin.url("/"), origin.url("/docs/next")]
    assert (failed.markdown, failed.links) == ("", [])
