"""CONNECT without interception, and WebSockets."""

import contextlib
import socket
import ssl

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mhs_frontends.proxy.hello import BadHello, HelloReader
from tests.engine.conftest import resolver  # noqa: F401
from tests.engine.test_proxy import LOGIN, microsocks, tinyproxy  # noqa: F401
from tests.frontends.proxy.rig import (
    WEBSOCKET,
    ProxyRig,
    read_until,
    request,
    response_from,
    rest_of,
    sections,
    switch_and_echo,
)
from tests.support import content, free_port, require, wait_for
from tests.support.helpers import PATIENCE, listen_on_new_port

ACCESS_DENIED = b"\x15\x03\x03\x00\x02\x02\x31"


@pytest.fixture
def listener():
    with listen_on_new_port() as sock:
        sock.settimeout(PATIENCE)
        yield sock


def target_of(listener, host="127.0.0.1"):
    return f"{host}:{listener.getsockname()[1]}"


@contextlib.contextmanager
def both_ends(rig, listener, host="127.0.0.1"):
    with rig.tunnel(target_of(listener, host)) as near, listener.accept()[0] as far:
        far.settimeout(PATIENCE)
        yield near, far


def hello_for(name):
    outgoing, context = ssl.MemoryBIO(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


def in_records(hello, size):
    pieces = [hello[at : at + size] for at in range(5, len(hello), size)]
    return b"".join(hello[:3] + len(piece).to_bytes(2, "big") + piece for piece in pieces)


def test_the_client_sees_the_origins_own_certificate(proxy, tls_origin, authority):
    with proxy.tls(f"localhost:{tls_origin.port}", authority.ca_file) as sock:
        sock.sendall(request("/bytes/5000000", "POST", {"Host": "a"}, content(3_000_000)))
        assert response_from(sock).body == content(5_000_000)
    assert tls_origin.requests[0].body == content(3_000_000)


def test_half_closing_and_the_log(proxy, listener):
    target = target_of(listener)
    with proxy.raw(request(target, "CONNECT") + b"early") as near, listener.accept()[0] as far:
        far.sendall(b"greeting\n")
        assert read_until(near, b"greeting\n").startswith(b"HTTP/1.1 200 ")
        near.shutdown(socket.SHUT_WR)
        assert rest_of(far) == b"early"
        far.sendall(b"farewell")
        far.close()
        assert rest_of(near) == b"farewell"
    line = proxy.logged(method="CONNECT", url=target)
    assert [line[key] for key in ("status", "error", "sent", "size")] == [200, None, 5, 17]
    assert line["host"] == "127.0.0.1"


def test_refusals(make_proxy, listener, names):
    names.addresses["inner.test"] = ["127.0.0.2"]
    port, closed = listener.getsockname()[1], free_port()
    engine = {"dns_servers": names.address, "egress_deny": "127.0.0.2"}
    engine |= {"allow_hosts": "*.test, 127.0.0.1, 127.0.0.2", "deny_hosts": "denied.test"}
    rig = make_proxy({"connect_ports": f"{port}, {closed}-{closed}"}, engine=engine)
    for target, status, words in [
        (f"a.test:{rig.port}", 403, "connect_ports"),
        (f"DENIED.test.:{port}", 403, "deny_hosts"),
        (f"localhost:{port}", 403, "allow_hosts"),
        (f"inner.test:{port}", 403, "egress_deny"),
        (f"127.0.0.2:{port}", 403, "egress_deny"),
        (f"2130706434:{port}", 403, "egress_deny"),
        (f"missing.test:{port}", 502, "dns_servers"),
        (f"a.test:{closed}", 502, "connect"),
        ("a.test", 400, "HOST:PORT"),
        (f"denied.test@a.test:{port}", 400, "HOST:PORT"),
    ]:
        response = rig.ask(target, "CONNECT")
        assert response.status == status, target
        assert words in response.text and words in response.reason
        if status != 400:
            rig.logged(method="CONNECT", url=target.lower(), error=response.headers["Mhs-Error"])
    assert "denied.test" not in names.queries
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        listener.accept()
    listener.settimeout(PATIENCE)
    with both_ends(rig, listener, "a.test") as (near, far):
        near.sendall(b"x")
        assert far.recv(1) == b"x"


def test_a_tunnel_has_connect_timeout_to_open(make_proxy, names):
    rig = make_proxy(engine={"dns_servers": names.address, "connect_timeout": 0.05})
    response = rig.ask("silent.test:443", "CONNECT")
    assert response.status == 504
    assert "connect_timeout" in response.text and "connect_timeout" in response.reason
    rig.logged(method="CONNECT", url="silent.test:443", error=response.headers["Mhs-Error"])


def test_no_tunnel_leads_to_the_servers_own_ports(make_proxy, names):
    rig = make_proxy(engine={"dns_servers": names.address})
    for port in (*rig.server.ports.values(), rig.server.instance_port()):
        for host in ("127.0.0.1", "a.test"):
            response = rig.ask(f"{host}:{port}", "CONNECT")
            assert (response.status, "this server's own" in response.text) == (403, True)


@pytest.mark.parametrize("split", ["whole", "packets", "records"])
@pytest.mark.parametrize(("name", "passes"), [("LocalHost", True), (None, True), ("b.test", False)])
def test_a_hello_must_name_the_tunnels_host(proxy, listener, split, name, passes):
    hello = in_records(hello_for(name), 3) if split == "records" else hello_for(name)
    with both_ends(proxy, listener, "localhost") as (near, far):
        if split == "packets":
            for piece in (hello[:1], hello[1:4], hello[4:100], hello[100:-1]):
                near.sendall(piece)
                far.sendall(b".")  # a round through the proxy, which has then read the piece
                assert near.recv(1) == b"."
        near.sendall(hello[-1:] if split == "packets" else hello)
        if passes:
            near.shutdown(socket.SHUT_WR)
            assert rest_of(far) == hello
        else:
            assert (rest_of(near), rest_of(far)) == (ACCESS_DENIED, b"")
            line = proxy.logged(url=target_of(listener, "localhost"), error="blocked")
            assert "b.test" in line["message"]


@pytest.mark.parametrize(
    "start", [b"\x15\x03\x01\x00\x02\x01\x5a", b"\x16\x03\x01\x00\x00", b"\x16\x03\x01\xff\xff"]
)
def test_no_other_record_may_come_before_the_hello(proxy, listener, start):
    with both_ends(proxy, listener, "localhost") as (near, far):
        near.sendall(start + hello_for("localhost"))
        assert (rest_of(near), rest_of(far)) == (ACCESS_DENIED, b"")


def test_a_hello_to_an_address_is_held_to_the_host_lists(make_proxy, listener):
    rig = make_proxy({"request_timeout": 1}, engine={"deny_hosts": "denied.test"})
    with both_ends(rig, listener) as (near, far):
        near.sendall(hello_for("denied.test"))
        assert (rest_of(near), rest_of(far)) == (ACCESS_DENIED, b"")
    with both_ends(rig, listener) as (good, good_far), both_ends(rig, listener) as (slow, slow_far):
        good.sendall(hello_for("other.test") + b"end")
        read_until(good_far, b"end")
        slow.sendall(hello_for("other.test")[:50])
        assert (rest_of(slow), rest_of(slow_far)) == (b"", b"")
        good.sendall(b"x")
        assert good_far.recv(1) == b"x"


_HELLO = hello_for("a.test")


@given(st.integers(0, len(_HELLO)), st.binary(max_size=4), st.integers(0, 4))
def test_a_damaged_hello_is_read_or_refused(at, new, length):
    with contextlib.suppress(BadHello):
        names = HelloReader().names(_HELLO[:at] + new + _HELLO[at + length :])
        assert names is None or len(names) <= 1


@pytest.mark.parametrize("kind", ["http", "socks5", "socks5h"])
def test_a_tunnel_goes_through_the_configs_proxy(request, make_proxy, listener, names, kind):
    address = request.getfixturevalue("tinyproxy" if kind == "http" else "microsocks")
    rig = make_proxy(engine={"proxy": f"{kind}://{LOGIN}{address}", "dns_servers": names.address})
    with both_ends(rig, listener, "a.test" if kind == "socks5" else "127.0.0.1") as (near, far):
        far.sendall(b"greeting")
        assert read_until(near, b"ing") == b"greeting"
        [instance] = rig.server.report().pids
        peers = {
            each.raddr.port for each in psutil.Process(instance).net_connections() if each.raddr
        }
        assert int(address.split(":")[1]) in peers and listener.getsockname()[1] not in peers
    rig = make_proxy(engine={"proxy": f"{kind}://ann:wr0ng@{address}"})
    response = rig.ask(target_of(listener), "CONNECT")
    assert (response.status, response.headers["Mhs-Error"]) == (502, "proxy")
    assert "wr0ng" not in response.text


def test_the_configs_proxy_may_speak_tls(make_proxy, tls_origin, names):
    def accept_and_echo(exchange):
        exchange.send(b"HTTP/1.1 200 OK\r\n\r\ngreeting")
        exchange.send(exchange._connection.read(2_000_000))
        exchange.close()

    tls_origin.route("*", accept_and_echo)
    rig = make_proxy(engine={"proxy": tls_origin.url(""), "dns_servers": names.address})
    with rig.tunnel("a.test:443") as sock:
        assert read_until(sock, b"ing") == b"greeting"
        sock.sendall(b"x" + content(1_999_999))
        assert rest_of(sock) == b"x" + content(1_999_999)
    assert (tls_origin.requests[0].target, names.queries) == ("a.test:443", [])


@pytest.mark.parametrize("sender", ["client", "origin"])
def test_a_side_that_does_not_read_holds_the_other_back(proxy, listener, origin, sender):
    with both_ends(proxy, listener) as ends:
        source, sink = ends if sender == "client" else ends[::-1]
        source.settimeout(0.3)
        sent = 0
        with pytest.raises(TimeoutError):
            while sent < 100 << 20:
                sent += source.send(bytes(1 << 20))
        assert proxy.ask(origin.url()).text == "ok"
        source.shutdown(socket.SHUT_WR)
        assert len(rest_of(sink)) == sent


def test_tunnels_have_a_bound_of_their_own(make_proxy, origin):
    rig, target = make_proxy(limits={"max_connections": 2, "max_tunnels": 5}), origin.url("")[7:]
    with contextlib.ExitStack() as stack:
        tunnels = [stack.enter_context(rig.tunnel(target)) for _ in range(5)]
        assert rig.ask(origin.url()).text == "ok"
        response = wait_for(lambda: (r := rig.ask(target, "CONNECT")).status != 503 and r)
        assert (response.status, "max_tunnels" in response.text) == (502, True)
        tunnels[0].close()
        rig.logged(method="CONNECT", error=None)
        rig.server.wait_for_report(lambda report: report.connections == 1)
        rig.tunnel(target).close()


def test_tunnels_leave_descriptors_for_requests(make_server, authority, origin):
    few = [require("prlimit"), "--nofile=150:150"]
    rig = ProxyRig(make_server(sections(authority.ca_file), prefix=few))
    with contextlib.ExitStack() as stack:
        for _ in range(50):
            stack.enter_context(rig.tunnel(origin.url("")[7:]))
        assert "descriptors" in rig.ask(origin.url("")[7:], "CONNECT").text
        assert rig.ask(origin.url()).text == "ok"


def test_a_client_that_leaves_while_its_tunnel_opens(make_proxy, names, listener):
    rig = make_proxy(engine={"dns_servers": names.address})
    rig.raw(request(target_of(listener, "slow-200.test"), "CONNECT")).close()
    with listener.accept()[0] as far:
        assert rest_of(far) == b""


@pytest.fixture(params=["plain", "in a CONNECT", "in TLS"])
def websocket(request, intercepting, make_origin, authority):
    """An origin, a connection that leads to it, and what makes a request for one of its paths."""
    origin = make_origin(tls=authority.server_context() if request.param == "in TLS" else None)
    host = f"127.0.0.1:{origin.port}"
    connect = {"plain": lambda _: intercepting.raw(), "in a CONNECT": intercepting.tunnel}
    with connect.get(request.param, intercepting.tls)(host) as sock:
        yield origin, sock, origin.url("") if request.param == "plain" else ""


def test_a_websocket_passes_through(websocket, intercepting):
    origin, sock, prefix = websocket
    url = origin.route("/chat", switch_and_echo)
    headers = {"Host": f"127.0.0.1:{origin.port}", "Proxy-Authorization": "Bearer x"} | WEBSOCKET
    sock.sendall(request(f"{prefix}/chat?a=1", headers=headers) + b"early")
    head = read_until(sock, b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 101 ") and b"Sec-WebSocket-Accept: s3pPLMBiTxaQ" in head
    assert read_until(sock, b"early") == b"early"
    sock.sendall(b"a" * 50_000 + b"!")
    assert read_until(sock, b"!") == b"a" * 50_000 + b"!"
    sock.close()
    assert origin.requests[0].headers == {
        name.lower(): value for name, value in headers.items() if name != "Proxy-Authorization"
    }
    assert intercepting.logged(url=f"{url}?…")["status"] == 101


def test_a_declined_websocket_is_no_tunnel(websocket):
    origin, sock, prefix = websocket
    host = {"Host": f"127.0.0.1:{origin.port}"}
    smuggled = request("/smuggled", headers=host)
    sock.sendall(request(f"{prefix}/status/404", headers=host | WEBSOCKET) + smuggled)
    response = response_from(sock)
    assert (response.text, response.headers["Connection"]) == ("status 404", "close")
    sock.sendall(smuggled)
    assert rest_of(sock) == b""
    wait_for(lambda: not origin.open_connections)
    assert [seen.path for seen in origin.requests] == ["/status/404"]
