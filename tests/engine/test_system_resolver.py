"""Host names, through a mock of the system's resolver. resolver.c says what each name does."""

import socket
import threading
import time

import pytest

from tests.engine.helpers import echoed, errors, run_script
from tests.support import content, wait_for


@pytest.fixture(scope="module")
def named(make_module_server, resolver):
    return make_module_server(
        env=resolver.env,
        scheduler={"instance_max": 1},
        engine={"resolver": "system", "retry_delay": 0.01, "egress_deny": "127.0.0.2"},
    )


@pytest.fixture
def client(connect, named):
    return connect(named)


def test_a_non_ascii_host_becomes_punycode_also_in_a_location(client, origin):
    url = origin.url("/echo", host="bücher.test")
    for start in (url, origin.url("/redirect", to=url)):
        assert echoed(client.fetch(start))["headers"]["host"] == f"xn--bcher-kva.test:{origin.port}"


def test_requests_for_a_missing_name_share_its_failure(client, origin, resolver):
    pages = list(client.fetch_all([origin.url(host="missing.shared.test")] * 50))
    assert [page.error for page in pages] == ["dns"] * 50
    assert "missing.shared.test" in pages[-1].message
    assert len(resolver.lookups(".shared.test")) < 10


def test_a_temporary_failure_is_retried(client, origin):
    page = client.fetch(origin.url(host="again-2.retried.test"), retries=3)
    assert (page.body, page.attempts) == (b"ok", 3)


def test_a_temporary_failure_is_not_remembered(client, origin):
    url = origin.url(host="again-2.forgotten.test")
    assert [client.fetch(url).error for _ in range(3)] == ["dns", "dns", None]


def test_many_lookups_at_once_are_bounded(client, origin, resolver):
    urls = [origin.url(host=f"slow-2.n{n}.many.test", close=1) for n in range(1000)]
    assert not errors(client.fetch_all(urls, concurrency=1000))
    in_progress = resolver.lookups(".many.test")
    assert len(in_progress) == 1000
    assert max(in_progress) <= 64


def test_a_slow_first_page_of_a_name_holds_up_nothing(client, origin):
    stalled = origin.url("/stall", host="first.test")
    assert client.first([stalled, origin.url(host="first.test")], deadline=5).mirror == 1


def test_descriptor_numbers_pass_between_lookups_and_connections(client, origin):
    """Every reply closes its connection, so each number is closed and opened again in one turn."""
    expected = {
        origin.url("/bytes/50", host=f"n{n % 150}.reuse.test", seed=n, close=1): content(50, n)
        for n in range(200)
    }
    for concurrency in (1, 7):
        pages = client.fetch_all(expected, concurrency, deadline=5)
        assert {page.url: page.body for page in pages} == expected


def test_the_guard_judges_what_a_name_resolves_to(client, make_origin):
    denied = make_origin("127.0.0.2")
    assert client.fetch(denied.url(host="second.test")).error == "blocked"
    assert denied.connections == 0


def test_a_refused_second_address_does_not_spoil_a_slow_first_one(client, make_origin):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        listener.settimeout(10)
        denied = make_origin("127.0.0.2", listener.getsockname()[1])

        def answer_late():
            # While the backlog is full, the kernel ignores the engine's attempt to connect.
            time.sleep(0.5)
            listener.accept()[0].close()
            with listener.accept()[0] as sock:
                sock.recv(4096)
                sock.sendall(b"HTTP/1.0 200 OK\r\n\r\nok")

        with socket.create_connection(listener.getsockname()):
            thread = threading.Thread(target=answer_late)
            thread.start()
            page = client.fetch(denied.url(host="both.test"))
            thread.join()
    assert (page.error, page.body, denied.connections) == (None, b"ok", 0)


def test_a_slow_name_with_many_urls_delays_no_other(client, named, origin, resolver):
    with named.client() as line:
        for n in range(100):
            line.do(f"get: {origin.url(host='slow-20000.crowd.test', n=n)}")
        wait_for(lambda: resolver.lookups(".crowd.test"))
        urls = [origin.url(host=f"n{n}.quick.test") for n in range(20)]
        assert not errors(client.fetch_all(urls, deadline=5))
        assert line.value("more") == "100"
    assert len(resolver.lookups(".crowd.test")) == 1


def test_waiting_for_a_turn_at_the_resolver_is_not_attempt_time(client, origin):
    urls = [origin.url(host=f"slow-40.n{n}.turns.test", close=1) for n in range(300)]
    assert not errors(client.fetch_all(urls, concurrency=300, timeout=0.8))


def test_a_long_list_of_names_does_not_starve_a_single_one(client, named, origin, resolver):
    with named.client() as line:
        line.send(*(f"get: {origin.url(host=f'slow-100.n{n}.list.test')}" for n in range(3000)))
        assert all(line.reply().ok for _ in range(3000))
        before = len(wait_for(lambda: resolver.lookups(".list.test")))
        assert client.fetch(origin.url(host="single.test")).ok
        assert len(resolver.lookups(".list.test")) < min(before + 1000, 3000)


def test_a_transfer_stuck_in_a_lookup_is_cancelled_at_once(client, named, origin, resolver):
    url = origin.url(host="slow-20000.cancelled.test")
    with named.client() as line:
        line.do(f"authget: {url} 0 login password")
        wait_for(lambda: resolver.lookups(".cancelled.test"))
        line.do(f"kill: {url}")
        assert line.fetch(origin.url()) == b"ok"
    assert client.fetch(url, timeout=0.05).error == "timeout"


def test_an_embedded_client_closes_without_waiting_for_a_lookup(origin, resolver):
    script = """
        import json, sys, mhs
        with mhs.embedded(resolver="system", connect_timeout=0.05) as client:
            print(json.dumps(client.fetch(sys.argv[1]).error))
    """
    url = origin.url(host="slow-60000.closed.test")
    assert run_script(script, url, env=resolver.env) == "timeout"
