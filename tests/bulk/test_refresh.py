"""--refresh replaces only what has changed, and --format markdown."""

import hashlib
import tarfile

import pytest

from tests.bulk.conftest import html, redirect, serve, targets
from tests.released import folders
from tests.support import ROOT
from tests.support.routes import LAST_MODIFIED, content, serve_file

SIZES = [10, 600_000]  # one stays in memory, and one goes through a partial file


def identity(fetch, url):
    """What tells the URL's stored copy from any that replaces it."""
    line = fetch.manifest[url]
    return line["path"], line.get("offset"), (fetch.folder / line["path"]).stat().st_ino


@pytest.mark.parametrize("format", ["files", "warc", "markdown"])
@pytest.mark.parametrize("size", SIZES)
def test_only_what_has_changed_is_replaced(fetch, origin, format, size):
    def publish(name, text, validators=True):
        headers = () if validators else {"Cache-Control": "no-cache"}
        return serve(origin, f"/{name}", text * size, "text/plain", headers)

    same, changed, failing = (publish(name, "a") for name in ("same", "changed", "failing"))
    bare, bare_changed = (publish(name, "a", False) for name in ("bare", "bare-changed"))
    arguments = same, changed, failing, bare, bare_changed, "--format", format
    fetch.here(*arguments)
    before, lines = {url: identity(fetch, url) for url in fetch.manifest}, fetch.manifest
    publish("changed", "b")
    publish("bare-changed", "b", False)
    origin.page("/failing", "", 404)
    origin.requests.clear()

    said = fetch.here(*arguments, "--refresh", status=1)
    assert "2 received" in said and "2 unchanged, 1 failed" in said
    assert {url for url in before if identity(fetch, url) != before[url]} == {changed, bare_changed}
    assert origin.seen(same)[0].sent == 0
    after = fetch.manifest
    assert after[changed]["sha256"] == hashlib.sha256(b"b" * size).hexdigest()
    assert (after[same], after[bare]) == (lines[same], lines[bare])
    cause = {"error": "http_status", "status": 404, "message": "HTTP status 404"}
    assert after[failing] == lines[failing] | {"refresh_failure": cause}

    publish("failing", "a")
    fetch.here("--refresh", "--format", format)
    assert fetch.manifest == after | {failing: lines[failing]}
    assert not (fetch.folder / ".mhs").exists()


@pytest.mark.parametrize("size", SIZES)
def test_a_broken_or_wrong_body_keeps_the_old_file(fetch, origin, size):
    old = content(size)
    url = origin.route("/file", lambda exchange: serve_file(exchange, old))
    listed = fetch.list([f"{url} {hashlib.md5(old).hexdigest()}"])
    fetch.here(*listed)
    for fault, error in ({}, "checksum"), ({"fault": "cut", "after": size // 2}, "truncated"):

        def answer(exchange, fault=fault):
            exchange.query |= fault
            serve_file(exchange, content(size, "new"))

        origin.route("/file", answer)
        fetch.here(*listed, "--refresh", "--retries=0", status=1)
        assert fetch.body(url) == old and fetch.manifest[url]["refresh_failure"]["error"] == error


def test_a_304_for_another_file_is_not_believed(fetch, origin):
    def dated(exchange):
        status = 304 if "if-modified-since" in exchange.headers else 200
        exchange.reply(status, exchange.path, {"Last-Modified": LAST_MODIFIED})

    origin.route("/v*", dated)
    latest = redirect(origin, "/latest", "/v1")
    fetch.here(latest)
    redirect(origin, "/latest", "/v2")
    fetch.here("--refresh")
    assert fetch.body(latest) == b"/v2"


def test_a_date_in_the_second_of_the_response_is_no_validator(fetch, origin):
    url = origin.page("/hot", "a", headers={"Last-Modified": LAST_MODIFIED, "Date": LAST_MODIFIED})
    odd = origin.route(
        "/odd", lambda x: x.send(b'HTTP/1.1 200 OK\r\nETag: "\xe9"\r\nContent-Length: 0\r\n\r\n')
    )
    fetch.here(url, odd)
    fetch.here("--refresh")
    assert "if-modified-since" not in origin.seen(url)[1].headers
    assert origin.seen(odd)[1].headers["if-none-match"] == '"\xe9"'


def test_every_spelling_describes_the_new_file(fetch, origin):
    url = html(origin, "/a", body="old")
    fetch.here(url, f"{url}#part")
    html(origin, "/a", body="newer")
    fetch.here(f"{url}#other", "--refresh")
    assert fetch.bodies == dict.fromkeys([url, f"{url}#part", f"{url}#other"], b"newer")


def test_without_a_list_only_plain_requests_are_repeated(fetch, origin):
    assert "nothing to refresh" in fetch.here("--refresh", status=2)
    fetch.here(
        *fetch.list([{"url": origin.url()}, {"url": origin.url("/echo"), "body": "order"}]),
        "--list-options",
    )
    targets(origin)
    assert "options in their list: 1" in fetch.here("--refresh")
    assert targets(origin) == ["/text"]
    assert "--format warc: 1" in fetch.here("--refresh", "--format=warc")
    assert targets(origin) == []


@pytest.mark.parametrize("format", ["files", "warc"])
def test_a_folder_of_the_first_release_gains_its_validators(fetch, origin, format):
    with tarfile.open(ROOT / "tests/released/folders-v1.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(fetch.home)
    fetch.folder = fetch.home / format
    changed, *others = folders.FINISHED
    pages = folders.PAGES | {changed: b"new"}
    origin.route(f"{folders.SITE}/*", lambda exchange: serve_file(exchange, pages[exchange.target]))
    before = {url: identity(fetch, url) for url in others}
    arguments = "--refresh", "--proxy", origin.url(""), "--format", format
    fetch.here(*arguments)
    assert {url: identity(fetch, url) for url in others} == before
    assert fetch.manifest[changed]["sha256"] == hashlib.sha256(b"new").hexdigest()
    origin.requests.clear()
    fetch.here(*arguments)
    assert [x.sent for x in origin.requests] == [0] * (len(folders.FINISHED) + 1)


@pytest.mark.parametrize("padding", SIZES)
def test_markdown(fetch, origin, padding):
    body = f'<nav>menu</nav><main><h1>Café</h1><a href="b">on</a></main>{" " * padding}'
    page = serve(origin, "/a.html", body, "text/html; charset=utf-8")
    twin = serve(origin, "/a.html.md", "plain", "text/markdown")
    sha256 = hashlib.sha256(body.encode()).hexdigest()
    arguments = *fetch.list([f"{page} {sha256}", twin]), "--format=markdown"
    fetch.here(*arguments)
    line = fetch.manifest[page]
    file = fetch.folder / line["path"]
    assert file.read_text("utf-8").split() == ["#", "Café", f"[on]({origin.url('/b')})"]
    assert (file.name, line["sha256"], line["size"]) == ("a.html.md", sha256, len(body.encode()))
    assert (fetch.folder / fetch.manifest[twin]["path"]).read_text() == "plain"
    file.write_text("damaged")
    targets(origin)
    fetch.here(*arguments)
    assert targets(origin) == ["/a.html"] and fetch.manifest[page] == line
    fetch.here(page)
    assert fetch.body(page) == body.encode()


def test_a_crawl_as_markdown_needs_no_styles(crawl, origin):
    start = html(origin, "/", "a.html", body="<link rel=stylesheet href=a.css>")
    html(origin, "/a.html", body="<h1>A</h1>")
    crawl.here(start, "--format=markdown")
    assert targets(origin) == ["/", "/a.html"]
    assert all(line["path"].endswith(".md") for line in crawl.manifest.values())
