"""Finding the server, spreading over its instances, and outliving them."""

import io
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import mhs
from tests.support import content, free_port, gone, wait_for


@pytest.fixture
def meanwhile():
    """Runs a function in a thread, and raises what it raised when the test ends."""
    futures = []
    with ThreadPoolExecutor() as pool:
        yield lambda function: futures.append(pool.submit(function))
    for future in futures:
        future.result()


def kill_instances(server):
    for pid in server.report().pids:
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda pid=pid: gone(pid))


def test_no_server_says_how_to_start_one(connect):
    with pytest.raises(mhs.ServerError, match=r"no mhs server at 127.0.0.1:\d+ .*'mhs-server'"):
        connect(("127.0.0.1", free_port()))


def test_the_wrong_port_is_named(connect, server):
    for port in (server.admin_port, server.instance_port()):
        with pytest.raises(mhs.ServerError, match="is not the user port"):
            connect((server.host, port))


def test_token_and_another_ok_line(connect, make_server, origin, monkeypatch):
    server = make_server({"frontend:line": {"ok_line": "-0k-"}}, server={"token": "sesame"})
    with pytest.raises(mhs.ServerError, match="MHS_TOKEN"):
        connect(server)
    with pytest.raises(mhs.ServerError, match="wrong token"):
        connect(server, token="other")
    assert connect(server, token="sesame").fetch(origin.url()).ok
    monkeypatch.setenv("MHS_TOKEN", "sesame")
    assert connect(("localhost", server.user_port)).fetch(origin.url()).ok


def test_work_spreads_over_instances_as_they_are_forked(connect, make_server, origin, meanwhile):
    server = make_server(scheduler={"load": 4, "instance_max": 2})
    client, spread = connect(server, instances=2), []

    def urls():
        while not spread:
            yield origin.url("/delay/0.05")

    def watch():
        try:
            server.wait_for_report(lambda report: sum(i.pages > 0 for i in report.instances) == 2)
        finally:
            spread.append(True)

    meanwhile(watch)
    assert all(page.ok for page in client.fetch_all(urls(), concurrency=8))


def test_a_lost_instance_costs_only_what_is_unsafe_to_repeat(
    connect, make_server, origin, meanwhile
):
    server, gate, streamed = make_server(), origin.gate(), origin.gate(2_000_000, after=1_500_000)
    requests = [f"{gate.url}&n={n}" for n in range(5)] + [
        streamed.url,
        mhs.Request(gate.url + "&post", body="x"),
        mhs.Request(gate.url + "&again", body="x", retry_post=True),
    ]

    def strike():
        gate.wait(7)
        streamed.wait()
        kill_instances(server)
        gate.release()
        streamed.release()

    meanwhile(strike)
    pages = list(connect(server).fetch_all(requests))
    assert sorted(p.url for p in pages) == sorted(getattr(r, "url", r) for r in requests)
    [lost] = [page for page in pages if not page.ok]
    assert (lost.url, lost.error) == (gate.url + "&post", "instance_lost")
    assert "not safe to repeat" in lost.message and len(origin.seen(lost.url)) == 1
    assert {page.body for page in pages if page.ok} == {gate.body, streamed.body}


def test_a_download_starts_over_on_another_instance(connect, make_server, origin):
    server, file, killed = make_server(), io.BytesIO(), []

    def changes(exchange):
        if len(origin.requests) == 1:
            exchange.query |= {"fault": "stall", "after": "1500000"}
            exchange.reply(200, content(2_000_000))
        else:
            exchange.reply(200, "short")

    def progress(snapshot):
        if snapshot.received == 1_500_000 and file.tell() and not killed:
            kill_instances(server)
            killed.append(True)

    assert connect(server).download(origin.route("/f", changes), file, progress).ok
    assert file.getvalue() == b"short"


def test_a_post_after_an_unnoticed_loss_is_sent(connect, make_server, origin):
    server = make_server()
    client = connect(server)
    kill_instances(server)
    assert client.fetch(origin.url("/echo"), body="x").ok


def test_a_frozen_instance_is_outlived(connect, make_server, origin):
    server = make_server(scheduler={"heartbeat": 0.25})
    client = connect(server)
    os.kill(server.report().pids[0], signal.SIGSTOP)
    assert client.fetch(origin.url()).ok


def test_a_deadline_holds_while_the_instance_is_frozen(connect, make_server, origin):
    server = make_server(scheduler={"heartbeat": 60})
    client = connect(server)
    os.kill(server.report().pids[0], signal.SIGSTOP)
    assert client.fetch(origin.url(), deadline=0.05).error == "deadline"


def test_a_server_that_is_gone_fails_each_request_once(
    connect, make_server, origin, meanwhile, monkeypatch
):
    monkeypatch.setattr("mhs.client.remote._FIRST_DELAY", 0.001)
    port, gate = free_port(), origin.gate()
    server = make_server(server={"user_port": port})
    client, errors = connect(server), []
    meanwhile(lambda: (gate.wait(3), server.kill()))
    with pytest.raises(mhs.ServerError, match="no mhs server"):
        for page in client.fetch_all([gate.url] * 10, concurrency=3):
            errors.append(page.error)
    assert errors == ["instance_lost"] * 3
    make_server(server={"user_port": port})
    assert client.fetch(origin.url()).ok


def test_a_killed_client_takes_its_transfers_along(server, origin):
    gate = origin.gate()
    program = f"import mhs; mhs.connect(port={server.user_port}).fetch({gate.url!r})"
    with subprocess.Popen([sys.executable, "-c", program]) as process:
        try:
            gate.wait()
        finally:
            process.kill()
    gate.wait_for_hangup()
    assert len(origin.hangups) == 1


def test_uploads_wait_for_room(connect, make_server, origin):
    client = connect(make_server(limits={"max_memory": "2MiB"}))
    pages = client.fetch_all([origin.url("/delay/0.05")] * 20, body=bytes(400_000))
    assert [page.error for page in pages] == [None] * 20


def test_a_post_after_a_cancel_and_a_loss_is_sent(connect, make_server, origin):
    server, gate = make_server(), origin.gate()
    client = connect(server)
    for _ in client.fetch_all([gate.url, origin.url()]):
        gate.wait()
        break
    gate.wait_for_hangup()
    server.report()  # the instance has had a turn to send the cancel's result
    kill_instances(server)
    assert client.fetch(origin.url("/echo"), body="x").ok


def test_a_mirror_keeps_its_own_longer_deadline(server, origin, monkeypatch):
    monkeypatch.setattr("mhs.client.remote._DEADLINE_GRACE", 0.01)
    with mhs.connect(port=server.user_port) as client:
        assert client.first([mhs.Request(origin.url("/delay/0.2"), deadline=30)], deadline=0.01).ok
