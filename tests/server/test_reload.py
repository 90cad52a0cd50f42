import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.server.helpers import (
    QUICK_HEARTBEAT,
    SELECTORS,
    Trouble,
    call,
    linux_only,
    status,
    visit,
    wait_for_reload,
)
from tests.support import LineClient, gone, wait_for
from tests.support.helpers import accepts, free_range


def _agent(client, origin):
    client.fetch(origin.url())
    return origin.requests[-1].headers["user-agent"]


@pytest.mark.parametrize("selector", SELECTORS)
def test_new_sessions_get_the_new_config_and_old_ones_go_on(make_server, origin, selector):
    server = make_server(engine={"user_agent": "old", "selector": selector})
    old, gate = server.client(), origin.gate(after=10)
    old.do(f"get: {gate.url}")
    gate.wait()
    [old_pid] = server.report().pids
    mark = server.reload(engine={"user_agent": "new"}, scheduler={"instance_min": 2, "load": 7})
    assert wait_for_reload(server, mark) == server.ports
    assert _agent(server.client(), origin) == "new"
    assert "From 2 up to 10 MHS" in (text := server.report().text) and "load is 7." in text

    gate.release()
    assert old.wait(gate.url) == "received"
    assert old.raw(gate.url) == gate.body
    assert _agent(old, origin) == "old"
    old.close()
    server.wait_for_report(lambda report: len(report.pids) == 2 and old_pid not in report.pids)


def test_a_port_given_out_just_before_still_works(make_server):
    server = make_server()
    port = server.instance_port()
    wait_for_reload(server, server.reload())
    assert port in server.report().ports
    assert server.client(port).banner.ok


def test_a_bad_config_changes_nothing(make_server, origin, tmp_path):
    trouble = Trouble(tmp_path)
    server = make_server(**trouble.options)
    client, pids, good = server.client(), server.report().pids, server.config.read_text()
    [spare] = free_range(1)

    def fails(text, cause):
        mark = server.reload(text)
        assert (
            cause in server.wait_for_log("reload failed, keeping the old config: (.*)\n", mark)[1]
        )
        server.wait_for_report(lambda report: report.pids == pids)
        assert server.instance_port() == client.port
        assert not accepts(spare)

    moved = good.replace("user_port = 0", f"user_port = {spare}")
    fails(good + "[engine]\nretrys = 1\n", "did you mean 'retries'?")
    fails(b"\x00\x01\x00\x00\x02", "not a text file")
    fails(good.replace("line,", "lime,"), "unknown frontend 'lime'")
    fails(moved.replace("admin_port = 0", f"admin_port = {origin.port}"), "already in use")
    server.config.unlink()
    fails(None, "No such file")
    os.mkfifo(server.config)
    fails(None, "not a regular file")
    server.config.unlink()
    trouble.order("raise ValueError('not today')")
    fails(moved, "an instance failed to start: ValueError: not today")
    assert client.fetch(origin.url(body="hi")) == b"hi"

    trouble.order("")
    assert wait_for_reload(server, server.reload(moved))["user_port"] == spare


def test_changed_ports_open_and_the_old_ones_close(make_server, origin):
    server = make_server(server={"frontends": "line, http"})
    client = server.client()
    user, admin, web = free_range(3)
    changes = {"server": {"user_port": user, "admin_port": admin}, "frontend:http": {"port": web}}
    ports = wait_for_reload(server, server.reload(changes))
    assert ports == {"user_port": user, "admin_port": admin, "http_port": web}
    wait_for(lambda: not any(map(accepts, server.ports.values())))
    assert f"Adminport is {admin}, userport is {user}." in visit(admin)
    assert call(web, "/healthz")
    # The old instance's guard knows the new ports too.
    client.do(f"get: http://127.0.0.1:{web}/healthz")
    assert client.wait(f"http://127.0.0.1:{web}/healthz") == "Error 7"
    assert client.fetch(origin.url(body="hi")) == b"hi"

    swapped = {"user_port": admin, "admin_port": user, "frontends": "line"}
    wait_for_reload(server, server.reload(server=swapped))
    assert visit(user).startswith("MultiHttpServer") and int(visit(admin))
    wait_for(lambda: not accepts(web))


@linux_only
def test_a_change_of_host_that_needs_a_restart_says_so(make_server):
    server = make_server(server={"user_port": free_range(1)[0]})
    mark = server.reload(server={"host": "0.0.0.0", "token": "secret"})
    assert server.wait_for_log("reload failed.*a restart frees it", mark)


@pytest.mark.parametrize("room", [2, 3])
def test_a_reload_needs_no_spare_instance_ports(make_server, origin, room):
    ports = free_range(room)
    settings = {"instance_ports": f"{ports[0]}-{ports[-1]}"}
    server = make_server(server=settings, scheduler={"instance_min": 2}, engine={"user_agent": 0})
    sessions = []
    for number in range(1, 4):
        sessions += [server.client(), server.client()]
        mark = server.reload(engine={"user_agent": number})
        wait_for_reload(server, mark)
        server.wait_for_log("(?s)(retiring instance.*){2}", mark)
        assert set(server.report().ports) <= set(ports)
    assert [_agent(client, origin) for client in sessions] == list("001122")
    for client in sessions:
        client.close()
    report = server.wait_for_report(lambda report: len(report.pids) == 2)
    assert [_agent(server.client(port), origin) for port in report.ports] == ["3", "3"]


def test_a_new_token_holds_at_once_on_every_port(make_server):
    server = make_server(server={"token": "first"})
    wait_for_reload(server, server.reload(server={"token": "second"}))
    assert visit(server.admin_port, b"auth: first\n") == "wrong token\n-Error-\n"
    assert visit(server.admin_port, b"auth: second\n").startswith("MultiHttpServer")
    assert not server.client().ask("auth: first").ok
    assert server.client().ask("auth: second").ok


def test_a_new_heartbeat_holds_at_once(make_server):
    server = make_server(scheduler={"heartbeat": 3600})
    wait_for_reload(server, server.reload(scheduler={"heartbeat": QUICK_HEARTBEAT}))
    os.kill(pid := server.report().pids[-1], signal.SIGSTOP)
    assert wait_for(lambda: gone(pid))


@pytest.mark.slow
def test_no_client_fails_across_many_reloads_and_nothing_leaks(make_server, origin):
    server = make_server(server={"frontends": "line, http"}, scheduler={"instance_min": 2})
    scheduler = psutil.Process(server.pid)
    descriptors, url, done = scheduler.num_fds(), origin.url(body="hi"), []

    def by_line():
        with LineClient.via(server.user_port) as client:
            assert client.fetch(url) == b"hi"

    def by_http():
        assert b'"hi"' in call(server.http_port, "/v1/fetch", {"urls": [url]})

    def repeat(work):
        while not done:
            work()

    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(repeat, work) for work in (by_line, by_line, by_http, by_http)]
        try:
            for _ in range(5):
                wait_for_reload(server, server.reload())
        finally:
            done.append(True)
    assert [worker.result() for worker in workers] == [None] * 4
    server.wait_for_report(lambda report: len(report.pids) == 2)
    assert status(server)["counters"]["succeeded"] == len(origin.requests) > 0
    wait_for(lambda: scheduler.num_fds() == descriptors)


def test_a_sighup_during_a_reload_is_not_lost(make_server, tmp_path):
    trouble = Trouble(tmp_path)
    server = make_server(**trouble.options)
    with socket.create_server(("127.0.0.1", 0)) as hold:
        trouble.order(f"import socket; socket.create_connection({hold.getsockname()}).recv(1)")
        server.reload(scheduler={"load": 7})
        with hold.accept()[0]:
            trouble.order("")
            server.reload(scheduler={"load": 8})
            assert server.client().banner.ok
    assert server.wait_for_report(lambda report: "Critical load is 8." in report.text)
