"""The default stall timeout, and which slow transfers count as stalled."""

import io
import time

import pytest

from mhs.engine import plan, watchdog
from tests.support import content

_TRICKLE = "/drip/1000?drip=0.2"  # five bytes a second


@pytest.fixture(autouse=True)
def _short_defaults(monkeypatch):
    monkeypatch.setattr(plan, "DEFAULT_STALL_TIMEOUT", 0.3)
    for module in plan, watchdog:
        monkeypatch.setattr(module, "SWEEP_EVERY", 0.05)


def test_a_request_that_names_no_limit_ends_by_itself(client, origin):
    silent = origin.url("/stall")
    pages = [client.fetch(origin.url("/redirect", to="/stall")), client.first([silent])]
    assert [(page.error, page.message) for page in pages] == [("stalled", "no data for 0.3 s")] * 2


@pytest.mark.parametrize("limit", [{"stall_timeout": 0}, {"timeout": 30}, {"deadline": 30}])
def test_a_long_poll_may_name_its_own_limit(client, origin, limit):
    assert client.fetch(origin.url("/delay/0.5"), **limit).ok


def test_a_trickle_is_a_stall(embed, connect, server, origin):
    for client in embed(), connect(server):
        page = client.fetch(origin.url(_TRICKLE), stall_timeout=0.6)
        assert page.error == "stalled"
        assert page.size < 100


def test_a_head_that_trickles_is_a_stall(client, origin):
    def endless_head(exchange):
        exchange.send(b"HTTP/1.1 200 OK\r\n")
        for _ in range(100):
            time.sleep(0.05)
            exchange.send(b"a:\r\n")

    page = client.fetch(origin.route("/head", endless_head), stall_timeout=0.5, min_rate=1000)
    assert (page.error, "below min_rate (1000)" in page.message) == ("stalled", True)


@pytest.mark.slow
def test_a_trickle_that_is_wanted_goes_on(client, origin, monkeypatch):
    monkeypatch.setattr(watchdog, "DEFAULT_MIN_RATE", 10_000)
    url, body, limit = origin.url("/drip/25", drip=0.04), content(25), {"stall_timeout": 0.6}
    events = origin.page("/events", body, headers={"Content-Type": "text/event-stream"})
    events += "?drip=0.04&piece=1"
    with client.stream(url, **limit) as reply:
        assert reply.read() == body
    assert client.fetch(url, min_rate=0, **limit).body == body
    assert client.fetch(events, **limit).body == body
    endless = origin.url("/drip/1000", drip=0.04, type="text/event-stream")
    assert client.download(endless, io.BytesIO(), **limit).error == "stalled"


def test_a_low_bandwidth_is_no_stall(client, origin):
    url = origin.url("/drip/6", drip=0.01)
    assert client.fetch(url, bandwidth=5, stall_timeout=0.5).body == content(6)


def test_a_reader_that_pauses_is_no_stall(connect, server, origin):
    url = origin.page("/large", body := content(8_000_000))
    with connect(server).stream(url, stall_timeout=0.5, min_rate=16) as reply:
        time.sleep(0.8)
        assert reply.read() == body
