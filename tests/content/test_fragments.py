import pytest

from mhs.content.markdown import page_markdown
from tests.support.nginx import real_site

URL = "http://site.test/page"
PAGE = """<main><h1 id=top>Top</h1><p>1. Intro
<section id=one><span id=old></span><h2>One</h2><p>a</p><h3 id=é>Deep</h3><pre id=code>

x
<b id=line>y</b>
</pre></section>
<div id=box><h2><a id=user-content-two class=anchor href=#two></a>Two</h2></div>
<dl><dt id=f>f()<dt id=g>g()<dd>Does it.<dd>Well.<dt id=h>h()<dd>Other.</dl>
<a name=three></a><h2>Three</h2><ol><li id=fn1>Note.<li><a name=fn2></a>Next.</ol>
<a name=rest></a><p>b<p><img id=picture src=/i alt=i></main><nav id=menu>Menu</nav>"""
DEEP = "### Deep\n\n```\n\nx\ny\n```"
TWO = "## Two\n\nf()\n\ng()\n\nDoes it.\n\nWell.\n\nh()\n\nOther."
REST = "b\n\n![i](http://site.test/i)"


def part(page, fragment):
    span = page.span_of(fragment)
    return span and page.markdown[span.start : span.end]


@pytest.mark.parametrize(
    ("fragment", "expected"),
    [
        ("one", f"## One\n\na\n\n{DEEP}"),
        ("old", f"## One\n\na\n\n{DEEP}"),
        ("%C3%A9", DEEP),
        ("code", "```\n\nx\ny\n```"),
        ("line", "```\n\nx\ny\n```"),
        ("two", TWO),
        ("box", TWO),
        ("f", "f()\n\ng()\n\nDoes it.\n\nWell."),
        ("h", "h()\n\nOther."),
        ("three", f"## Three\n\n1. Note.\n2. Next.\n\n{REST}"),
        ("fn1", "1. Note."),
        ("fn2", "2. Next."),
        ("rest", REST),
        ("picture", "![i](http://site.test/i)"),
        ("menu", None),
        ("unknown", None),
    ],
)
def test_a_fragment_gives_its_part(fragment, expected):
    page = page_markdown(PAGE.encode(), "text/html", URL, anchors=True)
    assert page.markdown == page_markdown(PAGE.encode(), "text/html", URL).markdown
    assert part(page, "top") == page.markdown
    assert part(page, fragment) == expected


def test_a_definition_in_pythons_manual():
    html = (real_site() / "library/re.html").read_bytes()
    page = page_markdown(html, "text/html", URL, anchors=True)
    definition = part(page, "re.purge")
    assert definition == "`re.purge()`\n\nClear the regular expression cache."
    section = part(page, "writing-a-tokenizer")
    assert section.startswith("### Writing a Tokenizer\n")
    assert "```python\n" in section


def test_the_headings_of_a_markdown_text():
    text = "# A\n\n## It's `b`\n\n```\n# no\n```\n\n## C {#own}\n\nc\n\n# A\n"
    page = page_markdown(text.encode(), "text/markdown", URL, anchors=True)
    assert part(page, "its-b") == "## It's `b`\n\n```\n# no\n```"
    assert part(page, "own") == "## C {#own}\n\nc"
    assert (part(page, "a-1"), part(page, "no")) == ("# A", None)
