import pytest

from mhs.content.markdown import MarkdownOptions, page_markdown

PROSE = (
    "The river rose by two metres in the night, and by morning the lower town stood in water. "
    "Engineers had warned of the weak dam for years, but the council put off its repair. "
)
MENU = "".join(f"<li><a href=/s{n}>Section {n}</a>" for n in range(12))
TEASERS = "".join(f"<li class=teaser><a href=/r{n}>Another story, number {n}</a>" for n in range(6))
SURROUNDINGS = "Section 3", "cookies", "Another story", "newsletter", "rights reserved"


def in_a_site(content):
    return (
        "<title>The flood | Gazette</title>"
        "<div class=cookie-banner><p>We use cookies to improve your experience.</p></div>"
        f"<header class=site-header><nav class=menu><ul>{MENU}</ul></nav></header>"
        f"<div class=page><div class=content>{content}</div>"
        f"<aside class=sidebar><h3>Related posts</h3><ul class=related>{TEASERS}</ul>"
        "<div class=newsletter><a href=/n>Subscribe to our newsletter</a></div></aside></div>"
        "<footer class=site-footer><p>© Gazette. All rights reserved.</p></footer>"
    )


def markdown(html, **options):
    content_type = "text/html; charset=utf-8"
    page = page_markdown(html.encode(), content_type, "http://a.test/", MarkdownOptions(**options))
    return page.markdown


def paragraphs(count):
    return "".join(f"<p>{number}: {PROSE}</p>" for number in range(count))


CONTENTS = {
    "short article": f"<h1>The flood</h1>{paragraphs(2)}",
    "article": (
        f"<h1>The flood</h1>{paragraphs(5)}<p>Don't.</p><h2>Share</h2><pre>ls</pre>"
        "<p><img src=map.png alt=Map></p><table><tr><th>Day<th>Level<tr><td>1<td>2</table>"
        f"{paragraphs(5)}<h2>See also</h2><ul><li><a href=/dam>Dams</a><li><a href=/r>Rain</a></ul>"
    ),
    "article in another script": "<h1>洪水</h1>"
    + "".join(
        f"<p>{n}{'河水在夜里上涨了两米。到了早上下城区已经泡在水里。' * 6}</p>" for n in range(12)
    ),
    "forum": "<h1>The flood</h1>"
    + "".join(
        f"<div class=post><div class=post-body><p>{text}</p></div></div>"
        for text in [*(f"{n}: {PROSE * 2}" for n in range(5)), "Thanks!", PROSE, "No."]
    ),
    "product": (
        f"<h1>Flood pump</h1><div class=price>$129.00</div><div class=description>{paragraphs(7)}"
        "</div><table class=specs><tr><th>Weight<td>4 kg<tr><th>Power<td>400 W</table>"
    ),
    "listing": "<h1>The flood</h1>"
    + "".join(
        f"<div class=card><h2><a href=/p{n}>Report {n} on the flood</a></h2><p>{n}: {PROSE}</div>"
        for n in range(12)
    ),
    "index of links": "<h1>Archive</h1><p>All our reports on the flood, by date.</p><ul>"
    + "".join(f"<li><a href=/p{n}>Report {n} on the flood</a>" for n in range(90))
    + "</ul>",
}


@pytest.mark.parametrize("name", CONTENTS)
def test_the_content_is_whole_and_its_surroundings_are_gone(name):
    html = in_a_site(CONTENTS[name])
    assert markdown(html) == markdown(CONTENTS[name], whole=True)
    assert all(words in markdown(html, whole=True) for words in SURROUNDINGS)


@pytest.mark.parametrize(
    "html",
    [
        "<h1>Hello</h1><p>One.</p><p>Two, with <a href=/x>a link</a>.</p>",
        f"<ul>{MENU}</ul>",
        f"<h1>Index</h1><nav><ul>{MENU}</ul></nav>",
        "<div class=a>Privacy policy</div><div class=b>Log in</div>",
        "<h1>Index of /</h1><hr><pre>"
        + "".join(f"<a href=f{n}>file{n}</a> 2020-01-01 4K\n" for n in range(200))
        + "</pre><hr><address>Server at port 80</address>",
        "<h1>Index of /</h1><table><tr><th>Name<th>Size"
        + "".join(f"<tr><td><a href=f{n}>file{n}</a><td>4K" for n in range(200)),
        f"<h1>Notes</h1>{paragraphs(12)}<hr><div><a href=/>Home</a></div><p>© Me",
    ],
    ids=range(7),
)
def test_a_small_or_plain_page_is_whole(html):
    assert markdown(html) == markdown(html, whole=True) != ""


def test_a_generators_own_mark_is_believed():
    menus = f"<div class=md-sidebar><nav><ul>{MENU}</ul></nav></div>" * 4
    article = "<article class=md-content__inner><h1>Tea</h1><a href=/x>Log in</a></article>"
    assert markdown(f"<main>{menus}{article}</main>", links=False) == "# Tea\n\nLog in"


def test_a_page_that_hides_until_it_has_loaded_is_read():
    html = f"<div style=display:none><h1>The flood</h1>{paragraphs(4)}<p hidden>Secret</div>"
    assert PROSE.strip() in markdown(html)
    assert "Secret" not in markdown(html)
    assert markdown(f"<h1>Tea</h1>{html}") == "# Tea"
