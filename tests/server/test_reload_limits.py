"""A reload's host limits hold for the sessions that were open before it."""

import pytest


def _reload(server, settings):
    server.wait_for_log("reloaded: ", server.reload(settings))
    server.report()  # every instance has answered, so it has had the new limits


def _get(client, gate, *names):
    for name in names:
        client.do(f"get: {gate.url}#{name}")


def _settle(client, origin):
    """A whole transfer to another host: what was free to start before it has started."""
    client.fetch(origin.url().replace("127.0.0.1", "localhost"))


@pytest.mark.parametrize("before", [0, 5])
def test_a_new_limit_counts_running_transfers(make_server, origin, before):
    server = make_server({"host:127.0.0.1": {"per_host": before}})
    old, first, second = server.client(), origin.gate(), origin.gate()
    _get(old, first, "a", "b", "c")
    first.wait(3)
    _reload(server, {"host:127.0.0.1": {"per_host": 2}})
    _settle(old, origin)
    new = server.client()
    for client in old, new:
        _get(client, second, "a", "b")
        _settle(client, origin)
    assert not second.arrived
    first.release()
    second.wait(2)
    _settle(old, origin)
    assert len(second.arrived) == 2
    second.release()
    assert {c.wait(f"{second.url}#{name}") for c in (old, new) for name in "ab"} == {"received"}


@pytest.mark.parametrize("after", [0, 3])
def test_a_removed_or_raised_limit_frees_waiting_transfers(make_server, origin, after):
    server = make_server(engine={"per_host": 1})
    client, gate = server.client(), origin.gate()
    _get(client, gate, "a", "b", "c")
    gate.wait(1)
    _reload(server, {"engine": {"per_host": after}})
    gate.wait(3)
    assert len(gate.arrived) == 3


def test_a_new_rate_holds_for_an_open_session(make_server, origin):
    server = make_server()
    client, gate = server.client(), origin.gate()
    _reload(server, {"engine": {"per_host_rate": 0.01}})
    _settle(client, origin)
    _get(client, gate, "a", "b", "c")
    gate.wait(1)
    assert client.value("more") == "3"
    assert len(gate.arrived) == 1
