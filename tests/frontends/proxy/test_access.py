"""Who is served, which requests are refused, and what a bad client can cost."""

import base64
import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mhs_frontends.http_parser import RequestParser
from tests.frontends.proxy.rig import read_until, request, response_from, rest_of, sections
from tests.support import wait_for
from tests.support.helpers import PATIENCE

TOKEN = "t0ken-s3cret"


def basic(login):
    return {"Proxy-Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}


def test_every_request_needs_the_token(make_proxy, origin, tls_origin):
    rig = make_proxy({"intercept": "yes"}, server={"token": TOKEN})
    target = f"localhost:{tls_origin.port}"
    wrong = [basic("a:wrong"), basic(f"{TOKEN}:x"), {"Proxy-Authorization": "Basic \xff"}]
    for headers in ({}, {"Authorization": f"Bearer {TOKEN}"}, *wrong):
        for response in rig.ask(origin.url(), "GET", headers), rig.ask(target, "CONNECT", headers):
            assert (response.status, "token" in response.text) == (407, True)
            assert response.headers["Proxy-Authenticate"].startswith("Basic ")
    assert origin.connections == 0

    right = [basic(f"nightly:{TOKEN}"), basic(f":{TOKEN}"), basic(f"{TOKEN}:")]
    with rig.raw() as sock:
        for headers in (*right, {"Proxy-Authorization": f"bearer {TOKEN}"}):
            sock.sendall(request(origin.url(), headers=headers))
            assert response_from(sock).text == "ok"
        sock.sendall(request(origin.url()))
        assert response_from(sock).status == 407
    with rig.tls(target, headers=basic(f"agent:{TOKEN}")) as sock:
        sock.sendall(request("/text", headers={"Host": target, "X-Forwarded-For": "192.0.2.1"}))
        assert response_from(sock).text == "ok"
    rig.logged(client="nightly", url=origin.url())
    rig.logged(client="agent", host="localhost", status=200)
    heads = b"".join(seen.head for seen in origin.requests + tls_origin.requests)
    assert b"authorization" not in heads.lower()
    assert TOKEN not in (rig.server.folder / "access.log").read_text() + rig.server.log


def test_it_is_no_open_proxy(proxy, make_proxy, make_server, authority, origin):
    assert proxy.server.host == "127.0.0.1"
    forwarded = proxy.ask(origin.url(), headers={"Via": "1.1 front"})
    assert (forwarded.status, "token" in forwarded.text) == (407, True)
    stranger = make_proxy(server={"trusted_networks": "127.0.0.2"}).ask(origin.url())
    assert (stranger.status, "trusted_networks" in stranger.text) == (403, True)
    server = make_server(sections(authority.ca_file, server={"host": "0.0.0.0"}), wait=False)
    assert (server.process.wait(), origin.connections) == (2, 0)


def test_a_forwarded_request_reaches_only_public_addresses(make_proxy, origin, names):
    rig = make_proxy(server={"token": TOKEN}, engine={"dns_servers": names.address})
    headers = basic(f":{TOKEN}") | {"X-Forwarded-For": "192.0.2.1"}
    for target, method in (origin.url(), "GET"), (f"a.test:{origin.port}", "CONNECT"):
        response = rig.ask(target, method, headers)
        assert (response.status, "egress_allow" in response.text) == (403, True)
    assert origin.connections == 0


def test_a_request_at_the_wrong_port_is_told_so(make_proxy, origin):
    rig = make_proxy(server={"frontends": "line, http, proxy"})
    assert "curl -x" in rig.ask("/", headers={"Host": "localhost"}).text
    rig.port = rig.server.http_port
    for target, method, headers in [
        (origin.url("/"), "GET", {}),
        ("http://a.test/", "GET", {}),
        ("http://localhost/", "GET", {"Proxy-Connection": "keep-alive"}),
        ("a.test:443", "CONNECT", {"Host": "a.test:443"}),
    ]:
        response = rig.ask(target, method, headers)
        assert (response.status, "[frontend:proxy]" in response.text) == (400, True)
    assert rig.ask(f"http://127.0.0.1:{rig.port}/healthz").status == 200


@pytest.mark.parametrize(
    "rest",
    [
        b"1.1\r\nHost: a\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        b"1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n",
        b"1.1\r\nHost: a\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        b"1.1\r\nHost: a\r\nContent-Length: 1, 2\r\n\r\nab",
        b"1.1\r\nHost: a\r\nContent-Length: +1\r\n\r\na",
        b"1.1\r\nHost: a\r\nContent-Length: -1\r\n\r\n",
        b"1.1\r\nHost: a\r\nContent-Length:\r\n\r\n",
        b"1.1\r\nHost: a\r\nContent-Length: " + b"9" * 30 + b"\r\n\r\n",
        b"1.1\r\nHost: a\r\nContent-Length : 1\r\n\r\na",
        b"1.1\r\nHost: a\r\nTransfer-Encoding: gzip\r\n\r\n",
        b"1.1\r\nHost: a\r\nTransfer-Encoding:\r\n\r\n",
        b"1.1\r\nHost: a\r\nTransfer-Encoding: chunked, chunked\r\n\r\n0\r\n\r\n",
        b"1.1\r\nHost: a\r\nTransfer-Encoding:\r\n chunked\r\n\r\n0\r\n\r\n",
        b"1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        b"1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n\r\n",
        b"1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\na\r\n0\r\n\r\n",
        b"1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n0x1\r\na\r\n0\r\n\r\n",
        b"1.1\r\nHost: a\r\nX: 1\nContent-Length: 1\r\n\r\na",
        b"1.1\r\nHost: a\r\nX: 1\rY: 2\r\n\r\n",
        b"1.1\r\nHost: a\r\nX: \0\r\n\r\n",
        b"1.1\r\nHost: a\r\nHost: b\r\n\r\n",
        b"1.1\r\n\r\n",
        b"1.1\nHost: a\n\n",
        b"2.0\r\nHost: a\r\n\r\n",
    ],
)
def test_ambiguous_framing_gets_400(proxy, origin, rest):
    with proxy.raw(f"POST {origin.url()} HTTP/".encode() + rest + request(origin.url())) as sock:
        assert (response_from(sock).status, rest_of(sock)) == (400, b"")
    assert origin.requests == []


@pytest.mark.parametrize("length", [100, 1_000_000])
def test_a_body_that_breaks_off_never_reaches_the_origin_whole(proxy, origin, length):
    with proxy.raw(request(origin.url(), "POST", {"Content-Length": length}) + b"part") as sock:
        sock.shutdown(socket.SHUT_WR)
        assert response_from(sock).status == 400
    assert origin.requests == []


def test_huge_heads(proxy, origin):
    for data, status, key in [
        (request(origin.url(), headers={"X": "x" * 200_000})[:-4], 431, "max_header"),
        (request(origin.url(), headers=[("X", "x")] * 2000), 431, "1000 headers"),
        (request(origin.url("/" + "x" * 70_000)), 414, "max_line"),
    ]:
        with proxy.raw(data) as sock:
            response = response_from(sock)
        assert (response.status, key in response.text) == (status, True)


def test_slow_and_silent_clients_are_bounded_and_hurt_nobody(make_proxy, origin, make_origin):
    rig = make_proxy({"keep_alive": 0.1, "request_timeout": 1}, engine={"per_host": 2})
    gate = make_origin("127.0.0.2").gate()
    with contextlib.ExitStack() as stack:

        def client(data):
            return stack.enter_context(rig.raw(data))

        def poster(length):
            return client(request(origin.url(), "POST", {"Content-Length": length}) + b"x")

        waiting, silent = client(request(gate.url)), client(b"")
        slow = [client(request(origin.url())[:-2]), poster(1 << 20), *map(poster, [1000] * 5)]
        idle = client(request(origin.url()))
        assert (response_from(idle).text, rest_of(idle), rest_of(silent)) == ("ok", b"", b"")
        for sock in slow:
            response = response_from(sock)
            assert (response.status, "request_timeout" in response.text) == (408, True)
        gate.release()
        assert response_from(waiting).body == gate.body


def test_idle_and_slow_clients_yield_their_place(make_proxy, origin):
    rig, gate = make_proxy(limits={"max_connections": 3}), origin.gate()
    with rig.raw(request(gate.url)) as busy, rig.raw() as silent, rig.raw(b"GET ") as slow:
        gate.wait()

        def newcomer():
            stack.enter_context(rig.raw(request(gate.url)))
            return len(gate.arrived) == 3

        with contextlib.ExitStack() as stack:
            wait_for(newcomer)
            assert (rest_of(silent), rest_of(slow)) == (b"", b"")
        gate.release()
        assert response_from(busy).body == gate.body


def test_a_login_of_the_connection_serves_no_other_client(proxy, origin):
    proxy.ask(origin.url(), headers={"Authorization": "Negotiate abc"})
    proxy.ask(origin.url())
    assert [seen.connection for seen in origin.requests] == [1, 2]


def test_a_trickle_does_not_put_the_deadline_off(make_proxy, origin):
    rig = make_proxy({"request_timeout": 0.6})
    chunked = request(origin.url(), "POST", {"Transfer-Encoding": "chunked"})
    for start, drop in (request(origin.url())[:-2] + b"X: ", b"x"), (chunked, b"1\r\nx\r\n"):
        with rig.raw(start) as sock:
            sock.settimeout(0.05)

            def answer(sock=sock, drop=drop):
                sock.sendall(drop)
                with contextlib.suppress(TimeoutError):
                    return sock.recv(12)

            assert wait_for(answer) == b"HTTP/1.1 408"


def test_a_client_that_does_not_read_costs_little(make_proxy, origin):
    rig = make_proxy()
    instance = psutil.Process(rig.server.report().pids[0])
    assert rig.ask(origin.url()).text == "ok"
    before, many = instance.memory_info().rss, request(origin.url("/endless")) * 10_000
    with rig.raw() as sock, pytest.raises(TimeoutError):
        sock.settimeout(0.5)
        try:
            for _ in range(200):
                sock.sendall(many)
        finally:
            assert rig.ask(origin.url()).text == "ok"
            assert instance.memory_info().rss - before < 20 << 20
    assert len(origin.seen("/endless")) == 1


@pytest.mark.slow
def test_a_large_upload_passes_in_constant_memory(make_proxy):
    rig, size, piece = make_proxy(), 1 << 30, bytes(1 << 20)
    instance = psutil.Process(rig.server.report().pids[0])
    before, peak, buffer = instance.memory_info().rss, 0, bytearray(1 << 20)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:

        def receive():
            with listener.accept()[0] as far:
                read_until(far, b"\r\n\r\n")
                left = size
                while left and (count := far.recv_into(buffer)):
                    left -= count
                far.sendall(b"HTTP/1.1 201 Created\r\nContent-Length: 0\r\n\r\n")
                return left

        listener.settimeout(PATIENCE)
        url, left = f"http://127.0.0.1:{listener.getsockname()[1]}/", pool.submit(receive)
        with rig.raw(request(url, "PUT", {"Content-Length": size})) as sock:
            for _ in range(size // len(piece)):
                sock.sendall(piece)
                peak = max(peak, instance.memory_info().rss)
            assert (response_from(sock).status, left.result()) == (201, 0)
    assert peak - before < 30 << 20


def test_an_answer_before_the_whole_upload_ends_the_connection(proxy):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        head = request(url, "PUT", {"Content-Length": 1 << 30})
        with proxy.raw(head + bytes(1000)) as sock, listener.accept()[0] as far:
            read_until(far, b"\r\n\r\n")
            far.sendall(b"HTTP/1.1 413 No\r\nContent-Length: 0\r\n\r\n")
            response = response_from(sock)
            assert (response.status, response.will_close, rest_of(sock)) == (413, True, b"")


def test_a_busy_connection_comes_to_a_reloaded_config(make_proxy, origin):
    rig = make_proxy({"connection_life": 0.2})
    with rig.raw() as sock:
        wait_for(lambda: sock.sendall(request(origin.url())) or response_from(sock).will_close)
        assert rest_of(sock) == b""


_BODIES = st.lists(st.sampled_from([b"\r", b"\n", b"\r\n\r\n", b"0\r\n\r\n", b"abc"]), max_size=4)


@given(st.lists(st.tuples(st.booleans(), _BODIES), max_size=3), st.lists(st.integers(1, 60)))
def test_requests_are_the_same_however_they_are_split(requests, cuts):
    data = b""
    for chunked, pieces in requests:
        if chunked:
            data += request("/", "POST", {"Host": "a", "Transfer-Encoding": "chunked"})
            data += b"".join(b"%x\r\n%b\r\n" % (len(each), each) for each in [*pieces, b""])
        else:
            data += request("/", "POST", {"Host": "a"}, b"".join(pieces))
    parser, bodies = RequestParser(1000), []
    for cut in [*cuts, len(data)]:
        parser.buffer += data[:cut]
        data = data[cut:]
        while parser.buffer:
            if parser.in_body:
                bodies[-1] += parser.next_body()
            elif parser.next_head():
                bodies.append(b"")
            else:
                break
    assert (bodies, parser.has_begun) == ([b"".join(pieces) for _, pieces in requests], False)
