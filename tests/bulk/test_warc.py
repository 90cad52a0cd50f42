import gzip
import io
import json
import re
import subprocess
import sys
import time
import zipfile
from collections import Counter
from contextlib import closing
from datetime import datetime

import pytest
from warcio.archiveiterator import ArchiveIterator

from mhs.bulk.model import ListEntry
from mhs.bulk.names import item_for
from mhs.result import Facts, Result
from mhs.warc.messages import response_head
from tests.bulk.conftest import html, open_format, put_page, redirect, repair_listing, targets
from tests.bulk.test_resume import File
from tests.engine.helpers import raw
from tests.support.helpers import require
from tests.support.routes import content


def archived(fetch):
    """Each URL's payload. The files must pass `warcio check`, and hold just the listed pages.

    A page may have come through one redirect.
    """
    files = [fetch.folder / name for name in fetch.files]
    subprocess.run([require("warcio"), "check", *files], check=True)
    kinds = [r.rec_type for file in files for r in ArchiveIterator(io.BytesIO(file.read_bytes()))]
    received = {url: record for url, record in fetch.manifest.items() if not record["error"]}
    hops = len(received) + sum("final_url" in record for record in received.values())
    assert Counter(kinds) == {"request": hops, "response": hops, "warcinfo": len(files)}
    payloads = {}
    for url, record in received.items():
        data = (fetch.folder / record["path"]).read_bytes()[record["offset"] :][: record["length"]]
        entry = next(ArchiveIterator(io.BytesIO(data)))
        assert entry.rec_headers["WARC-Target-URI"] == record.get("final_url", url)
        assert entry.http_headers.statusline == "200 OK"
        payloads[url] = entry.content_stream().read()
        assert record["size"] == len(payloads[url]) == int(entry.http_headers["Content-Length"])
    return payloads


def replayed(fetch):
    """What a replay tool indexes: (method, URL, request body) -> (status, Location or body)."""
    answers = {}
    for file in fetch.folder.glob("*.warc.gz"):
        for entry in ArchiveIterator(io.BytesIO(file.read_bytes()), check_digests="raise"):
            about, http, body = entry.rec_headers, entry.http_headers, entry.content_stream().read()
            if entry.rec_type == "request":
                id, asked = about["WARC-Record-ID"], (http.protocol, about["WARC-Target-URI"], body)
            elif entry.rec_type == "response":
                assert (about["WARC-Concurrent-To"], about["WARC-Target-URI"]) == (id, asked[1])
                assert int(http["Content-Length"]) == len(body)
                answers[asked] = int(http.get_statuscode()), http["Location"] or body
    return answers


def unpacked(fetch):
    return b"".join(gzip.decompress(file.read_bytes()) for file in fetch.folder.glob("*.warc.gz"))


def check_replay(fetch, origin, *arguments):
    form = origin.route("/form", lambda x: x.reply(200, x.method.encode() + x.body))
    large = origin.url("/bytes/1000000")
    keeps = origin.url("/redirect", to=form, status=307)
    drops = origin.url("/redirect", to=large, status=303)
    posts = {form: "a=1", keeps: "a=2", drops: "a=3"}
    lines = [{"url": url, "body": body} for url, body in posts.items()]
    fetch(
        form,
        origin.url("/hops/2"),
        *fetch.list(lines),
        "--list-options",
        "--format=warc",
        *arguments,
    )
    assert replayed(fetch) == {
        ("GET", form, b""): (200, b"GET"),
        ("POST", form, b"a=1"): (200, b"POSTa=1"),
        ("POST", keeps, b"a=2"): (307, form),
        ("POST", form, b"a=2"): (200, b"POSTa=2"),
        ("POST", drops, b"a=3"): (303, large),
        ("GET", large, b""): (200, content(1_000_000)),
        ("GET", origin.url("/hops/2"), b""): (302, "/hops/1"),
        ("GET", origin.url("/hops/1"), b""): (302, "/hops/0"),
        ("GET", origin.url("/hops/0"), b""): (200, b"ok"),
    }


def test_replay_tells_a_post_from_a_get_and_knows_each_hop(fetch, origin, where):
    check_replay(fetch, origin, *where)


def test_requests_hold_no_secrets(fetch, origin):
    headers = {"Cookie": "a=s3cret", "X-Api-Key": "s3cret", "Accept": "text/csv"}
    lines = [
        {"url": origin.url("/hops/1"), "headers": headers},
        {"url": origin.url("/text"), "auth": ["ada", "s3cret"]},
        {"url": origin.url("/bytes/1").replace("//", "//ada:s3cret@")},
    ]
    fetch(*fetch.list(lines), "--format=warc", "-H", "Authorization: Bearer s3cret")
    assert b"Accept: text/csv\r\n" in unpacked(fetch) and b"s3cret" not in unpacked(fetch)


def test_a_request_keeps_the_type_of_its_body(fetch, origin):
    line = {"url": origin.url("/text"), "body": "{}", "headers": {"Content-Type": "text/json"}}
    fetch(*fetch.list([line]), "--list-options", "--format=warc")
    assert b"Content-Type: text/json\r\nContent-Length: 2\r\n\r\n{}" in unpacked(fetch)


def test_headers_keep_their_bytes(fetch, origin, where):
    odd = (
        b'Link: <http://127.0.0.1/caf\xc3\xa9/>; rel="canonical"\r\n'
        b'Content-Disposition: inline; filename="caf\xe9"\r\n'
        b"content-length:0\r\nX-Caf\xe9:  two  \r\nConnection: close\r\n\r\n"
    )
    page = b"HTTP/1.1 200 Tr\xe8s bien\r\n" + odd
    redirect = b"HTTP/1.0 301 \r\nLocation: /page\r\n" + odd
    raw(origin, page, "/page")
    fetch(raw(origin, redirect), "--format=warc", *where)
    assert page in unpacked(fetch) and redirect in unpacked(fetch)
    assert len(replayed(fetch)) == 2


def test_a_body_that_is_stored_as_sent_keeps_its_coding(fetch, origin):
    url = origin.url("/gzip/5000")
    fetch(*fetch.list([{"url": url, "decode": False}]), "--format=warc")
    assert b"\nContent-Encoding: gzip\r\n" in unpacked(fetch)


@pytest.mark.parametrize(
    ("sent", "stored"),
    [
        ("HTTP/2 200 |a: 1||", "HTTP/1.1 200 |a: 1|Content-Length: 5||"),
        (
            "HTTP/1.1 200 OK|A: 1| 2| |Content-Length: 5||",
            "HTTP/1.1 200 OK|A: 1| 2|Content-Length: 5||",
        ),
        (
            "HTTP/1.1 200 OK|Content-Encoding: br|Content-Length: 3||",
            "HTTP/1.1 200 OK|X-Archive-Orig-Content-Encoding: br|X-Archive-Orig-Content-Length: 3|"
            "Content-Length: 5||",
        ),
    ],
)
def test_a_head_changes_only_where_it_would_mislead(sent, stored):
    sent, stored = (text.replace("|", "\r\n").encode() for text in (sent, stored))
    assert response_head(sent, 5, decoded=True) == stored


def test_bodies_become_records(fetch, origin):
    expected = {origin.url(f"/bytes/{size}"): content(size) for size in (0, 1000, 1_000_000)}
    expected[origin.url("/gzip/5000", chunked=1)] = content(5000)
    expected[origin.url("/hops/1")] = b"ok"
    expected[origin.url("/text", header="X-Name:café")] = b"ok"
    fetch(*expected, origin.url("/truncated/1000"), "--format=warc", "--retries=0", status=1)
    assert archived(fetch) == expected


def test_a_torn_file_is_repaired_and_a_large_body_continued(fetch, origin):
    file = File(origin)
    expected = {origin.url(f"/bytes/{size}"): content(size) for size in range(10)}
    arguments = *expected, file.url, "--format=warc"
    process = fetch.start(*arguments)
    fetch.wait_for_lines(10)
    fetch.wait_for_part(500_000)
    process.kill()
    process.wait()
    (warc,) = fetch.folder.glob("*.warc.gz")
    warc.write_bytes(warc.read_bytes() + warc.read_bytes()[:700])
    fetch(*arguments)
    assert archived(fetch) == expected | {file.url: file.body}
    assert file.ranges == [False, True] and len(origin.requests) == 12


@pytest.mark.parametrize("stopped", [False, True])
def test_a_writer_that_outlives_its_run_cannot_spoil_the_repaired_file(
    tmp_path, monkeypatch, stopped
):
    monkeypatch.setattr("mhs.bulk.repair._LOCK_TIMEOUT", 0)
    item, facts = item_for(ListEntry(1, "http://h/")), Facts(final_url=b"http://h/")
    result = Result(item.url, 200, None, "", b"HTTP/1.1 200 OK\r\n\r\n", b"", facts)
    with closing(open_format("warc", tmp_path)) as archive:

        def put():
            return put_page(archive, item, result, b"ok")

        listed = put()
        whole = gzip.decompress((tmp_path / listed["path"]).read_bytes())
        put()
        if stopped:
            archive.close()
        (line,) = repair_listing(tmp_path, [listed])
        if not stopped:
            put()
    (file,) = tmp_path.glob("*.warc.gz")
    renamed = whole.replace(listed["path"].encode(), line["path"].encode())
    assert gzip.decompress(file.read_bytes()) == renamed


def responses(folder):
    """The URL and status of each response, with the Referer of its request and its body."""
    found = []
    for file in folder.glob("*.warc.gz"):
        for entry in ArchiveIterator(io.BytesIO(file.read_bytes()), check_digests="raise"):
            about, http, body = entry.rec_headers, entry.http_headers, entry.raw_stream.read()
            if entry.rec_type == "warcinfo":
                assert about["WARC-Filename"] == file.name
            elif entry.rec_type == "request":
                id, referer = about["WARC-Record-ID"], http["Referer"]
            else:
                assert about["WARC-Concurrent-To"] == id
                found.append((about["WARC-Target-URI"], int(http.get_statuscode()), referer, body))
    return sorted(found, key=lambda each: each[:2])


def test_an_unlisted_page_goes_with_its_request_and_redirects(fetch, origin):
    urls = [origin.url("/redirect", to=f"/text/{name}") for name in "abc"]
    fetch.here(*urls, "--format=warc")
    lines = sorted(fetch.manifest.values(), key=lambda line: line["offset"])
    (fetch.folder / "manifest.jsonl").write_text(json.dumps(lines[1]) + "\n")
    (fetch.folder / ".mhs/open").mkdir(parents=True)
    (fetch.folder / ".mhs/open" / lines[1]["path"]).touch()
    fetch.here(*urls, "--format=warc")
    assert archived(fetch) == dict.fromkeys(urls, b"ok") and len(origin.requests) == 10
    assert len(responses(fetch.folder)) == 6


def test_the_date_is_when_the_transfer_began(fetch, origin):
    fetch.here(origin.url("/bytes/3", drip=1.05), "--format=warc")
    asked = time.time() - (time.monotonic() - origin.requests[0].time)
    dates = re.findall(r"WARC-Date: (\S+)Z", unpacked(fetch).decode("latin-1"))[1:]
    moments = [datetime.fromisoformat(f"{date}+00:00").timestamp() for date in dates]
    assert len(moments) == 2 and all(asked - 60 < moment < asked + 1 for moment in moments)


@pytest.mark.parametrize("size", [10, 400_000])
def test_a_crawls_archive_has_each_response_once(crawl, origin, size):
    start, error_page = html(origin, "/", "docs", "gone"), b'<a href="/never">'.ljust(size)
    docs, gone = redirect(origin, "/docs", "/docs/"), origin.page("/gone", error_page, 404)
    origin.page("/docs/", "ok")
    for more in [], [], ["--refresh"]:
        crawl.here(start, "--format=warc", *more, status=1)
        assert responses(crawl.folder)[1:] == [
            (docs, 301, start, b""),
            (f"{docs}/", 200, start, b"ok"),
            (gone, 404, start, error_page),
        ]
    assert "/never" not in targets(origin) and crawl.manifest[gone]["state"] == "failed"
    origin.page("/gone", "back")
    crawl.here(start, "--format=warc")
    assert responses(crawl.folder)[3:] == [(gone, 200, start, b"back")]
    assert targets(origin) == ["/gone"]


OFFLINE_WACZ = """
import sys
def refuse_the_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        raise SystemExit(f"wacz wants the network: {arguments}")
sys.addaudithook(refuse_the_network)
from wacz.main import main
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="wacz is installed on Python 3.11 only")
def test_wacz_finds_a_crawls_pages(crawl, origin):
    picture = origin.page("/a.png", "png", 200, {"Content-Type": "image/png"})
    inner = html(origin, "/inner", body=f'<title>Inner</title><img src="{picture}">')
    start = html(origin, "/", inner, body="<title>Home</title>")
    crawl.here(start, "--format=warc")
    package = crawl.home / "site.wacz"
    arguments = ["create", "--detect-pages", "-o", package, *crawl.folder.glob("*.warc.gz")]
    subprocess.run([sys.executable, "-c", OFFLINE_WACZ, *arguments], check=True)
    with zipfile.ZipFile(package) as archive:
        _, *pages = map(json.loads, archive.read("pages/pages.jsonl").splitlines())
    assert sorted(page["url"] for page in pages) == [start, inner]
