"""One client or origin must not hurt another: by taking the loop, the memory, or a host's slots."""

import gzip
import os
import sys

import brotli
import pytest

from mhs.engine.body import readers
from mhs.engine.body.decoder import Decoder
from mhs.engine.curl import multi, options
from mhs.request import Options
from tests.engine.helpers import raw
from tests.support import content, wait_for

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


class Collector(list):
    """A sink that keeps each write, and `head`."""

    head = None

    def begin(self, head):
        self.clear()
        self.head = head

    def write(self, data):
        self.append(data)


def collect(rig, channel, url, **options):
    sink = Collector()
    return sink, channel.fetch(url, rig.keep, object(), Options(**options), sink=sink)


def body_of(rig, sink, transfer):
    result = rig.wait_for(transfer)
    assert result.ok, result.message
    return b"".join([*sink, result.body])


def assert_nothing_is_held(rig):
    account, store = rig.engine.account, rig.engine.store
    assert (account.pinned_bytes, account.decoder_bytes, store.in_memory, store.on_disk) == (0,) * 4


def test_chunks_of_one_byte_do_not_each_reach_python(make_engine, origin):
    body, rig, calls = content(200_000), make_engine(), 0
    url = raw(origin, CHUNKED + b"".join(b"1\r\n%c\r\n" % byte for byte in body) + b"0\r\n\r\n")

    def count(frame, event, _):
        nonlocal calls
        calls += event == "call"

    sys.setprofile(count)
    try:
        assert body_of(rig, *collect(rig, rig.channel(), url)) == body
    finally:
        sys.setprofile(None)
    assert calls < len(body) / 5


def test_bombs_that_end_together_are_decoded_over_several_turns(make_engine, origin):
    rig, gate = make_engine(), origin.gate()
    bomb = brotli.compress(bytes(16 << 20), quality=1, lgwin=24)

    def answer(exchange):
        gate.hold(exchange)
        exchange.reply(200, bomb, {"Content-Encoding": "br"})

    url, fetch = origin.route("/held", answer), rig.channel().fetch
    for n in range(30):
        fetch(url, rig.keep, n, Options(max_body=100_000))
    rig.run_until(lambda: len(gate.arrived) == 30)
    gate.release()
    wait_for(lambda: origin.open == 0)
    ended = [0]
    rig.run_until(lambda: ended.append(len(rig.results)) or ended[-1] == 30)
    assert {result.error for result in rig.results.values()} == {"too_large"}
    assert len(set(ended)) > 2


def test_a_client_with_one_transfer_does_not_wait_behind_a_backlog_of_sockets(make_engine, origin):
    rig, gate, answered = make_engine(), origin.gate(), []

    def answer(exchange):
        gate.hold(exchange)
        exchange.pause(0.3 if "last" in exchange.query else 0)
        exchange.reply(200, "ok")
        answered.append(exchange)

    url, crowd, single = origin.route("/burst", answer), rig.channel(), rig.channel()
    for n in range(400):
        crowd.fetch(url, rig.keep, n)
    rig.run_until(lambda: len(gate.arrived) == 400)
    single.fetch(f"{url}?last=1", rig.keep, "single")
    rig.run_until(lambda: len(gate.arrived) == 401)
    gate.release()
    wait_for(lambda: len(answered) == 401)
    rig.run_until(lambda: len(rig.results) == 401)
    assert list(rig.results).index("single") < 200  # with the first batch, not the last


def test_trailers_without_end_are_refused(client, origin):
    def answer(exchange):
        exchange.send(CHUNKED + b"1\r\nx\r\n0\r\n")
        while True:
            exchange.send(b"Trailer: again\r\n" * 1000)

    assert client.fetch(origin.route("/trailers", answer), deadline=10).error == "too_large"


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_a_head_and_each_small_event_reach_the_sink_before_more_is_sent(
    make_engine, origin, encoding
):
    rig, gates = make_engine(), [origin.gate() for _ in range(3)]
    pack = gzip.compress if encoding == "gzip" else bytes

    def answer(exchange):
        exchange.send(b"HTTP/1.1 103 Early Hints\r\n\r\n")
        exchange.pause(0.1)
        exchange.send_head(200, {"Connection": "close", "Content-Encoding": encoding})
        for number, gate in enumerate(gates):
            gate.hold(exchange)
            exchange.send(pack(b"event %d" % number))
        exchange.pause()

    sink, _ = collect(rig, rig.channel(), origin.route("/events", answer))
    rig.run_until(lambda: sink.head)
    assert sink.head.status == 200
    for number, gate in enumerate(gates):
        gate.release()
        rig.run_until(lambda: len(sink) > number)  # noqa: B023
    assert sink == [b"event 0", b"event 1", b"event 2"]


def test_decoders_wait_for_room_and_every_page_is_right(make_engine, origin):
    body, rig, most = content(50_000) * 60, make_engine(max_memory="10MiB"), 0
    packed = brotli.compress(body, quality=1, lgwin=22)
    url = origin.page("/br", packed, headers={"Content-Encoding": "br"})
    channel = rig.channel()
    jobs = [collect(rig, channel, url) for _ in range(12)]
    while len(rig.results) < len(jobs):
        rig.loop.run_once(1)
        most = max(most, rig.engine.account.decoder_bytes)
    assert [body_of(rig, *job) == body for job in jobs] == [True] * 12
    assert 4 << 20 < most <= 10 << 20
    assert_nothing_is_held(rig)


def test_a_transfer_that_is_paused_while_its_decoder_waits_goes_on_when_resumed(
    make_engine, origin, monkeypatch
):
    monkeypatch.setattr(multi, "_IDLE_CHECK", 1000)  # which would wake it, for half a minute
    body, rig = content(50_000) * 60, make_engine(max_memory="1MiB")
    packed = brotli.compress(body, quality=1, lgwin=22)
    url = origin.page("/br", packed, headers={"Content-Encoding": "br"})
    channel, jobs = rig.channel(), []
    for _ in range(2):  # the first takes all the room, and the second finds none
        sink, transfer = collect(rig, channel, url)
        sink.write = lambda data, sink=sink, job=transfer: (sink.append(data), job.pause())
        rig.run_until(sink.__len__)
        del sink.write
        jobs.append((sink, transfer))
    for sink, transfer in jobs:
        rig.run_until(lambda: (rig.loop.next_wait() or 0) > 0.1)  # nothing else is to wake it
        transfer.resume()
        assert body_of(rig, sink, transfer) == body
    assert_nothing_is_held(rig)


def test_a_window_larger_than_max_memory_is_decoded_all_the_same(embed, origin):
    body = content(50_000) * 60
    url = origin.page("/br", brotli.compress(body, lgwin=24), headers={"Content-Encoding": "br"})
    pages = embed(max_memory="1MiB").fetch_all([url] * 3, deadline=10)
    assert [page.body == body for page in pages] == [True] * 3


def test_a_decoder_that_starts_over_gives_each_byte_once():
    body = content(30_000) * 40
    decoder, pieces = Decoder([b"gzip", b"br"]), []
    decoder.feed([brotli.compress(gzip.compress(body), quality=1)])
    for step in range(1000):
        decoder.work(100_000)
        pieces.append(decoder.take())
        if step in (1, 6):
            decoder.start_over()
    assert decoder.whole and b"".join(pieces) == body


@pytest.mark.parametrize("stalls", [False, True])
def test_large_heads_count_and_are_refused_past_max_memory(make_server, origin, stalls):
    def answer(exchange):
        exchange.send_head(200, {"Content-Length": 1} | {f"H{n}": "x" * 1000 for n in range(100)})
        if stalls:
            exchange.pause()
        exchange.send(b"!")

    server = make_server(limits={"max_memory": "2MiB"}, scheduler={"instance_max": 1})
    url = origin.route("/heads", answer)
    with server.client() as line, server.client() as other:
        line.send(*(f"get: {url}?{n}" for n in range(60)))
        assert all(line.reply().ok for _ in range(60))
        wait_for(lambda: int(line.value("more")) <= (12 if stalls else 0))
        assert 35 < sum(row.endswith("Error 23") for row in line.lines("shortinfo")) < 55
        assert other.fetch(origin.url()) == b"ok"


def test_small_pages_share_the_blocks_of_the_spill_file(make_engine, origin):
    rig, bodies = make_engine(max_memory="20KiB", max_disk="512KiB"), {}
    fetch = rig.channel().fetch
    for n in range(300):
        fetch(origin.url("/bytes/1000", seed=n), lambda n, _, body: bodies.update({n: body}), n)
    rig.run_until(lambda: len(bodies) == 300)
    assert all(bytes(body) == content(1000, n) for n, body in bodies.items())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can free the middle of a file")
def test_the_disk_of_a_large_page_comes_back_while_a_small_one_stays(make_engine, origin):
    rig, bodies = make_engine(max_memory=1), {}
    for size in (8_000_000, 1000):
        rig.channel().fetch(
            origin.url(f"/bytes/{size}"), lambda n, _, b: bodies.update({n: b}), size
        )
        rig.run_until(lambda: size in bodies)  # noqa: B023
    file = rig.engine.store.file._file
    assert os.fstat(file.fileno()).st_blocks * 512 > 8_000_000
    del bodies[8_000_000]
    rig.run_until(lambda: os.fstat(file.fileno()).st_blocks * 512 < 100_000)
    assert bytes(bodies[1000]) == content(1000)


def test_held_bodies_yield_their_memory_to_what_cannot_go_to_disk(make_engine, origin):
    rig, bodies = make_engine(max_memory="1MiB"), []
    channel, store = rig.channel(), rig.engine.store
    channel.fetch(origin.url("/bytes/900000"), lambda _, __, body: bodies.append(body))
    rig.run_until(lambda: bodies)
    assert store.in_memory == 900_000
    channel.fetch(origin.gate().url, rig.keep, None, Options(body=bytes(500_000)))
    rig.run_until(lambda: store.in_memory == 0)
    assert bytes(bodies[0]) == content(900_000)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(readers, "_LONGEST_STALL_WHILE_OTHERS_WAIT", 0.05)
    monkeypatch.setattr(readers, "_REVIEW_EVERY", 0.02)


def stall(rig, origin, count, size=20_000_000):
    channel = rig.channel()
    jobs = [collect(rig, channel, origin.url(f"/bytes/{size}", seed=n)) for n in range(count)]
    rig.run_until(lambda: len(rig.engine.running) == count)
    channel.set_paused(True)
    return channel, jobs


@pytest.mark.parametrize("limit", ["per_host", "max_transfers"])
def test_a_client_that_does_not_read_gives_up_its_slots_and_loses_nothing(
    make_engine, origin, impatient, limit
):
    rig = make_engine(**{limit: 2})
    channel, jobs = stall(rig, origin, 2)
    rig.run_until(lambda: len(origin.requests) == 2)
    assert rig.wait_for(rig.channel().fetch(origin.url(), rig.keep)).body == b"ok"
    assert origin.peak == 2 and not rig.results
    channel.set_paused(False)
    assert [body_of(rig, *job) == content(20_000_000, n) for n, job in enumerate(jobs)] == [
        True
    ] * 2
    assert_nothing_is_held(rig)


def test_nothing_is_spooled_while_nobody_waits(make_engine, origin, impatient):
    rig = make_engine(per_host=3)
    stall(rig, origin, 2)
    assert rig.wait_for(rig.channel().fetch(origin.url("/delay/0.3"), rig.keep)).ok
    assert (len(rig.engine.running), rig.engine.store.on_disk) == (2, 0)


def test_a_client_that_leaves_frees_its_spools(make_engine, origin, impatient):
    rig = make_engine(per_host=1)
    channel, _ = stall(rig, origin, 1)
    assert rig.wait_for(rig.channel().fetch(origin.url(), rig.keep)).ok
    channel.close()
    assert_nothing_is_held(rig)


def test_past_its_share_of_the_disk_a_client_that_does_not_read_is_refused(
    make_engine, origin, impatient
):
    rig = make_engine(per_host=1, max_disk="8MiB")
    _, [(_, transfer)] = stall(rig, origin, 1)
    assert rig.wait_for(rig.channel().fetch(origin.url(), rig.keep)).ok
    assert rig.wait_for(transfer).error == "storage"
    assert_nothing_is_held(rig)


def test_paused_transfers_spool_when_memory_has_no_room_for_their_buffers(make_engine, origin):
    rig = make_engine(max_memory="1MiB")
    channel, jobs = stall(rig, origin, 12, size=2_000_000)
    rig.run_until(lambda: len(rig.engine.running) < 8)
    assert rig.engine.account.room > 0
    channel.set_paused(False)
    assert all(body_of(rig, *job) == content(2_000_000, n) for n, job in enumerate(jobs))


@pytest.mark.parametrize("gzipped", [False, True])
def test_http_2_streams_overflow_to_disk_when_memory_has_no_room_for_their_windows(
    make_engine, make_nginx, authority, tmp_path, gzipped
):
    body = content(3_000_000)
    (tmp_path / "large").write_bytes(body)
    (tmp_path / "large.gz").write_bytes(gzip.compress(body, 1))
    nginx = make_nginx(tmp_path, "gzip_static on;" if gzipped else "")
    rig = make_engine(max_memory="32MiB", ca_file=authority.ca_file)
    channel, url = rig.channel(), nginx.url("large", tls=True)
    assert rig.wait_for(channel.fetch(url, rig.keep)).head.startswith(b"HTTP/2")
    jobs = [collect(rig, channel, url) for _ in range(8)]
    rig.run_until(lambda: len(rig.engine.running) == 8)
    channel.set_paused(True)
    rig.run_until(lambda: rig.engine.store.on_disk > 14_000_000)
    channel.set_paused(False)
    assert all(body_of(rig, *job) == body for job in jobs)
    assert_nothing_is_held(rig)


@pytest.mark.slow
def test_a_client_that_does_not_read_cannot_keep_a_host_from_another_instance(make_server, origin):
    server = make_server(engine={"per_host": 2}, scheduler={"instance_min": 2})
    with server.client() as stalled, server.client() as waiting:
        stalled.send("stream", *(origin.url("/bytes/40000000", seed=n) for n in range(2)))
        origin.wait_for_requests(2)
        assert [instance.connections for instance in server.report().instances] == [1, 1]
        assert waiting.fetch(origin.url()) == b"ok"
    assert origin.peak == 2


def test_idle_connections_are_closed_after_a_while(make_engine, origin, monkeypatch):
    monkeypatch.setattr(options, "LONGEST_IDLE", 1)
    monkeypatch.setattr(multi, "_IDLE_CHECK", 0.6)
    rig, gate = make_engine(), origin.gate()
    fetch = rig.channel().fetch
    for n in range(20):
        fetch(gate.url, rig.keep, n)
    rig.run_until(lambda: len(gate.arrived) == 20)
    gate.release()
    rig.run_until(lambda: len(rig.results) == 20)
    assert origin.open_connections == 20
    rig.run_until(lambda: origin.open_connections == 0)
