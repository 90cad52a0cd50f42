"""`stream`, in every variant of the client."""

import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mhs
from tests.client.test_remote import kill_instances
from tests.support import content, wait_for


def events(origin, pieces):
    """A URL whose head comes at once, and a semaphore that lets each piece go."""
    permits = threading.Semaphore(0)

    def handler(exchange):
        exchange.send_head(200, {"Content-Length": str(sum(map(len, pieces)))})
        for piece in pieces:
            assert permits.acquire(timeout=30)
            exchange.send(piece)

    return origin.route("/events", handler), permits


def test_the_head_and_each_event_come_before_the_next_is_sent(client, origin):
    url, permits = events(origin, [b"data: %d\n" % n for n in range(3)])
    with client.stream(url) as reply:
        assert (reply.status, reply.headers["content-length"], reply.result) == (200, "24", None)
        lines = reply.iter_lines()
        for n in range(3):
            permits.release()
            assert next(lines) == f"data: {n}"
        assert list(lines) == [] and reply.result.size == 24


def test_a_download_to_a_pipe_passes_each_event_on(client, origin):
    url, permits = events(origin, [b"a", b"b", b"c"])
    reader, writer = os.pipe()

    def read():
        with open(reader, "rb", 0) as pipe:
            return [permits.release() or pipe.read(10) for _ in range(3)]

    with ThreadPoolExecutor() as pool, open(writer, "wb") as pipe:
        seen = pool.submit(read)
        assert client.download(url, pipe).ok
    assert seen.result() == [b"a", b"b", b"c"]


@pytest.mark.parametrize("path", ["/bytes/0", "/bytes/10", "/bytes/5000000", "/gzip/3000000"])
def test_the_bytes_are_right(client, origin, path):
    with client.stream(origin.url("/redirect", to=path)) as reply:
        assert reply.final_url == origin.url(path)
        assert reply.read() == content(int(path.split("/")[2]))


def test_lines_may_be_cut_anywhere(client, origin):
    url = origin.url("/text", body="\ufeffé\r\n\nb\rlast", drip=0.01)
    with client.stream(url) as reply:
        assert list(reply.iter_lines()) == ["é", "", "b", "last"]


@pytest.mark.parametrize("charset", ["shift_jis", "utf-16le", "euc-jp", "gb18030"])
def test_lines_have_the_charset_of_the_header(origin, charset):
    kind = {"Content-Type": f"text/plain; charset={charset}"}
    url = origin.page("/p", "日本\n語\n".encode(charset), headers=kind)
    with mhs.embedded() as client, client.stream(url + "?drip=0.02") as reply:
        assert list(reply.iter_lines()) == ["日本", "語"]


def test_an_unread_stream_holds_back_its_origin_and_nothing_else(client, origin):
    with client.stream(origin.url("/endless")) as reply:
        [exchange] = origin.seen("/endless")

        def stands_still():
            before = exchange.sent
            assert client.fetch(origin.url("/delay/0.1")).ok
            return exchange.sent == before

        wait_for(stands_still)
        held_at, size = exchange.sent, 0
        assert held_at < 32 << 20
        for chunk in reply:
            size += len(chunk)
            if size > held_at + (2 << 20):
                break
    wait_for(lambda: origin.hangups)


def test_an_error_page_is_a_reply(client, origin):
    with client.stream(origin.url("/status/404")) as reply:
        assert (reply.ok, reply.read()) == (False, b"status 404")
        with pytest.raises(mhs.FetchError, match="HTTP status 404"):
            reply.raise_for_status()


def test_no_response_raises(client, origin):
    with pytest.raises(mhs.FetchError) as caught:
        client.stream(origin.url("/reset"), retries=0)
    assert caught.value.result.error == "reset"


@pytest.mark.parametrize("status", [200, 404])
def test_a_broken_body_raises(client, origin, status):
    url = origin.url("/truncated/100", status=status)
    with client.stream(url, retries=0) as reply, pytest.raises(mhs.FetchError):
        reply.read()


def test_a_retry_before_the_head_is_not_seen(client, origin):
    with client.stream(origin.url("/flaky/1", drip=0.02), retries=1) as reply:
        assert (reply.status, reply.read()) == (200, b"ok")


def test_a_retry_never_repeats_bytes(client, origin):
    url, seen = origin.url("/truncated/400000", drip=0.05, piece=100000), []
    with client.stream(url, retries=1) as reply, pytest.raises(mhs.FetchError) as caught:
        seen.extend(reply)
    assert caught.value.result.error == "truncated"
    assert seen and content(200000).startswith(b"".join(seen))


def test_a_lost_instance_ends_a_stream_that_has_begun(connect, make_server, origin):
    server, gate = make_server(), origin.gate(after=10)
    with connect(server).stream(gate.url) as reply:
        kill_instances(server)
        with pytest.raises(mhs.FetchError, match="the stream had begun"):
            reply.read()
    assert len(origin.requests) == 1


def test_more_streams_than_max_pages_all_end(make_server, origin):
    server = make_server(limits={"max_pages": 2})

    def read(seed):
        with client.stream(origin.url("/bytes/4000000", seed=seed), deadline=30) as reply:
            return reply.read() == content(4000000, seed)

    with ThreadPoolExecutor(6) as pool, mhs.connect(port=server.user_port) as client:
        assert all(pool.map(read, range(6), timeout=30))


def test_a_forgotten_reply_is_cancelled(origin):
    gate = origin.gate(after=10)
    with mhs.embedded() as client:
        client.stream(gate.url)
        gc.collect()
        gate.wait_for_hangup()
