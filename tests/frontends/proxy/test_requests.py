"""Requests and responses pass unchanged, in plain HTTP and inside an intercepted CONNECT."""

import gzip
import http.client
import json
import socket

import pytest

from tests.frontends.proxy.rig import read_until, request, response_from, rest_of
from tests.support import content, free_port, wait_for


class Way:
    """One of the two ways to an origin."""

    def __init__(self, rig, origin, intercepted):
        self.rig, self.origin, self.intercepted = rig, origin, intercepted
        self.authority = f"127.0.0.1:{origin.port}"

    def open(self):
        return self.rig.tls(self.authority) if self.intercepted else self.rig.raw()

    def request(self, url, method="GET", headers=(), body=b"", version="1.1"):
        target = url.removeprefix(self.origin.url("")) if self.intercepted else url
        return request(target, method, [("Host", self.authority), *headers], body, version)

    def send(self, *args, **options):
        sock = self.open()
        sock.sendall(self.request(*args, **options))
        return sock

    def ask(self, url, method="GET", headers=(), body=b""):
        with self.send(url, method, headers, body) as sock:
            return response_from(sock, method)


@pytest.fixture(params=["plain", "intercepted"])
def way(request):
    if request.param == "plain":
        return Way(request.getfixturevalue("proxy"), request.getfixturevalue("origin"), False)
    return Way(request.getfixturevalue("intercepting"), request.getfixturevalue("tls_origin"), True)


def test_the_origin_gets_the_end_to_end_headers_and_no_others(way):
    kept = [("X-b", "1"), ("x-A", "caf\xe9"), ("X-b", "2"), ("X-Empty", ""), ("Cookie", "a=1")]
    dropped = [("Connection", "X-Hop, keep-alive"), ("X-Hop", "1"), ("Keep-Alive", "timeout=5")]
    dropped += [("Proxy-Connection", "keep-alive"), ("Proxy-Authorization", "Basic eDp5")]
    dropped += [("TE", "trailers"), ("Upgrade", "h2c")]
    target = "/echo/a/../%7e%2f//b?q=|{}&r=%ff"
    way.ask(way.origin.url(target), "REPORT", dropped[:2] + kept + dropped[2:])
    [seen] = way.origin.requests
    assert (seen.method, seen.target) == ("REPORT", target)
    assert seen.header_pairs == [("Host", way.authority), *kept]


def test_bytes_beyond_ascii_in_a_url_are_escaped(way):
    way.ask(way.origin.url("/text?q=\xc3\xa4\xff"))
    assert way.origin.requests[0].target == "/text?q=%C3%A4%FF"


def test_the_client_gets_the_end_to_end_headers_and_the_bytes_as_sent(way):
    body = gzip.compress(b"text")
    kept = [("Set-Cookie", "a=1"), ("Location", "/text"), ("set-cookie", "b=2")]
    kept += [("Content-Encoding", "gzip")]
    dropped = [("Connection", "X-Hop"), ("X-Hop", "1"), ("Keep-Alive", "timeout=5")]
    url = way.origin.page("/moved", body, 302, dropped + kept)
    with way.open() as sock:
        for _ in range(2):
            sock.sendall(way.request(url))
            response = response_from(sock)
            assert (response.status, response.body) == (302, body)
            assert response.headers.items() == [*kept, ("Content-Length", str(len(body)))]
    assert [x.headers.get("cookie") for x in way.origin.requests] == [None, None]


def test_a_space_before_a_response_headers_colon_is_taken_out(way):
    reply = b"HTTP/1.1 200 OK\r\nSet-Cookie : a=1\r\nKeep-Alive : 5\r\nContent-Length: 2\r\n\r\nok"
    response = way.ask(way.origin.route("/odd", lambda exchange: exchange.send(reply)))
    assert response.headers.items() == [("Set-Cookie", "a=1"), ("Content-Length", "2")]


def test_an_error_status_passes_and_is_not_retried(make_proxy, origin):
    response = make_proxy(engine={"retries": 3}).ask(origin.url("/status/500"))
    assert (response.status, response.text, len(origin.requests)) == (500, "status 500", 1)
    assert "Mhs-Error" not in response.headers


def test_responses_without_a_body_and_pipelining(way):
    origin = way.origin

    def with_hints(exchange):
        exchange.send(b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n")
        exchange.reply(200, "after hints")

    asked = [
        ("GET", origin.url("/text", body="slow", delay=0.1), 200, b"slow", "4"),
        ("HEAD", origin.url("/bytes/5000"), 200, b"", "5000"),
        ("HEAD", origin.url("/bytes/5000", chunked=1), 200, b"", None),
        ("GET", origin.url("/status/204"), 204, b"", None),
        ("GET", origin.url("/status/304", header="Content-Length:7"), 304, b"", "7"),
        ("GET", origin.route("/hints", with_hints), 200, b"after hints", "11"),
        ("GET", origin.url("/bytes/3000000", chunked=1), 200, content(3_000_000), None),
        ("GET", origin.url("/bytes/3000000"), 200, content(3_000_000), "3000000"),
        ("GET", origin.url("/bytes/0"), 200, b"", "0"),
    ]
    with way.open() as sock:
        sock.sendall(b"".join(way.request(url, method) for method, url, *_ in asked))
        for method, _, *expected in asked:
            got = response_from(sock, method)
            assert [got.status, got.body, got.headers["Content-Length"]] == expected


@pytest.mark.parametrize("size", [10, 1_000_000])
def test_http_1_0_gets_no_chunks(way, size):
    with way.send(way.origin.url(f"/bytes/{size}", chunked=1), version="1.0") as sock:
        head, _, body = rest_of(sock).partition(b"\r\n\r\n")
    assert (body, b"chunked" in head) == (content(size), False)


@pytest.mark.parametrize("size", [0, 10, 200_000, 20 << 20])
def test_a_body_with_a_length(way, size):
    body = content(size)
    headers = [] if size else [("Content-Length", 0)]
    with way.send(way.origin.url(), "PUT", headers, body) as sock:
        assert response_from(sock).text == "ok"
        sock.sendall(way.request(way.origin.url()))
        assert response_from(sock).text == "ok"
    seen = way.origin.requests[0]
    assert (seen.body == body, seen.headers["content-length"]) == (True, str(size))
    assert "content-type" not in seen.headers


def test_a_chunked_body_after_100_continue(way):
    headers = [("Transfer-Encoding", "chunked"), ("Expect", "100-continue")]
    with way.send(way.origin.url("/echo"), "POST", headers) as sock:
        assert read_until(sock, b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
        chunks = b"4;x=y\r\n\r\n\r\n\r\n" + b"1\r\na\r\n" * 3000 + b"0\r\nSum: 1\r\n\r\n"
        sock.sendall(chunks + way.request(way.origin.url()))
        assert json.loads(response_from(sock).body)["body"] == "\r\n\r\n" + "a" * 3000
        assert response_from(sock).text == "ok"


def test_a_body_passes_with_an_upgrade_that_is_declined(way):
    headers = [("Connection", "Upgrade, HTTP2-Settings"), ("Upgrade", "h2c")]
    response = way.ask(way.origin.url("/echo"), "POST", headers, b"data")
    assert json.loads(response.body)["body"] == "data"


def test_a_stream_passes_at_once(way):
    gate = way.origin.gate(100, after=5, chunked=1)
    with way.send(gate.url) as sock:
        read_until(sock, b"\r\n\r\n5\r\n" + gate.body[:5] + b"\r\n")
        gate.release()
        read_until(sock, gate.body[5:] + b"\r\n0\r\n\r\n")


@pytest.mark.parametrize("query", [{}, {"chunked": 1}, {"status": 404}])
@pytest.mark.parametrize("after", [10, 900_000])
def test_a_body_that_breaks_off_never_looks_whole(way, query, after):
    with pytest.raises(http.client.IncompleteRead):
        way.ask(way.origin.url("/bytes/1000000", fault="cut", after=after, **query))


def test_http_1_0_is_reset_when_a_body_breaks_off(proxy, origin):
    url = origin.url("/bytes/1000000", fault="cut", after=900_000, chunked=1)
    with proxy.raw(request(url, version="1.0")) as sock, pytest.raises(ConnectionResetError):
        rest_of(sock)


def test_a_client_that_leaves_frees_the_origin(way):
    gate = way.origin.gate()
    with way.send(gate.url):
        gate.wait()
    gate.wait_for_hangup()


def test_a_request_is_answered_after_a_half_close(proxy, origin):
    with proxy.raw(request(origin.url("/bytes/500000"))) as sock:
        sock.shutdown(socket.SHUT_WR)
        assert (response_from(sock).body, rest_of(sock)) == (content(500_000), b"")


def test_host_is_replaced_by_the_urls(proxy, origin):
    proxy.ask(origin.url(), headers={"Host": "other.test"})
    assert origin.requests[0].headers["host"] == f"127.0.0.1:{origin.port}"


def test_max_forwards_counts_down(way):
    assert way.ask(way.origin.url(), "OPTIONS", [("Max-Forwards", "0")]).status == 200
    way.ask(way.origin.url(), "OPTIONS", [("Max-Forwards", "3")])
    assert [seen.headers["max-forwards"] for seen in way.origin.requests] == ["2"]


def test_an_http_2_origin(intercepting, make_nginx, tmp_path):
    (tmp_path / "file").write_bytes(content(500_000))
    nginx = make_nginx(tmp_path, "add_header X-Protocol $server_protocol;")
    authority = nginx.url("/", tls=True).split("/")[2]
    with intercepting.tls(authority) as sock:
        sock.sendall(request("/file", headers={"Host": authority}))
        response = response_from(sock)
    assert (response.version, response.headers["X-Protocol"]) == (11, "HTTP/2.0")
    assert response.body == content(500_000)


@pytest.mark.parametrize("intercept", [False, True])
def test_the_engines_limits_cache_and_robots_apply(make_proxy, origin, tls_origin, intercept):
    engine = {"per_host": 2, "cache_dir": "cache", "robots": "yes"}
    rig = make_proxy({"intercept": "yes"}, engine=engine)
    origin = tls_origin if intercept else origin
    way = Way(rig, origin, intercept)
    origin.page("/robots.txt", "User-agent: *\nDisallow: /private\n")
    refused = way.ask(origin.url("/private"))
    assert (refused.status, "robots" in refused.text) == (403, True)

    url = origin.page("/kept", content(300_000), headers={"Cache-Control": "max-age=600"})
    assert [way.ask(url).body == content(300_000) for _ in range(2)] == [True, True]
    assert len(origin.seen("/kept")) == 1
    assert rig.logged(url=url, cache="hit")["status"] == 200

    waiting = [way.send(origin.url(f"/delay/0.05/{n}")) for n in range(6)]
    for sock in waiting:
        with sock:
            assert response_from(sock).text == "ok"
    assert origin.peak <= 2


def test_a_pause_that_one_client_is_told_holds_for_another(make_proxy, origin):
    rig = make_proxy()
    refused = rig.ask(origin.url("/status/429", retry_after=1))
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    assert rig.ask(origin.url()).text == "ok"
    first, second = origin.requests
    assert second.time - first.time >= 0.9


def test_failures_name_their_cause_and_key(make_proxy, origin, make_origin, names, authority):
    engine = {"stall_timeout": 1, "max_body": 1000, "dns_servers": names.address}
    rig = make_proxy(engine=engine)
    misnamed = make_origin(tls=authority.server_context(["other.test"]))
    with rig.raw() as sock:  # which outlasts them all
        for url, status, error, words in [
            (f"http://127.0.0.1:{free_port()}/", 502, "connect", "connect"),
            (f"http://missing.test:{origin.port}/", 502, "dns", "dns_servers"),
            (origin.url("/stall"), 504, "stalled", "stall_timeout"),
            (origin.url("/bytes/5000"), 502, "too_large", "max_body"),
            (origin.url("/status/407"), 502, "proxy", "proxy under [engine]"),
            (misnamed.url(), 502, "certificate", "ca_file"),
            (rig.url + "/", 403, "blocked", "this server's own"),
        ]:
            sock.sendall(request(url))
            response = response_from(sock)
            assert (response.status, response.headers["Mhs-Error"]) == (status, error)
            assert words in response.text
    wait_for(lambda: origin.hangups)
