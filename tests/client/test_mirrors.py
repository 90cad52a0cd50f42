"""`download` with mirrors, a checksum and `split`."""

import asyncio
import hashlib
import io
import json
import os
import re
import subprocess
import sys
import threading

import pytest

import mhs
from mhs.download.partial import PartialFile
from tests.support import content, wait_for
from tests.support.routes import LAST_MODIFIED, serve_file

MIB = 1 << 20
SIZE = 4 * MIB
BODY, OTHER = content(SIZE), content(SIZE, seed=1)
SHA256 = hashlib.sha256(BODY).hexdigest()


@pytest.fixture
def engine():
    with mhs.embedded(retry_delay=0) as client:
        yield client


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


@pytest.fixture
def mirror(origin):
    """mirror(name, ...) gives a URL. `first` bends only its first response, as a query would."""

    def add(name, body=BODY, headers=None, first=None, **query):
        def answer(exchange):
            if first and exchange is origin.seen(exchange.path)[0]:
                exchange.query |= first
            now = body(exchange) if callable(body) else body
            if headers is None:
                return serve_file(exchange, now, ranges=query.get("ranges", True))
            # This one ignores If-Range, as some servers do.
            sent = headers(exchange) if callable(headers) else headers
            if not (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", exchange.headers.get("range", ""))):
                return exchange.reply(200, now, sent)
            start, last = int(asked[1]), int(asked[2] or len(now) - 1)
            last = min(last, start + query.get("cap", len(now)) - 1)
            span = {"Content-Range": f"bytes {start}-{last}/{len(now)}"}
            return exchange.reply(206, now[start : last + 1], sent | span)

        origin.route(f"/{name}", answer)
        return origin.url(f"/{name}", **query)

    return add


def starts(origin):
    """Where each request began."""
    asked = [exchange.headers.get("range", "bytes=0-") for exchange in origin.requests]
    return [int(re.match(r"bytes=(\d+)", text)[1]) for text in asked]


def assert_only(path, body=BODY):
    assert os.listdir(path.parent) == [path.name]
    assert hashlib.sha256(path.read_bytes()).digest() == hashlib.sha256(body).digest()


def test_mirrors_that_fail_or_have_other_bytes_are_dropped(client, origin, mirror, path):
    good = mhs.Request(mirror("good"), tag="good")
    urls = [origin.url("/status/404"), mirror("wrong", OTHER), good, mirror("spare")]
    seen = []
    page = client.download(urls, path, seen.append, sha256=SHA256.upper())
    assert (page.error, page.status, page.size, page.body) == (None, 200, SIZE, b"")
    assert (page.url, page.mirror, page.tag, page.attempts) == (good.url, 2, "good", 3)
    assert seen[-1][:3] == ("received", SIZE, SIZE)
    assert_only(path)


def test_a_quick_mirror_takes_over_from_one_that_stalls(client, mirror, path):
    urls = [mirror("slow", fault="stall", after=1000), mirror("quick", headers={"ETag": '"q"'})]
    page = client.download(urls, path, sha256=SHA256, split=2)
    assert (page.error, page.status, page.headers["content-length"]) == (None, 200, str(SIZE))
    assert page.mirror == 0 and "content-range" not in page.headers
    assert_only(path)


def test_when_all_fail_the_old_file_stays_and_each_cause_is_named(engine, origin, mirror, path):
    path.write_bytes(b"old")
    urls = [mirror("cut", fault="cut", after=MIB), origin.url("/status/404"), mirror("bad", b"x")]
    page = engine.download(urls, path, sha256=SHA256)
    assert (page.error, page.mirror) == ("checksum", 2)
    assert all(text in page.message for text in (*urls, "404", f"expected the sha256 {SHA256}"))
    assert_only(path, b"old")


def test_an_open_file_gets_only_verified_bytes(client, mirror):
    file = io.BytesIO()
    assert client.download(mirror("wrong", OTHER), file, sha256=SHA256).error == "checksum"
    assert not file.getvalue()
    assert client.download([mirror("good")], file, sha256=SHA256, split=2).ok
    assert file.getvalue() == BODY


def test_ranges_of_one_url_come_at_once(engine, origin, path):
    gate = origin.gate(2 * SIZE, after=10)

    def progress(snapshot):
        if snapshot[:3] == ("receiving", 40, 2 * SIZE):
            gate.release()

    assert engine.download(gate.url, path, progress, split=4, deadline=15).ok
    assert_only(path, gate.body)
    assert len(set(starts(origin)[:4])) == 4


@pytest.mark.parametrize("sha256", [None, SHA256])
@pytest.mark.parametrize(
    "quirk",
    [
        {"ranges": False},
        {"ranges": False, "header": "Accept-Ranges:bytes"},
        {"ranges": False, "chunked": 1},
        {"chunked": 1},
        {"headers": {}},
        {"headers": {"ETag": 'W/"weak"'}},
        {"headers": {"Last-Modified": LAST_MODIFIED}},
        {"headers": {"ETag": '"a"'}, "cap": MIB},
        {"headers": {}, "cap": MIB},
        {"headers": lambda exchange: {"ETag": f'"{id(exchange)}"'}, "cap": MIB},
        {"ranges": False, "first": {"fault": "cut", "after": MIB}},
        {"headers": {}, "first": {"fault": "cut", "after": MIB}},
        {"first": {"status": 503}},
    ],
)
def test_odd_servers_give_the_file(engine, origin, mirror, path, quirk, sha256):
    assert engine.download(mirror("m", **quirk), path, sha256=sha256, split=3, retries=1).ok
    assert_only(path)


@pytest.mark.parametrize("split", [1, 4])
@pytest.mark.parametrize("route", ["/bytes/0", "/bytes/1", "/bytes/300000", "/gzip/300000"])
def test_a_small_file_is_not_split(engine, origin, path, route, split):
    size = int(route.rpartition("/")[2])
    assert engine.download(origin.url(route), path, split=split).size == size
    assert_only(path, content(size))
    assert not any(starts(origin))


def test_a_compressed_range_is_asked_for_again_as_a_whole(engine, origin, path):
    assert engine.download(origin.url("/bytes/5000", encoding="gzip"), path, split=2).ok
    assert_only(path, content(5000))


def test_the_callers_own_range_and_conditions_apply(engine, origin, path):
    url = origin.url("/bytes/100")
    page = engine.download([url], path, split=2, headers={"Range": "bytes=10-19"})
    assert page.status == 206
    assert engine.download([url], path, split=2, etag=page.headers["etag"]).status == 304
    assert_only(path, content(100)[10:20])


def test_max_body_and_the_deadline_cover_the_whole_file(engine, mirror, path):
    capped = mirror("capped", headers={"ETag": '"a"'}, cap=MIB)
    assert engine.download(capped, path, split=2, max_body=2 * MIB).error == "too_large"
    page = engine.download([mirror("a", fault="stall"), capped + "&delay=9"], path, deadline=0.2)
    assert page.error == "deadline" and "0.2 s" in page.message
    assert not os.listdir(path.parent)


@pytest.mark.parametrize(
    ("first", "second", "joins"),
    [
        ({"ETag": '"a"'}, {"ETag": '"a"'}, True),
        ({"ETag": '"a"'}, {"ETag": '"b"'}, False),
        ({"ETag": 'W/"a"'}, {"ETag": 'W/"a"'}, False),
        ({"Last-Modified": LAST_MODIFIED}, {"Last-Modified": LAST_MODIFIED}, False),
        ({}, {}, False),
    ],
)
@pytest.mark.parametrize("split", [None, 3])
def test_without_a_checksum_only_a_strong_etag_joins_mirrors(
    engine, mirror, path, first, second, joins, split
):
    body = BODY if joins else OTHER
    breaks = mirror("a", BODY, first, fault="cut", after=600_000)
    page = engine.download([breaks, mirror("b", body, second)], path, split=split)
    assert (page.error, page.mirror) == (None, 0 if joins else 1)
    assert_only(path, body)


def test_a_wrong_mirror_among_good_ones_is_found(engine, mirror, path):
    urls = [mirror("wrong", OTHER), mirror("short", BODY[:-1]), mirror("good")]
    page = engine.download(urls, path, sha256=SHA256, split=3)
    assert (page.error, page.mirror) == (None, 2)
    assert_only(path)


@pytest.mark.parametrize("honours_if_range", [True, False])
@pytest.mark.parametrize("new", [OTHER, OTHER[:1000]], ids=["same size", "shrunk"])
def test_a_file_that_changes_midway_starts_again(
    engine, origin, mirror, path, honours_if_range, new
):
    def body(exchange):
        return BODY if exchange is origin.requests[0] else new

    def headers(exchange):
        return {"ETag": '"old"' if body(exchange) is BODY else '"new"'}

    breaks = {"fault": "cut", "after": MIB}
    url = mirror("m", body, None if honours_if_range else headers, first=breaks)
    assert engine.download(url, path, split=2, retries=1).ok
    assert_only(path, new)


def test_a_checksum_catches_a_change_that_no_header_shows(engine, origin, mirror, path):
    def body(exchange):
        return OTHER if exchange is origin.requests[0] else BODY

    url = mirror("m", body, headers={}, first={"fault": "stall", "after": MIB})
    assert engine.download(url, path, sha256=SHA256, split=2).ok
    assert_only(path)


def test_a_retry_continues_its_range(engine, origin, mirror, path):
    url = mirror("m", first={"fault": "cut", "after": MIB})
    assert engine.download(url, path, split=1, retries=1).ok
    assert_only(path)
    assert starts(origin)[-1] > MIB // 2


def test_splitting_keeps_within_the_host_limit(origin, mirror, path):
    with mhs.embedded(per_host=1) as client:
        assert client.download(mirror("m", drip=0.02, piece=MIB // 2), path, split=8).ok
    assert_only(path)
    assert origin.peak == 1


def test_a_server_may_refuse_further_connections(engine, origin, path):
    gate = origin.gate()

    def one_at_a_time(exchange):
        if exchange is origin.requests[0]:
            exchange.query |= {"gate": "0", "after": 10}
            return serve_file(exchange, BODY)
        exchange.reply(403)
        return gate.release()

    assert engine.download(origin.route("/m", one_at_a_time), path, split=4).ok
    assert_only(path)


def test_a_first_mirror_that_never_answers_holds_up_nothing(engine, origin, mirror, path):
    assert engine.download([origin.url("/stall"), mirror("m")], path, split=2).mirror == 1
    assert_only(path)
    wait_for(lambda: origin.hangups)


def test_a_killed_download_resumes(engine, origin, mirror, path):
    stalls = True

    def body(exchange):
        exchange.query |= {"fault": "stall", "after": 300_000} if stalls else {}
        return BODY

    def saved():
        records = list(path.parent.glob(".*/*/*.json"))
        ranges = json.loads(records[0].read_text())["ranges"] if records else []
        return len(ranges) > 1 and ranges

    url = mirror("m", body)
    code = f"import mhs; mhs.embedded().download({url!r}, {str(path)!r}, split=2)"
    with subprocess.Popen([sys.executable, "-c", code]) as child:
        try:
            ranges = wait_for(saved)
        finally:
            child.kill()
    stalls, before = False, len(origin.requests)
    assert engine.download(url, path, split=2).ok
    assert_only(path)
    assert min(starts(origin)[before:]) >= ranges[0][1] > 0


def test_a_cancelled_task_keeps_its_bytes_for_the_next(origin, mirror, path):
    url = mirror("m", first={"fault": "stall", "after": MIB})

    async def main():
        async with mhs.aio.embedded() as client:
            task = asyncio.create_task(
                client.download(url, path, lambda p: p.received == MIB and task.cancel(), split=1)
            )
            with pytest.raises(asyncio.CancelledError):
                await task
            assert (await client.download(url, path, split=1)).ok

    asyncio.run(main())
    assert_only(path)
    assert starts(origin) == [0, MIB - 1]


def damage_record(**changes):
    def damage(record):
        record.write_text(json.dumps(json.loads(record.read_text()) | changes))

    return damage


@pytest.mark.parametrize(
    ("damage", "continues"),
    [
        (lambda record: None, True),
        (damage_record(format=2), False),
        (damage_record(checksum="sha256:00"), False),
        (damage_record(ranges="many"), False),
        (damage_record(heads={}), False),
        (lambda record: record.write_text("{"), False),
        (damage_record(ranges=[[0, 2 * MIB]]), False),
        (lambda record: record.with_suffix("").write_bytes(OTHER[:MIB]), False),
    ],
)
def test_a_failed_download_is_continued_if_sound(engine, origin, mirror, path, damage, continues):
    url = mirror("m", first={"fault": "cut", "after": MIB})
    assert engine.download(url, path, sha256=SHA256, split=1).error == "truncated"
    damage(*path.parent.glob(".*/*/*.json"))
    assert engine.download(url, path, sha256=SHA256, split=1).ok
    assert_only(path)
    assert (0 not in starts(origin)[1:]) == continues


def test_a_prepared_folder_is_refused(engine, mirror, path, tmp_path_factory):
    engine.download(mirror("m", fault="cut", after=MIB), path, split=1)
    (folder,) = path.parent.iterdir()
    folder.symlink_to(folder.rename(tmp_path_factory.mktemp("elsewhere") / "folder"))
    with pytest.raises(mhs.Error, match="not a folder of this user's"):
        engine.download(mirror("m"), path, split=1)


@pytest.mark.parametrize("held", [MIB, SIZE])
@pytest.mark.parametrize("length", [f"Content-Length: {SIZE}", "Transfer-Encoding: chunked"])
def test_a_partial_file_with_a_head_beside_it_is_continued(
    engine, origin, mirror, path, held, length
):
    url = mirror("m", headers={"ETag": '"a"'}, first={"fault": "cut", "after": MIB})
    engine.download(url, path, split=1)
    (record,) = path.parent.glob(".*/*/*.json")
    record.rename(record.with_name("head")).write_bytes(
        f'HTTP/1.1 200 OK\r\nETag: "a"\r\n{length}\r\n\r\n'.encode()
    )
    record.with_suffix("").write_bytes(BODY[:held])
    assert engine.download(url, path, split=2).ok
    assert_only(path)
    assert min(starts(origin)[1:]) == held - 1


def test_asyncio_writes_in_another_thread(origin, path, monkeypatch):
    writers, reporters, write = set(), set(), PartialFile.write
    monkeypatch.setattr(
        PartialFile, "write", lambda *given: (writers.add(threading.get_ident()), write(*given))
    )

    async def main():
        async with mhs.aio.embedded() as client:
            url = origin.url(f"/bytes/{SIZE}")
            await client.download(url, path, lambda _: reporters.add(threading.get_ident()))

    asyncio.run(main())
    assert_only(path)
    assert reporters == {threading.get_ident()} and writers and writers.isdisjoint(reporters)


@pytest.mark.parametrize(
    ("urls", "arguments", "cause"),
    [
        ([], {}, "from 1 to 1000 URLs"),
        ([5], {}, "expected a URL"),
        (5, {}, "expected a URL"),
        ("http://127.0.0.1:1", {"sha256": "abc"}, "64 hex digits"),
        ("http://127.0.0.1:1", {"sha256": bytes(32)}, "64 hex digits"),
        ("http://127.0.0.1:1", {"split": 0}, "from 1 to 64"),
        ("http://127.0.0.1:1", {"split": True}, "from 1 to 64"),
        ([mhs.Request("http://127.0.0.1:1", method="HEAD")], {}, "needs a body"),
    ],
)
def test_bad_arguments(engine, path, urls, arguments, cause):
    with pytest.raises(mhs.RequestError, match=cause):
        engine.download(urls, path, **arguments)
    assert not os.listdir(path.parent)
