"""HTTP itself: errors, limits, and the life of a connection."""

import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.frontends.http.caller import answer_from, post, rest_of
from tests.support import gone, wait_for

GET = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
POST = b"POST /v1/fetch HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/nothing", None, 404, "/v1/fetch"),
        ("/v1/fetch", None, 405, "POST"),
        ("/healthz", {}, 405, "GET"),
        ("/v1/fetch", b"", 400, "not JSON"),
        ("/v1/fetch", b'{"urls": [1,]}', 400, "line 1"),
        ("/v1/fetch", b'{"urls": ["\xff"]}', 400, "not UTF-8"),
        pytest.param("/v1/fetch", b"[" * 400_000, 400, "too deeply", id="deep"),
        pytest.param("/v1/fetch", b"[" + b"[]," * 300_000, 413, "JSON values", id="many"),
        ("/v1/fetch", ["http://127.0.0.1/"], 400, '{"urls"'),
        ("/v1/fetch", {"urls": "http://127.0.0.1/"}, 400, "a list"),
        ("/v1/fetch", {"urls": [], "timeout": -1}, 400, "timeout"),
        ("/v1/fetch", {"urls": [], "hedge": 1}, 400, "unknown option 'hedge'"),
        ("/v1/fetch", {"urls": [], "per_origin": True}, 400, "per_origin"),
        ("/v1/first", {"urls": []}, 400, "from 1 to"),
        ("/v1/first", {"urls": [5]}, 400, "must be a URL"),
        ("/v1/first", {"urls": ["x:"], "hedge": "soon"}, 400, "hedge"),
    ],
)
def test_errors_are_json_and_name_their_cause(api, path, body, status, words):
    answer = api.ask(path, body)
    assert (answer.status, set(answer.json)) == (status, {"error", "message"})
    assert words in answer.json["message"]
    assert ("Allow" in answer.headers) == (status == 405)


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"get: http://127.0.0.1/\n\n", 400),
        (b"\x16\x03\x01\x02\x00", 400),
        (b"GET / HTTP/1.1\r\n\r\n", 400),
        (GET + b"Content-Length: 1\r\n\r\nx", 400),
        (POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
        (CHUNKED + b"zz\r\n", 400),
        (POST + b"Transfer-Encoding: gzip\r\n\r\n", 501),
        (POST + b"Content-Encoding: gzip\r\n\r\n", 415),
    ],
)
def test_bad_http_ends_its_connection(api, data, status):
    with api.raw(data) as sock:
        answer = answer_from(sock)
        assert (answer.status, rest_of(sock)) == (status, b"")
        assert answer.json["message"]


def test_limits_refuse_without_waiting_for_the_rest(make_api, origin):
    api = make_api(limits={"max_post": 2000, "max_header": 1000})
    for data, status, limit in [
        (POST + b"Expect: 100-continue\r\nContent-Length: 2001\r\n\r\n", 413, "max_post"),
        (CHUNKED + b"fffff\r\n" + b" " * 2001, 413, "max_post"),
        (GET + b"X: " + b"x" * 1000, 431, "max_header"),
        (GET + b"X: " + b"x" * 1000 + b"\r\n\r\n", 431, "max_header"),
    ]:
        with api.raw(data) as sock:
            answer = answer_from(sock)
        assert (answer.status, answer.json["error"]) == (status, "too_large")
        assert limit in answer.json["message"]
    assert api.fetch(origin.url())[0]["ok"]


def test_requests_share_max_memory(make_api, origin):
    api = make_api(limits={"max_memory": "1MB"}, scheduler={"instance_max": 1})
    gate = origin.gate()
    padded = json.dumps({"urls": []}).encode() + b" " * 600_000
    with api.open("/v1/fetch", padded.replace(b"[]", json.dumps([gate.url]).encode())) as first:
        answer = api.ask("/v1/fetch", padded)
        assert (answer.status, answer.headers["Retry-After"]) == (503, "1")
        assert "max_memory" in answer.json["message"]
        assert api.fetch(origin.url())[0]["ok"]
        gate.release()
        first.read()
        assert api.ask("/v1/fetch", padded).status == 200


def test_past_max_connections(make_api):
    api = make_api(limits={"max_connections": 1}, scheduler={"instance_max": 1})
    with api.connect() as first:
        api.ask("/healthz", on=first)
        answer = api.ask("/healthz")
        assert (answer.status, answer.json["error"]) == (503, "busy")
        assert api.ask("/healthz", on=first).status == 200


def test_one_connection_carries_many_requests(api, origin):
    with api.connect() as connection:
        assert api.fetch(origin.url(), on=connection)[0]["ok"]
        sock = connection.sock
        assert api.ask("/v1/fetch", b"{", on=connection).status == 400
        head = api.ask("/", method="HEAD", on=connection)
        assert (head.body, int(head.headers["Content-Length"])) == (b"", len(api.ask("/").body))
        assert api.ask("/v1/first", {"urls": [origin.url()]}, on=connection).json["ok"]
        assert sock and connection.sock is sock


def test_pipelined_requests_are_answered_in_order(api, origin):
    slow = post("/v1/fetch", {"urls": [origin.url("/text", body="first", delay=0.05)]})
    with api.raw(slow + (GET + b"\r\n") * 1700 + b"GET /metrics HTTP/1.0\r\n\r\n") as sock:
        replies = rest_of(sock).split(b"HTTP/1.1 200 OK")[1:]
    assert len(replies) == 1702
    assert b'"first"' in replies[0]
    assert b"mhs_pages" in replies[-1]


def test_a_get_is_answered_after_a_half_close(api):
    with api.raw(b"GET /v1/status HTTP/1.1\r\nHost: localhost\r\n\r\n") as sock:
        sock.shutdown(socket.SHUT_WR)
        assert answer_from(sock).json["instances"]
        assert rest_of(sock) == b""


def test_a_chunked_body_after_100_continue(api, origin):
    body = b"\xef\xbb\xbf" + json.dumps({"urls": [origin.url()]}).encode() + b" " * 500
    with api.raw(CHUNKED.replace(b"\r\n\r\n", b"\r\nExpect: 100-continue\r\n\r\n")) as sock:
        assert sock.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        sock.sendall(b"".join(b"1\r\n%c\r\n" % byte for byte in body) + b"0\r\n\r\n")
        assert json.loads(answer_from(sock).body)["ok"]


def test_http_1_0_gets_no_chunks(api, origin):
    with api.raw(post("/v1/fetch", {"urls": [origin.url()]}).replace(b"/1.1", b"/1.0")) as sock:
        assert json.loads(rest_of(sock).partition(b"\r\n\r\n")[2])["ok"]


def test_waiting_is_bounded_only_between_and_within_requests(make_api, origin):
    api = make_api(http={"keep_alive": 0.1, "request_timeout": 1})
    gate = origin.gate()
    with (
        api.open("/v1/fetch", {"urls": [gate.url]}) as running,
        api.raw(GET + b"\r\n") as idle,
        api.raw() as silent,
        api.raw(GET) as half_head,
        api.raw(POST + b"Content-Length: 9\r\n\r\n{") as half_body,
    ):
        assert (answer_from(idle).status, rest_of(idle), rest_of(silent)) == (200, b"", b"")
        assert answer_from(half_head).status == answer_from(half_body).status == 408
        gate.release()
        assert json.loads(running.read())["ok"]


def test_a_busy_connection_does_not_keep_an_old_instance(make_api, origin):
    api = make_api(http={"connection_life": 0.3})
    with api.connect() as connection:
        [old] = api.ask("/v1/status", on=connection).json["instances"]
        api.server.reload(engine={"user_agent": "new"})

        def agent():
            [result] = api.fetch(origin.url("/echo"), on=connection)
            return json.loads(result["body"])["headers"]["user-agent"]

        wait_for(lambda: agent() == "new" and gone(old["pid"]))


def test_a_reply_is_finished_after_sigterm(make_api, origin):
    api, gate = make_api(server={"drain_timeout": 10}), origin.gate()
    with api.open("/v1/fetch", {"urls": [gate.url]}) as response:
        api.server.process.terminate()
        api.server.wait_for_log("SIGTERM")
        gate.release()
        assert json.loads(response.read())["ok"]
    assert api.server.process.wait(10) == 0


def test_cookies_last_for_one_request(api, origin):
    echo = origin.url("/echo")
    with api.connect() as connection:
        [first] = api.fetch(origin.url("/set-cookie", a=1, to=echo), cookies=True, on=connection)
        [second] = api.fetch(echo, cookies=True, on=connection)
    assert json.loads(first["body"])["headers"]["cookie"] == "a=1"
    assert "cookie" not in json.loads(second["body"])["headers"]


_SEEDS = [GET + b"\r\n", post("/v1/first", {"urls": ["x:"]}), CHUNKED + b"2\r\n{}\r\n0\r\n\r\n"]
_SPLICES = st.binary(max_size=6) | st.sampled_from(
    [b"\r\n", b"\n", b" ", b"HEAD", b"CONNECT", b"\r\nUpgrade: x", b"\r\nContent-Length: 0", GET]
)


@given(
    st.lists(st.sampled_from(_SEEDS), min_size=1, max_size=3),
    st.lists(st.tuples(st.integers(0, 300), st.integers(0, 8), _SPLICES), max_size=3),
)
def test_damaged_requests_get_http_or_nothing(api, requests, splices):
    data = b"".join(requests)
    for at, length, new in splices:
        data = data[:at] + new + data[at + length :]
    with api.raw(data) as sock:
        sock.shutdown(socket.SHUT_WR)
        assert rest_of(sock)[:9] in (b"HTTP/1.1 ", b"")
    assert "its frontend raised" not in api.server.log
