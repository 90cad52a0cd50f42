"""Streamed request bodies, through every variant of the client."""

import asyncio
import gzip
import io
import itertools
import os
import signal
import socket
import threading
import time

import pytest

import mhs
from tests.support.helpers import PATIENCE, wait_for
from tests.support.routes import content

DATA = content(3_000_000)


def pieces(data=DATA, size=100_000):
    return (data[at : at + size] for at in range(0, len(data), size))


@pytest.fixture
def path(tmp_path):
    (tmp_path / "body").write_bytes(DATA)
    return tmp_path / "body"


@pytest.fixture
def listener():
    """For an origin that acts before it has the whole request."""
    with socket.create_server(("127.0.0.1", 0)) as sock:
        sock.settimeout(PATIENCE)
        yield sock


def url_of(listener):
    return f"http://127.0.0.1:{listener.getsockname()[1]}/"


def test_each_kind_of_source(client, origin, path, tmp_path):
    (tmp_path / "packed").write_bytes(gzip.compress(DATA, 1))
    large = DATA * 7
    with path.open("rb") as file, gzip.open(tmp_path / "packed") as unpacked:
        file.read(10)
        for body, expected, has_length in [
            (file, DATA[10:], True),
            (unpacked, DATA, False),
            (io.BytesIO(), b"", True),
            (pieces(), DATA, False),
            (iter([]), b"", False),
            (iter([b"", "é", bytearray(DATA), b"\n#upload 1 0 0\n"]), None, False),
            ([b"a", b"b"], b"ab", True),
            (mhs.BodySource(pieces(), len(DATA)), DATA, True),
            (large, large, True),
        ]:
            expected = "é".encode() + DATA + b"\n#upload 1 0 0\n" if expected is None else expected
            page = client.fetch(origin.url(), body=body)
            assert page.ok, page.message
            seen = origin.requests.pop()
            assert seen.method == "POST"
            assert (seen.body == expected, "content-length" in seen.headers) == (True, has_length)
    assert origin.connections == 1


def test_many_at_once_and_in_every_method(client, origin):
    bodies = [content(300_000, seed) for seed in range(12)]
    requests = [mhs.Request(origin.url(), body=pieces(body)) for body in bodies[2:]]
    assert all(page.ok for page in client.fetch_all(requests, concurrency=4))
    with client.stream(origin.url("/bytes/9"), body=pieces(bodies[0])) as reply:
        assert len(reply.read()) == 9
    assert client.download(origin.url(), io.BytesIO(), body=pieces(bodies[1])).ok
    assert sorted(seen.body for seen in origin.requests) == sorted(bodies)


def test_a_source_that_fails_never_looks_whole(client, origin, path):
    def raises():
        yield DATA
        raise OSError("the disk is gone")

    with path.open("rb") as file:
        shrunk = mhs.Request(origin.url(), body=file)
        os.truncate(path, 2_000_000)
        for request, words in [
            (shrunk, "ended after 2000000 of 3000000 bytes"),
            (mhs.Request(origin.url(), body=raises()), "the disk is gone"),
            (mhs.Request(origin.url(), body=mhs.BodySource(raises(), len(DATA))), "is gone"),
            (mhs.Request(origin.url(), body=mhs.BodySource(pieces(), 100_000)), "longer than"),
            (mhs.Request(origin.url(), body=iter([b"a", 5])), "not int"),
        ]:
            page = client.fetch(request, method="PUT", retries=2)
            assert (page.error, page.attempts <= 1) == ("upload", True)
            assert words in page.message
    client.fetch(origin.url("/bytes/1?close=1"))
    wait_for(lambda: not origin.open_connections)
    assert [seen.method for seen in origin.requests] == ["GET"]


def test_it_is_never_sent_twice(client, origin):
    dies = origin.route("/dies", lambda exchange: exchange.close())
    moved = origin.page("/moved", b"", 307, {"Location": "/text"})
    fails_later = origin.page("/later", b"", 303, {"Location": "/status/503"})
    for url, error, status in [
        (origin.url("/status/503"), "http_status", 503),
        (origin.url("/status/429?retry_after=0"), "http_status", 429),
        (moved, "upload", 307),
        (fails_later, "http_status", 503),
        (origin.url("/basic/a/b"), "http_status", 401),
        (origin.url("/digest/a/b"), "http_status", 401),
        (dies, "reset", 0),
    ]:
        for data in (b"short", DATA):
            assert client.fetch(origin.url()).ok  # which leaves a connection open
            origin.requests.clear()
            auth = ("a", "b") if status == 401 else None
            options = {"method": "PUT", "retries": 2, "retry_post": True, "auth": auth}
            page = client.fetch(url, body=pieces(data), **options)
            assert (page.error, page.status) == (error, status), page.message
            assert [seen.body == data for seen in origin.requests if seen.method == "PUT"] == [True]


def test_a_source_serves_one_request(client, origin):
    pages = list(client.fetch_all([origin.url()] * 2, body=pieces()))
    assert {page.error for page in pages} == {None, "upload"}
    with pytest.raises(mhs.RequestError, match="only once"):
        client.first([origin.url()] * 2, body=pieces())
    assert [seen.body == DATA for seen in origin.requests] == [True]


def test_it_stays_unread_until_there_is_a_connection(origin):
    with socket.socket() as closed, mhs.embedded(retry_delay=0.001) as client:
        closed.bind(("127.0.0.1", 0))
        body = mhs.BodySource(pieces())
        page = client.fetch(url_of(closed), method="PUT", body=body, retries=1)
        assert (page.error, page.attempts) == ("connect", 2)
        assert client.fetch(origin.url(), body=body).ok
    assert origin.requests[0].body == DATA


@pytest.mark.parametrize("hangs_up", [False, True])
def test_an_early_answer_is_delivered(client, listener, hangs_up):
    done, answered = threading.Event(), threading.Event()

    def endless():
        yield bytes(5000)
        hangs_up and answered.wait(PATIENCE)
        yield from itertools.repeat(bytes(50_000))

    def refuse():
        with listener.accept()[0] as sock:
            sock.recv(1000)
            sock.sendall(b"HTTP/1.1 413 No\r\nContent-Length: 3\r\n\r\nbig")
            hangs_up or done.wait(PATIENCE)
        answered.set()

    thread = threading.Thread(target=refuse)
    thread.start()
    page = client.fetch(url_of(listener), body=endless())
    done.set()
    thread.join()
    assert (page.status, page.body) == (413, b"big"), page.message


def test_an_origin_that_reads_nothing_stalls_and_holds_the_source_back(client, listener):
    counter = itertools.count()
    body = (bytes(100_000) for _ in counter)
    assert client.fetch(url_of(listener), body=body, stall_timeout=0.3).error == "stalled"
    assert next(counter) < 300


def test_a_slow_source_is_no_stall(client, origin):
    def slowly():
        yield b"a"
        time.sleep(1.2)
        yield b"b"

    page = client.fetch(origin.url(), body=slowly(), stall_timeout=1)
    assert page.ok, page.message


def test_a_piece_goes_out_before_the_next_is_read(client, listener):
    arrived = []

    def converse():
        with listener.accept()[0] as sock:
            sock.settimeout(PATIENCE)
            yield b"first"
            received = b""
            while b"first" not in received:
                received += sock.recv(1000)
            arrived.append(True)
            raise ValueError

    assert not client.fetch(url_of(listener), body=converse()).ok
    assert arrived


def test_ctrl_c_in_a_source_leaves_no_whole_request(origin):
    def interrupted():
        yield b"a"
        raise KeyboardInterrupt

    with mhs.embedded() as client, client.queue() as queue:
        queue.add(origin.url(), body=interrupted())
        with pytest.raises(KeyboardInterrupt):
            next(queue)
        assert next(queue).error == "upload"
    assert not origin.requests


def test_with_the_cache_and_robots(origin, tmp_path):
    origin.page("/robots.txt", b"")
    url = origin.page("/page", b"text", headers={"Cache-Control": "max-age=99"})
    with mhs.embedded(cache_dir=str(tmp_path), robots=True) as client:
        assert client.fetch(url, method="PUT", body=pieces()).ok
        for body in (None, pieces(), pieces()):
            assert client.fetch(url, method="GET", body=body).ok
    assert [len(seen.body) for seen in origin.requests] == [0, len(DATA), 0, len(DATA), len(DATA)]


def test_a_download_can_be_the_source(origin):
    with mhs.embedded() as client, client.stream(origin.url("/bytes/3000000")) as reply:
        assert client.fetch(origin.url(), body=reply).ok
    assert origin.requests[1].body == DATA


def test_over_http2(make_nginx, tmp_path):
    extra = "dav_methods PUT; client_max_body_size 4m; keepalive_requests 3;"
    nginx = make_nginx(tmp_path, extra)
    with mhs.embedded(ca_file=str(nginx.ca_file)) as client:
        assert client.fetch(nginx.url("a", tls=True), method="PUT", body=pieces()).status == 201
        for body in (DATA * 7, itertools.repeat(DATA)):
            assert client.fetch(nginx.url("b", tls=True), method="PUT", body=body).status == 413
        # The server refuses the streams past each connection's third, before it has read them.
        names = [f"n{number}" for number in range(8)]
        puts = [mhs.Request(nginx.url(name, tls=True), body=pieces(DATA[:9999])) for name in names]
        assert [page.message for page in client.fetch_all(puts, method="PUT")] == [""] * 8
    assert (tmp_path / "a").read_bytes() == DATA
    assert all((tmp_path / name).read_bytes() == DATA[:9999] for name in names)
    assert {request[0] for request in nginx.requests} == {"HTTP/2.0"}


def test_a_login(make_nginx, tmp_path):
    (tmp_path / "users").write_text("a:{PLAIN}b\n")
    extra = f"dav_methods PUT; auth_basic x; auth_basic_user_file {tmp_path}/users;"
    nginx, data = make_nginx(tmp_path, extra), DATA[:500_000]
    with mhs.embedded(ca_file=str(nginx.ca_file)) as client:
        for tls in (False, True):
            url = nginx.url(f"{tls}", tls=tls)
            assert client.fetch(url, method="PUT", body=pieces(data), auth=("a", "x")).status == 401
            assert client.fetch(url, method="PUT", body=pieces(data), auth=("a", "b")).ok
            assert (tmp_path / f"{tls}").read_bytes() == data


def test_a_lost_instance_ends_it(connect, make_server, origin):
    server = make_server()

    def kill_halfway():
        yield DATA
        wait_for(lambda: origin.connections)
        for pid in server.report().pids:
            os.kill(pid, signal.SIGKILL)
        yield DATA

    page = connect(server).fetch(origin.url(), method="PUT", body=kill_halfway())
    assert (page.error, origin.connections) == ("instance_lost", 1)


def test_uploads_pass_requests_that_wait_for_room(connect, make_server, origin):
    client = connect(make_server(limits={"max_pages": 2, "max_memory": "1MiB"}))
    requests = [mhs.Request(origin.url(), body=pieces(DATA[:700_000])) for _ in range(6)]
    assert [page.message for page in client.fetch_all(requests)] == [""] * 6


def test_asynchronous_sources(origin):
    async def main():
        ended = asyncio.Event()

        async def generate():
            for piece in pieces():
                yield piece

        async def hang():
            try:
                yield b"a"
                await asyncio.Event().wait()
            finally:
                ended.set()

        reader = asyncio.StreamReader()
        reader.feed_data(DATA)
        reader.feed_eof()
        async with mhs.aio.embedded() as client:
            for body in (generate(), reader):
                assert (await client.fetch(origin.url(), body=body)).ok
            assert (await client.fetch(origin.url(), body=hang(), deadline=0.5)).error == "deadline"
            await asyncio.wait_for(ended.wait(), PATIENCE)
        with mhs.embedded() as client:
            assert "mhs.aio" in client.fetch(origin.url(), body=generate()).message

    asyncio.run(main())
    assert [seen.body == DATA for seen in origin.requests] == [True, True]


def test_what_is_no_body(path):
    with path.open() as text:
        for body, words in [(text, '"rb"'), (io.StringIO(), '"rb"'), ({"a": 1}, "body must be")]:
            with pytest.raises(mhs.RequestError, match=words):
                mhs.Request("http://127.0.0.1/", body=body)
