"""Mirrors in a list, and `--split`."""

import hashlib
import json
import re
import time

import pytest

from mhs.client.buffered import DownloadCalls
from mhs.download.download import Download
from tests.bulk.test_fetch_webdataset import bodies
from tests.bulk.test_resume import File
from tests.bulk.test_warc import archived
from tests.support.helpers import wait_for
from tests.support.routes import content, serve_file

SIZE = 4 << 20
BODY = content(SIZE)
SHA256 = hashlib.sha256(BODY).hexdigest()


def test_mirrors_that_fail_or_have_other_bytes_are_dropped(fetch, origin, where):
    good, md5 = origin.url(f"/bytes/{SIZE}"), hashlib.md5(BODY).hexdigest()
    gone, lost = origin.url("/status/404"), origin.url("/status/410")
    wrong, plain = origin.url(f"/bytes/{SIZE}", seed=1), origin.url("/bytes/5")
    secret = good.replace("//", "//ada:secret@")
    lines = [
        {"first": [gone, "http://[", wrong, secret], "md5": md5},
        {"first": [lost, wrong], "md5": md5},
        {"url": plain},
    ]
    fetch.here(*fetch.list(lines), "--parallel=1", *where, status=1)
    received, failed = fetch.manifest[gone], fetch.manifest[lost]
    assert (fetch.body(gone), fetch.body(plain)) == (BODY, content(5))
    assert received["served_by"] == [secret.replace("secret", "***")]
    assert received["checksum"] == f"md5:{md5}" and "secret" not in json.dumps(received)
    assert failed["error"] == "checksum" and "410" in failed["message"]
    assert len(fetch.files) == 2


@pytest.mark.parametrize("format", ["warc", "webdataset", "markdown"])
def test_a_quick_mirror_takes_over_in_every_format(fetch, origin, format):
    body = b"words " * 100_000

    def answer(exchange):
        exchange.query["type"] = "text/plain"
        serve_file(exchange, body)

    quick = origin.route("/a.txt", answer)
    urls = [f"{quick}?fault=stall&after=1000", quick]
    line = {"first": urls, "sha256": hashlib.sha256(body).hexdigest()}
    fetch.here(*fetch.list([line]), "--split=2", "--format", format)
    record = fetch.manifest[urls[0]]
    assert (record["served_by"], record["status"], record["size"]) == (urls, 200, len(body))
    if format == "markdown":
        assert (fetch.folder / record["path"]).read_text().count("words") == 100_000
    else:
        assert (archived if format == "warc" else bodies)(fetch) == {urls[0]: body}


@pytest.mark.parametrize("where", ["embedded", "server"], indirect=True)
@pytest.mark.parametrize("limit", ["--per-host=2", "--parallel=2"])
def test_ranges_keep_to_the_limits(fetch, origin, where, limit):
    gate = origin.gate(2 * SIZE, after=10)
    process = fetch.start(gate.url, "--split=8", limit, *where)
    gate.wait(2)
    time.sleep(0.3)  # for a third that must not come
    assert len(gate.arrived) == 2
    gate.release()
    fetch.finish(process)
    assert fetch.bodies == {gate.url: gate.body}


def test_mirrors_keep_to_the_rate_of_a_host(fetch, origin):
    lines = [{"first": [origin.url(f"/status/404?{n}"), origin.url("/bytes/5")]} for n in range(3)]
    began = time.monotonic()
    fetch.here(*fetch.list(lines), "--rate=10")
    assert len(origin.requests) == 6 and time.monotonic() - began >= 0.5


def test_files_that_wait_for_each_others_hosts_all_finish(fetch, make_origin):
    one, other = make_origin("127.0.0.1"), make_origin("127.0.0.2")
    lines = [
        {"first": [first.url(f"/status/404?{n}"), second.url("/bytes/5")]}
        for n in range(10)
        for first, second in [(one, other), (other, one)]
    ]
    fetch.here(*fetch.list(lines), "--per-host=1")
    assert list(fetch.bodies.values()) == [content(5)] * 20


@pytest.mark.parametrize("again", [["--split=2"], []])
def test_a_killed_split_is_continued(fetch, origin, again):
    gate = origin.gate(SIZE, after=SIZE // 4)
    process = fetch.start(gate.url, "--split=2")

    def saved():
        records = (fetch.folder / ".mhs/parts").glob("*/*.json")
        return sum(b - a for path in records for a, b in json.loads(path.read_text())["ranges"])

    wait_for(lambda: saved() > SIZE // 3)
    process.kill()
    process.wait()
    origin.requests.clear()
    gate.release()
    fetch.here(gate.url, *again)
    assert fetch.bodies == {gate.url: gate.body} and len(fetch.files) == 1
    assert all(re.match("bytes=[1-9]", each.headers["range"]) for each in origin.requests)


def test_a_split_continues_a_plain_partial_file(fetch, origin):
    file = File(origin)
    file.interrupt(fetch)
    fetch.here(file.url, "--split=2")
    assert fetch.bodies == {file.url: file.body}
    assert all(re.match("bytes=[1-9]", each.headers["range"]) for each in file.requests[1:])


def test_a_refresh_asks_the_mirrors(fetch, origin):
    versions = [BODY]
    gone = origin.url("/status/404")
    mirror = origin.route("/file", lambda exchange: serve_file(exchange, versions[-1]))
    arguments = *fetch.list([{"first": [gone, mirror]}]), "--split=2", "--refresh"
    fetch.here(*arguments)
    before = fetch.manifest
    # A range that the first run has cancelled may reach the origin's list only now.
    fetch.here(*arguments, "-A", "second")
    (asked,) = (x for x in origin.seen("/file") if x.headers["user-agent"] == "second")
    assert asked.headers["if-none-match"] == before[gone]["etag"] and fetch.manifest == before

    versions.append(content(SIZE, seed=1))
    assert "need the mirrors" in fetch.here("--refresh")
    fetch.here(*arguments)
    assert fetch.body(gone) == versions[-1]

    origin.page("/file", "", 404)
    fetch.here(*arguments, status=1)
    assert fetch.body(gone) == versions[-1] and "refresh_failure" in fetch.manifest[gone]


@pytest.mark.parametrize(("owner", "step"), [(Download, "work"), (DownloadCalls, "proceed")])
def test_a_file_that_raises_fails_alone(fetch, origin, monkeypatch, owner, step):
    original, files = getattr(owner, step), []

    def breaking(file, *arguments):
        original(file, *arguments)
        files.append(file)
        if file is files[0]:
            raise ValueError("unforeseen")

    monkeypatch.setattr(owner, step, breaking)
    bad, good = origin.url("/bytes/5"), origin.url("/bytes/0")
    fetch.here(bad, good, "--split=2", "--per-host=1", status=1)
    assert (fetch.manifest[bad]["error"], fetch.body(good)) == ("internal", b"")


@pytest.mark.parametrize("value", ["0", "65", "many"])
def test_a_bad_split_is_refused(fetch, origin, value):
    assert "from 1 to 64" in fetch.here(origin.url("/"), "--split", value, status=2)
