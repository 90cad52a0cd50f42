"""The config's `record` and `replay`."""

import asyncio
import gzip
import itertools
import os
import signal
import stat
import subprocess
import sys
import threading

import psutil
import pytest
from warcio.archiveiterator import ArchiveIterator

import mhs
from mhs.adapters.httpx import AsyncClient
from mhs.engine.rules import record as record_rule
from mhs.warc import recording_writer
from tests.bulk.conftest import run_here
from tests.support import content, free_port, require, wait_for


@pytest.fixture(params=["r.warc", "r.warc.gz"])
def any_tape(request, tmp_path):
    return tmp_path / request.param


@pytest.fixture
def tape(tmp_path):
    return tmp_path / "r.warc"


def seen(result):
    redirects = [(each.url, each.head) for each in result.redirects]
    failure = result.error, result.message, result.cause
    return result.status, result.head, result.body, result.final_url, redirects, failure


def play(requests, **settings):
    with mhs.embedded(**settings) as client:
        return [client.fetch(request) for request in requests]


def counter(origin, path="/count"):
    numbers = itertools.count(1)
    return origin.route(path, lambda exchange: exchange.reply(200, str(next(numbers))))


def records_of(path):
    with open(path, "rb") as file:
        return [(each.rec_type, each.raw_stream.read()) for each in ArchiveIterator(file)]


def test_a_replay_gives_what_the_client_got(origin, any_tape):
    odd = b"HTTP/1.1 200 Fine\r\nX-Name: \xe9\r\nX-Archive-Orig-Date: 1\r\n\r\nno length"
    requests = [
        origin.url("/bytes/3000000"),
        origin.url("/bytes/500", chunked=1),
        origin.url("/gzip/400000"),
        mhs.Request(origin.url("/gzip/400000"), decode=False),
        mhs.Request(origin.url("/bytes/700"), method="HEAD"),
        mhs.Request(origin.url("/bytes/800"), discard_body=True),
        origin.route("/odd", lambda exchange: (exchange.send(odd), exchange.close())),
        origin.url("/status/404"),
        origin.url("/status/204"),
        origin.url("/hops/2"),
        mhs.Request(origin.url("/echo"), body=b"one"),
        mhs.Request(origin.url("/echo"), method="PUT", body=content(200000)),
        origin.url("/reset"),
        origin.url("/truncated/100000"),
        origin.url("/truncated/1000", status=500),
        mhs.Request(origin.url("/stall"), timeout=0.05),
        mhs.Request(origin.url("/flaky/2"), retries=2),
        mhs.Request(origin.url("/flaky/9", with_="cut"), retries=1),
        f"http://127.0.0.1:{free_port()}/",
        "http://denied.test/",
    ]
    live = play(requests, record=any_tape, retry_delay=0.001, deny_hosts="denied.test")
    assert {each.error for each in live} >= {None, "http_status", "connect", "truncated", "blocked"}
    connections = origin.connections
    replayed = play(requests, replay=any_tape)
    for before, after in zip(live, replayed, strict=True):
        assert seen(after) == seen(before)
        assert after.attempts == before.attempts
    assert origin.connections == connections
    subprocess.run([require("warcio"), "check", any_tape], check=True)
    kinds = [kind for kind, _ in records_of(any_tape)]
    assert kinds.count("request") == kinds.count("response") + kinds.count("metadata") == 25


def test_a_replay_looks_nobody_up(origin, names, tape):
    play([origin.url()], record=tape)
    [result] = play(["https://a.test/x"], replay=tape, dns_servers=names.address, robots=True)
    assert result.error == "not_recorded"
    assert not names.queries


def test_repeats_come_in_order_and_bodies_tell_posts_apart(origin, tape):
    url = counter(origin)
    a, b = mhs.Request(url, body="a"), mhs.Request(url, body="b")
    play([url, a, url, b, a], record=tape)
    results = play([b, a, a, url, url, url, a], replay=tape)
    assert [each.body for each in results] == [b"4", b"2", b"5", b"1", b"3", b"3", b""]
    assert results[-1].message == f"POST {url} is made more often than it was recorded"


def multipart(boundary, **fields):
    start = f"--{boundary}\r\nContent-Disposition: form-data; name="
    parts = [f'{start}"{name}"\r\n\r\n{value}\r\n' for name, value in fields.items()]
    return "".join(parts) + f"--{boundary}--\r\n"


def test_multipart_and_nested_forms_lose_their_secrets_and_match_any_boundary(origin, tape):
    url = counter(origin)

    def logins(boundary, secret):
        bodies = [
            multipart(boundary, password=secret, user="ann"),
            multipart(boundary, password=secret, user="bob"),
            multipart(boundary, password_hint="kept", **{"user[api_key]": f"a\r\n\r\n{secret}"}),
            f"user%5Bname%5D=ann&user%5Bpassword%5D={secret}&a[b][new_password]={secret}",
        ]
        return [mhs.Request(url, body=body) for body in bodies]

    play(logins("one", "s3cret"), record=tape)
    assert b"s3cret" not in tape.read_bytes()
    stored = multipart("one", password_hint="kept", **{"user[api_key]": "REDACTED"})
    assert b"\r\n\r\n" + stored.encode() in tape.read_bytes()
    results = play(logins("another", "other")[::-1], replay=tape)
    assert [each.body for each in results] == [b"4", b"3", b"2", b"1"]


def test_a_miss_names_the_nearest_request(origin, tape):
    urls = [origin.url(path) for path in ("/echo/v1/users", "/echo/v1/orders", "/text")]
    play([*urls, mhs.Request(urls[2], body="a")], record=tape)
    wrong = [origin.url("/echo/v2/users"), mhs.Request(urls[2], body="b")]
    url_miss, body_miss = play(wrong, replay=tape)
    assert url_miss.error == body_miss.error == "not_recorded"
    assert url_miss.message == f"GET {wrong[0]} is not recorded; the nearest is GET {urls[0]}"
    assert body_miss.message.endswith(f"the nearest is POST {urls[2]}, with another body")


def test_a_range_or_a_304_goes_only_to_its_own_request(origin, tape):
    url = origin.url("/bytes/100")
    parts = [mhs.Request(url, headers={"Range": f"bytes={at}-{at + 9}"}) for at in (0, 50)]
    [whole] = play([url])
    fresh = mhs.Request(url, etag=whole.headers["etag"])
    play([*parts, fresh], record=tape)
    plain, unchanged, second, first = play([url, fresh, *reversed(parts)], replay=tape)
    assert (first.body, second.body) == (whole.body[:10], whole.body[50:60])
    assert (unchanged.status, plain.error) == (304, "not_recorded")
    assert "for other Range or If- headers" in plain.message


def test_credentials_stay_out(origin, tape):
    def requests(secret):
        names = "Authorization", "Cookie", "Proxy-Authorization", "X-Api-Key", "X-Anything"
        return [
            mhs.Request(origin.url(), headers=dict.fromkeys(names, secret)),
            mhs.Request(origin.url(), auth=("me", secret)),
            origin.url().replace("//", f"//{secret}:{secret}@"),
            origin.url(page=2, api_key=secret),
            mhs.Request(origin.url(), data={"user": "me", "password": secret}),
            mhs.Request(origin.url(), json={"client_secret": secret, "scope": "all"}),
        ]

    tape.write_text("older")
    tape.chmod(0o666)
    play(requests("hunter2"), record=tape)
    assert b"hunter2" not in tape.read_bytes()
    assert b"Basic" not in tape.read_bytes()
    assert stat.S_IMODE(tape.stat().st_mode) == 0o600
    assert [each.status for each in play(requests("another"), replay=tape)] == [200] * 6


@pytest.mark.parametrize("size", [100, 1_000_000])
def test_what_the_cache_gives_is_recorded_whole(origin, tape, tmp_path, size):
    urls = [
        origin.url(f"/bytes/{size}", header=f"Cache-Control: {rule}")
        for rule in ("max-age=600", "no-cache")
    ]
    play(urls, cache_dir=tmp_path / "cache")
    live = play(urls, cache_dir=tmp_path / "cache", record=tape)
    assert [each.cache for each in live] == ["hit", "revalidated"]
    replayed = play(urls, replay=tape)
    assert list(map(seen, replayed)) == list(map(seen, live))
    assert replayed[1].body == content(size)


def test_a_replay_sets_cookies(origin, tape):
    play([origin.url("/set-cookie", a=1)], record=tape)
    with mhs.embedded(replay=tape, cookies=True) as client:
        client.fetch(origin.url("/set-cookie", a=1))
        assert [(cookie.name, cookie.value) for cookie in client.cookies()] == [("a", "1")]


def test_a_stream_that_was_left_replays_up_to_there(origin, tape):
    gate = origin.gate(size=100000, after=1000)
    for settings in ({"record": tape}, {"replay": tape}):
        with mhs.embedded(**settings) as client, client.stream(gate.url) as reply:
            assert gate.body.startswith(next(iter(reply)))
    assert play([gate.url], replay=tape)[0].error == "cancelled"


def test_a_file_that_is_cut_replays_up_to_the_cut(origin, any_tape, caplog):
    urls = [origin.url("/bytes/300", seed=n) for n in range(3)]
    play(urls, record=any_tape)
    whole, counts = any_tape.read_bytes(), []
    for size in [*range(0, len(whole), 97), len(whole) - 1, len(whole)]:
        any_tape.write_bytes(whole[:size])
        results = play(urls, replay=any_tape)
        count = sum(each.ok for each in results)
        assert [each.body for each in results[:count]] == [content(300, n) for n in range(count)]
        assert all(each.error == "not_recorded" for each in results[count:])
        counts.append(count)
    assert counts == sorted(counts)
    assert (counts[0], *counts[-2:]) == (0, 2, 3)
    assert "is cut or damaged at byte" in caplog.text


def test_a_crawl_replays_from_its_folder(origin, tmp_path):
    html = {"Content-Type": "text/html"}
    start = origin.page("/", '<a href="/hops/1">a</a><a href="/gzip/900">b</a>', headers=html)
    assert run_here("crawl", start, "-o", tmp_path, "--format=warc")[0] == 0
    urls = [origin.url("/hops/1"), origin.url("/gzip/900")]
    origin.stop()
    assert [each.body for each in play(urls, replay=tmp_path)] == [b"ok", content(900)]


@pytest.mark.parametrize("data", [b"<html>", gzip.compress(b"text")])
def test_other_files_are_refused(tape, data):
    tape.write_bytes(data)
    with pytest.raises(mhs.ConfigError, match="it is not a WARC file"):
        mhs.embedded(replay=tape)
    with pytest.raises(mhs.ConfigError, match="both set"):
        mhs.embedded(replay=tape, record=tape)
    with pytest.raises(mhs.ConfigError, match="not a regular file"):
        os.mkfifo(tape.with_name("pipe"))
        mhs.embedded(record=tape.with_name("pipe"))
    assert tape.read_bytes() == data


def test_a_new_recording_replaces_the_old_but_an_adapters_engines_share_one(origin, tape):
    url = counter(origin)
    play([url], record=tape)
    client = AsyncClient(record=tape)

    async def get():
        return (await client.get(url)).text

    assert [asyncio.run(get()), asyncio.run(get())] == ["2", "3"]
    asyncio.run(client.aclose())
    assert [each.body for each in play([url, url], replay=tape)] == [b"2", b"3"]


def test_a_program_that_never_closes_its_client_loses_nothing(origin, tape):
    code = "import mhs, sys; c = mhs.embedded(record=sys.argv[1]); c.fetch(sys.argv[2])"
    subprocess.run([sys.executable, "-c", code, tape, origin.url("/bytes/9000000")], check=True)
    assert play([origin.url("/bytes/9000000")], replay=tape)[0].body == content(9000000)


def test_a_server_goes_on_recording_after_its_instance_is_killed(origin, make_server, tape):
    url = counter(origin)
    server = make_server(engine={"record": tape})
    with mhs.connect(port=server.user_port) as client:
        client.fetch(url)
        wait_for(lambda: tape.read_bytes().endswith(b"1\r\n\r\n"))
        with tape.open("ab") as file:
            file.write(b"WARC/1.0\r\nContent-Length: 500\r\n\r\ntorn")
        [pid] = server.report().pids
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda: not psutil.pid_exists(pid))
        client.fetch(url)
    server.stop()
    server = make_server(engine={"replay": tape}, scheduler={"load": 1})
    with mhs.connect(port=server.user_port) as client:
        assert [client.fetch(url).body for _ in range(2)] == [b"1", b"2"]


def test_requests_wait_for_a_slow_disk_and_fail_on_a_full_one(origin, tape, monkeypatch, caplog):
    go_on, records_of = threading.Event(), recording_writer._records_of

    def slow(exchange):
        go_on.wait()
        if "full" in exchange.url:
            raise OSError(28, "No space left on device")
        return records_of(exchange)

    monkeypatch.setattr(recording_writer, "_records_of", slow)
    monkeypatch.setattr(record_rule, "_LONGEST_BACKLOG", 2)
    with mhs.embedded(record=tape) as client:
        try:
            held = "the recording's disk"
            wait_for(lambda: held in client.fetch(origin.url(), deadline=0.2).message)
        finally:
            go_on.set()
        assert client.fetch(origin.url("/echo/full")).ok
        message = wait_for(lambda: client.fetch(origin.url()).message)
    assert message == f"can't record to {tape}: No space left on device"
    assert message in caplog.text
