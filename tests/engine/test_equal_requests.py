"""With the cache, equal requests that are under way at the same time become one."""

import contextlib
import os
import signal

import pytest

import mhs
from mhs.limits.messages import Lead, Leave
from mhs.limits.single_flight import SingleFlight
from tests.cache.rig import stalled_disk
from tests.engine.helpers import held
from tests.support import wait_for

FRESH = {"Cache-Control": "max-age=600"}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def rig(make_engine, folder):
    return make_engine(cache_dir=folder)


def waits(job):
    return bool(job.rule_check and job.rule_check.waits_for == "an equal request")


def lead_and_follow(rig, gate, url, count=3, **options):
    """The leader is at the gate. The followers, each of its own client, wait for it."""
    leader = rig.channel().fetch(url, rig.keep, "leader")
    rig.run_until(lambda: gate.arrived)
    request = mhs.Request(url, **options)
    followers = [rig.channel().fetch(request, rig.keep, number) for number in range(count)]
    rig.run_until(lambda: all(waits(job) or job.result for job in followers))
    return leader, followers


def test_a_lead_that_comes_too_late_is_given_back(rig):
    sent = []
    SingleFlight(rig.loop, sent.append).receive(Lead("key"))
    assert [(type(message), *message) for message in sent] == [(Leave, "key")]


def test_equal_requests_become_one_and_keep_their_own_limits(rig, origin):
    gate = origin.gate(size=100_000, after=50_000)
    leader, followers = lead_and_follow(rig, gate, gate.url)
    small = rig.channel().fetch(mhs.Request(gate.url, max_body=10), rig.keep, "small")
    late = rig.wait_for(rig.channel().fetch(mhs.Request(gate.url, deadline=0.05), rig.keep))
    assert late.message.endswith("while it waited for an equal request")
    gate.release()
    pages = [rig.wait_for(job) for job in (leader, *followers)]
    assert [(p.cache, p.body) for p in pages] == [(None, gate.body), *[("shared", gate.body)] * 3]
    assert (rig.wait_for(small).error, len(origin.requests)) == ("too_large", 1)


def test_when_the_leader_is_cancelled_the_next_one_leads(rig, origin):
    gate, url = held(origin)
    leader, followers = lead_and_follow(rig, gate, url)
    leader.cancel()
    assert [rig.wait_for(job).body for job in followers] == [b"2"] * 3


def test_a_leader_whose_client_doesnt_read_is_replaced(rig, origin):
    gate, url = held(origin)
    leader, followers = lead_and_follow(rig, gate, url)
    leader.pause()
    assert [rig.wait_for(job).body for job in followers] == [b"2"] * 3


def test_followers_dont_wait_for_a_disk_that_is_stuck(rig, origin):
    gate, url = held(origin)
    with stalled_disk(rig.engine.rule_book._cache.cache):
        _, followers = lead_and_follow(rig, gate, url)
        gate.release()
        assert [rig.wait_for(job).body for job in followers] == [b"1"] * 3


def test_followers_of_another_variant_share_one_request_before_the_first_is_written(rig, origin):
    gate, url = held(origin, {**FRESH, "Vary": "Accept-Language"})
    cache = rig.engine.rule_book._cache.cache
    cache._store.put = lambda *_: None  # as the followers see it in another process
    _, followers = lead_and_follow(rig, gate, url, headers={"Accept-Language": "fr"})
    gate.release()
    assert [rig.wait_for(job).body for job in followers] == [b"2"] * 3


def test_the_wait_counts_against_a_followers_timeout(rig, origin):
    gate, url = held(origin)
    leader, [follower] = lead_and_follow(rig, gate, url, 1, timeout=0.3)
    page = rig.wait_for(follower)
    assert page.message == "timed out after 0.3 s while it waited for an equal request"
    assert (page.error, len(origin.requests), leader.result) == ("timeout", 1, None)


def test_a_follower_goes_by_itself_after_its_stall_timeout(rig, origin):
    gate, url = held(origin)
    leader, [follower] = lead_and_follow(rig, gate, url, 1, stall_timeout=0.3)
    rig.run_until(lambda: len(origin.requests) == 2 or follower.result)
    assert (waits(follower), leader.result) == (False, None)


def test_the_wait_for_a_leader_in_the_queue_does_not_count(make_engine, origin, folder):
    rig, gate = make_engine(cache_dir=folder, per_host=1), origin.gate()
    url = origin.url("/text/wanted")
    rig.channel().fetch(gate.url, rig.keep, "busy")
    rig.run_until(lambda: gate.arrived)
    leader = rig.channel().fetch(url, rig.keep, "leader")
    rig.run_until(lambda: leader.queue)
    follower = rig.channel().fetch(mhs.Request(url, timeout=0.05, deadline=0.3), rig.keep)
    assert rig.wait_for(follower).error == "deadline"


def test_each_request_for_a_page_that_must_be_validated_asks_the_origin(rig, origin):
    gate, url = held(origin, {"Cache-Control": "max-age=0, must-revalidate"})
    _, followers = lead_and_follow(rig, gate, url, 2)
    gate.release()
    assert [rig.wait_for(job).cache for job in followers] == [None, None]
    assert len(origin.requests) == 3


def test_max_age_0_does_not_wait_for_an_older_request(rig, origin):
    gate, url = held(origin, FRESH)
    leader, [follower] = lead_and_follow(rig, gate, url, 1, max_age=0)
    gate.release()
    assert [rig.wait_for(job).body for job in (follower, leader)] == [b"2", b"1"]
    assert rig.wait_for(rig.channel().fetch(url, rig.keep)).body == b"2"


@pytest.mark.parametrize("header", ["Cache-Control: private", "Content-Type: text/event-stream"])
def test_the_others_go_on_as_soon_as_the_head_is_not_for_them(rig, origin, header):
    gate, never = origin.gate(), origin.gate()

    def answer(exchange):
        gate.hold(exchange)
        exchange.send(f"HTTP/1.1 200 OK\r\n{header}\r\n\r\nstart".encode())
        never.hold(exchange)

    lead_and_follow(rig, gate, origin.route("/own", answer))
    gate.release()
    rig.run_until(lambda: len(never.arrived) == 4)


def test_a_leader_doesnt_wait_behind_its_own_clients_backlog(make_engine, origin, folder):
    rig, gate = make_engine(cache_dir=folder, per_host=1), origin.gate()
    busy, url = rig.channel(), origin.url("/text/wanted")
    jobs = [busy.fetch(each, rig.keep, each) for each in (gate.url, origin.gate().url, url)]
    rig.run_until(lambda: gate.arrived and jobs[-1].queue)
    other = rig.channel().fetch(url, rig.keep, "other")
    rig.run_until(lambda: waits(other))
    gate.release()
    assert rig.wait_for(other).cache == "shared"


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_across_instances_and_past_a_lost_leader(make_server, connect, origin, folder, blow):
    server = make_server(
        scheduler={"instance_min": 3, "instance_max": 3, "heartbeat": 60},
        engine={"cache_dir": folder},
    )
    gate, url = held(origin)
    doomed, *others = server.wait_for_report(lambda report: len(report.ports) == 3).instances
    with contextlib.ExitStack() as stack:
        ports = [doomed.port, *[each.port for each in others] * 5]
        leader, *followers = [stack.enter_context(server.client(port)) for port in ports]
        leader.send(f"get: {url} 60")
        gate.wait()
        for follower in followers:
            follower.send(f"get: {url} 60")
        server.wait_for_report(lambda report: sum(i.pages for i in report.instances) == 11)
        os.kill(doomed.pid, blow)
        if blow == signal.SIGSTOP:
            stack.callback(os.kill, doomed.pid, signal.SIGKILL)
        for follower in followers:
            follower.send("waitsuccess")
            follower.send(f"show: {url}")
            wait_for(lambda follower=follower: follower.line() == "2")
    assert len(origin.requests) == 2
    wait_for(lambda: list(folder.glob("*/entries/*/" + "?" * 32)))
    assert connect(server).fetch(url, max_age=60).cache == "hit"


def test_other_instances_get_a_small_page_that_cant_be_written(make_server, origin, folder):
    server = make_server(
        scheduler={"instance_min": 2, "instance_max": 2}, engine={"cache_dir": folder}
    )
    instances = server.wait_for_report(lambda report: len(report.ports) == 2).instances
    [entries] = folder.glob("*/entries")
    entries.rmdir()
    entries.touch()
    gate, url = held(origin)
    with server.client(instances[0].port) as leader, server.client(instances[1].port) as follower:
        leader.send(f"get: {url} 60")
        gate.wait()
        follower.send(f"get: {url} 60")
        # The second report has passed the follower's message to the scheduler, both ways.
        for _ in range(2):
            server.wait_for_report(lambda report: sum(i.pages for i in report.instances) == 2)
        gate.release()
        follower.send("waitsuccess")
        follower.send(f"show: {url}")
        wait_for(lambda: follower.line() == "1")
    assert len(origin.requests) == 1
