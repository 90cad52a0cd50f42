"""Host limits and fairness, over real clients and instances."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import mhs
from tests.engine.helpers import errors, once_full
from tests.support import wait_for

SETTINGS = {
    "scheduler": {"instance_min": 3, "instance_max": 3},
    "engine": {"per_host": 4, "max_retry_after": 60},
    "host:127.0.0.2": {"per_host": 0, "per_host_rate": 100},
    "host:127.*.3": {"per_host": 1},
}


@pytest.fixture(scope="module")
def polite(make_module_server):
    server = make_module_server(SETTINGS)
    server.wait_for_report(lambda report: len(report.ports) == 3)
    return server


@pytest.fixture
def sessions(polite):
    """A line client on each instance."""
    clients = [polite.client(port) for port in polite.report().ports]
    yield clients
    for client in clients:
        client.close()


def fetch_on_each(sessions, urls):
    for session in sessions:
        session.send(*(f"get: {url}" for url in urls))
    for session in sessions:
        assert all(session.reply().ok for _ in urls)
        wait_for(lambda session=session: session.value("more") == "0")
        assert session.value("available") == str(len(urls))


@pytest.mark.parametrize(("host", "most"), [("127.0.0.1", 4), ("127.0.0.3", 1)])
def test_per_host_holds_over_all_instances(sessions, make_origin, host, most):
    origin = make_origin(host)
    url = once_full(origin, most)
    fetch_on_each(sessions, [f"{url}?{n}" for n in range(6 * most)])
    assert origin.peak == most


def test_per_host_holds_over_clients_and_counts_redirects(polite, origin, make_origin):
    limited = make_origin("127.0.0.3")
    urls = [limited.url("/delay/0.002"), origin.url("/redirect", to=limited.url("/delay/0.002"))]

    def work(_):
        with mhs.connect(polite.host, polite.user_port, instances=2) as client:
            return errors(client.fetch_all(urls * 5))

    with ThreadPoolExecutor(5) as pool:
        assert list(pool.map(work, range(5))) == [[]] * 5
    assert (limited.peak, len(limited.requests)) == (1, 50)


def test_per_host_rate_holds_over_all_instances(sessions, make_origin):
    origin = make_origin("127.0.0.2")
    began = time.monotonic()
    fetch_on_each(sessions, [origin.url(n=n) for n in range(15)])
    burst = 5
    for count, arrival in enumerate(sorted(request.time for request in origin.requests), 1):
        assert count <= burst + 100 * (arrival - began)


def test_a_full_host_delays_no_other(sessions, origin, make_origin):
    full = make_origin("127.0.0.3")
    for session in sessions:
        for n in range(20):
            session.do(f"get: {full.url('/stall', n=n)}")
    assert [session.fetch(origin.url()) for session in sessions] == [b"ok"] * 3
    assert full.peak <= 1


@pytest.mark.parametrize("instance", [0, 1])
def test_a_long_list_does_not_starve_a_single_url(polite, sessions, make_origin, instance):
    origin = make_origin("127.0.0.3")
    sessions[0].send(*(f"get: {origin.url('/delay/0.01', n=n)}" for n in range(2000)))
    origin.wait_for_requests(3)
    with polite.client(sessions[instance].port) as modest:
        assert modest.fetch(origin.url()) == b"ok"
    assert len(origin.requests) < 300


def test_retry_after_pauses_a_host_for_all_instances(sessions, origin, make_origin):
    throttled = make_origin("127.0.0.4")
    # The longer pause would outlast the test if it held up other hosts.
    for host, seconds in (make_origin("127.0.0.5"), 60), (throttled, 1):
        url = host.url("/status/429", retry_after=seconds)
        sessions[0].do(f"get: {url}")
        assert sessions[0].wait(url) == "Error 429"
        sessions[0].do(f"kill: {url}")
    assert [session.fetch(origin.url()) for session in sessions] == [b"ok"] * 3
    fetch_on_each(sessions, [throttled.url()])
    first, *later = throttled.requests
    assert all(request.time - first.time >= 0.95 for request in later)


def test_a_vanished_client_gives_its_share_back(sessions, make_origin):
    origin = make_origin("127.0.0.3")
    sessions[0].do(f"get: {origin.url('/stall')}")
    origin.wait_for_requests()
    sessions[0].close()
    assert sessions[1].fetch(origin.url()) == b"ok"


def test_a_killed_instance_gives_its_share_back(make_server, origin):
    server = make_server(SETTINGS, scheduler={"instance_min": 2})
    doomed, spared = server.wait_for_report(lambda report: len(report.ports) == 2).instances
    holder, waiter = server.client(doomed.port), server.client(spared.port)
    for n in range(4):
        holder.do(f"get: {origin.url('/stall', n=n)}")
    origin.wait_for_requests(4)
    gate = origin.gate()
    for n in range(4):
        waiter.do(f"get: {gate.url}&n={n}")
    assert not gate.arrived
    os.kill(doomed.pid, signal.SIGKILL)
    gate.wait(4)


def test_limits_and_patterns_hold_in_an_embedded_client(embed, origin, make_origin, tmp_path):
    (config := tmp_path / "mhs.ini").write_text("[host:*.2]\nper_host = 1\n")
    strict = make_origin("127.0.0.2")
    urls = [once_full(origin, 3), strict.url("/delay/0.002")] * 12
    assert not errors(embed(config, per_host=3).fetch_all(urls))
    assert (origin.peak, strict.peak) == (3, 1)


def test_a_small_max_transfers_is_used_to_the_full(embed, origin):
    url = once_full(origin, 32)
    assert not errors(embed(max_transfers=32).fetch_all([url] * 80))
    assert origin.peak == 32


def test_a_slow_host_can_not_take_every_slot(embed, origin, make_origin):
    urls = [make_origin("127.0.0.2").url("/stall")] * 300
    urls.append(origin.url("/redirect", to=make_origin("127.0.0.3").url(), delay=0.1))
    assert next(embed(max_transfers=272).fetch_all(urls, 301, deadline=5)).body == b"ok"
