"""Stream mode's limits, and back-pressure in both directions."""

import select
import threading

import psutil
import pytest

from tests.frontends.line.stream_client import StreamClient, reset
from tests.support import content, wait_for


@pytest.fixture
def limited(tight):
    with tight.client() as client:
        yield StreamClient(client)


def send_until_blocked(sock, data, most=100_000_000):
    """Send `data` over and over until the server takes no more. Gives the bytes sent."""
    sent = 0
    while select.select([], [sock], [], 0.3)[1]:
        sent += sock.send(data[sent % len(data) :])
        assert sent < most, "the server never stopped reading"
    return sent


@pytest.mark.parametrize(
    "request_",
    [
        "none://host/" + "x" * 1000,
        "none://host/" + "x" * 200_000,
        {"url": "none://host/" + "x" * 1000},
        {"url": "u", "body": "x" * 5001},
        {"url": "u", "body": "x" * 200_000},
        {"url": "u", "headers": {"A": "x" * 2000}},
    ],
    ids=["url", "huge url", "url in an object", "body", "huge body", "headers"],
)
def test_a_request_past_a_limit_fails_alone(limited, origin, request_):
    limited.send(request_, origin.url())
    assert {id: x.error for id, x in limited.results(2).items()} == {"1": "too_large", "2": "ok"}


def test_an_overlong_line_keeps_its_id_and_an_overlong_comment_takes_none(limited, origin):
    assert limited.ask({"id": "big", "url": "u", "body": "x" * 200_000}).id == "big"
    limited.send("#" * 200_000)
    assert limited.ask(origin.url()).id == "2"


@pytest.mark.parametrize(("command", "most"), [("stream 3", 3), ("stream", 100), ("stream 0", 120)])
def test_per_origin_bounds_the_transfers_at_once(line, origin, command, most):
    stream, gate = StreamClient(line, command), origin.gate()
    stream.send(*[gate.url] * 120)
    gate.wait(most)
    gate.release()
    assert {x.body for x in stream.results(120).values()} == {gate.body}
    assert origin.peak == most


def test_past_max_pages_requests_wait_and_none_is_lost(limited, origin):
    urls = [origin.url("/bytes/100", seed=n) for n in range(300)]
    limited.send(*urls)
    limited.line.half_close()
    bodies = {int(id): x.body for id, x in limited.results(300).items()}
    assert bodies == {n + 1: content(100, n) for n in range(300)}
    assert origin.peak <= 5
    assert limited.line.rest() == b""


def test_a_full_session_is_not_read_from_but_can_cancel(limited, origin):
    gate = origin.gate()
    limited.send(*[gate.url] * 5)
    gate.wait(5)
    assert limited.ask({"cancel": 2}).error == "cancelled"
    assert send_until_blocked(limited.line.sock, f"{gate.url}\n".encode() * 1000)
    gate.wait(6)
    assert len(origin.requests) == 6
    reset(limited.line)


def test_refusals_do_not_pile_up_for_a_client_that_does_not_read(limited):
    assert send_until_blocked(limited.line.sock, b"{\n" * 10_000, most=30_000_000)
    assert [limited.result().id for _ in range(3)] == ["1", "2", "3"]
    reset(limited.line)


def test_a_client_that_does_not_read_slows_its_own_transfers_only(tight, limited, origin):
    instance = psutil.Process(tight.report().pids[0])
    before = instance.memory_info().rss
    limited.send(origin.url("/endless"))
    [endless] = origin.wait_for_requests()

    with tight.client() as other:

        def stands_still():
            sent = endless.sent
            for _ in range(30):
                assert other.fetch(origin.url()) == b"ok"
            return sent and endless.sent == sent

        wait_for(stands_still)
    stuck_at = endless.sent
    assert stuck_at < 100_000_000
    assert instance.memory_info().rss - before < 20_000_000

    piece, received = content(1 << 16), bytearray()
    while len(received) <= stuck_at:
        received += limited.next("chunk").body
    assert received == (piece * (len(received) // len(piece) + 1))[: len(received)]
    assert limited.ask({"cancel": 1}).error == "cancelled"


@pytest.mark.slow
def test_a_long_list_written_while_reading(make_server, make_nginx, tmp_path):
    (tmp_path / "page").write_bytes(content(1000))
    url = make_nginx(tmp_path).url("page")
    stream = StreamClient(make_server(limits={"max_pages": 2000}).client())
    writer = threading.Thread(target=stream.send, args=[url] * 10_000)
    writer.start()
    results = stream.results(10_000)
    writer.join()
    assert results.keys() == {str(n + 1) for n in range(10_000)}
    assert {x.body for x in results.values()} == {content(1000)}
