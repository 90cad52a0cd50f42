"""Retries, Retry-After, and requests that must never be sent twice."""

import contextlib
import select
import socket
import threading
import time
from email.utils import formatdate
from itertools import pairwise

import pytest

from mhs.engine.rules.retry import retry_delay
from tests.engine.helpers import errors
from tests.support import content
from tests.support.routes import ROUTES


@pytest.fixture
def retrying(embed):
    return embed(retries=2, retry_delay=0.001)


@pytest.mark.parametrize("how", ["408", "429", "500", "502", "503", "504", "reset", "cut", "stall"])
def test_passing_failures_are_retried(retrying, origin, how):
    page = retrying.fetch(origin.url("/flaky/1", with_=how), stall_timeout=0.5 * (how == "stall"))
    assert (page.error, page.body) == (None, b"ok")
    assert page.attempts == len(origin.requests) >= 2


def test_the_last_failure_is_the_result(retrying, origin):
    page = retrying.fetch(origin.url("/status/503"))
    assert (page.status, page.body, page.attempts) == (503, b"status 503", 3)


@pytest.mark.parametrize("path", ["/status/404", "/status/501", "/bytes/2000"])
def test_lasting_failures_are_not(retrying, origin, path):
    assert not retrying.fetch(origin.url(path), max_body=1000).ok
    assert len(origin.requests) == 1


def test_a_retry_falls_due_while_nothing_else_runs_and_delays_grow(embed, origin):
    assert embed(retries=3, retry_delay=0.03).fetch(origin.url("/flaky/3")).attempts == 4
    gaps = [later.time - earlier.time for earlier, later in pairwise(origin.requests)]
    assert all(gap >= 0.75 * 0.03 * 2**n for n, gap in enumerate(gaps))


def test_delays_are_jittered_and_bounded():
    delays = {retry_delay(1, 3) for _ in range(50)}
    assert len(delays) > 40 and all(3 <= delay <= 5 for delay in delays)
    assert retry_delay(1, 10_000) <= 30 * 1.25


def test_a_retry_starts_again_from_the_first_url_with_its_secrets(retrying, origin, make_origin):
    url = origin.url("/redirect", to=make_origin().url("/flaky/1"))
    assert retrying.fetch(url, headers={"X-Key": "k"}).attempts == 2
    assert [seen.headers["x-key"] for seen in origin.requests] == ["k", "k"]


@pytest.mark.parametrize("size", [10, 900_000])
def test_nothing_of_a_failed_attempt_stays_in_the_body(retrying, origin, tmp_path, size):
    def cut_every_other(exchange):
        if len(origin.requests) % 2:
            exchange.query |= {"fault": "cut", "after": 1_500_000}
            exchange.reply(200, bytes(2_000_000))
        exchange.reply(200, content(size))

    url = origin.route("/page", cut_every_other)
    assert retrying.fetch(url).body == retrying.first([url]).body == content(size)
    assert retrying.download(url, tmp_path / "page").attempts == 2
    assert (tmp_path / "page").read_bytes() == content(size)


def test_no_retry_is_made_that_the_deadline_would_cut_off(embed, origin):
    page = embed(retries=5, retry_delay=20).fetch(origin.url("/status/503"), deadline=10)
    assert (page.status, page.attempts) == (503, 1)


def test_a_failure_in_the_turn_of_a_clock_check_keeps_its_retry(embed, origin):
    """The loop is held up until the response and the check are both due."""
    client = embed(retries=1, retry_delay=0, stall_timeout=2)

    def fail_late_once(exchange):
        if len(origin.requests) == 1:
            exchange.pause(0.35)
            exchange.reply(503)
        else:
            exchange.reply(200)

    def hold_up(progress):
        time.sleep(0.3)

    url = origin.route("/late", fail_late_once)
    with open("/dev/null", "wb") as nowhere:
        page = client.download(url, nowhere, hold_up, deadline=15)
    assert (page.error, page.attempts) == (None, 2)


@pytest.mark.parametrize("dated", [False, True])
def test_retry_after_pauses_that_host_alone_within_a_bound(embed, origin, make_origin, dated):
    client, other = embed(max_retry_after=0.25), make_origin("127.0.0.2")
    value = formatdate(time.time() + 3600, usegmt=True) if dated else 3600
    refusing = origin.url("/status/429", retry_after=value)
    assert client.fetch(refusing).status == 429
    assert client.fetch(origin.url(), deadline=15).ok
    assert origin.requests[1].time - origin.requests[0].time >= 0.25

    patient = embed(max_retry_after=60)
    assert patient.fetch(refusing).status == 429
    page = next(patient.fetch_all([origin.url(), other.url()], deadline=15))
    assert (page.url, page.error) == (other.url(), None)


def test_a_retry_waits_for_retry_after(embed, origin):
    client = embed(retries=1, retry_delay=0, max_retry_after=0.15)
    assert client.fetch(origin.url("/flaky/1", retry_after=1)).ok
    assert origin.requests[1].time - origin.requests[0].time >= 0.15


@pytest.mark.parametrize("value", ["0", "-5", "soon", "9" * 30])
def test_an_odd_retry_after_does_no_harm(embed, origin, value):
    client = embed(retries=1, retry_delay=0, max_retry_after=0.01)
    assert client.fetch(origin.url("/flaky/1", retry_after=value), deadline=5).ok


@pytest.mark.parametrize("how", ["503", "reset", "cut"])
def test_post_is_retried_only_on_request(retrying, origin, how):
    assert not retrying.fetch(origin.url("/flaky/1/a", with_=how), body="x", retries=5).ok
    assert len(origin.requests) == 1
    assert retrying.fetch(origin.url("/flaky/1/b", with_=how), body="x", retry_post=True).ok
    assert [seen.body for seen in origin.seen("/flaky/1/b")] == [b"x", b"x"]


@pytest.mark.parametrize("fault", ["cut", "reset"])
def test_post_is_not_resent_when_a_kept_connection_dies(retrying, origin, fault):
    assert retrying.fetch(origin.url()).ok
    assert retrying.fetch(origin.url("/echo", fault=fault), body="x").error == "reset"
    assert len(origin.seen("/echo")) == 1


def test_post_is_not_resent_when_the_connection_dies_after_a_challenge(retrying, origin):
    def accept_and_die(exchange):
        if "authorization" in exchange.headers:
            exchange.close()
        ROUTES["basic"](exchange, "ann", "pw")

    page = retrying.fetch(origin.route("/pay", accept_and_die), body="x", auth=("ann", "pw"))
    assert sum("authorization" in seen.headers for seen in origin.requests) == 1
    assert page.error == "reset"


@contextlib.contextmanager
def relay(port, should_cut):
    """Passes one connection after another on to `port`, and cuts one when `should_cut()`."""
    stopping = threading.Event()

    def run():
        while not stopping.is_set():
            with contextlib.suppress(OSError), listener.accept()[0] as near:  # noqa: SIM117
                with socket.create_connection(("127.0.0.1", port)) as far:
                    pump(near, far)

    def pump(near, far):
        while not (stopping.is_set() or should_cut()):
            for source in select.select([near, far], [], [], 0.01)[0]:
                if not (data := source.recv(65536)):
                    return
                (far if source is near else near).sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(0.02)
        thread = threading.Thread(target=run)
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            stopping.set()
            thread.join()


def test_post_is_not_resent_when_an_http2_connection_dies(embed, make_nginx, origin, tmp_path):
    nginx = make_nginx(tmp_path, f"location / {{ proxy_pass {origin.url('')}; }}")
    client, cuts = embed(ca_file=nginx.ca_file), [True]
    with relay(nginx.tls_port, lambda: origin.seen("/stall") and cuts and cuts.pop()) as port:
        assert client.fetch(f"https://127.0.0.1:{port}/text").ok
        page = client.fetch(f"https://127.0.0.1:{port}/stall", body="x", timeout=2)
    assert (page.error, len(origin.seen("/stall"))) == ("reset", 1)


def test_post_is_resent_when_http2_says_that_it_was_not_taken(embed, make_nginx, origin, tmp_path):
    extra = f"keepalive_requests 5; location / {{ proxy_pass {origin.url('')}; }}"
    nginx = make_nginx(tmp_path, extra)
    client = embed(ca_file=nginx.ca_file)
    assert client.fetch(nginx.url("text", tls=True)).ok
    urls = [nginx.url(f"echo/{n}", tls=True) for n in range(12)]
    assert not errors(client.fetch_all(urls, body="x"))
    assert len(origin.seen("/echo")) == 12
