"""Stream mode on a raw socket: requests, results, chunks, progress, cancelling and races."""

import base64
import time

import pytest

from tests.frontends.line.stream_client import StreamClient, reset
from tests.support import content, wait_for


def test_results_come_as_they_finish(stream, origin):
    gate = origin.gate()
    stream.send(gate.url, {"id": "mine", "url": origin.url()}, {"url": origin.url(body="third")})
    assert {id: x.body for id, x in stream.results(2).items()} == {"mine": b"ok", "3": b"third"}
    gate.release()
    last = stream.result()
    assert (last.id, last.body) == ("1", gate.body)


def test_a_result_has_status_headers_final_url_and_timings(stream, origin):
    final = origin.url("/gzip/5000", delay=0.02, header="X-Test:yes")
    result = stream.ask(origin.url("/redirect", to=final))
    assert (result.status, result.error, result.final_url) == (200, "ok", final)
    assert (result.body, result.size, result.attempts) == (content(5000), 5000, 1)
    assert result.head.startswith(b"HTTP/1.1 200 OK\r\n") and b"X-Test: yes\r\n" in result.head
    queued, connect, first_byte, total = result.timings
    assert queued >= 0 and 0 <= connect <= first_byte and 20_000 <= first_byte <= total


def test_redirect_frames_come_only_when_asked_for(stream, origin):
    assert stream.ask(origin.url("/hops/2")).frames == []
    stream.send("#frames redirect")
    result = stream.ask(origin.url("/hops/2"))
    assert result.id == "2"
    assert [(frame.kind, *frame.fields) for frame in result.frames] == [
        ("redirect", "302", origin.url("/hops/2")),
        ("redirect", "302", origin.url("/hops/1")),
    ]
    assert b"Location: /hops/1\r\n" in result.frames[0].head


def test_a_member_that_is_null_counts_as_absent(stream, origin):
    result = stream.ask({"url": origin.url(), "id": None, "progress": None, "timeout": None})
    assert (result.id, result.error) == ("1", "ok")


def test_an_error_page_comes_with_its_body(stream, origin):
    result = stream.ask(origin.url("/status/404"))
    assert (result.status, result.error, result.body) == (404, "http_status", b"status 404")


def test_a_list_as_people_save_it(stream, origin):
    first, second = origin.url("/echo/a,b c"), origin.url("/echo/é")
    stream.send(f"\ufeff# pages\r\n\r\n  {first} \r\n\t\n{second}".encode())
    stream.line.half_close()
    targets = {id: x.echo["target"] for id, x in stream.results(2).items()}
    assert targets == {"1": "/echo/a,b%20c", "2": "/echo/%C3%A9"}
    assert stream.line.rest() == b""


def test_the_switch_frees_the_stack(line, origin):
    gate = origin.gate()
    line.do(f"get: {gate.url}")
    gate.wait()
    assert StreamClient(line).ask("stacksize").error == "bad_url"
    gate.wait_for_hangup()


def test_method_headers_and_body(stream, origin):
    request = {"url": origin.url("/echo"), "method": "put", "headers": {"X-A": "b"}, "body": "é"}
    echo = stream.ask(request).echo
    assert (echo["method"], echo["headers"]["x-a"], echo["body"]) == ("PUT", "b", "Ã©")


def test_a_large_binary_body(stream, origin):
    body = content(1_000_000)
    stream.ask({"url": origin.url(), "body_base64": base64.b64encode(body).decode()})
    assert (origin.requests[0].method, origin.requests[0].body) == ("POST", body)


@pytest.mark.parametrize(
    ("path", "options", "status", "error", "body"),
    [
        ("/digest/a/b", {"auth": ["a", "b"]}, 200, "ok", b"welcome"),
        ("/stall", {"timeout": 0.02}, 0, "timeout", b""),
        ("/stall", {"deadline": 0.02}, 0, "deadline", b""),
        ("/endless", {"max_body": 1000}, 200, "too_large", b""),
        ("/hops/1", {"follow_redirects": False}, 302, "ok", b"moved"),
        ("/bytes/2000000", {"discard_body": True}, 200, "ok", b""),
        ("/bytes/10", {"method": "HEAD"}, 200, "ok", b""),
        ("/truncated/100", {}, 200, "truncated", b""),
    ],
)
def test_options(stream, origin, path, options, status, error, body):
    result = stream.ask({"url": origin.url(path), **options})
    assert (result.status, result.error, result.body) == (status, error, body)
    assert bool(result.message) == (error != "ok")


def test_defaults_apply_until_they_are_replaced(stream, origin):
    url = origin.url("/echo")
    stream.send({"defaults": {"headers": {"A": "1", "B": "1"}}}, url)
    stream.send({"url": url, "headers": {"b": "2"}}, {"first": [url]}, {"defaults": {}}, url)
    seen = {id: [x.echo["headers"].get(n) for n in "ab"] for id, x in stream.results(4).items()}
    assert seen == {"1": ["1", "1"], "2": ["1", "2"], "3": ["1", "1"], "4": [None, None]}


def test_nothing_is_fetched_under_bad_defaults(stream, origin):
    stream.send({"defaults": {"methd": "HEAD"}})
    assert "'method'?" in stream.next("notice").fields
    assert stream.ask(origin.url()).error == "bad_request"
    assert origin.requests == []
    stream.send({"defaults": {}})
    assert stream.ask(origin.url()).error == "ok"


@pytest.mark.parametrize(
    ("request_", "id", "error", "cause"),
    [
        (b"\xff\n", "2", "bad_request", "UTF-8"),
        ("{oops", "2", "bad_request", "JSON"),
        ('{"id": 77, oops', "77", "bad_request", "JSON"),
        ('{"a":' + "[" * 50_000, "2", "bad_request", "JSON"),
        ('{"id":"x","a":[' + "{}," * 200_000 + "1]}", "x", "too_large", "values"),
        ({}, "2", "bad_request", "url"),
        ({"url": 5}, "2", "bad_request", "url"),
        ({"id": "a b", "url": "u"}, "2", "bad_request", "id"),
        ({"id": 1.5, "url": "u"}, "2", "bad_request", "id"),
        ({"id": 1, "url": "u"}, "1", "bad_request", "still running"),
        ({"url": "u", "timeout": -1}, "2", "bad_request", "timeout"),
        ({"url": "u", "progress": 1}, "2", "bad_request", "progress"),
        ({"url": "u", "headers": {"A": "b\r\nC: d"}}, "2", "bad_request", "CR"),
        ({"url": "u", "x\ny\ud800": 1}, "2", "bad_request", "unknown option"),
        ({"url": "http://\ud800/"}, "2", "bad_url", "malformed"),
        ({"first": "u"}, "2", "bad_request", "list"),
        ({"first": []}, "2", "bad_request", "race"),
        ({"first": ["u"] * 1001}, "2", "bad_request", "race"),
        ({"first": ["u"], "hedge": "soon"}, "2", "bad_request", "hedge"),
        ("example", "2", "bad_url", "http://"),
        ("file:///", "2", "bad_scheme", "scheme"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_a_malformed_request_fails_alone(stream, origin, request_, id, error, cause):
    gate = origin.gate()
    stream.send(gate.url)
    result = stream.ask(request_)
    assert (result.id, result.error) == (id, error)
    assert cause in result.message
    gate.release()
    stream.send(origin.url())
    assert {id: x.body for id, x in stream.results(2).items()} == {"1": gate.body, "3": b"ok"}


def test_a_body_full_of_json_punctuation_is_one_value(stream, origin):
    body = '{"a\\": [1,2]},\\' * 100_000
    assert stream.ask({"url": origin.url(), "body": body}).error == "ok"
    assert origin.requests[0].body == body.encode()


def test_a_number_does_not_take_over_a_running_id(stream, origin):
    gate = origin.gate()
    stream.send({"id": 2, "url": gate.url})
    assert "still running" in stream.ask(origin.url()).message
    gate.release()
    assert stream.result().body == gate.body
    assert stream.ask({"id": 2, "url": origin.url()}).body == b"ok"


def test_no_frame_holds_a_password(stream, origin):
    for path in "/bytes/1000000", "/status/500", "/reset":
        url = origin.url(path).replace("//", "//ada:hunter2@")
        stream.send(url, {"first": [url, url]}, {"url": url, "auth": "hunter2"})
    stream.line.half_close()
    everything = stream.line.rest()
    assert everything.count(b"result ") >= 9
    assert b"hunter2" not in everything


def test_a_large_body_comes_in_chunks_before_it_is_whole(stream, origin):
    gate = origin.gate(3_000_000, after=2_000_000)
    stream.send(gate.url)
    head = stream.next("head")
    assert head.fields == ["200", gate.url] and b"Content-Length: 3000000" in head.head
    assert gate.body.startswith(stream.next("chunk").body)
    assert stream.ask(origin.url()).id == "2"
    gate.release()
    result = stream.result()
    assert (result.size, result.body) == (3_000_000, gate.body)


def test_a_retry_starts_the_body_again(stream, origin):
    def handler(exchange):
        if len(origin.requests) == 1:
            exchange.query |= {"fault": "cut", "after": 2_000_000}
        exchange.reply(200, content(3_000_000, len(origin.requests)))

    result = stream.ask({"url": origin.route("/file", handler), "retries": 1})
    assert [frame.kind for frame in result.frames].count("head") == 2
    assert (result.attempts, result.body) == (2, content(3_000_000, 2))


def test_progress_comes_only_on_request(stream, origin):
    silent, watched = origin.gate(after=10), origin.gate(after=250)
    stream.send(silent.url, {"url": watched.url, "progress": True})
    wait_for(lambda: stream.next("progress").fields[:3] == ["receiving", "250", "1000"])
    silent.release()
    assert "progress" not in [frame.kind for frame in stream.result().frames]


def test_cancelling_gives_one_result_and_closes_the_transfer(stream, origin):
    gate = origin.gate(after=10)
    stream.send({"id": "a,b", "url": gate.url, "progress": True})
    gate.wait()
    result = stream.ask({"cancel": "a,b"})
    assert (result.id, result.error) == ("a,b", "cancelled")
    gate.wait_for_hangup()
    stream.send({"cancel": "a,b"}, {"cancel": None}, {"cancel": [1]})
    assert stream.ask(origin.url()).id == "2"


def test_the_first_success_wins_a_race(stream, origin):
    loser, winner = origin.gate(after=999), origin.gate(1_000_000)
    mirrors = [origin.url("/status/500"), origin.url("/truncated/1000000"), loser.url]
    stream.send({"first": [*mirrors, {"url": winner.url, "headers": {"A": "b"}}], "etag": '"x"'})
    loser.wait()
    winner.release()
    result = stream.result()
    assert (result.error, result.mirror, result.body) == ("ok", 3, winner.body)
    assert winner.arrived[0].headers.items() >= {("a", "b"), ("if-none-match", '"x"')}
    loser.wait_for_hangup()


def test_a_race_that_nobody_wins_names_each_cause(stream, origin):
    result = stream.ask({"first": [origin.url("/status/404"), "nonsense"]})
    assert result.error == "http_status"
    assert "404" in result.message and "malformed" in result.message


def test_a_hedge_starts_the_next_mirror_after_its_delay(stream, origin):
    start = time.monotonic()
    assert stream.ask({"first": [origin.url("/stall"), origin.url()], "hedge": 0.1}).mirror == 1
    assert origin.seen("/text")[0].time - start >= 0.1


def test_a_hedge_starts_the_next_mirror_on_failure_and_spares_the_rest(stream, origin):
    mirrors = [origin.url("/status/500"), origin.url(), origin.url("/bytes/1")]
    assert stream.ask({"first": mirrors, "hedge": 600}).mirror == 1
    assert origin.seen("/bytes") == []


def test_cancelling_a_race_stops_every_mirror(stream, origin):
    gate = origin.gate()
    stream.send({"first": [gate.url] * 3})
    gate.wait(3)
    assert stream.ask({"cancel": 1}).error == "cancelled"
    gate.wait_for_hangup(3)


def test_a_half_closed_client_gets_its_results_and_a_closed_one_loses_them(server, stream, origin):
    kept, lost = origin.gate(), origin.gate()
    stream.send(kept.url)
    stream.line.half_close()
    with server.client() as leaving:
        StreamClient(leaving).send(lost.url)
        lost.wait()
    assert stream.frame()[:2] == ("alive", "-")
    lost.wait_for_hangup()
    kept.release()
    assert stream.result().body == kept.body
    assert stream.line.rest() == b""


def test_a_reset_cancels_everything(stream, origin):
    gate = origin.gate()
    stream.send(gate.url, {"first": [gate.url]})
    gate.wait(2)
    reset(stream.line)
    gate.wait_for_hangup(2)


def test_credit_pauses_one_request_alone(stream, origin):
    gate = origin.gate(300_000, after=0)
    stream.send(gate.url + "&drip=0.05&piece=100000", "#credit 1 0")
    gate.wait()
    gate.release()
    stream.send(origin.url("/delay/0.3"))
    frames = [stream.frame()]
    while (frames[-1].kind, frames[-1].id) != ("result", "2"):
        frames.append(stream.frame())
    assert "chunk" not in [frame.kind for frame in frames if frame.id == "1"]
    stream.send("#credit 1 1000000")
    while ("result", "1") not in [(frame.kind, frame.id) for frame in frames]:
        frames.append(stream.frame())
    assert b"".join(frame.body for frame in frames if frame.id == "1") == gate.body


def test_a_half_close_ends_the_need_for_credit(stream, origin):
    stream.send(origin.url("/bytes/3000000"), "#credit 1 1")
    stream.line.half_close()
    assert stream.result().body == content(3000000)


def test_cookies_are_set_and_reported_only_when_asked_for(stream, origin):
    cookie = {"name": "a", "value": "1", "domain": "127.0.0.1"}
    assert stream.ask({"jar": [cookie], "cookies": True}).error == "ok"
    for bad in {"name": "a"}, cookie | {"value": "1\r\nHost: x"}, cookie | {"expires": "soon"}, 7:
        assert stream.ask({"jar": [bad]}).error == "bad_request"
    stream.send(origin.url("/set-cookie", b=2))
    while (kind := stream.frame().kind) != "result":
        assert kind != "cookie"
    stream.send("#frames cookie", origin.url("/set-cookie", c=3))
    assert b'"name": "c"' in stream.next("cookie").body
    assert origin.requests[-1].headers["cookie"] == "a=1; b=2"
