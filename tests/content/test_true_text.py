"""A reader never gets a number, a word or a claim that the page doesn't show."""

import pytest

from mhs.content.markdown import MarkdownOptions, page_markdown

URL = "http://site.test/a/page"
FRACTION = "<mfrac><mn>3</mn><mn>4</mn></mfrac>"
TEX = r"\frac{3}{4}"
ANNOTATED = (
    f"<math><semantics>{FRACTION}"
    f"<annotation encoding=application/x-tex>{TEX}</annotation></semantics></math>"
)


def markdown(html, links=True):
    options = MarkdownOptions(whole=True, links=links)
    return page_markdown(html.encode(), "text/html; charset=utf-8", URL, options).markdown


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("2<sup>12</sup> bytes of H<sub>2</sub>O", "2^12^ bytes of H~2~O"),
        ("in 1999<sup><a href=#n>1</a></sup>", "in 1999^1^"),
        ("in 1999<a class=footnote-ref href=#n>1</a>", "in 1999^1^"),
        ("10<span style='vertical-align: super'>6</span>", "10^6^"),
        ("<code>2<sup>n+1</sup></code>", "`2^(n+1)`"),
        ("<pre>x<sub>1</sub></pre>", "```\nx_(1)\n```"),
        ("<select><option>10<option>25</select>rows", "10, 25 rows"),
        ("<ruby>漢<rp>(</rp><rt>kan</rt><rp>)</rp></ruby>字", "漢(kan)字"),
        ("<label>Python</label><label>Shell</label>", "Python Shell"),
        ("<button>1</button><button>2</button>", "1 2"),
        ("<a href=/1>1</a><a href=/2>2</a>", "1 2"),
        ("<div><span class=old>10</span><span class=new>8</span></div>", "10 8"),
        ("<p style=display:flex><i>1</i>2</p>", "*1* 2"),
        ("1<span style='display: block'>2</span>", "1 2"),
        ("<center>1</center><center>2</center>", "1\n\n2"),
        ("1<form>2</form><fieldset>3</fieldset>4<marquee>5</marquee>", "1\n\n2\n\n3\n\n4 5"),
        ("10<font style='vertical-align: super'>6</font>", "10^6^"),
        ("<p>$19<small>99</small> H<small>TML</small>", "$19 99 HTML"),
        ("<p>$19<span style='vertical-align: top'>99</span>", "$19 99"),
        ("<svg><text>1</text><text>2</text></svg>", "1 2"),
        ("<p><span class=a>20</span><span class=b>24</span>", "2024"),
        ("<div><span class=initial>O</span><span>nce</span></div>", "Once"),
    ],
)
def test_what_is_apart_stays_apart(html, expected):
    assert markdown(html, links=False) == expected


@pytest.mark.parametrize(
    "html",
    [
        f"<math>{FRACTION}</math>",
        ANNOTATED,
        f"<span class=katex><span class=katex-mathml>{ANNOTATED}</span>"
        "<span class=katex-html aria-hidden=true>43</span></span>",
        f"<mjx-container><svg><text>34</text></svg><mjx-assistive-mml><math>{FRACTION}</math>"
        "</mjx-assistive-mml></mjx-container>",
        "<span class=MathJax_Preview>3/4</span><span class=MathJax>34</span>"
        f"<script type=math/tex>{TEX}</script>",
        "<span class=mwe-math-element><span style='display: none'>"
        rf"<math alttext='{{\displaystyle {TEX}}}'>{FRACTION}</math></span>"
        f"<img src=f.svg alt='{TEX}'></span>",
        rf"<span class='math notranslate'>\({TEX}\)</span>",
        f"<img class=math src=f.png alt='{TEX}'>",
    ],
)
def test_a_formula_comes_once(html):
    assert markdown(f"<p>Take {html} of it") == f"Take ${TEX}$ of it"


def test_a_formula_is_not_markup():
    html = "<table><tr><td><math alttext='|x| <b> [a](b)'></math><td>1</table>"
    assert markdown(html).startswith(r"| $\vert x\vert < b> [a] (b)$ | 1 |")
    assert markdown("<math display=block><msup><mi>x</mi><mn>2</mn></msup></math>") == "$$x^{2}$$"


@pytest.mark.parametrize(
    "html",
    [
        "<p hidden>no</p>",
        "<p style='color: rgba(0, 0, 0, 0)'>no</p>",
        "<p style='color:#ffffff00'>no</p>",
        "<svg><text display=none>no</text></svg>",
        "<p style='color: red; DISPLAY : none !important'>no</p>",
        "<p style='visibility:hidden'><b>no</b><img src=i></p>",
        "<p style='font-size:0px'>no</p>",
        "<p style='color:transparent'>no</p>",
        "<p style='opacity:0'>no</p>",
        "<p style='position:absolute;left:-9999px'>no</p>",
        "<p style='height:0;overflow:hidden'>no</p>",
        "<style>.a, #b { display: none }</style><p class=a>no<p id=b>no</p>",
        "<dialog>no</dialog>",
        "<template>no</template><!-- no -->",
        "<video>no</video><svg><desc>no</desc></svg>",
        "<noscript>Please enable JavaScript.</noscript>",
        "<math hidden><mn>1</mn></math>",
        "\U000e006e\U000e006f&#xe006e;\x1b\u200b\u202e\ufe01\ufe02",
    ],
)
def test_hidden_text_is_left_out(html):
    assert markdown(f"<p>yes</p>{html}") == "yes"


@pytest.mark.parametrize(
    "html",
    [
        "<div role=tabpanel hidden>yes</div>",
        "<button aria-controls=p></button><div id=p style=display:none>yes</div>",
        "<style>.tab-pane { display: none }</style><div class=tab-pane>yes</div>",
        "<details>yes</details>",
        "<dialog open>yes</dialog>",
        "<p hidden=until-found>yes</p>",
        "<p style='color: rgb(0, 0, 0)'>yes</p>",
        "<p style='color: rgba(0, 0, 0, 0.5)'>yes</p>",
        "<p style='font-size:0'>no <span style='font-size:1em'>yes</span></p>",
        "<p style='visibility:hidden'>no <span style='visibility:visible'>yes</span></p>",
        "<p style='font-size:0.8em; border:none; overflow:hidden'>yes</p>",
        "<p style='opacity:0; transform:translateY(20px)'>yes</p>",
        "<style>@media print { .a { display: none } }</style><p class=a>yes",
        "<style>.a{display:none} @media (min-width:9em){.a{display:block}}</style><p class=a>yes",
        "<body style=display:none>yes",
        "<noscript><p>yes</p></noscript>",
    ],
)
def test_what_is_shown_or_opens_on_a_click_stays(html):
    assert markdown(html) == "yes"


def test_invisible_characters_are_gone_everywhere_but_joiners_and_flags_stay():
    page = page_markdown(b"<title>a\x1bb</title><img src=/i alt='c&#xe0041;d'>", "text/html", URL)
    assert page[:2] == ("ab", "![cd](http://site.test/i)")
    assert page_markdown("a\x1b\U000e0041b".encode(), "text/markdown", URL).markdown == "ab"
    assert markdown("\u200b# no heading") == r"\# no heading"
    scotland = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
    needed = f"می\u200cرود 👩\u200d🔬 ❤\ufe0f {scotland}"
    assert markdown(needed) == needed


@pytest.mark.parametrize(
    "html",
    [
        "<main><!--$?--><template id=B:0></template><p>Loading…</p><!--/$--><p>two</main>"
        "<div hidden id=S:0><p>one</div>",
        "<main><!--$?--><template id=B:0></template>Loading…<!--/$--></main>"
        "<div hidden id=S:0><p>one</p><template id=P:1></template></div>"
        "<div hidden id=S:1><p>two</div>",
        "<main>Loading…</main><div hidden id=S:0><p>one<p>two</div>",
        "<div><template shadowrootmode=open><p><slot name=a>none</slot><p><slot></slot></template>"
        "two<span slot=a>one</span></div>",
    ],
)
def test_parts_that_are_sent_out_of_place(html):
    page = page_markdown(f"{html}<script>go()</script>".encode(), "text/html", URL)
    assert (page.markdown, page.needs_javascript) == ("one\n\ntwo", False)


@pytest.mark.parametrize(
    "html",
    [
        "<div class='highlight-python3'><div class=highlight><pre>"
        "<span class=linenos>1</span>x = 1\n<span class=linenos>2</span>y = 2</pre></div></div>",
        "<div class='language-python'><table><tr><td class=linenos><pre>1\n2</pre>"
        "<td><div><pre>x = 1\ny = 2</pre></div></table></div>",
        "<pre data-lang=python><i>1</i>x = 1\n<i>2</i>y = 2<button>Copy</button></pre>",
        "<pre class=line-numbers><code class='hljs lang-python'>"
        "<span class=line>x = 1</span><span class=line>y = 2</span></code></pre>",
    ],
)
def test_code_has_its_language_and_no_line_numbers(html):
    assert markdown(html) == "```python\nx = 1\ny = 2\n```"


def test_numbers_that_are_code_stay():
    assert markdown("<pre><i>1</i>,a\n<i>2</i>,b</pre>") == "```\n1,a\n2,b\n```"


def test_emphasis_is_never_raw_html():
    html = "<p><em>a_b</em> <b>won’t</b> <b>(x)</b>y <code>&lt;em></code> &lt;em>&nbsp;"
    assert markdown(html) == r"*a\_b* **won’t** (x)y `<em>` \<em>"


def test_sphinx():
    html = (
        "<h1>Title<a class=headerlink href=#t>¶</a></h1><dl><dt class='sig py'>f(<em>*a_b</em>)"
        "<a class=headerlink href=#f>¶</a><dd>Does it.</dl>"
    )
    assert markdown(html) == "# Title\n\n`f(*a_b)`\n\nDoes it."


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("<tr><th colspan=2 onclick=x>a<!-- c --><tr><td>1<td>2", ["a | a", "1 | 2"]),
        ("<tr><th>a<th>b<tr><td rowspan=2>1<td>2<tr><td>3", ["a | b", "1 | 2", "1 | 3"]),
        ("<tr><th>a<th>b<tr><td colspan=99>part<tr><td>1", ["a | b", "part | ", "1 | "]),
        (f"<tr><td rowspan=0>{'x' * 99}<td>1<tr><td>2", [f"{'x' * 99} | 1", "↑ | 2"]),
        ("<tfoot><tr><td>sum<td>3<tbody><tr><td>a<br>b<td>1<p>2", ["a b | 1 2", "sum | 3"]),
    ],
)
def test_a_table_is_a_grid(rows, expected):
    lines = markdown(f"<table>{rows}</table>").split("\n")
    assert lines.pop(1) == "| --- | --- |"
    assert lines == [f"| {row} |" for row in expected]


def test_a_table_that_is_mostly_spans_becomes_plain_rows():
    assert markdown("<table><tr><td colspan=999>1<td>2<tr><td>3</table>") == "1 | 2\n\n3"


@pytest.mark.parametrize(
    "html",
    [
        "<img alt=t srcset='s.png 1x, /l,1.png 2x'>",
        "<img alt=t src='data:,' data-srcset='/l,1.png 900w,s.png 90w'>",
        "<picture><source srcset='/l,1.png'><img alt=t></picture>",
        "<img alt=t data-src='/l,1.png'><noscript><img alt=t src='/l,1.png'></noscript>",
    ],
)
def test_an_image_keeps_its_url(html):
    assert markdown(html) == "![t](http://site.test/l,1.png)"
    assert markdown(html, links=False) == ""


@pytest.mark.parametrize(
    ("html", "target"),
    [
        ("<meta http-equiv=refresh content='0; url=new#x'>Redirecting…", "/a/new#x"),
        ("<meta http-equiv=Refresh content=\"5;URL='/new'\"><script>go()</script>", "/new"),
        (
            "<noscript><meta http-equiv=refresh content='0; url=/new'></noscript>"
            "<script>location.replace('/new')</script>",
            "/new",
        ),
        ("<noscript><meta http-equiv=refresh content='0; url=/nojs'></noscript>Text", None),
        ("<meta http-equiv=refresh content=5>Scores", None),
        ("<meta http-equiv=refresh content='900; url=/logout'>Account", None),
        ("<meta http-equiv=refresh content='0; url=file:///x'>", None),
        (f"<meta http-equiv=refresh content='9; url=/next'>{'A whole article. ' * 50}", None),
    ],
)
def test_a_page_that_only_refreshes_says_where_to(html, target):
    page = page_markdown(html.encode(), "text/html", URL)
    assert page.refresh_url == (f"http://site.test{target}" if target else "")
    assert not page.needs_javascript


@pytest.mark.parametrize(
    ("html", "is_shell"),
    [
        ("<div id=root></div>", True),
        ("<div></div>", True),
        (
            "<noscript>You need to enable JavaScript to run this app.</noscript><div id=x></div>",
            True,
        ),
        ("<app-root>Loading...</app-root>", True),
        ("<nav><a href=/>Home</a></nav><div id=app></div><footer>© Us</footer>", True),
        ("<p>This site requires JavaScript.</p>", True),
        ("<p>OK</p>", False),
        ("<div id=root><p>Loading docks are closed.</p></div>", False),
        ("<h1>Chat</h1><p>We open at nine.</p><div id=app></div>", False),
        ("<img src=comic.png>", False),
        (f"<div id=app></div><noscript>{'A post of a forum. ' * 30}</noscript>", False),
    ],
)
def test_an_empty_shell_needs_javascript(html, is_shell):
    with_script = f"{html}<script src=app.js></script>"
    assert page_markdown(with_script.encode(), "text/html", URL).needs_javascript == is_shell
    assert not page_markdown(html.encode(), "text/html", URL).needs_javascript


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<span style='text-decoration: red line-through'>$10</span> $5", "~~$10~~ $5"),
        ("<s><span style='text-decoration:line-through'>$10</span></s> $5", "~~$10~~ $5"),
        ("<span style='--text-decoration:line-through'>$10</span>", "$10"),
    ],
)
def test_struck_text_is_marked(html, expected):
    assert markdown(html) == expected


def test_items_have_the_numbers_that_the_page_shows():
    assert markdown("<ol reversed><li>c<li hidden>x<li>b<li>a</ol>") == "3. c\n2. b\n1. a"
    assert markdown("<ol reversed start=9><li>c<li value=5>b<li>a</ol>") == "9. c\n5. b\n4. a"
    html = b"<ol><li>a<li>b<li id=c>c</ol>"
    assert page_markdown(html, "text/html", URL, MarkdownOptions(select="#c")).markdown == "3. c"


@pytest.mark.parametrize(
    ("cell", "row"),
    [
        ("<td style=opacity:0>", "| 1 |  | 3 |"),
        ("<td class=invisible>", "| 1 |  | 3 |"),
        ("<td class=gone>", "| 1 | 3 |  |"),
        ("<td hidden>", "| 1 | 3 |  |"),
    ],
)
def test_a_value_stays_under_the_header_that_the_page_shows(cell, row):
    style = "<style>.invisible { visibility: hidden } .gone { display: none }</style>"
    table = f"<table><tr><td>1{cell}2<td>3<thead><tr><th>a<th>b<th>c</table>"
    assert markdown(style + table) == f"| a | b | c |\n| --- | --- | --- |\n{row}"


@pytest.mark.parametrize(
    ("attributes", "first", "second"),
    [
        ("type=a", "a", "b"),
        ("type=A start=26", "Z", "AA"),
        ("type=i start=1948", "mcmxlviii", "mcmxlix"),
        ("type=a style='list-style-type: upper-roman' start=3", "III", "IV"),
    ],
)
def test_items_keep_their_letters(attributes, first, second):
    html = f"<ol {attributes}><li>one<li> <!-- note --><p>two</p></ol>"
    assert markdown(html).split() == ["-", f"{first}.", "one", "-", f"{second}.", "two"]
