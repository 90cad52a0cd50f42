"""POST /v1/fetch and /v1/first."""

import base64
import gzip
import json

import psutil
import pytest

from tests.frontends.http.caller import bytes_of, post
from tests.support import content, free_port, wait_for


def test_a_result_has_all_about_its_page(api, origin):
    headers = [("X-A", "1"), ("x-a", "2"), ("Set-Cookie", "a=1,2"), ("Set-Cookie", "b=3")]
    target = origin.page("/page", "héllo", headers=headers)
    url = origin.url("/redirect", to=target)
    [result] = api.fetch(url)
    timings, headers = result.pop("timings"), result.pop("headers")
    [redirect] = result.pop("redirects")
    assert redirect.pop("headers")["location"] == target
    assert redirect == {"url": url, "status": 302}
    assert api.fetch(target)[0]["redirects"] == []
    assert result == {
        "index": 0,
        "url": url,
        "ok": True,
        "status": 200,
        "error": None,
        "message": "",
        "final_url": target,
        "cache": None,
        "size": 6,
        "attempts": 1,
        "charset": "utf-8",
        "body": "héllo",
    }
    assert (headers["x-a"], headers["set-cookie"]) == ("1, 2", "a=1,2\nb=3")
    assert 0 < timings["first_byte"] <= timings["total"]


def test_results_are_sent_as_they_finish(api, origin):
    gate = origin.gate()
    with api.open("/v1/fetch", {"urls": [gate.url, origin.url()]}) as response:
        assert response.headers["Content-Type"] == "application/x-ndjson"
        assert json.loads(response.readline())["index"] == 1
        gate.release()
        assert bytes_of(json.loads(response.readline())) == gate.body
        assert response.read() == b""


def test_an_empty_list_has_no_results(api):
    assert api.fetch() == []


@pytest.mark.parametrize("times", [1, 150_001], ids=["small", "large"])
def test_bodies_are_text_where_they_decode(api, origin, times):
    def page(name, body, charset):
        return origin.page(name, body, headers={"Content-Type": f"text/plain; charset={charset}"})

    text = 'é"\u2028日\n' * times
    broken = text.encode() + b"\xc3"
    urls = [
        page("/a", text.encode(), "utf-8"),
        page("/b", "café".encode("latin-1") * times, "iso-8859-1"),
        page("/c", broken, "utf-8"),
    ]
    utf8, latin, binary = api.fetch(*urls)
    assert (utf8["body"], latin["body"]) == (text, "café" * times)
    assert base64.b64decode(binary["body_base64"]) == broken
    [exact] = api.fetch(urls[0], base64=True)
    assert base64.b64decode(exact["body_base64"]) == text.encode()


def test_each_entry_fails_alone(api, origin):
    entries = {
        "http_status": origin.url("/status/404"),
        "truncated": origin.url("/truncated/600000"),
        "connect": f"http://127.0.0.1:{free_port()}/",
        "bad_scheme": "gopher://127.0.0.1/",
        "bad_url": "http://[",
        "blocked": f"http://127.0.0.1:{api.port}/healthz",
        "bad_request": {"url": origin.url(), "id": "mine", "timeuot": 1},
        None: origin.url(),
    }
    results = api.fetch(*entries.values())
    assert [(r["error"], r["ok"]) for r in results] == [(name, not name) for name in entries]
    assert [r["body"] for r in results[:2]] == ["status 404", ""]
    assert (results[6]["id"], results[6]["url"]) == ("mine", origin.url())
    assert "did you mean 'timeout'" in results[6]["message"]


def test_malformed_entries_send_nothing(api, origin):
    url = origin.url()
    entries = [
        *(None, 5, [url], {}, {"url": 5}, {"first": []}, {"first": url}),
        {"url": url, "headers": {"X": "a\r\nY: b"}},
        {"url": url, "id": "two words"},
        {"url": url, "progress": 1},
    ]
    assert {result["error"] for result in api.fetch(*entries)} == {"bad_request"}
    assert not origin.requests


def test_options_beside_the_list_are_defaults(api, origin):
    own = {
        "url": origin.url("/echo"),
        "method": "PUT",
        "headers": {"B": "2"},
        "body_base64": "/w==",
    }
    results = api.fetch(origin.url("/echo"), own, headers={"A": "1"}, user_agent="mine")
    plain, put = (json.loads(result["body"]) for result in results)
    assert (plain["headers"]["a"], plain["headers"]["user-agent"]) == ("1", "mine")
    assert (put["method"], put["body"]) == ("PUT", "\xff")
    assert (put["headers"]["a"], put["headers"]["b"]) == ("1", "2")


def test_options_reach_the_engine(make_api, origin):
    api = make_api(engine={"retry_delay": 0.01, "max_body": 1000})
    [page] = api.fetch(origin.url("/bytes/9"))
    cases = [
        ({"url": origin.url("/stall"), "timeout": 0.05}, {"error": "timeout"}),
        ({"url": origin.url("/stall"), "deadline": 0.05}, {"error": "deadline"}),
        ({"url": origin.url("/bytes/99"), "max_body": 9}, {"error": "too_large"}),
        ({"url": origin.url("/bytes/2000"), "max_body": 5000}, {"error": "too_large"}),
        ({"url": origin.url("/hops/1"), "follow_redirects": False}, {"status": 302}),
        ({"url": origin.url("/bytes/99"), "discard_body": True}, {"size": 99, "body": ""}),
        ({"url": origin.url("/digest/a/b"), "auth": ["a", "b"]}, {"body": "welcome"}),
        ({"url": origin.url("/flaky/2"), "retries": 2}, {"ok": True, "attempts": 3}),
        ({"url": origin.url("/flaky/1"), "retries": 2, "body": "x"}, {"status": 503}),
        ({"url": page["url"], "etag": page["headers"]["etag"]}, {"status": 304}),
    ]
    for result, (_, wanted) in zip(api.fetch(*(entry for entry, _ in cases)), cases, strict=True):
        assert {name: result[name] for name in wanted} == wanted


def test_progress_on_request(api, origin):
    gate = origin.gate(1000, after=400)
    with api.open("/v1/fetch", {"urls": [{"url": gate.url, "id": 7, "progress": True}]}) as lines:
        line = wait_for(lambda: (x := json.loads(lines.readline()))["progress"]["received"] and x)
        assert (line["id"], line["progress"]["received"], line["progress"]["total"]) == (
            7,
            400,
            1000,
        )
        gate.release()
        assert bytes_of(json.loads(lines.read().splitlines()[-1])) == gate.body


@pytest.mark.parametrize(("options", "at_once"), [({}, 100), ({"per_origin": 3}, 3)])
def test_transfers_at_once_for_each_origin(api, origin, options, at_once):
    gate = origin.gate()
    with api.open("/v1/fetch", {"urls": [gate.url] * 110, **options}) as response:
        gate.wait(at_once)
        assert api.status()["instances"][0]["running"] == at_once
        gate.release()
        assert len(response.read().splitlines()) == 110


def test_a_list_longer_than_max_pages_waits_its_turn(make_api, origin):
    results = make_api(limits={"max_pages": 3}).fetch(*[origin.url(), None] * 50)
    assert [result["ok"] for result in results] == [True, False] * 50
    assert origin.peak <= 3


@pytest.mark.parametrize("path", ["/v1/fetch", "/v1/first"])
def test_leaving_cancels_the_transfers(api, origin, path):
    gate = origin.gate()
    with api.raw(post(path, {"urls": [gate.url] * 3})):
        gate.wait(3)
    gate.wait_for_hangup(3)
    wait_for(lambda: api.status()["instances"][0]["pages"] == 0)


@pytest.mark.parametrize("size", [200_000, 1_000_000])
def test_a_client_that_does_not_read_stops_only_its_own_transfers(api, origin, size):
    url = origin.page("/page", b"x" * size)
    with api.open("/v1/fetch", {"urls": [url] * 2000, "per_origin": 4}) as response:
        for _ in range(20):
            assert len(json.loads(response.readline())["body"]) == size
        wait_for(lambda: api.status()["instances"][0]["running"] == 0)
        assert api.fetch(origin.url())[0]["ok"]
        assert api.status()["instances"][0]["held_bytes"] <= 16 * size  # a few windows of 4
        assert len(origin.requests) < 300


def test_a_large_body_is_never_whole_in_memory(make_api, origin):
    api = make_api()
    instance = psutil.Process(api.status()["instances"][0]["pid"])
    before = instance.memory_info().rss
    url = origin.page("/page", b"x" * 48_000_000)
    with api.open("/v1/fetch", {"urls": [url]}) as response:
        start = response.read(1_000_000)
        assert api.status()["instances"][0]["spilled_bytes"] >= 48_000_000
        assert instance.memory_info().rss - before < 24_000_000
        assert json.loads(start + response.read())["body"] == "x" * 48_000_000
    assert api.status()["instances"][0]["spilled_bytes"] == 0


def test_large_and_small_results_do_not_mix(api, origin):
    sizes = [600_000, 10, 300_001, 0, 70_000] * 6
    results = api.fetch(*(origin.url(f"/bytes/{size}") for size in sizes))
    assert [bytes_of(result) for result in results] == [content(size) for size in sizes]


def test_first_answers_with_the_winner_and_cancels_the_rest(api, origin):
    loser = origin.gate()

    def late(exchange):
        loser.wait()
        exchange.reply(200, content(400_000))

    urls = [origin.url("/status/500"), loser.url, {"url": origin.route("/late", late)}]
    answer = api.ask("/v1/first", {"urls": urls})
    assert (answer.status, answer.json["index"], answer.json["mirror"]) == (200, 2, 2)
    assert bytes_of(answer.json) == content(400_000)
    loser.wait_for_hangup()


def test_hedge_starts_a_mirror_only_when_needed(api, origin):
    urls = [origin.url("/status/500"), origin.url(), origin.url("/echo")]
    assert api.ask("/v1/first", {"urls": urls, "hedge": 60}).json["index"] == 1
    assert not origin.seen("/echo")


@pytest.mark.parametrize(("path", "status"), [("/status/404", 502), ("/stall", 504)])
def test_first_without_a_winner(api, origin, path, status):
    timeout = 0.05 if status == 504 else None
    answer = api.ask("/v1/first", {"urls": [origin.url(path)] * 2, "timeout": timeout})
    assert (answer.status, answer.json["ok"]) == (status, False)
    assert "every mirror failed" in answer.json["message"]


def test_an_entry_may_be_a_race(api, origin):
    race = {"first": [origin.url("/status/500"), origin.url("/echo")], "headers": {"B": "2"}}
    _, result = api.fetch(origin.url(), race, headers={"A": "1"})
    headers = json.loads(result["body"])["headers"]
    assert (result["mirror"], headers["a"], headers["b"]) == (1, "1", "2")


def test_an_etag_and_a_packed_body_keep_their_bytes(api, origin):
    def tagged(exchange):
        status = 304 if exchange.headers.get("if-none-match") == '"caf\xe9"' else 200
        exchange.send(b'HTTP/1.0 %d OK\r\nETag: "caf\xe9"\r\n\r\n' % status)
        exchange.close()

    url = origin.route("/tagged", tagged)
    [first] = api.fetch(url)
    [second] = api.fetch(url, etag=first["headers"]["etag"])
    assert (first["status"], second["status"]) == (200, 304)
    [packed] = api.fetch(origin.url("/gzip/100"), decode=False)
    assert gzip.decompress(base64.b64decode(packed["body_base64"])) == content(100)
