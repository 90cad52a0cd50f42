"""The three clocks, bandwidth, and live progress."""

import io
import time

import pytest

import mhs
from mhs.engine.body import meter
from tests.engine.helpers import errors
from tests.support import content, wait_for


@pytest.mark.parametrize(
    ("path", "option", "error"),
    [
        ("/stall", "timeout", "timeout"),
        ("/stall", "stall_timeout", "stalled"),
        ("/stall", "deadline", "deadline"),
        ("/drip/1000?drip=0.01", "timeout", "timeout"),
        ("/bytes/900000?fault=stall&after=500000", "stall_timeout", "stalled"),
    ],
)
def test_each_clock_ends_a_transfer_and_its_connection(client, origin, path, option, error):
    page = client.fetch(origin.url(path), **{option: 0.08})
    assert (page.error, page.body) == (error, b"")
    assert 0.08 <= page.timings.total < 3
    wait_for(lambda: origin.open_connections == 0)


def test_a_body_that_moves_is_not_stalled(client, origin):
    assert client.fetch(origin.url("/drip/75", drip=0.01), stall_timeout=0.5).body == content(75)


def test_queue_time_is_not_attempt_time(embed, origin):
    client = embed(max_transfers=1, timeout=0.5, stall_timeout=0.5, connect_timeout=0.5)
    pages = list(client.fetch_all([origin.url("/delay/0.01")] * 70))
    assert (errors(pages), origin.peak) == ([], 1)
    assert pages[-1].timings.queued > 0.5


def test_the_deadline_covers_the_queue(embed, origin):
    client = embed(per_host_rate=0.01)
    pages = client.fetch_all([origin.url(), mhs.Request(origin.url(), deadline=0.2)])
    assert {(page.error, page.attempts) for page in pages} == {(None, 1), ("deadline", 0)}


def test_the_timeout_covers_all_hops_of_an_attempt(client, origin):
    assert client.fetch(origin.url("/loop", delay=0.03), timeout=0.1).error == "timeout"


def test_time_spent_by_the_caller_is_not_held_against_a_transfer(client, origin):
    gate = origin.gate()
    pages = client.fetch_all([origin.url(), gate.url], timeout=0.6, stall_timeout=0.6)
    assert next(pages).ok
    time.sleep(0.65)
    gate.release()
    assert next(pages).body == gate.body


@pytest.mark.parametrize(("limit", "asked"), [(0, 1_000_000), (1_000_000, 0), (1_000_000, 10**9)])
def test_bandwidth(embed, origin, limit, asked):
    url = origin.url("/bytes/300000", **{"encoding": "gzip"} if limit and asked else {})
    page = embed(bandwidth=limit).fetch(url, bandwidth=asked)
    assert page.body == content(300000)
    assert page.timings.total > 0.25


def test_progress_of_gzip_stays_within_its_total_and_restarts_on_a_retry(embed, origin):
    body, snapshots = b"".join(b"%d" % n for n in range(200_000)), []

    def paced(exchange):
        first = len(origin.requests) == 1
        exchange.query |= {"encoding": "gzip", "after": 100_000 if first else 10, "gate": gate}
        exchange.query |= {"fault": "cut"} if first else {}
        exchange.reply(200, body)

    def note(progress):
        nonlocal gate
        snapshots.append(progress)
        if progress.received == 100_000:
            gate = "1"
            gates[0].release()
        elif progress.received == 10:
            gates[1].release()

    gates, gate, file = [origin.gate(), origin.gate()], "0", io.BytesIO()
    client = embed(retries=1, retry_delay=0)
    assert client.download(origin.route("/paced", paced), file, note, deadline=10).ok
    assert file.getvalue() == body
    assert all(p.received <= p.total for p in snapshots if p.total is not None)


def test_the_states_of_a_transfer(line, origin, tls_origin, make_origin):
    def state(url):
        return line.value(f"status: {url}")

    assert line.fetch(origin.url("/bytes/5000"))  # leaves a pooled handle with old figures
    head, body = origin.gate(), origin.gate(1000, after=250)
    line.send(f"get: {head.url}", f"poud: {head.url}")
    assert (line.reply().ok, line.reply().lines) == (True, ["-1"])
    head.wait()
    assert (state(head.url), line.value(f"size: {head.url}")) == ("connected", "-1")
    line.do(f"get: {body.url}")
    wait_for(lambda: line.value(f"poud: {body.url}") == "75")
    assert (state(body.url), line.value(f"size: {body.url}")) == ("receiving", "1000")
    body.release()
    assert line.wait(body.url) == "received"
    # A plain origin never answers a TLS greeting.
    greeting = make_origin().url().replace("http", "https")
    line.do(f"get: {greeting}")
    assert state(greeting) == "connecting"


def test_the_rate_falls_in_a_stall(line, origin):
    gate = origin.gate(100_000, after=50_000)
    line.do(f"get: {gate.url}")
    wait_for(lambda: line.value(f"poud: {gate.url}") == "50")
    first = int(line.value(f"accessrate: {gate.url}"))
    wait_for(lambda: line.value(f"accesstrend: {gate.url}") == "decreasing")
    wait_for(lambda: int(line.value(f"accessrate: {gate.url}")) < first / 2)


@pytest.mark.parametrize(
    ("received", "now", "rate", "trend"),
    [
        ([0, 100, 200, 300], 3, 100, "constant"),
        ([0, 100, 200, 310], 3, 110, "constant"),
        ([0, 100, 200, 500], 3, 300, "increasing"),
        ([0, 100, 200, 300], 3.5, 50, "decreasing"),
        ([0, 100], 9, 0, "constant"),
        ([0], 0, 0, "constant"),
    ],
)
def test_rate_and_trend(received, now, rate, trend):
    samples = list(enumerate(received))
    assert (meter.rate(samples, now), meter.trend(samples, now)) == (rate, trend)


@pytest.mark.parametrize("tls", [False, True])
def test_bandwidth_holds_against_a_fast_origin(embed, make_nginx, tmp_path, tls):
    (tmp_path / "large").write_bytes(bytes(12_000_000))
    nginx = make_nginx(tmp_path)
    client = embed(ca_file=nginx.ca_file, bandwidth=18_000_000, stall_timeout=0.5)
    page = client.fetch(nginx.url("large", tls=tls))
    assert (page.error, page.size) == (None, 12_000_000)
    assert page.timings.total > 0.58
