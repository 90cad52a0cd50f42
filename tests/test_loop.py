import collections
import socket
import time

import pytest

from mhs.net.loop import Loop
from mhs.net.sockets import HIGH_WATER, BufferedSocket


@pytest.fixture(params=["selectors2", "stdlib"])
def loop(request):
    made = Loop(request.param)
    yield made
    made.close()


@pytest.fixture
def pair(loop):
    ours, theirs = socket.socketpair()
    wire = BufferedSocket(loop, ours)
    with theirs:
        yield wire, theirs
    wire.abort()


def test_the_chosen_selector_is_used_and_collections_is_left_alone():
    for kind, module in [("selectors2", "selectors2"), ("stdlib", "selectors")]:
        loop = Loop(kind)
        assert type(loop._selector).__module__ == module
        loop.close()
    assert not hasattr(collections, "Mapping")


def test_timers_fire_in_order_and_then_the_loop_sleeps(loop):
    fired, now = [], time.monotonic()
    for delay in (0.003, 0.001, 0.002):
        loop.call_at(now + delay, fired.append, delay)
    loop.call_later(0, fired.append, "cancelled").cancel()
    while loop.next_wait() is not None:
        loop.run_once()
    assert fired == [0.001, 0.002, 0.003]


def test_cancelled_timers_do_not_pile_up(loop):
    loop.call_later(50, print)
    for _ in range(5000):
        loop.call_later(100, print).cancel()
        loop.next_wait()
    assert len(loop._timers) < 600


def test_endless_deferred_work_lets_timers_run(loop):
    def again():
        loop.call_soon(again)

    again()
    loop.call_later(0.001, loop.stop)
    loop.run()
    assert loop.next_wait() == 0


def test_lazy_output_is_drawn_at_the_readers_pace_and_in_order(loop, pair):
    wire, peer = pair
    drawn, received = [], bytearray()
    wire.write(b"first")
    wire.write_from(drawn.append(n) or bytes([n]) * 100_000 for n in range(100))
    wire.write(b"last")
    wire.close()
    for _ in range(20):
        loop.run_once(0)
    assert wire.congested and len(drawn) * 100_000 < 4 * HIGH_WATER
    while data := peer.recv(1 << 20):
        received += data
        loop.run_once(0)
    assert received == b"first" + b"".join(bytes([n]) * 100_000 for n in range(100)) + b"last"


def test_a_peer_that_vanishes_closes_the_wire(loop, pair):
    wire, peer = pair
    wire.set_reading(False)
    peer.close()
    wire.write(b"x")
    loop.settle()
    assert wire.closed
