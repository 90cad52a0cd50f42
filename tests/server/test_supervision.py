import os
import re
import signal
import socket
import time

import psutil
import pytest

from tests.server.helpers import QUICK_HEARTBEAT, SELECTORS, Trouble, linux_only, started, status
from tests.support import gone, wait_for
from tests.support.helpers import accepts


def _replacement(server, pid):
    return server.wait_for_report(lambda report: report.pids and pid not in report.pids)


@pytest.mark.parametrize("selector", SELECTORS)
def test_a_dead_instance_is_replaced_and_the_others_carry_on(make_server, origin, selector):
    scheduler = {"instance_min": 2, "heartbeat": 3600}
    server = make_server(scheduler=scheduler, engine={"selector": selector})
    victim, other = server.report().instances
    bystander = server.client(other.port)
    os.kill(victim.pid, signal.SIGKILL)
    server.wait_for_report(lambda r: len(r.pids) == 2 and victim.pid not in r.pids)
    assert f"lost instance {victim.port} (pid {victim.pid}): killed by signal 9" in server.log
    assert not psutil.pid_exists(victim.pid)
    assert not accepts(victim.port)
    assert bystander.fetch(origin.url(body="hi")) == b"hi"
    assert server.client().fetch(origin.url(body="hi")) == b"hi"


@pytest.mark.parametrize("selector", SELECTORS)
def test_a_frozen_instance_is_killed_after_three_heartbeats(make_server, origin, selector):
    server = make_server(scheduler={"heartbeat": QUICK_HEARTBEAT}, engine={"selector": selector})
    began = time.monotonic()  # before the instance's last word
    client, [pid] = server.client(), server.report().pids
    os.kill(pid, signal.SIGSTOP)
    assert client.rest() == b""
    assert time.monotonic() - began > 2 * QUICK_HEARTBEAT
    _replacement(server, pid)
    assert "missed 3 heartbeats" in server.log
    assert server.client().fetch(origin.url(body="hi")) == b"hi"


def test_an_instance_that_missed_a_heartbeat_gets_no_clients_until_it_recovers(make_server):
    scheduler = {"instance_min": 2, "heartbeat": 0.4}
    server = make_server(scheduler=scheduler)
    slow, other = server.report().instances
    os.kill(slow.pid, signal.SIGSTOP)
    wait_for(lambda: {server.instance_port() for _ in range(4)} == {other.port})
    os.kill(slow.pid, signal.SIGCONT)
    wait_for(lambda: server.instance_port() == slow.port)
    assert "lost" not in server.log


def test_a_scheduler_that_was_held_up_blames_nobody(make_server, origin):
    server = make_server(scheduler={"heartbeat": QUICK_HEARTBEAT})
    client = server.client()
    os.kill(server.pid, signal.SIGSTOP)
    assert client.fetch(origin.url(f"/delay/{4 * QUICK_HEARTBEAT}")) == b"ok"
    os.kill(server.pid, signal.SIGCONT)
    assert server.report().pids == started(server)
    assert client.fetch(origin.url(f"/delay/{QUICK_HEARTBEAT}")) == b"ok"


def test_crashes_restart_with_a_growing_delay_and_clients_wait(make_server, tmp_path):
    trouble = Trouble(tmp_path)
    server = make_server(**trouble.options)
    trouble.order("os._exit(7)")
    killed_at = time.monotonic()
    os.kill(server.report().pids[0], signal.SIGKILL)
    server.wait_for_log(r"exited with status 7; waiting 0\.4 s")
    assert time.monotonic() - killed_at >= 0.1 + 0.2
    assert re.findall(r"waiting (\S+) s", server.log)[:3] == ["0.1", "0.2", "0.4"]
    trouble.order("")
    assert server.client().banner.ok


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("raise RuntimeError('no licence\\nfound')", r"RuntimeError: no licence\nfound"),
        ("os.kill(os.getpid(), 9)", "killed by signal 9"),
    ],
)
def test_a_failure_at_start_up_ends_the_server_with_its_cause(make_server, tmp_path, code, cause):
    trouble = Trouble(tmp_path)
    trouble.order(code)
    server = make_server(**trouble.options, scheduler={"instance_min": 3}, wait=False)
    assert server.process.wait(15) == 1
    assert server.log.splitlines()[-1] == f"mhs-server: an instance failed to start: {cause}"
    assert "Traceback" not in server.log and "ready:" not in server.log
    assert all(map(gone, started(server)))


def test_instances_end_when_their_link_closes(make_server, origin, tmp_path):
    trouble = Trouble(tmp_path)
    # On Linux the kernel would end them first.
    trouble.order("import ctypes; getattr(ctypes.CDLL(None), 'prctl', max)(1, 0)")
    server = make_server(**trouble.options, scheduler={"instance_min": 3})
    report, gate = server.report(), origin.gate()
    server.client().do(f"get: {gate.url}")
    gate.wait()
    server.process.kill()
    server.process.wait()
    wait_for(lambda: all(map(gone, report.pids)))
    assert server.log.count("the scheduler is gone") == 3
    assert not any(map(accepts, [*report.ports, *server.ports.values()]))


@linux_only
def test_a_frozen_instance_does_not_outlive_the_scheduler(make_server):
    server = make_server()
    [pid] = server.report().pids
    os.kill(pid, signal.SIGSTOP)
    server.process.kill()
    assert wait_for(lambda: gone(pid))


def test_an_instance_keeps_nothing_of_the_schedulers_and_has_one_thread(make_server):
    server = make_server(scheduler={"instance_min": 2})
    with socket.create_connection((server.host, server.admin_port)):
        os.kill(pid := server.report().pids[0], signal.SIGKILL)
        report = server.wait_for_report(lambda r: len(r.pids) == 2 and pid not in r.pids)
        for instance in report.instances:
            process = psutil.Process(instance.pid)
            assert [c.laddr.port for c in process.net_connections()] == [instance.port]
            assert process.num_threads() == 1
        assert len({psutil.Process(pid).num_fds() for pid in report.pids}) == 1


def test_counters_never_fall(make_server, origin):
    server = make_server(server={"frontends": "line, http"})
    endings = [
        lambda pid: os.kill(pid, signal.SIGKILL),
        lambda pid: os.kill(pid, signal.SIGTERM),
        lambda pid: server.reload(),
    ]
    for count, end in enumerate(endings, 1):
        with server.client() as client:
            client.fetch(origin.url("/bytes/100"))
            client.do(f"get: {origin.url('/reset')}")
            assert client.wait(origin.url("/reset")).startswith("Error")
        [pid] = server.report().pids
        end(pid)
        _replacement(server, pid)
        now = status(server)
        assert now["counters"]["succeeded"] == now["counters"]["failed"] == count
        assert now["counters"]["bytes"] == 100 * count
        assert list(now["failures"].values()) == [count]
    assert now["events"] == {"started": 4, "retired": 2, "lost": 1, "reloads": 1}


_JUMPING_CLOCK = """
import itertools, time
real, jumps = time.time, itertools.count()
# Each reading is a year and more away from the last, by turns ahead and behind.
time.time = lambda: real() + (-1) ** next(jumps) * 4e7
time.time_ns = lambda: int(time.time() * 1e9)
"""


def test_jumps_of_the_wall_clock_change_nothing(make_server, origin, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(_JUMPING_CLOCK)
    server = make_server(
        scheduler={"heartbeat": QUICK_HEARTBEAT, "load": 1},
        engine={"timeout": 60},
        env={"PYTHONPATH": tmp_path},
    )
    client = server.client()
    assert client.fetch(origin.url("/delay/0.3")) == b"ok"
    assert client.fetch(origin.url("/delay/0.6")) == b"ok"  # by now three beats have passed
    assert server.wait_for_report(lambda report: len(report.pids) == 2).pids == started(server)
    assert len(started(server)) == 2
    assert len(set(re.findall(r"^\d{4}", server.log, re.M))) > 1, "the clock did not jump"
