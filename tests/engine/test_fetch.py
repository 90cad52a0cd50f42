"""Single requests and their responses, good and bad."""

import pytest

import mhs
from mhs.http import heads
from tests.engine.helpers import echoed, errors, raw
from tests.support import content


@pytest.mark.parametrize("selector", ["selectors2", "stdlib"])
def test_pages_of_every_size_arrive_once_and_whole(embed, origin, selector):
    sizes = [0, 1, 16383, 16384, 16385, 262144, 262145, 3_000_000, *range(1000, 1100)]
    expected = {origin.url(f"/bytes/{n}", seed=n): content(n, n) for n in sizes}
    pages = list(embed(selector=selector).fetch_all(expected, concurrency=20))
    assert len(pages) == len(origin.requests) == len(expected)
    assert {page.url: page.body for page in pages} == expected
    assert all(page.size == len(page.body) for page in pages)


def test_connections_are_kept_alive(client, origin):
    assert not errors(client.fetch_all([origin.url()] * 100, concurrency=4))
    assert origin.connections <= 4


def test_an_ipv6_address(client, make_origin):
    assert client.fetch(make_origin("::1").url()).body == b"ok"


def test_an_error_status_is_a_failure_with_its_body(client, origin):
    page = client.fetch(origin.url("/status/404"))
    assert (page.ok, page.error, page.status) == (False, "http_status", 404)
    assert page.body == b"status 404"


@pytest.mark.parametrize("size", [100, 2_000_000])
@pytest.mark.parametrize("framing", [{}, {"chunked": 1}])
def test_a_cut_off_body_is_truncated(client, origin, tmp_path, size, framing):
    url = origin.url(f"/truncated/{size}", **framing)
    page = client.fetch(url)
    assert (page.error, page.status, page.body) == ("truncated", 200, b"")
    assert client.download(url, tmp_path / "page").error == "truncated"
    assert not list(tmp_path.iterdir())


def test_a_cut_off_body_wins_no_race(client, origin):
    page = client.first([origin.url("/truncated/1000"), origin.url("/delay/0.05")])
    assert (page.mirror, page.body) == (1, b"ok")


@pytest.mark.parametrize(
    ("wire", "error"),
    [
        (b"", "reset"),
        (b"SSH-2.0-OpenSSH\r\n", "protocol"),
        (b"HTTP/1.1 abc \xff\xfe\r\n\r\n", "protocol"),
        (b"HTTP/1.1 100 Continue\r\n\r\n", "reset"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: -5\r\n\r\n", "protocol"),
        (b"HTTP/1.1 200 OK\r\nA: \0\r\n\r\n", "protocol"),
        (b"HTTP/1.1 200", "reset"),
        (b"http/1.1 fine\r\n\r\nbody", "protocol"),
        (b"HTTP/1.1 200 OK\r\nContent-Ty", "truncated"),
        (b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n", "truncated"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n\xff\r\n", "reset"),
        (b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\nthis is no gzip at all", "decoding"),
        (b"http/1.1 404 Not Found\r\n\r\ngone", "http_status"),
    ],
)
def test_a_broken_response_has_a_named_error(client, origin, wire, error):
    page = client.fetch(raw(origin, wire))
    assert page.error == error, page.message
    assert page.message.isprintable()
    assert client.fetch(origin.url()).ok


@pytest.mark.parametrize(
    "wire",
    [
        b"HTTP/1.0 200 OK\r\nA: b\r\n\r\nhello",
        b"HTTP/1.1 200\nA: b\nContent-Length: 5\n\nhello",
        b"HTTP/1.1 200 \xe9\r\nContent-Type: \xff\r\nA: b\r\n\r\nhello",
        b"HTTP/1.1 103 Early Hints\r\nA: early\r\n\r\nHTTP/1.1 200 OK\r\nA: b\r\n\r\nhello",
        b"HTTP/1.1 200 OK\r\nA: b\r\nTransfer-Encoding: chunked\r\n\r\n"
        b"5\r\nhello\r\n0\r\nHTTP/1.1: a trailer\r\n\r\n",
    ],
)
def test_an_odd_response_is_understood(client, origin, wire):
    page = client.fetch(raw(origin, wire))
    assert (page.error, page.status, page.headers["a"], page.body) == (None, 200, "b", b"hello")


def test_a_refused_connection(client, closed_port):
    page = client.fetch(f"http://127.0.0.1:{closed_port}/")
    assert (page.error, page.status, page.attempts) == ("connect", 0, 1)


def test_local_files_are_not_read(client, origin, tmp_path):
    (path := tmp_path / "private").write_text("private")
    for url in (path.as_uri(), origin.url("/redirect", to=path.as_uri())):
        page = client.fetch(url)
        assert (page.error, page.body) == ("bad_scheme", b"")


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE", "GET", "PROPFIND"])
@pytest.mark.parametrize("size", [0, 1_200_000])
def test_request_bodies_are_sent_exactly(client, origin, method, size):
    assert client.fetch(origin.url(), method=method, body=content(size)).ok
    [seen] = origin.requests
    assert (seen.method, seen.body) == (method, content(size))
    assert "expect" not in seen.headers


def test_head_of_a_page_larger_than_max_body(client, origin):
    page = client.fetch(origin.url("/bytes/5000"), method="HEAD", max_body=10)
    assert (page.error, page.body, page.headers["content-length"]) == (None, b"", "5000")


@pytest.mark.parametrize("size", [10, 1_000_000])
def test_a_discarded_body_is_still_counted(client, origin, size):
    page = client.fetch(origin.url(f"/bytes/{size}"), discard_body=True)
    assert (page.error, page.body, page.size) == (None, b"", size)


def test_headers_are_sent_as_given(client, origin):
    headers = [("X-Twice", "1"), ("X-Twice", "2"), ("X-Empty", ""), ("Accept", "text/é")]
    assert client.fetch(origin.url(), headers=headers).ok
    lines = origin.requests[0].head.decode().split("\r\n")
    assert {"X-Twice: 1", "X-Twice: 2", "X-Empty:", "Accept: text/é"} <= set(lines)
    assert "Accept: */*" not in lines


@pytest.mark.parametrize("bad", ["a\r\nInjected: 1", "a\nInjected: 1", "a\rb", "a\0b"])
def test_line_ends_are_refused_in_whatever_reaches_the_head(client, origin, bad):
    options = [{"headers": {"A": bad}}, {"headers": {bad: "a"}}, {"auth": (bad, "p")}]
    options += [{name: bad} for name in ("method", "user_agent", "etag", "modified_since")]
    for option in options:
        with pytest.raises(mhs.RequestError):
            client.fetch(origin.url(), **option)
    with pytest.raises(mhs.ConfigError):
        mhs.embedded(user_agent=bad)
    assert not origin.requests


@pytest.mark.parametrize("scheme", ["basic", "digest"])
def test_authentication(client, origin, scheme):
    url = origin.url(f"/{scheme}/ann/p%40ss%20%C3%A9")
    page = client.fetch(url, auth=("ann", "p@ss é"))
    assert (page.status, page.body) == (200, b"welcome")
    assert "www-authenticate" not in page.headers
    page = client.fetch(url.replace("://", "://ann:p%40ss%20é@"), body=b"form")
    assert (page.body, page.final_url, origin.requests[-1].body) == (b"welcome", url, b"form")
    assert client.fetch(url, auth=("ann", "wrong")).status == 401
    assert client.fetch(url).status == 401


def test_the_user_agent_comes_from_the_request_or_else_the_config(embed, origin):
    def agent(client, **options):
        return echoed(client.fetch(origin.url("/echo"), **options))["headers"]["user-agent"]

    assert agent(embed()) == f"mhs/{mhs.__version__}"
    client = embed(user_agent="crawler/2")
    assert [agent(client, user_agent="mine/1"), agent(client)] == ["mine/1", "crawler/2"]


def test_conditional_requests(client, origin):
    url = origin.url("/bytes/100")
    headers = client.fetch(url).headers
    for condition in ({"etag": headers["etag"]}, {"modified_since": headers["last-modified"]}):
        page = client.fetch(url, **condition)
        assert (page.ok, page.status, page.body) == (True, 304, b"")
    assert client.fetch(url, etag='"old"').body == content(100)


def test_a_range(client, origin):
    page = client.fetch(origin.url("/bytes/100"), headers={"Range": "bytes=90-"})
    assert (page.ok, page.status, page.body) == (True, 206, content(100)[90:])


@pytest.mark.parametrize("tag", [b'"caf\xe9"', b'"caf\xc3\xa9"', b'W/"\x85\xff"'])
def test_an_etag_goes_back_as_the_same_bytes(embed, connect, server, origin, tag):
    url = raw(origin, b"HTTP/1.0 200 OK\r\nETag: %b\r\n\r\n" % tag)
    for client in (embed(), connect(server)):
        etag = client.fetch(url).headers["etag"]
        client.fetch(url, etag=etag, headers={"If-Range": etag, "If-Match": etag})
        seen = origin.requests[-1].headers
        assert {seen[f"if-{x}"].encode("latin-1") for x in ("none-match", "range", "match")} == {
            tag
        }


@pytest.mark.parametrize(("status", "attempts"), [(503, 2), (404, 1)])
@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Encoding: gzip\r\n\r\nthis is no gzip at all",
        b"Content-Encoding: compress\r\n\r\nbusy",
        b"Content-Length: 99\r\n\r\nshort",
        b"\r\n" + b"more than max_body" * 10,
    ],
    ids=["broken", "undecodable", "short", "large"],
)
def test_a_broken_error_page_hides_no_status(embed, origin, status, attempts, rest):
    url = raw(origin, b"HTTP/1.0 %d No\r\n%b" % (status, rest))
    page = embed(retry_delay=0.001).fetch(url, retries=1, max_body=100)
    assert (page.error, page.status, page.attempts) == ("http_status", status, attempts)
    assert (page.body, "incomplete" in page.message) == (b"", True)


def test_folded_headers_are_unfolded(client, origin):
    head = b"HTTP/1.0 302 Found\r\nLocation:\r\n /text\r\nA: b\r\n\t c:d\r\n\r\n"
    page = client.fetch(raw(origin, head), follow_redirects=False)
    assert dict(page.headers) == {"location": "/text", "a": "b c:d"}
    assert client.fetch(page.url).body == b"ok"


def test_unfolding_for_a_libcurl_that_leaves_it_to_us():
    lines = []
    for line in (b"A: b\r\n", b"\t c\r\n", b" d\r\n", b"\r\n", b" e\r\n"):
        heads.add_unfolded(lines, line)
    assert lines == [b"A: b c d\r\n", b"\r\n", b" e\r\n"]


def test_an_old_libcurl_is_refused_at_the_start(embed, origin, monkeypatch):
    monkeypatch.setattr("mhs.engine.curl.options._LIBCURL", (7, 81, 0))
    with pytest.raises(mhs.ConfigError, match=r"libcurl 7\.81\.0, and mhs needs"):
        embed().fetch(origin.url())


@pytest.mark.parametrize("line", [b"no colon", b"A: b\rc"])
def test_header_lines_that_libcurl_refuses(client, origin, line):
    assert client.fetch(raw(origin, b"HTTP/1.0 200 OK\r\n%b\r\n\r\n" % line)).error == "protocol"


def test_a_long_error_page_that_breaks_off(embed, connect, server, origin, tmp_path):
    url = origin.url("/truncated/3000000", status=404)
    for client in (embed(), connect(server)):
        for page in (client.fetch(url), client.first([url]), client.download(url, tmp_path / "a")):
            assert (page.error, page.status, "incomplete" in page.message) == (
                "http_status",
                404,
                True,
            )
            assert content(3_000_000).startswith(page.body)
    assert not list(tmp_path.iterdir())
