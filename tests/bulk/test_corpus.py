"""--format jsonl, what a refresh reports, and text that has to be made anew."""

import json
import signal
import sys

import pytest

from mhs.bulk.formats import FORMATS, text
from tests.bulk.conftest import html, redirect, serve, targets
from tests.content.documents import make_pdf


def lines(run, name):
    return [json.loads(line) for line in (run.folder / name).read_text("utf-8").splitlines()]


def changes(run, origin):
    return {
        x["url"].removeprefix(origin.url("/")): x["change"] for x in lines(run, "changes.jsonl")
    }


def pages(run, origin):
    return {x["url"].removeprefix(origin.url("/")): x for x in lines(run, "pages.jsonl")}


def article(origin, path, words, *links, menu="Home"):
    anchors = "".join(f'<a href="/{link}">{menu}</a>' for link in links)
    body = f"<title>{path}</title><nav>{menu}{anchors}</nav><main><p>{f'{words}. ' * 40}</p></main>"
    return html(origin, f"/{path}", body=body)


def test_a_corpus_has_each_live_page_once(crawl, origin):
    start = article(origin, "", "Start", "a", "a?from=menu", "moved", "picture", "index.html")
    for path in "/a", "/index.html":
        html(
            origin, path, body=f"<title>Tí</title><p id=x>Text of {path}\u2028. <a href=#x>Top</a>"
        )
    redirect(origin, "/moved", "/a")
    serve(origin, "/picture", "\0", "image/png")
    assert "no text for pages.jsonl: 1" in crawl.here(start, "--format=jsonl")
    found = pages(crawl, origin)
    assert sorted(found) == ["", "a", "index.html"]
    assert (found["a"]["title"], found["a"]["other_urls"]) == ("Tí", [origin.url("/a?from=menu")])
    assert "Text of /a" in found["a"]["markdown"]
    assert crawl.manifest[origin.url("/a")]["title"] == "Tí"
    origin.requests.clear()
    (crawl.folder / "pages.jsonl").unlink()
    crawl.here(start, "--format=jsonl")
    assert (targets(origin), pages(crawl, origin)) == ([], found)


@pytest.mark.parametrize("output", FORMATS)
def test_a_refresh_tells_what_was_added_changed_and_gone(crawl, origin, output):
    kept = "edited", "deleted", "down", "moved"
    start = article(origin, "", "Start", *kept, "unlinked")
    for name in *kept, "unlinked", "new":
        article(origin, name, name, f"below-{name}")
        article(origin, f"below-{name}", f"below {name}")
    arguments = start, f"--format={output}", "--retries=0", "--no-adapt"
    crawl.here(*arguments)
    article(origin, "", "Start", *kept, "new")
    article(origin, "edited", "other words", "below-edited")
    origin.page("/deleted", "", 404)
    origin.page("/down", "", 500)
    redirect(origin, "/moved", "/edited")
    said = crawl.here(*arguments, "--refresh", status=1)
    gone = ["deleted", "moved", "below-moved", "unlinked", "below-unlinked"]
    expected = {"new": "added", "below-new": "added", "edited": "changed"}
    if output not in ("markdown", "jsonl"):
        expected[""] = "changed"  # only its menu has
    assert changes(crawl, origin) == expected | dict.fromkeys(gone, "gone")
    assert f"2 added, {len(expected) - 2} changed, 5 gone" in said
    if output == "jsonl":
        assert len(pages(crawl, origin)) == 8 and not pages(crawl, origin).keys() & gone
        assert "other words" in pages(crawl, origin)["edited"]["markdown"]
    crawl.here(*arguments, "--refresh", status=1)
    assert changes(crawl, origin) == {"below-deleted": "gone"}
    article(origin, "deleted", "deleted", "below-deleted")
    crawl.here(*arguments, "--refresh", status=1)
    assert changes(crawl, origin) == {"deleted": "added", "below-deleted": "added"}


@pytest.mark.parametrize("limit", ["--depth=0", "--max-pages=1", "--exclude=/a$"])
def test_what_lies_beyond_a_runs_limits_is_not_gone(crawl, origin, limit):
    start = article(origin, "", "Start", "a")
    article(origin, "a", "One", "b")
    article(origin, "b", "Two")
    crawl.here(start, "--format=jsonl")
    crawl.here(start, "--format=jsonl", "--refresh", limit)
    assert (changes(crawl, origin), len(pages(crawl, origin))) == ({}, 3)


def test_a_page_is_gone_once_its_sitemap_is_seen_to_lack_it(crawl, origin):
    start = article(origin, "", "Start")
    origin.page("/sitemap.xml", article(origin, "a", "One"))
    crawl.here(start, "--sitemaps")
    origin.page("/sitemap.xml", start)
    crawl.here(start, "--refresh")
    assert changes(crawl, origin) == {}
    crawl.here(start, "--refresh", "--sitemaps")
    assert changes(crawl, origin) == {"a": "gone"}


def test_the_changes_of_a_killed_refresh_are_not_lost(fetch, origin):
    urls = article(origin, "a", "One"), article(origin, "b", "Two")
    fetch.here(*urls)
    article(origin, "a", "Other")
    gate = origin.gate()
    process = fetch.start(*urls, gate.url, "--refresh")
    fetch.wait_for_lines(4)
    process.send_signal(signal.SIGKILL)
    process.wait()
    fetch.here(*urls, "--refresh")
    assert changes(fetch, origin) == {"a": "changed"}


def test_other_options_or_another_converter_make_the_text_anew(fetch, origin, monkeypatch):
    url = article(origin, "a", "One", menu="Menu")

    def stored(*arguments):
        fetch.here(url, "--format=markdown", *arguments)
        return (fetch.folder / fetch.manifest[url]["path"]).read_text()

    assert "Menu" not in stored()
    assert "Menu" in stored("--whole-page")
    assert "Menu" not in stored("--refresh")
    monkeypatch.setattr(text, "CONVERTER_VERSION", 1000)
    origin.requests.clear()
    stored()
    assert targets(origin) == []
    stored("--refresh")
    assert fetch.manifest[url]["converter"] == 1000


def test_the_flags_for_markdown_need_its_format(fetch):
    assert "--select needs --format" in fetch.here("http://h.test/", "--select=p", status=2)


def test_a_page_that_only_refreshes_gives_its_target(fetch, crawl, make_origin):
    origin, other = make_origin(), make_origin()
    article(other, "far", "Far away")
    article(origin, "near", "Near by")

    def stub(path, target):
        refresh = f'<meta http-equiv=refresh content="0; url={target}">Redirecting…'
        return html(origin, path, body=refresh)

    crawl.here(stub("/old", "/near"), "--format=jsonl")
    assert list(pages(crawl, origin)) == ["near"]
    stub("/pong", "/ping")
    urls = stub("/away", other.url("/far")), stub("/ping", "/pong")
    fetch.here(*urls, "--format=jsonl", "-H", "X-Key: secret", status=1)
    assert "Far away" in pages(fetch, origin)["away"]["markdown"]
    assert "x-key" not in other.requests[-1].headers
    assert fetch.manifest[urls[1]]["error"] == "too_many_redirects"


def test_a_page_without_text_fails_and_its_links_are_followed(crawl, origin):
    article(origin, "a", "One")
    shell = '<link rel=next href=/a><div id="root"></div><script src="/app.js"></script>'
    start = html(origin, "/", body=shell)
    crawl.here(start, "--format=markdown", status=1)
    assert [x["error"] for x in crawl.manifest.values()] == ["needs_javascript", None]


def test_a_pdf_that_could_not_be_read_is_tried_again(fetch, origin, tmp_path):
    url = origin.page("/a.pdf", make_pdf("Hello"), headers={"Content-Type": "application/pdf"})
    (tmp_path / "pypdfium2.py").write_text("raise ImportError")
    without_extra = ["env", f"PYTHONPATH={':'.join([str(tmp_path), *sys.path])}"]
    assert "pip install" in fetch(url, "--format=markdown", prefix=without_extra, status=1)
    fetch.here(url, "--format=markdown")
    assert "Hello" in (fetch.folder / fetch.manifest[url]["path"]).read_text()


@pytest.mark.parametrize("output", ["jsonl", "warc"])
def test_a_site_under_maintenance_is_not_gone(crawl, origin, output):
    arguments = article(origin, "", "Start", "a"), f"--format={output}"
    article(origin, "a", "Text")
    crawl.here(*arguments)
    article(origin, "notice", "Back soon")
    for path in "/", "/a":
        redirect(origin, path, "/notice", 302)
    crawl.here(*arguments, "--refresh", status=1)
    assert changes(crawl, origin) == {}
    assert "/notice for now" in crawl.manifest[origin.url("/a")]["refresh_failure"]["message"]
    crawl.here(*arguments, "--refresh")
    assert changes(crawl, origin) == {"": "gone", "a": "gone", "notice": "added"}
