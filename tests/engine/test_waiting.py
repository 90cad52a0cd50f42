"""A request whose deadline passes in the queue says what it waited for."""

import pytest

from mhs.request import Options

SOON = Options(deadline=0.2)


def message_of(rig, channel, url):
    result = rig.wait_for(channel.fetch(url, rig.keep, "late", SOON))
    assert result.error == "deadline"
    return result.message.removeprefix("the deadline of 0.2 s passed while it waited for ")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"per_host": 1}, "per_host (1) at 127.0.0.1"),
        ({"per_host": 1, "per_host_rate": 1000}, "per_host (1) at 127.0.0.1"),
        ({"per_host_rate": 0.01}, "per_host_rate (0.01 a second) at 127.0.0.1"),
        ({"per_host": 5, "per_host_rate": 0.01}, "per_host_rate (0.01 a second) at 127.0.0.1"),
        ({"max_transfers": 1}, "max_transfers (1)"),
        ({}, "its client's per_origin (1)"),
    ],
)
def test_a_limit(make_engine, origin, settings, cause):
    rig, gate = make_engine(**settings), origin.gate()
    channel = rig.channel()
    channel.limit_per_origin(0 if settings else 1)
    channel.fetch(gate.url, rig.keep)
    rig.run_until(lambda: gate.arrived)
    assert message_of(rig, channel, origin.url()) == cause


def test_a_slot_that_another_instance_has(make_server, connect, origin):
    server = make_server(scheduler={"instance_min": 2}, engine={"per_host": 1, "per_host_rate": 99})
    gate = origin.gate()
    server.client().send(f"get: {gate.url}")
    gate.wait()
    assert "per_host (1)" in connect(server).fetch(origin.url(), deadline=0.5).message


def test_a_retry_after(make_engine, origin):
    rig = make_engine()
    channel = rig.channel()
    rig.wait_for(channel.fetch(origin.page("/busy", b"", 429, {"Retry-After": "90"}), rig.keep))
    assert message_of(rig, channel, origin.url()).startswith("a Retry-After from 127.0.0.1, which")


def test_a_lookup(make_engine, names):
    rig = make_engine(dns_servers=names.address)
    channel = rig.channel()
    for _ in range(2):  # the second finds the first one's lookup under way
        assert message_of(rig, channel, "http://silent.test/") == "the lookup of silent.test"


def test_its_own_client(make_engine, origin):
    rig = make_engine()
    channel = rig.channel()
    channel.set_paused(True)
    assert message_of(rig, channel, origin.url()) == "its own client to read earlier results"
