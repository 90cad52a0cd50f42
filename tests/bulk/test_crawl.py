"""`mhs crawl`: what it fetches, what it leaves out, and how it goes on after a stop."""

import gzip
import json
import sqlite3
import zlib
from contextlib import closing

import pytest

from mhs.bulk.sources.crawl import bounds
from tests.bulk.conftest import html, redirect, serve, targets
from tests.support.helpers import wait_for


def places(crawl, origin):
    """Each line's depth and referrer, by path."""
    base = origin.url("")
    return {
        url.removeprefix(base): (line["depth"], (line["referrer"] or "").removeprefix(base))
        for url, line in crawl.manifest.items()
    }


def endless(origin, path, links):
    """Pages whose links are `links(exchange)`."""

    def answer(exchange):
        body = "".join(f'<a href="{link}">next</a>' for link in links(exchange))
        exchange.reply(200, body, {"Content-Type": "text/html"})

    return origin.route(path, answer)


def test_it_keeps_to_the_folder_and_takes_what_pages_need(crawl, make_origin, where):
    origin, other = make_origin(), make_origin("127.0.0.2")
    needs = (
        f'<link rel=stylesheet href=/s/a.css><img src="{other.url()}"><script src=/s/a.js></script>'
    )
    links = "a.html#x", "./a.html", "/docs-old/b.html", "../top.html", other.url(), "mailto:a@b"
    start = html(origin, "/docs/", *links, "sub/based.html", body=needs)
    html(origin, "/docs/a.html", "/docs/", body="<img src=/s/lost.png>" + " " * 400_000)
    html(origin, "/docs/sub/based.html", "c.txt", body="<base href=/docs/elsewhere/>")
    serve(origin, "/docs/elsewhere/c.txt", '<a href="not-a-link.html">', "text/plain")
    serve(origin, "/s/a.css", "@import 'b.css';", "text/css")
    serve(origin, "/s/b.css", "p { background: url(p.png) }", "text/css")
    serve(origin, "/s/a.js", "1", "text/javascript")
    serve(origin, "/s/p.png", "png", "image/png")
    html(origin, "/s/lost.png", "/docs/from-an-error-page.html", body="<img src=s/lost.png>")
    assert crawl.here(start, *where) == ""
    assert places(crawl, origin) == {
        "/docs/": (0, ""),
        "/docs/a.html": (1, "/docs/"),
        "/docs/sub/based.html": (1, "/docs/"),
        "/docs/elsewhere/c.txt": (2, "/docs/sub/based.html"),
        "/s/a.css": (1, "/docs/"),
        "/s/a.js": (1, "/docs/"),
        "/s/b.css": (2, "/s/a.css"),
        "/s/p.png": (3, "/s/b.css"),
        "/s/lost.png": (2, "/docs/a.html"),
    }
    assert targets(origin) == sorted(places(crawl, origin)) and not other.requests
    assert crawl.bodies[origin.url("/s/p.png")] == b"png"

    crawl.here(start, *where)
    assert targets(origin) == []


def test_a_redirects_target_is_fetched_once_and_only_within_the_scope(crawl, origin):
    start = redirect(origin, "/docs", "/docs/")
    html(origin, "/docs/", "old", "older", "new/", "away", "/top.html", "/docs")
    redirect(origin, "/docs/old", "new/")
    redirect(origin, "/docs/older", "/docs/old")
    redirect(origin, "/docs/away", "/top.html#part")
    page = html(origin, "/docs/new/", body="new")
    crawl.here(start)
    assert targets(origin) == [
        "/docs",
        *(f"/docs/{x}" for x in ("", "away", "new/", "old", "older")),
    ]
    assert crawl.body(page) == b"new"
    line = crawl.manifest[origin.url("/docs/away")]
    assert (line["status"], line["path"]) == (301, None)
    assert line["location"] == origin.url("/top.html#part")
    crawl.here(start)
    assert targets(origin) == []


def test_a_loop_of_redirects_gets_its_cookies_or_fails(crawl, origin):
    def wants_cookie(exchange):
        if "cookie" in exchange.headers:
            return exchange.reply(200, "in")
        return exchange.reply(302, "", {"Location": "/door", "Set-Cookie": "a=1"})

    door = origin.route("/door", wants_cookie)
    origin.route("/on/*", lambda x: x.reply(302, "", {"Location": x.path + "n"}))
    redirect(origin, "/ping", "/pong")
    redirect(origin, "/pong", "/ping")
    crawl.here(html(origin, "/", "door", "ping", "on/"), status=1)
    assert crawl.body(door) == b"in"
    errors = [line["error"] for line in crawl.manifest.values() if line["error"]]
    assert errors == ["too_many_redirects"] * 2


def test_a_start_url_may_move_but_its_secrets_stay(crawl, make_origin):
    old, new = make_origin(), make_origin("127.0.0.2")
    start = redirect(old, "/", html(new, "/", "a.html"))
    html(new, "/a.html")
    crawl.here(start, "--sitemaps", "-H", "X-Key: secret", "-H", "Accept-Language: fi")
    assert old.requests[-1].headers["x-key"] == "secret"
    assert not any("x-key" in x.headers for x in new.requests)
    assert new.requests[-1].headers["accept-language"] == "fi"
    assert targets(new) == ["/", "/a.html", "/sitemap.xml"]


def test_a_refresh_goes_past_a_redirect_that_fails(crawl, origin):
    target = html(origin, "/docs/", body="old")
    start = redirect(origin, "/docs", target)
    crawl.here(start)
    html(origin, "/docs/", body="new")
    origin.page("/docs", "", 503)
    crawl.here(start, "--refresh", "--retries=0", status=1)
    assert crawl.body(target) == b"new"
    assert crawl.manifest[start]["refresh_failure"]["status"] == 503


def test_a_redirect_gives_its_turn_to_a_page_that_had_none(crawl, origin):
    last = html(origin, "/z")
    crawl.here(html(origin, "/", redirect(origin, "/a", last), last), "--max-pages=2")
    assert last in crawl.manifest


def test_a_start_urls_login_serves_its_origin(crawl, origin):
    private = origin.url("/basic/ada/secret")
    crawl.here(html(origin, "/", private).replace("//", "//ada:secret@"))
    assert crawl.body(private) == b"welcome"


@pytest.mark.parametrize("ignored", [False, True])
def test_robots_txt_and_nofollow(crawl, origin, ignored):
    origin.page("/robots.txt", "User-agent: *\nDisallow: /private")
    start = html(origin, "/", "private", "meta", "header", body="<a rel=nofollow href=a>a</a>")
    html(origin, "/meta", "b", body="<meta name=robots content=nofollow><img src=i>")
    html(origin, "/header", "c", headers={"X-Robots-Tag": "noindex, nofollow"})
    shy = [html(origin, path) and path for path in ("/private", "/a", "/b", "/c")]
    html(origin, "/i")
    said = crawl.here(start, *["--ignore-robots"] * ignored)
    assert targets(origin) == sorted(["/", "/meta", "/header", "/i", *shy * ignored])
    if not ignored:
        assert crawl.manifest[origin.url("/private")]["error"] == "robots"
        assert "robots.txt forbids them: 1" in said
        crawl.here(origin.url("/private"), status=1)


def test_include_and_exclude(crawl, make_origin):
    origin, named, other = (make_origin(f"127.0.0.{number}") for number in (1, 2, 3))
    elsewhere = [html(each, "/blog/x.html") for each in (named, other)]
    start = html(origin, "/docs/", "a.pdf", "/blog/b.html", "/shop/c.html", *elsewhere)
    html(origin, "/blog/b.html")
    crawl.here(start, "--include=/blog/", "--include", named.url("/"), r"--exclude=\.pdf$")
    assert list(map(targets, (origin, named, other))) == [
        ["/blog/b.html", "/docs/"],
        ["/blog/x.html"],
        [],
    ]
    assert "regular expression" in crawl.here(start, "--exclude=*.pdf", status=2)
    assert "must start with http" in crawl.here("example.org", status=2)


def test_depth_is_that_of_the_shortest_way_and_can_be_raised_later(crawl, origin):
    start = html(origin, "/", "quick1", "slow?delay=0.2")
    html(origin, "/quick1", "quick2")
    html(origin, "/quick2", "meeting")
    html(origin, "/slow", "meeting")
    html(origin, "/meeting", "deep")
    html(origin, "/deep", "deeper", body="<img src=/text>")
    html(origin, "/deeper")
    assert "beyond --depth 3: 1" in crawl.here(start, "--depth=3")
    assert places(crawl, origin)["/deep"] == (3, "/meeting")
    assert "/text" in targets(origin)
    crawl.here(start, "--depth=4")
    assert targets(origin) == ["/deeper"]


def test_max_pages_takes_the_same_pages_each_time(crawl, origin):
    start = endless(origin, "/t*", lambda exchange: [exchange.path + x for x in "cba"])
    crawl.here(start, "--max-pages=6")
    assert targets(origin) == ["/t", "/ta", "/taa", "/tab", "/tb", "/tc"]
    assert "beyond --max-pages 6" in crawl.here(start, "--max-pages=6")
    assert targets(origin) == []


@pytest.mark.parametrize(
    ("links", "pages", "reason"),
    [
        (lambda x: [f"/c/{int(x.path[3:] or 0) + 1}"], 101, "beyond --depth 100"),
        (lambda x: ["again/"], 5, "one name more than 4 times"),
        (lambda x: [x.path + "x" * 500], 5, "longer than"),
        (lambda x: [f"?s={x.query.get('s', '')}{n}" for n in "ab"], 31, "30 queries"),
    ],
)
def test_an_endless_site_ends(crawl, origin, monkeypatch, links, pages, reason):
    monkeypatch.setattr(bounds, "MAX_QUERIES", 30)
    assert reason in crawl.here(endless(origin, "/c/*", links))
    assert len(targets(origin)) == pages


def test_a_site_that_answers_for_its_missing_images_with_a_page_ends(crawl, origin):
    start = html(origin, "/*", body="<script src=js/a.js></script><img src=img/a.png>")
    crawl.here(start)
    assert len(targets(origin)) == 1 + 2 + 4


def sitemap(kind, *urls):
    root = {"url": "urlset", "sitemap": "sitemapindex"}[kind]
    return f"<{root}>{''.join(f'<{kind}><loc>{url}</loc></{kind}>' for url in urls)}</{root}>"


@pytest.mark.parametrize("bound", [[], ["--depth=0"]])
def test_sitemaps(crawl, origin, bound):
    orphan = html(origin, "/docs/orphan.html")
    pages = gzip.compress(sitemap("url", orphan, origin.url("/top.html")).encode())
    inner, broken = origin.page("/pages.xml.gz", pages), origin.page("/broken.xml", "<html>")
    index = origin.page("/index.xml", sitemap("sitemap", inner, broken, origin.url("/index.xml")))
    origin.page("/robots.txt", f"Sitemap: {index}\n")
    start = html(origin, "/docs/")
    crawl.here(start, "--sitemaps", *bound, status=1)
    errors = {url: line["error"] for url, line in crawl.manifest.items()}
    assert errors == {start: None, orphan: None, broken: "bad_sitemap"}
    assert places_of(crawl.manifest[orphan]) == (0, inner)
    origin.page("/broken.xml", sitemap("url"))
    crawl.here(start, "--sitemaps", *bound)
    assert crawl.manifest.keys() == {start, orphan}


def test_a_start_urls_login_serves_its_sitemaps(crawl, origin):
    orphan = html(origin, "/orphan.html")

    def private(exchange):
        if "authorization" in exchange.headers:
            return exchange.reply(200, sitemap("url", orphan))
        return exchange.reply(401, "", {"WWW-Authenticate": 'Basic realm="site"'})

    origin.route("/sitemap.xml", private)
    crawl.here(html(origin, "/").replace("//", "//ada:secret@"), "--sitemaps")
    assert orphan in crawl.manifest


def places_of(line):
    return line["depth"], line["referrer"]


def test_without_a_named_sitemap_the_usual_one_is_tried(crawl, origin):
    start, orphan = html(origin, "/"), html(origin, "/orphan.html")
    assert "names no sitemap" in crawl.here(start, "--sitemaps")
    origin.page("/sitemap.xml", sitemap("url", orphan))
    crawl.here(start, "--sitemaps")
    assert crawl.manifest.keys() == {start, orphan}
    targets(origin)
    crawl.here(origin.url("/gone"), "--sitemaps", status=1)
    assert targets(origin) == ["/gone", "/sitemap.xml"]


def test_a_sitemap_index_as_a_list_leads_to_its_pages(fetch, make_origin):
    origin, other = make_origin(), make_origin("127.0.0.2")
    pages = [origin.url("/text", n=n) for n in range(9)]
    inner = [origin.page(f"/{n}.xml", sitemap("url", x, other.url())) for n, x in enumerate(pages)]
    gone = origin.url("/status/404")
    listed = fetch.list([sitemap("sitemap", *inner, gone)], "index.xml")
    fetch.here(*listed, "-H", "X-Key: secret", status=1)
    assert fetch.manifest.keys() == {*pages, other.url(), gone} and len(fetch.files) == 10
    assert all("x-key" in x.headers for x in origin.requests)
    assert ["x-key" in x.headers for x in other.requests] == [False]


@pytest.mark.parametrize("format", ["files", "warc", "markdown"])
def test_after_a_kill_the_same_command_finishes_the_job(crawl, origin, format):
    gate = origin.gate()
    start = html(origin, "/", "1", gate.url)
    for number in range(1, 40):
        html(origin, f"/{number}", number + 1)
    stalls = origin.route("/40", lambda exchange: exchange.pause())
    process = crawl.start(start, "--format", format)
    origin.wait_for_requests(1, stalls)
    crawl.wait_for_lines(40)
    gate.wait()
    process.kill()
    process.wait()
    targets(origin)
    gate.release()
    html(origin, "/40", "41")
    html(origin, "/41")
    crawl.here(start, "--format", format)
    assert targets(origin) == ["/40", "/41", gate.url.removeprefix(origin.url(""))]
    assert len(crawl.manifest) == 43 and crawl.manifest[origin.url("/41")]["depth"] == 41


def test_a_page_whose_links_are_lost_or_outdated_is_fetched_again(crawl, fetch, origin):
    files = ["/bytes/10?type=image/png", "/bytes/600000?type=image/png"]
    start = html(origin, "/", "a", *files)
    html(origin, "/a")
    crawl.here(start)
    (crawl.folder / ".mhs/frontier.db").unlink()
    targets(origin)
    crawl.here(start)
    crawl.here(start)
    assert targets(origin) == ["/", "/a", *files]
    html(origin, "/a", "text")
    fetch.here("--refresh")
    assert places(crawl, origin)["/a"] == (1, "/")
    crawl.here(start)
    assert crawl.body(origin.url("/text")) == b"ok"


def test_a_refresh_follows_the_links_of_new_unchanged_and_failing_pages(crawl, origin):
    start = html(origin, "/", "same", "failing")
    html(origin, "/same", "changing")
    failing = html(origin, "/failing", "behind")
    html(origin, "/behind", body="old")
    html(origin, "/changing", "dropped")
    html(origin, "/dropped")
    crawl.here(start)
    html(origin, "/changing", "text")
    behind = html(origin, "/behind", body="new")
    origin.page("/failing", "", 404)
    origin.requests.clear()
    said = crawl.here(start, "--refresh", status=1)
    assert "3 received" in said and "2 unchanged, 1 failed" in said
    assert origin.seen("/same")[0].sent == 0 and not origin.seen("/dropped")
    assert crawl.body(behind) == b"new" and b"behind" in crawl.body(failing)
    assert crawl.body(origin.url("/text")) == b"ok"


def test_the_frontier_is_as_documented_and_others_are_refused(crawl, origin):
    start = html(origin, "/", "text")
    crawl.here(start)
    path = crawl.folder / ".mhs/frontier.db"
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
        stamp, found = database.execute(
            "SELECT stamp, found FROM pages WHERE url = ?", [start]
        ).fetchone()
        database.execute("PRAGMA user_version = 2")
    assert stamp == crawl.manifest[start]["sha256"]
    assert json.loads(zlib.decompress(found))["links"] == [[origin.url("/text"), False, False, []]]
    assert "upgrade mhs" in crawl.here(start, status=1)
    path.write_bytes(b"damaged" * 100)
    assert "delete it" in crawl.here(start, status=1)


def test_a_host_with_a_long_crawl_delay_starves_no_other(fetch, make_origin, server):
    slow, quick = make_origin(), make_origin("127.0.0.2")
    slow.page("/robots.txt", "User-agent: *\nCrawl-delay: 1000")
    urls = [each.url("/text", n=n) for each in (slow, quick) for n in range(50)]
    fetch.start(*fetch.list(urls), "--robots", "-j", "8", f"--server=127.0.0.1:{server.user_port}")
    wait_for(lambda: len(quick.seen("/text")) == 50)
    assert len(slow.seen("/text")) <= 1


def test_a_run_that_waits_for_a_crawl_delay_takes_no_slot_from_another(
    fetch, crawl, origin, make_server, tmp_path
):
    through = f"--server=127.0.0.1:{make_server().user_port}"
    origin.page("/robots.txt", "User-agent: *\nCrawl-delay: 1000")
    waiting = crawl.start(html(origin, "/", "/text?1", "/text?2"), through, "-o", tmp_path / "site")
    assert "Crawl-delay" in waiting.stderr.readline()
    gate = origin.gate()
    fetch.start(*fetch.list(f"{gate.url}&n={n}" for n in range(50)), "--no-adapt", through)
    gate.wait(16)
    assert len(gate.arrived) == 16


def test_a_real_site(crawl, site):
    crawl.here(site.url("tutorial/index.html"))
    mirror = crawl.folder / f"127.0.0.1+http+{site.port}"
    pages = list((site.root / "tutorial").glob("*.html"))
    assert len(pages) > 10
    for path in [*pages, site.root / "_static/basic.css"]:
        assert (mirror / path.relative_to(site.root)).read_bytes() == path.read_bytes()
    assert not (mirror / "library").exists()
