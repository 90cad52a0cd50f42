from html import escape

import ada_url
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mhs.content.base_url import BaseURL
from mhs.content.links import Link, linked_urls, page_links

URL = "http://site.test/a/page?q"


def links_of(html, **options):
    return page_links(html.encode(), "text/html", URL, **options)


@pytest.mark.parametrize(
    "html",
    [
        "<a href=x>",
        "<map><area href=x></map>",
        "<iframe src=x></iframe>",
        "<link rel=next href=x>",
        "<meta http-equiv=refresh content='0; url=x'>",
        "<svg><a xlink:href=x></a></svg>",
    ],
)
def test_links_to_other_pages(html):
    assert links_of(html).links == [Link("http://site.test/a/x", False, False)]


@pytest.mark.parametrize(
    "html",
    [
        "<link rel=StyleSheet href=x>",
        "<link rel='shortcut icon' href=x>",
        "<script src=x></script>",
        "<img src=x>",
        "<picture><source srcset='x 2x'></picture>",
        "<video poster=x></video>",
        "<svg><use href=x /></svg>",
        "<style>@import 'x';</style>",
        "<a style='background: url(x)'>",
        "<img data-src=x>",
        "<source data-srcset='x 2x'>",
        "<img src=data:, data-lazy-src=x data-src='{{url}}'>",
        """<style>a { b: image-set("x" 1x type("image/png"), url("x") 2x) }</style>""",
        """<p style='b: -webkit-image-set("x" 1x)'>""",
        "<template shadowrootmode=open><img src=x></template>",
    ],
)
def test_requisites(html):
    assert links_of(html).links == [Link("http://site.test/a/x", True, False)]


def test_what_is_never_fetched_is_left_out():
    html = """<base href=/b/><link rel=preconnect href=//cdn.test><form action=x></form>
        <a ping=x></a><a href="JavaScript:go()"></a><img src="data:image/png;base64,AA">
        <template><a href="/item/{{id}}" style="b:url(x)"></a><style>@import "x"</style>
        </template>
        <style>@namespace svg url(http://ns.test/); @namespace url("http://ns.test/");</style>"""
    assert links_of(html).links == []


def test_links_are_absolute_in_order_and_each_once():
    html = """<base href="/b/"><a href="z#one"><a href="../é 1"><a href="./z#one"><a href="z#two">
        <img src=i><a href="mailto:me@site.test"><a href="z#one" rel=nofollow>"""
    assert linked_urls(html.encode(), "text/html", URL) == [
        "http://site.test/b/z#one",
        "http://site.test/%C3%A9%201",
        "http://site.test/b/z#two",
        "mailto:me@site.test",
    ]


def test_a_malformed_link_is_kept_apart():
    found = links_of("<a href='http://[oops'><a href=x>")
    assert (len(found.links), found.malformed) == (1, ("http://[oops",))


@given(st.lists(st.sampled_from([*"/\\.?#: \tx%é", "..", "http:", "//h"]), max_size=5).map("".join))
def test_the_shortcuts_agree_with_the_url_parser(reference):
    for page in (URL, "http://site.test/a/other"):  # the second meets what the first has cached
        try:
            expected = ada_url.join_url(page, reference)
        except ValueError:
            expected = ""
        assert BaseURL(page).resolve(reference) == expected


def test_nofollow():
    found = links_of("<a href=x rel='external NoFollow'></a><a href=y></a>")
    assert [link.nofollow for link in found.links] == [True, False]


@pytest.mark.parametrize(
    ("charset", "text", "query"),
    [
        ("shift_jis", "京都", "%8B%9E%93s"),
        ("windows-1252", "é&#x4eac;", "%E9%26%2320140%3B"),
        ("utf-16", "é", "%C3%A9"),
    ],
)
def test_a_query_has_the_charset_of_its_page(charset, text, query):
    html = f'<a href="/&eacute;?a=1&amp;b={text}#&eacute;">'.encode(charset)
    assert linked_urls(html, f"text/html; charset={charset}", URL) == [
        f"http://site.test/%C3%A9?a=1&b={query}#%C3%A9"
    ]


def test_xhtml_closes_its_empty_elements():
    xhtml = b"""<html><head><title/><script src="a.js" title="a>b"/></head><body>&nbsp;<br/>
        <![CDATA[ > <a href="no"> ]]><a href="x"/></body></html>"""
    found = page_links(xhtml, "application/xhtml+xml", URL).links
    assert [link.url for link in found] == ["http://site.test/a/a.js", "http://site.test/a/x"]


def test_anchors_only_when_asked_for():
    html = "<h1 id=top></h1><a name=old></a><input name=field>"
    assert links_of(html, anchors=True).anchors == {"top", "old"}
    assert links_of(html).anchors == frozenset()


def test_a_stylesheet_has_requisites():
    css = b'@import "more.css"; p { background: url(../dot.png) }'
    assert page_links(css, "text/css", URL).links == [
        Link("http://site.test/a/more.css", True, False),
        Link("http://site.test/dot.png", True, False),
    ]


@pytest.mark.parametrize(
    ("css", "names"),
    [
        (r"""a{b:url(x\(1\)) url("y(2)") URL( 'z\'' )}""", ["x(1)", "y(2)", "z'"]),
        ("a{b:\\75rl(\\78 \\e9\\0 ) url('y\\\nz')}", ["x%C3%A9%EF%BF%BD", "yz"]),
        (r"""/* url(no) ' */ a\"{b:"url(no)" my-url(no) url(x)} /* url(no)""", ["x"]),
        ("""a{b:url(n o) url(n(o) url(n"o) url() url("no\n) url(x""", ["x"]),
        ("""@import/**/"x" supports(a:"no"); @namespace url(no); @import url("y");""", ["x", "y"]),
        ("""a{b:image-set("x(1)" type("no"), url(y) 2x) "no"}""", ["x(1)", "y"]),
    ],
)
def test_css_is_read_by_its_tokens(css, names):
    expected = [Link(f"http://site.test/a/{name}", True) for name in names]
    assert page_links(css.encode(), "text/css", URL).links == expected
    assert links_of(f"<style>{css}</style>").links == expected
    assert links_of(f'<p style="{escape(css)}">').links == expected


def test_the_type_decides_and_the_body_only_without_one():
    html = b"<!DOCTYPE html><a href=x>"
    assert linked_urls(html, "text/plain", URL) == []
    assert linked_urls(html, "", URL) == ["http://site.test/a/x"]
