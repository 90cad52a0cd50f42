"""A status below 400 that doesn't bring the page is no success where the page is kept."""

import json
import subprocess
import sys

import pytest

import mhs
from tests.bulk.conftest import html

STATUSES = [202, 204, 205, 300, 302, 304]


@pytest.mark.parametrize("size", [9, 400_000])
@pytest.mark.parametrize("more", [[], ["--split=2"]])
def test_nothing_is_stored_or_replaced(fetch, origin, size, more):
    kept = [origin.page(f"/kept/{status}", "the page") for status in STATUSES]
    fetch.here(*kept)
    for status in STATUSES:
        origin.page(f"/kept/{status}", b"x" * size, status)
    new = [origin.page(f"/new/{status}", b"x" * size, status) for status in STATUSES]
    fetch.here(*kept, *new, "--refresh", *more, status=1)
    lines = fetch.manifest
    assert [fetch.body(url) for url in kept] == [b"the page"] * len(kept)
    assert [lines[url]["refresh_failure"]["status"] for url in kept] == STATUSES
    assert [(lines[url]["error"], lines[url]["status"]) for url in new] == [
        ("http_status", status) for status in STATUSES
    ]
    assert len(fetch.files - {"changes.jsonl"}) == len(kept)


def test_a_crawl_fails_such_a_page(crawl, origin):
    urls = [origin.page(f"/{status}", "challenge", status) for status in STATUSES]
    crawl.here(html(origin, "/", *urls), status=1)
    assert [crawl.manifest[url]["error"] for url in urls] == ["http_status"] * len(urls)


def test_a_post_may_be_answered_without_content_but_loses_no_file(fetch, origin):
    urls = [origin.page("/order", "", 204), origin.page("/search", "cats")]
    listed = *fetch.list([{"url": url, "body": "a"} for url in urls]), "--list-options"
    fetch.here(*listed)
    origin.page("/search", "", 202)
    fetch.here(*listed, "--refresh", status=1)
    assert ["refresh_failure" in fetch.manifest[url] for url in urls] == [False, True]
    assert fetch.body(urls[1]) == b"cats"


def test_a_challenge_that_an_earlier_version_stored_is_fetched_again(fetch, origin):
    url = origin.page("/a", "challenge")
    fetch.here(url)
    line = fetch.manifest[url] | {"status": 202}
    (fetch.folder / "manifest.jsonl").write_text(json.dumps(line) + "\n")
    fetch.here(origin.page("/a", "the page"))
    assert fetch.body(url) == b"the page"


def test_a_304_for_a_lists_etag_is_counted_where_no_file_is_there(fetch, origin):
    listed = fetch.list([{"url": origin.page("/a", "", 304), "etag": '"1"'}])
    assert "since the list's etag or modified_since: 1" in fetch.here(*listed)


def test_download_keeps_its_file_and_tries_the_next_mirror(origin, tmp_path):
    path = tmp_path / "file"
    with mhs.embedded() as client:
        for status in STATUSES:
            path.write_text("old")
            url = origin.page(f"/{status}", "challenge", status)
            result = client.download(url, path)
            assert (result.error, result.status, path.read_text()) == ("http_status", status, "old")
            assert client.download([url, origin.url()], path).ok and path.read_text() == "ok"


def test_such_an_answer_wins_a_race_only_if_no_page_comes(origin):
    challenge = origin.page("/challenge", "prove it", 202)
    with mhs.embedded() as client:
        assert client.first([challenge, origin.url()], hedge=60).body == b"ok"
        result = client.first([challenge, origin.url("/status/404")], hedge=60)
        assert (result.ok, result.mirror, result.body) == (True, 0, b"prove it")


@pytest.mark.parametrize("size", [9, 400_000])
def test_first_prints_no_challenge(origin, size):
    command = [sys.executable, "-m", "mhs.cli.main", "first", origin.page("/a", b"x" * size, 202)]
    ended = subprocess.run(command, capture_output=True)
    assert (ended.returncode, ended.stdout) == (1, b"") and b"202" in ended.stderr
