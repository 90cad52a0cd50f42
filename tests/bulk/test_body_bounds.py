"""No body keeps a run from ending, or fills the disk."""

import os
from types import SimpleNamespace

import pytest

from mhs.bulk.body_bound import BodyBound
from mhs.bulk.formats.markdown import MarkdownFormat
from tests.bulk.conftest import html, run_here
from tests.support.routes import content, serve_file

MIB = 1 << 20


@pytest.fixture(autouse=True)
def smaller_bounds(monkeypatch):
    """4 MiB in fetch. 400 KiB and two seconds in a crawl."""
    original = BodyBound.for_request

    def for_request(bound, options):
        size, seconds = original(bound, options)
        return BodyBound(size // 256, seconds / 150)

    monkeypatch.setattr(BodyBound, "for_request", for_request)


def stream(origin, path, status=200, headers=(), pause=0):
    def answer(exchange):
        exchange.send_head(status, {"Connection": "close", "ETag": '"a"', **dict(headers)})
        while True:
            exchange.send(bytes(1000 if pause else 1 << 16))
            exchange.pause(pause or 0.001)

    return origin.route(path, answer)


def test_bodies_without_a_length_fail_alone_and_leave_nothing(fetch, origin, where):
    sized = origin.url(f"/bytes/{6 * MIB}")
    urls = [
        origin.url("/bomb/6"),
        stream(origin, "/radio"),
        stream(origin, "/error", 404),
        stream(origin, "/moved", 302, {"Location": sized}),
    ]
    dropped = stream(origin, "/dropped")
    lines = [*({"url": url} for url in [sized, *urls]), {"url": dropped, "discard_body": True}]
    fetch.here(*fetch.list(lines), *where, status=1)
    for record in map(fetch.manifest.get, [*urls, dropped]):
        assert record["error"] == "too_large" and "--max-size" in record["message"], record
    assert fetch.body(sized) == content(6 * MIB) and len(fetch.files) == 1


@pytest.mark.parametrize("size", ["0", "7M"])
def test_max_size_takes_the_place_of_the_bound(fetch, origin, size):
    url = origin.url("/bomb/6")
    fetch.here(url, "--max-size", size)
    assert fetch.body(url) == bytes(6 * MIB)


def test_a_failure_by_max_size_names_the_flag(fetch, origin):
    assert "--max-size" in fetch.here(origin.url("/bytes/5000"), "--max-size=1k", status=1)


@pytest.mark.slow
def test_a_crawl_ends_on_quick_and_slow_streams(crawl, origin):
    quick, slow = stream(origin, "/quick"), stream(origin, "/slow", pause=0.05)
    sized = origin.url(f"/bytes/{MIB}")
    crawl.here(html(origin, "/", quick, slow, sized), status=1)
    assert crawl.body(sized) == content(MIB)
    assert crawl.manifest[quick]["error"] == "too_large"
    assert crawl.manifest[slow]["error"] == "timeout"
    assert "--timeout" in crawl.manifest[slow]["message"]
    assert len(origin.seen("/slow")) == 1


def test_a_check_ends_on_streams(origin):
    audio = stream(origin, "/radio", headers={"Content-Type": "audio/mpeg"})
    page = stream(origin, "/page", headers={"Content-Type": "text/html"})
    status, report, said = run_here("check", html(origin, "/", audio, page))
    assert status == 1 and page in report + said and audio not in report + said


def test_a_format_stops_the_transfer_at_its_limit(fetch, origin, monkeypatch):
    monkeypatch.setattr(MarkdownFormat, "largest_body", MIB)
    url = stream(origin, "/page", headers={"Content-Type": "text/html"})
    fetch.here(url, "--format=markdown", "--max-size=1G", status=1)
    assert (
        fetch.manifest[url]["message"] == "the body is over 1 MiB, the most for --format markdown"
    )
    assert not fetch.files


@pytest.fixture
def free_space(monkeypatch):
    """Pretend that the disk has this many bytes free, whatever is written."""

    def pretend(size):
        disk = SimpleNamespace(f_bavail=size, f_frsize=1, f_blocks=size)
        monkeypatch.setattr(os, "statvfs", lambda _: disk)

    return pretend


def test_a_body_that_cannot_fit_fails_at_once_and_alone(fetch, origin):
    def answer(exchange):
        exchange.send_head(200, {"Content-Length": 10**17, "ETag": '"a"'})
        exchange.pause()

    huge, small = origin.route("/huge", answer), origin.url("/bytes/500000")
    fetch.here(huge, small, "--stall-timeout=0", status=1)
    assert fetch.manifest[huge]["error"] == "storage"
    assert "the disk has room for" in fetch.manifest[huge]["message"]
    assert fetch.body(small) == content(500_000) and len(fetch.files) == 1


def test_files_that_fit_only_one_at_a_time_do_not_both_begin(fetch, origin, free_space):
    free_space(7 * MIB)
    gate = origin.gate()

    def answer(exchange):
        exchange.query |= {"gate": "0", "after": 300_000}
        try:
            exchange.reply(200, content(4 * MIB))
        finally:
            gate.release()  # once mhs has hung up on one

    urls = [origin.route(path, answer) for path in ("/a", "/b")]
    assert "beside the other downloads" in fetch.here(*urls, status=1)
    assert sorted(str(record["error"]) for record in fetch.manifest.values()) == ["None", "storage"]


def test_a_partial_file_needs_room_only_for_its_rest(fetch, origin, free_space):
    def answer(exchange):
        if "range" not in exchange.headers:
            exchange.query |= {"fault": "cut", "after": 4 * MIB}
        serve_file(exchange, content(6 * MIB))

    url = origin.route("/a", answer)
    fetch.here(url, "--retries=0", status=1)
    free_space(2 * MIB)
    assert "it needs 2.1 MB" in fetch.here(url, status=1)
    free_space(4 * MIB)
    fetch.here(url)
    assert fetch.body(url) == content(6 * MIB)
