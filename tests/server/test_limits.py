import os
import resource
import socket
import time
from contextlib import ExitStack, contextmanager

import psutil

from tests.server.helpers import QUICK_HEARTBEAT, linux_only, visit
from tests.support import wait_for


def test_max_connections_forks_and_then_refuses_only_the_newcomer(make_server, origin):
    server = make_server(limits={"max_connections": 2}, scheduler={"instance_max": 2})
    clients = [server.client(), server.client()]
    server.wait_for_report(lambda report: len(report.ports) == 2)
    assert "every instance has reached max_connections (2)" in server.log
    clients += [server.client(), server.client()]
    assert server.client().banner == (False, ["this instance has reached max_connections (2)"])
    for client in clients:
        assert client.fetch(origin.url(body="hi")) == b"hi"
    clients[3].close()
    server.wait_for_report(lambda report: report.connections == 3)
    assert server.client().banner.ok


def test_connections_without_the_token_cannot_keep_others_out(make_server):
    server = make_server(
        server={"token": "secret"}, limits={"max_connections": 2}, scheduler={"instance_max": 1}
    )
    member, stranger = server.client(), server.client()
    member.do("auth: secret")

    def admitted():
        with server.client(member.port) as client:
            return client.banner.ok

    wait_for(admitted, timeout=5)
    assert stranger.rest() == b""
    assert member.value("stacksize") == "0"


def test_idle_timeout_spares_a_session_that_talks_or_waits_for_a_page(make_server, origin):
    server = make_server(limits={"idle_timeout": 1}, scheduler={"heartbeat": QUICK_HEARTBEAT})
    waiting, talking, gate = server.client(), server.client(), origin.gate()
    waiting.do(f"get: {gate.url}")
    begun = time.monotonic()
    idle = server.client()
    wait_for(lambda: talking.value("stacksize") and "idle for 1 s" in server.log)
    assert idle.rest() == b""
    assert time.monotonic() - begun >= 1
    assert talking.value("stacksize") == "0"
    gate.release()
    assert waiting.wait(gate.url) == "received"


@contextmanager
def _without_descriptors(pid):
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (0, limits[1]))
    yield
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


@linux_only
def test_an_instance_without_descriptors_lets_newcomers_wait(make_server, origin):
    server = make_server()
    client, [pid] = server.client(), server.report().pids
    process = psutil.Process(pid)
    with ExitStack() as stack:
        with _without_descriptors(pid):
            newcomer = stack.enter_context(socket.create_connection((server.host, client.port)))
            assert client.value("stacksize") == "0"
            before = sum(process.cpu_times()[:2])
            assert psutil.wait_procs([process], timeout=0.4) == ([], [process])
            assert sum(process.cpu_times()[:2]) - before < 0.1, "it spins"
            assert server.report().connections == 1
        newcomer.settimeout(15)
        assert newcomer.recv(1000).endswith(b"-Ok-\n")
    assert server.report().pids == [pid]


@linux_only
def test_a_scheduler_without_descriptors_recovers(make_server):
    server = make_server()
    [pid] = server.report().pids
    with ExitStack() as stack:
        with _without_descriptors(server.pid):
            asker = stack.enter_context(socket.create_connection((server.host, server.user_port)))
            server.wait_for_log("reload failed.*Too many open files", server.reload())
            os.kill(pid, 9)
            server.wait_for_log("can't start an instance: Too many open files")
        asker.settimeout(15)
        assert server.client(int(asker.recv(100))).banner.ok


def test_visitors_that_never_leave_do_not_block_the_admin_port(make_server):
    server = make_server(server={"token": "secret"})
    with ExitStack() as stack:
        for _ in range(700):
            stack.enter_context(socket.create_connection((server.host, server.admin_port)))
        assert visit(server.admin_port, b"auth: secret\n").startswith("MultiHttpServer")
        assert psutil.Process(server.pid).num_fds() < 550
