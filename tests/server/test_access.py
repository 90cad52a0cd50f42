import socket
from contextlib import closing

import psutil
import pytest

from mhs.config import ServerSettings
from mhs.net.access import holder_of, is_trusted
from mhs.net.loop import Loop
from mhs.server.supervisor.query_port import QueryPort
from mhs.settings import networks
from tests.server.helpers import linux_only, visit
from tests.support.server import Report

TOKEN = "s3cret-t0ken"
AUTH = f"auth: {TOKEN}\n".encode()
FRIEND, STRANGER = "127.0.0.2", "127.0.0.9"
GET = b"GET /v1/status HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n%s\r\n"
BEARER = f"Authorization: Bearer {TOKEN}\r\n".encode()


@pytest.mark.parametrize(
    ("token", "trusted", "peer", "expected"),
    [
        ("", "", "127.0.0.1", True),
        (TOKEN, "", "127.0.0.1", False),
        ("", "192.0.2.0/24", "127.0.0.1", False),
        ("", "192.0.2.0/24", "192.0.2.255", True),
        (TOKEN, "192.0.2.0/24", "::ffff:192.0.2.1", True),
        (TOKEN, "::ffff:192.0.2.0/120", "192.0.2.1", True),
        (TOKEN, "192.0.2.0/24", "192.0.3.0", False),
        (TOKEN, "fe80::/10", "fe80::1%eth0", True),
        (TOKEN, "0.0.0.0/0", "2001:db8::1", False),
    ],
)
def test_who_is_trusted(token, trusted, peer, expected):
    settings = ServerSettings(token=token, trusted_networks=networks(trusted))
    assert is_trusted(settings, peer) is expected


def test_only_the_token_itself_will_do():
    assert holder_of(ServerSettings(token=TOKEN), TOKEN)
    for offered in ("", TOKEN[:-1], TOKEN + "x", TOKEN.upper(), "\udc80é"):
        assert not holder_of(ServerSettings(token=TOKEN), offered)
    assert not holder_of(ServerSettings(), "")


@pytest.mark.parametrize(
    ("sent", "answer"), [(AUTH, b"2100\n"), (b"\n", b"send 'auth: TOKEN' first\n-Error-\n")]
)
def test_the_user_port_asks_a_distant_client_for_the_token(sent, answer):
    ours, theirs = socket.socketpair()
    with closing(Loop()) as loop, socket.create_server(("127.0.0.1", 0)) as port, ours, theirs:
        settings = ServerSettings(token=TOKEN)
        query_port = QueryPort(
            loop, port, settings, lambda _, reply: reply("2100\n"), open_to_loopback=True
        )
        query_port._accept(ours, ("192.0.2.1", 5000))
        theirs.sendall(sent)
        loop.run_once(15)
        assert theirs.recv(100) == answer


@pytest.fixture(scope="module")
def with_token(make_module_server):
    settings = {"token": TOKEN, "trusted_networks": f"{FRIEND}/31", "frontends": "line, http"}
    return make_module_server(server=settings)


@pytest.mark.parametrize(
    ("sent", "reason"),
    [
        (b"", "send 'auth: TOKEN' first"),
        (b"hello\n" + AUTH, "send 'auth: TOKEN' first"),
        (b"\xff" * 5000, "send 'auth: TOKEN' first"),
        (b"auth: guess\n" + AUTH, "wrong token"),
    ],
    ids=["nothing", "too late", "junk", "second guess"],
)
def test_the_admin_port_tells_nothing_without_the_token(with_token, sent, reason):
    assert visit(with_token.admin_port, sent) == f"{reason}\n-Error-\n"


@pytest.mark.parametrize("sent", [AUTH, AUTH[:-1], f"AUTH {TOKEN} \r\n".encode()])
def test_the_admin_port_reports_after_the_token(with_token, sent):
    assert Report(visit(with_token.admin_port, sent)).scheduler_pid == with_token.pid


def test_a_session_needs_the_token_first(with_token, origin):
    port = with_token.instance_port()  # the user port tells this machine without it
    for first in (b"", b"auth: guess\n"):
        replies = visit(port, first + f"get: {origin.url()}\nwaitsuccess 5\n".encode())
        assert replies.endswith("-Error-\n")
    assert origin.requests == []
    client = with_token.client()
    client.do(f"auth: {TOKEN}")
    assert client.fetch(origin.url(body="hi")) == b"hi"
    assert TOKEN not in with_token.log and "guess" not in with_token.log


def test_the_shared_port_needs_the_token(with_token):
    assert visit(with_token.http_port, GET % b"").startswith("HTTP/1.1 401")
    answer = visit(with_token.http_port, GET % BEARER)
    assert answer.startswith("HTTP/1.1 200") and TOKEN not in answer


@linux_only
def test_a_trusted_client_needs_no_token(with_token, origin):
    assert f"You are connecting from {FRIEND}." in visit(with_token.admin_port, source=FRIEND)
    assert with_token.client(source=FRIEND).fetch(origin.url(body="hi")) == b"hi"
    assert visit(with_token.http_port, GET % b"", FRIEND).startswith("HTTP/1.1 200")
    assert visit(with_token.admin_port, source=STRANGER).endswith("-Error-\n")


@linux_only
def test_beyond_loopback_trusted_networks_alone_keep_all_others_out(make_server, origin):
    settings = {"host": "0.0.0.0", "trusted_networks": FRIEND, "frontends": "line, http"}
    server = make_server(server=settings)
    port = int(visit(server.user_port, source=FRIEND))
    for peer in ("127.0.0.1", STRANGER):
        for door in (server.user_port, server.admin_port, port):
            assert visit(door, AUTH, peer) == f"{peer} is not in trusted_networks\n-Error-\n"
        assert visit(server.http_port, GET % BEARER, peer).startswith("HTTP/1.1 403")
    assert Report(visit(server.admin_port, source=FRIEND)).ports == [port]
    # Beyond loopback, egress = auto means public.
    client = server.client(port, source=FRIEND)
    client.do(f"get: {origin.url()}")
    assert client.wait(origin.url()) == "Error 7"
    assert origin.connections == 0


def test_by_default_every_port_is_on_loopback(server):
    processes = map(psutil.Process, [server.pid, *server.report().pids])
    # Connections to earlier tests' origins may be left, and some of those are on ::1.
    ports = [c for p in processes for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert {port.laddr.ip for port in ports} == {"127.0.0.1"}
