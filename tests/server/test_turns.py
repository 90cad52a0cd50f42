"""A client's long work is spread over turns, and what is held for it is counted.

The engine and a frontend run in this process, on a loop that turns when the test says so. A slice
has no time at all, so each piece of work takes just one step in a turn.
"""

import contextlib
import gc
import json
import socket
import tracemalloc
from itertools import pairwise
from types import SimpleNamespace

import pytest

from mhs import Request, RequestError
from mhs.request import Options, with_defaults
from mhs.server.instance.roster import Roster
from mhs.server.instance.status import StatusQuery
from mhs.server.instance.transport import ClientSocket
from mhs.session import Session
from mhs_frontends.http import HttpFrontend
from mhs_frontends.http.settings import HttpSettings
from mhs_frontends.line import LineFrontend, LineSettings
from tests.engine.helpers import Rig
from tests.frontends.http.caller import post


@pytest.fixture
def rig():
    """With per_host=1 and a URL that never answers, transfers stay queued."""
    with contextlib.closing(Rig(per_host=1)) as rig:
        rig.loop.deadline = lambda: 0.0
        yield rig


@pytest.fixture
def url():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        yield f"http://127.0.0.1:{silent.getsockname()[1]}/"


class Client:
    def __init__(self, rig, frontend, settings):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.sock = socket.create_connection(listener.getsockname())
            theirs = listener.accept()[0]
        self.sock.setblocking(False)
        self.rig, self.unsent, self.received = rig, b"", b""
        status, config = StatusQuery(rig.loop, lambda: None), rig.engine.config
        self.transport = ClientSocket(
            rig.engine, theirs, "127.0.0.1", lambda _: None, status, Roster(rig.engine, None)
        )
        server = SimpleNamespace(settings=config.server, limits=config.limits)
        self.transport.serve(frontend(server, settings), "")

    def turn(self, read=True):
        with contextlib.suppress(BlockingIOError):
            self.unsent = self.unsent[self.sock.send(self.unsent) :]
        self.rig.loop.run_once(0.001)
        with contextlib.suppress(BlockingIOError):
            self.received += self.sock.recv(1 << 24) if read else b""

    def largest_step(self, count, goal):
        """Turn until `count()` is `goal`. Gives the most that it changed by in one turn."""
        counts = [count()]
        while counts[-1] != goal:
            assert len(counts) < 10_000, f"it stands at {counts[-1]}"
            self.turn()
            counts.append(count())
        return max(abs(after - before) for before, after in pairwise(counts))


@pytest.fixture
def connect(rig):
    clients = []

    def connect(http=False):
        kind = (HttpFrontend, HttpSettings()) if http else (LineFrontend, LineSettings())
        clients.append(Client(rig, *kind))
        return clients[-1]

    yield connect
    for client in clients:
        client.transport.abort()
        client.sock.close()


def _lines(*lines):
    return "".join(f"{x if isinstance(x, str) else json.dumps(x)}\n" for x in lines).encode()


WAYS_IN = {
    "commands": lambda url: _lines(*(f"get: {url}{n}" for n in range(1000))),
    "urls": lambda url: _lines("stream", *[url] * 1000),
    "objects": lambda url: _lines("stream", *[{"url": url}] * 1000),
    "race": lambda url: _lines("stream", {"first": [{"url": url}] * 1000}),
    "http urls": lambda url: post("/v1/fetch", {"urls": [url] * 1000}),
    "http objects": lambda url: post("/v1/fetch", {"urls": [{"url": url}] * 1000}),
    "http race": lambda url: post("/v1/first", {"urls": [url] * 1000}),
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_many_requests_start_and_end_over_many_turns(rig, connect, url, way):
    client, account = connect(http="http" in way), rig.engine.account
    client.unsent = WAYS_IN[way](url)
    assert client.largest_step(lambda: account.pages, 1000) <= 64
    client.transport.abort()
    assert account.pages > 900
    assert client.largest_step(lambda: account.pages, 0) <= 64
    rig.run_until(lambda: account.pinned_bytes == 0)


def test_short_work_does_not_wait_behind_other_clients_long_work(connect, url):
    busy, other = [connect() for _ in range(20)], connect()
    for client in busy:
        client.sock.sendall(_lines(*["version"] * 1000))
    other.turn()
    other.unsent = _lines("stacksize")
    for client in other, *busy[:3]:
        client.turn()
    other.turn()
    assert other.received.endswith(b"\n0\n-Ok-\n")
    assert all(client.received.count(b"-Ok-") <= 2 for client in busy)


def test_http_results_leave_over_many_turns(connect):
    client = connect(http=True)
    client.unsent = post("/v1/fetch", {"urls": ["no url"] * 3000})
    assert client.largest_step(lambda: client.received.count(b'"index"'), 3000) < 500


def test_a_long_stack_is_listed_over_many_turns(connect):
    client = connect()
    client.unsent = _lines(*(f"get: page{n}" for n in range(2000)), "stack")
    assert client.largest_step(lambda: client.received.count(b"\npage"), 2000) <= 512


def test_the_losers_of_mode_one_leave_at_once_and_are_freed_over_many_turns(rig, origin, url):
    session = Session(rig.channel(), lambda: None)
    session.get(Request(origin.url()))
    rig.run_until(lambda: session.available)
    for number in range(1000):
        session.get(Request(f"{url}{number}"))
    session.set_mode(one=True)
    assert (len(session), session.unfinished) == (1, 0)
    assert session.leftovers > 900
    rig.run_until(lambda: not session.leftovers)
    assert rig.engine.account.pages == 1


def test_a_closed_channel_is_silent_while_its_transfers_are_cancelled(rig):
    channel = rig.channel()
    for number in range(1000):
        channel.fetch("no url", rig.keep, number)
    channel.close()
    rig.run_until(lambda: not rig.engine.account.pages)
    assert not rig.results


def test_a_race_of_many_has_one_result_after_its_losers_are_cancelled(rig, origin, url):
    race = rig.channel().first([origin.url(), *[url] * 999], rig.keep)
    assert rig.wait_for(race).mirror == 0
    assert (rig.engine.account.pages, rig.engine.account.pinned_bytes) == (0, 0)


def test_a_race_waits_for_mirrors_that_are_yet_to_start(rig, origin):
    race = rig.channel().first([*["no url"] * 999, origin.url()], rig.keep)
    assert rig.wait_for(race).mirror == 999


def _headers(count):
    return {f"X-{number}": "on" for number in range(count)}


HELD = {
    "urls": lambda channel, url: [channel.fetch(f"{url}{n}", print) for n in range(1000)],
    "headers": lambda channel, url: [
        channel.fetch(Request(url, headers=_headers(100)), print) for _ in range(100)
    ],
    "mirrors": lambda channel, url: channel.first(
        [f"{url}{n}" for n in range(1000)], print, hedge=60
    ),
    "mirror objects": lambda channel, url: channel.first(
        [Request(f"{url}{n}", headers=_headers(3)) for n in range(1000)], print, hedge=60
    ),
}


@pytest.mark.parametrize("what", HELD)
def test_requests_count_at_no_less_than_their_real_size(rig, url, what):
    channel = rig.channel()
    tracemalloc.start()
    try:
        HELD[what](channel, url)
        real = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    account = rig.engine.account
    assert account.pinned_bytes + 1024 * account.pages > 0.8 * real


def test_output_that_a_client_has_not_read_counts(rig, connect):
    client = connect()
    client.transport.write(bytes(20 << 20))
    client.transport.write_from([b"later"])
    client.transport.write(bytes(20 << 20))
    client.turn(read=False)
    assert rig.engine.account.pinned_bytes > 25 << 20
    client.largest_step(lambda: rig.engine.account.pinned_bytes, 0)


def test_the_heads_of_unsent_http_results_count(rig, connect, origin):
    def answer(exchange):
        exchange.send(b"HTTP/1.1 204 OK\r\n" + b"X: %b\r\n" % (b"x" * 1000) * 100 + b"\r\n")

    client = connect(http=True)
    client.unsent = post("/v1/fetch", {"urls": [origin.route("/heavy", answer)]})
    sizes = []
    while b'"index"' not in client.received:
        client.turn()
        sizes.append(rig.engine.account.pinned_bytes)
    assert max(sizes) > 100_000


def test_a_stream_s_defaults_count_for_as_long_as_they_hold(rig, connect):
    client, account = connect(), rig.engine.account
    client.unsent = _lines("stream", {"defaults": {"body": "x" * 1_000_000}}, "no url")
    client.largest_step(lambda: client.received.count(b"bad_url"), 1)
    assert account.pinned_bytes > 1_000_000
    client.unsent = _lines({"defaults": {}})
    client.largest_step(lambda: account.pinned_bytes < 1000, True)


def test_the_list_of_recent_errors_keeps_no_huge_url(rig):
    tracemalloc.start()
    try:
        rig.wait_for(rig.channel().fetch("http://a/?" + "x" * 5_000_000, rig.keep))
        gc.collect()
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert kept < 1_000_000
    assert rig.engine.stats.recent_errors()[0]["url"] == "http://a/?…"


def test_too_many_headers_are_refused_and_shared_ones_are_not_checked_again():
    with pytest.raises(RequestError, match="at most 1000 headers"):
        Options(headers=_headers(1001))
    defaults = Options(headers=_headers(1000))
    merged = with_defaults(Request("http://a/", retries=1), defaults)
    assert merged == Request("http://a/", retries=1, headers=_headers(1000))
    assert merged.headers[0] is defaults.headers[0]
