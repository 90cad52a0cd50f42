"""The commands ask for compression, and lose nothing by it."""

import functools
import gzip
import hashlib
import re
import signal

import brotli
import pytest

from mhs.bulk.body_bound import BodyBound
from mhs.cli import fetch as fetch_command
from mhs.download import download
from tests.bulk.conftest import html
from tests.bulk.test_warc import archived
from tests.support.routes import LAST_MODIFIED, content

TEXT = content(1_500_000).hex().encode()  # it compresses to about half

# The ETag of a compressed response, where the file's own is "v1".
NGINX, APACHE, PRECOMPRESSED = 'W/"v1"', '"v1-gzip"', '"other"'


@functools.cache
def packed(body):
    """Kept, so that a request is not overtaken by the next while its answer is compressed."""
    return gzip.compress(body, 1)


class Site:
    """A file that is compressed for whoever accepts gzip. Its ranges are not."""

    def __init__(self, origin, etag=NGINX, body=TEXT, first=None):
        self.requests, self.statuses = [], []
        self.etag, self.body, self.first = etag, body, first or {}
        self.url = origin.route("/a.txt", self._serve)

    def _serve(self, exchange):
        exchange.query |= {} if self.requests else self.first
        self.requests.append(exchange)
        status, body, headers = self._answer(exchange)
        self.statuses.append(status)
        exchange.reply(status, body, headers | {"Last-Modified": LAST_MODIFIED})

    def _answer(self, exchange):
        asked, body = exchange.headers, self.body
        compresses = "gzip" in asked["accept-encoding"]
        # Apache compares before it adds its suffix.
        current = self.etag if compresses and self.etag != APACHE else '"v1"'
        if current in asked.get("if-none-match", "").split(", "):
            return 304, b"", {}
        if compresses:
            exchange.query["chunked"] = 1
            return 200, packed(body), {"Content-Encoding": "gzip", "ETag": self.etag}
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", asked.get("range", ""))
        if not wanted or asked.get("if-range", '"v1"') != '"v1"':
            return 200, body, {"ETag": '"v1"', "Accept-Ranges": "bytes"}
        first, last = int(wanted[1]), int(wanted[2] or len(body) - 1)
        span = {"Content-Range": f"bytes {first}-{last}/{len(body)}"}
        return 206, body[first : last + 1], {"ETag": '"v1"'} | span


@pytest.mark.parametrize("body", [b"small", TEXT], ids=["small", "large"])
def test_a_body_comes_compressed_and_is_stored_and_verified_decoded(fetch, origin, where, body):
    site = Site(origin, body=body)
    fetch.here(*fetch.list([f"{site.url} {hashlib.md5(body).hexdigest()}"]), *where)
    assert fetch.body(site.url) == body
    (asked,) = site.requests
    assert {"gzip", "br", "zstd"} <= set(asked.headers["accept-encoding"].split(", "))


def test_a_crawl_asks_for_compression(crawl, origin):
    site = Site(origin, body=b"small")
    crawl.here(html(origin, "/", site.url))
    assert crawl.body(site.url) == b"small"
    assert all("zstd" in each.headers["accept-encoding"] for each in origin.requests)


@pytest.mark.parametrize("first", [{}, {"fault": "cut", "after": 700_000}])
def test_a_warc_record_is_true_of_its_body(fetch, origin, first):
    site = Site(origin, first=first)
    fetch.here(site.url, "--format=warc")
    assert archived(fetch) == {site.url: TEXT}
    head = gzip.decompress(next(fetch.folder.glob("*.gz")).read_bytes()).split(TEXT)[0]
    assert b"\nContent-Encoding" not in head and b"\nContent-Length: %d\r" % len(TEXT) in head


@pytest.mark.parametrize("etag", [NGINX, APACHE, PRECOMPRESSED])
@pytest.mark.parametrize("stored_with", [[], ["-H", "Accept-Encoding: identity"]])
def test_a_refresh_gets_304_however_the_body_had_come(fetch, origin, etag, stored_with):
    site = Site(origin, etag, b"small")
    fetch.here(site.url, *stored_with)
    fetch.here("--refresh")
    fetch.here("--refresh")
    assert site.statuses == [200, 304, 304]


@pytest.mark.parametrize(("etag", "last"), [(NGINX, 206), (APACHE, 206), (PRECOMPRESSED, 200)])
def test_a_compressed_body_that_breaks_off_is_continued_without(fetch, origin, where, etag, last):
    site = Site(origin, etag, first={"fault": "cut", "after": 700_000})
    fetch.here(site.url, "--retries=1", *where)
    assert fetch.body(site.url) == TEXT and site.statuses[-1] == last
    assert fetch.manifest[site.url]["etag"] == '"v1"'


def test_a_compressed_body_is_continued_after_a_kill(fetch, origin):
    site = Site(origin, first={"fault": "stall", "after": 700_000})
    process = fetch.start(site.url)
    fetch.wait_for_part(1_000_000)
    process.kill()
    fetch.finish(process, -signal.SIGKILL)
    fetch.here(site.url)
    assert fetch.body(site.url) == TEXT and site.statuses == [200, 206]


def test_a_large_body_that_could_not_be_continued_is_asked_for_uncompressed(
    fetch, origin, monkeypatch
):
    monkeypatch.setattr(download, "_WORTH_A_PROBE", 500_000)
    site = Site(origin, PRECOMPRESSED, first={"fault": "stall", "after": 700_000})
    fetch.here(site.url, "--retries=0")
    assert fetch.body(site.url) == TEXT and site.statuses == [200, 206, 200]


def test_a_link_that_works_once_still_gives_its_large_file(fetch, origin, monkeypatch):
    monkeypatch.setattr(download, "_WORTH_A_PROBE", 500_000)
    gate = origin.gate()

    def once(exchange):
        if exchange is not origin.requests[0]:
            exchange.reply(410)
            return gate.release()
        exchange.query |= {"encoding": "gzip", "gate": "0", "after": 700_000}
        return exchange.reply(200, TEXT, {"ETag": NGINX})

    url = origin.route("/once", once)
    fetch.here(url)
    assert fetch.body(url) == TEXT


def test_a_file_is_split_although_its_server_compresses(fetch, origin):
    site = Site(origin, first={"fault": "stall", "after": 100_000})
    fetch.here(site.url, "--split=2", "--retries=0")
    assert fetch.body(site.url) == TEXT and set(site.statuses) == {206}


@pytest.mark.parametrize("etag", [NGINX, PRECOMPRESSED])
def test_a_file_past_the_default_bound_is_not_failed_for_being_compressed(
    fetch, origin, monkeypatch, etag
):
    monkeypatch.setattr(fetch_command, "FOR_A_LIST", BodyBound(1 << 20))
    site = Site(origin, etag)
    fetch.here(site.url, "--retries=0")
    assert fetch.body(site.url) == TEXT and len(site.requests) == 2


@pytest.mark.parametrize("body", [b"not gzip at all", gzip.compress(b"small")[:-9]])
def test_a_server_whose_compression_is_broken_is_asked_without(fetch, origin, body):
    def answer(exchange):
        if "gzip" in exchange.headers["accept-encoding"]:
            return exchange.reply(200, body, {"Content-Encoding": "gzip"})
        return exchange.reply(200, "small")

    url = origin.route("/a", answer)
    fetch.here(url, "--retries=1")
    assert fetch.body(url) == b"small"


@pytest.mark.parametrize("is_named", [True, False])
def test_an_archive_is_not_packed_twice(fetch, origin, is_named):
    archive = brotli.compress(b"small")

    def answer(exchange):
        if "br" in exchange.headers["accept-encoding"]:
            return exchange.reply(200, brotli.compress(archive), {"Content-Encoding": "br"})
        return exchange.reply(200, archive)

    url = origin.route("/a.br", answer)
    url = url if is_named else origin.url("/redirect", to=url + "?1")
    fetch.here(url)
    assert fetch.body(url) == archive


def test_a_line_that_wants_no_decoding_gets_no_compression(fetch, origin):
    site = Site(origin, body=b"small")
    fetch.here(*fetch.list([{"url": site.url, "decode": False}]))
    assert fetch.body(site.url) == b"small"
