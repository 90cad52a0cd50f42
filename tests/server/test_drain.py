import os
import signal
import time

import pytest

from tests.server.helpers import SELECTORS, started
from tests.support import gone, wait_for
from tests.support.helpers import accepts


def _busy_client(server, origin):
    client, gate = server.client(), origin.gate()
    client.do(f"get: {gate.url}")
    gate.wait()
    return client, gate


@pytest.mark.parametrize(
    ("selector", "number"), list(zip(SELECTORS, (signal.SIGTERM, signal.SIGINT), strict=True))
)
def test_sessions_may_finish_while_new_clients_are_refused(make_server, origin, selector, number):
    server = make_server(
        server={"drain_timeout": 60, "frontends": "line, http"},
        scheduler={"instance_min": 2},
        engine={"selector": selector},
    )
    ports = [*server.report().ports, *server.ports.values()]
    client, gate = _busy_client(server, origin)
    os.killpg(server.pid, number)  # as a terminal or an init system does
    wait_for(lambda: not any(map(accepts, ports)))
    gate.release()
    assert client.wait(gate.url) == "received"
    assert client.raw(gate.url) == gate.body
    client.close()
    assert server.process.wait(15) == 0
    assert all(map(gone, started(server)))
    assert f"{number.name}: draining for up to 60 s" in server.log
    assert "lost" not in server.log and "Traceback" not in server.log


def test_draining_is_bounded_even_for_a_frozen_instance(make_server, origin):
    server = make_server(server={"drain_timeout": 0.2}, scheduler={"instance_min": 2})
    client, _ = _busy_client(server, origin)
    [idle] = (i for i in server.report().instances if i.port != client.port)
    os.kill(idle.pid, signal.SIGSTOP)
    begun = time.monotonic()
    server.process.terminate()
    assert client.rest() == b""
    assert time.monotonic() - begun >= 0.2
    assert server.process.wait(15) == 0
    assert "drain_timeout has passed; dropping 1 connections" in server.log
    assert all(map(gone, started(server)))


def test_an_idle_session_is_closed_and_a_second_signal_ends_the_rest(make_server, origin):
    server = make_server(server={"drain_timeout": 60})
    _busy_client(server, origin)
    idle = server.client()
    server.process.terminate()
    assert idle.rest() == b""
    server.reload()
    server.process.terminate()
    assert server.process.wait(15) == 0
    assert len(started(server)) == 1 and gone(started(server)[0])


def test_signals_that_the_parent_had_blocked_still_work(make_server):
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGCHLD])
    try:
        server = make_server()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    assert server.stop() == 0
