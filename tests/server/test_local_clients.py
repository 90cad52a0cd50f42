"""The shorter ways to a client on the same machine: the Unix socket, and shared memory."""

import asyncio
import os
import socket
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import mhs
from mhs import aio
from mhs.client import connection
from mhs.server.supervisor.unix_socket import UnixSocket
from tests.support import content, wait_for


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own can be too long for a socket
        yield Path(folder, "mhs.sock")


def test_the_files_permissions_are_the_only_check(make_server, origin, path):
    server = make_server(server={"unix_socket": path, "token": "t", "trusted_networks": "10.0.0.1"})
    assert stat.S_IMODE(path.stat().st_mode) == 0o660
    with mhs.connect(path=path) as client:
        assert client.fetch(origin.url()).body == b"ok"
    with pytest.raises(mhs.ServerError, match="TOKEN"):
        mhs.connect(server.host, server.user_port)

    async def fetch():
        async with aio.connect(path=path) as client:
            return await client.fetch(origin.url())

    assert asyncio.run(fetch()).body == b"ok"
    command = [sys.executable, "-m", "mhs.cli.main", "first", "--server", path, origin.url()]
    assert subprocess.run(command, capture_output=True).stdout == b"ok"
    server.stop()
    with pytest.raises(mhs.ServerError, match=f"no mhs server at {path} .No such file"):
        mhs.connect(path=path)


def test_a_client_outlives_its_instance_and_a_reload(make_server, origin, path):
    server = make_server(server={"unix_socket": path})
    path.chmod(0o600)
    with mhs.connect(path=path) as client:
        server.reload(engine={"user_agent": "reloaded"})
        server.wait_for_log("has ended|reloaded: ")
        for instance in server.report().instances:
            os.kill(instance.pid, 9)
        assert b"reloaded" in client.fetch(origin.url("/echo")).body
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    moved = path.with_name("moved.sock")
    server.reload(server={"unix_socket": moved})
    wait_for(lambda: list(path.parent.iterdir()) == [moved])


def test_only_an_abandoned_socket_is_replaced(path):
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(path))
        other.listen()
        with pytest.raises(OSError, match="another program is listening"):
            UnixSocket(str(path), 1)
    UnixSocket(str(path), 1).close()
    path.write_text("mine")
    with pytest.raises(OSError, match="is no socket"):
        UnixSocket(str(path), 1)
    assert path.read_text() == "mine"


def rings(pid):
    return Path(f"/proc/{pid}/maps").read_text().count("/memfd:mhs-")


@pytest.mark.skipif(sys.platform != "linux", reason="shared memory is offered on Linux only")
@pytest.mark.parametrize("can_open", [True, False])
def test_large_bodies_are_right_with_and_without_shared_memory(
    make_server, origin, monkeypatch, can_open
):
    server = make_server(scheduler={"instance_max": 1})
    [instance] = server.report().instances
    if not can_open:
        monkeypatch.setattr(connection, "open_ring", lambda *offer: None)
    sizes = [9000, 100_000, 700_000, 1000, 3_000_000] * 8  # several times around the ring
    bodies = [content(size, str(number)) for number, size in enumerate(sizes)]
    pages = {origin.page(f"/page/{number}", body): body for number, body in enumerate(bodies)}
    with mhs.connect(server.host, server.user_port) as client:
        with client.stream(origin.url("/page/4")):
            pass  # what was on its way for a cancelled request must be freed too
        assert all(page.body == pages[page.url] for page in client.fetch_all(pages, 20))
        assert rings(instance.pid) == can_open
    wait_for(lambda: not rings(instance.pid))


@pytest.mark.skipif(sys.platform != "linux", reason="shared memory is offered on Linux only")
def test_the_ring_never_overwrites_what_is_unread():
    from mhs.client.ring import open_ring
    from mhs_frontends.line.ring import Ring

    frames = []
    ring = Ring(lambda frame: frames.append(frame.split()[4:]))
    assert not ring.share(b"1", b"x")
    pid, descriptor, name = frames.pop()
    assert open_ring(int(pid), int(descriptor), "mhs-another") is None
    memory = open_ring(int(pid), int(descriptor), name.decode())
    ring.note_taken(0)
    unread, refused = [], 0
    for number in range(60):
        body = bytes([number]) * (number % 7 + 1) * 400_000
        if ring.share(b"1", body):
            unread.append((*map(int, frames.pop()), body))
            continue
        refused += 1
        for position, length, body in unread:
            assert memory[position % len(memory) :][:length] == body
        position, length, _ = unread.pop(0)
        ring.note_taken(position + length)
    assert 10 < refused < 50
    ring.close()


def test_a_host_keeps_to_one_instance_unless_it_is_busy(make_server, make_origin):
    server = make_server(scheduler={"instance_min": 2, "instance_max": 2})
    origins = [make_origin(f"127.0.0.{number}") for number in range(1, 9)]
    with mhs.connect(server.host, server.user_port, instances=2) as client:
        warm = make_origin().url()
        wait_for(lambda: client.fetch(warm) and len(client._driver.latest._connections) == 2)
        for _ in range(3):
            origins.append(origins.pop(0))
            assert all(page.ok for page in client.fetch_all([each.url() for each in origins], 3))
        assert [each.connections for each in origins] == [1] * 8
        gate = origins[0].gate()
        with client.queue() as queue:
            for number in range(40):
                queue.add(f"{gate.url}&n={number}")
            queue.add(warm)
            next(iter(queue))
            gate.wait(40)
            assert min(instance.pages for instance in server.report().instances) >= 10
