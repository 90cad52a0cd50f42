"""A crawl and a check ask for a page, and read it, as a browser and a search engine do."""

import pytest

from mhs.http.referrer import referer_for
from tests.bulk.conftest import html, redirect, run_here, serve, targets


def test_a_page_is_asked_for_as_html_and_an_image_with_its_referer(crawl, origin):
    start = html(origin, "/site/", "picky", body="<img src=moved.png>")
    redirect(origin, "/site/moved.png", "/site/a.png")
    origin.route(
        "/site/picky", lambda x: x.reply(200 if "html" in x.headers.get("accept") else 404)
    )
    origin.route(
        "/site/a.png", lambda x: x.reply(200 if x.headers.get("referer") == start else 403)
    )
    crawl.here(start)
    assert run_here("check", start)[0] == 0
    assert [x.headers.get("referer") for x in origin.requests if x.target == "/site/"] == [
        None,
        None,
    ]


def test_the_users_own_headers_win(crawl, origin):
    html(origin, "/a")
    crawl.here(html(origin, "/", "a"), "-H", "accept: x/y", "-H", "Referer: http://mine.test/")
    asked = origin.requests[-1].headers
    assert (asked["accept"], asked["referer"]) == ("x/y", "http://mine.test/")


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        ("<a href=a rel=noreferrer>", {}),
        ("<meta name=referrer content=no-referrer><a href=a>", {}),
        ("<a href=a>", {"Referrer-Policy": "origin, no-referrer, unknown"}),
    ],
)
def test_a_page_can_withhold_its_referer(crawl, origin, body, headers):
    html(origin, "/a")
    crawl.here(html(origin, "/", body=body, headers=headers))
    assert (origin.requests[-1].target, origin.requests[-1].headers.get("referer")) == ("/a", None)


@pytest.mark.parametrize(
    ("target", "referer"),
    [
        ("https://a.test/x", "https://a.test/page?secret"),
        ("https://a.test:444/x", "https://a.test/"),
        ("https://b.test/x", "https://a.test/"),
        ("http://a.test/x", None),
    ],
)
def test_other_origins_learn_only_the_origin(target, referer):
    assert referer_for("https://a.test/page?secret", target) == referer


@pytest.mark.parametrize(
    ("meta", "header", "is_followed"),
    [
        ("name=robots content='follow, max-image-preview: none'", "", True),
        ("name=robots content='noindex,NOFOLLOW'", "", False),
        ("name=robots content='noindex nofollow'", "", False),
        ("name=ROBOTS content=none", "", False),
        ("name=otherbot content=none", "", True),
        ("name=mhs content=nofollow", "", False),
        ("", "otherbot: nofollow", True),
        ("", "otherbot: noindex, nofollow", True),
        ("", "otherbot: noindex, MHS: nofollow", False),
        ("", "unavailable_after: Fri, 25 Jun 2010 15:00:00 PST, nofollow", False),
    ],
)
def test_robots_directives(crawl, origin, meta, header, is_followed):
    html(origin, "/a")
    crawl.here(html(origin, "/", "a", body=f"<meta {meta}>", headers={"X-Robots-Tag": header}))
    assert ("/a" in targets(origin)) == is_followed


def test_a_refresh_header_is_a_link(crawl, origin):
    html(origin, "/a")
    crawl.here(serve(origin, "/", "moved", "text/plain", {"Refresh": "0; url=/a"}))
    assert targets(origin) == ["/", "/a"]
