"""What each command does and answers, against a real server."""

import json
import threading
import time

import pytest

from tests.support import content, free_port, wait_for


def until(line, command, answer):
    wait_for(lambda: line.value(command) == answer, message=lambda: line.value(command))


def receive(line, *urls):
    for url in urls:
        line.do(f"get: {url}")
        assert line.wait(url) == "received"


def info(line, url):
    return [tuple(text.split(": ", 1)) for text in line.lines(f"info: {url}")]


def test_a_page_goes_from_connected_to_received(line, origin):
    before_head, in_body = origin.gate(), origin.gate(after=400)
    for gate, state, size, poud in (
        (before_head, "connected", "-1", "-1"),
        (in_body, "receiving", "1000", "60"),
    ):
        line.do(f"get: {gate.url}")
        until(line, f"status: {gate.url}", state)
        until(line, f"poud: {gate.url}", poud)
        assert line.value(f"size: {gate.url}") == size
        assert dict(info(line, gate.url))["state"] == state
        assert line.error(f"show: {gate.url}") == f"the page has not been received: {state}"
        gate.release()
        assert line.wait(gate.url) == "received"
        assert (line.value(f"size: {gate.url}"), line.value(f"poud: {gate.url}")) == ("1000", "0")
        assert line.raw(gate.url) == gate.body


def test_a_queued_page_is_connecting_and_its_timeout_runs(make_server, origin):
    line = make_server(engine={"per_host": 1}).client()
    gate = origin.gate()
    line.do(f"get: {gate.url}")
    gate.wait()
    line.do(f"get: {origin.url()} 0")
    line.do(f"get: {origin.url('/bytes/1')} .05")
    assert line.wait(origin.url("/bytes/1")) == "timeout"
    assert line.value(f"status: {origin.url()}") == "connecting"


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/status/204", "received"),
        ("/status/304", "received"),
        ("/hops/3", "received"),
        ("/status/400", "Error 400"),
        ("/status/503", "Error 503"),
        ("/truncated/100", "Error 18"),
        ("/truncated/100?chunked=1", "Error 18"),
        ("/reset", "Error 56"),
        ("/loop", "Error 47"),
    ],
)
def test_how_a_page_ends(line, origin, path, status):
    line.do(f"get: {origin.url(path)}")
    assert line.wait(origin.url(path)) == status
    assert line.ask(f"show: {origin.url(path)}").ok == (status == "received")


def test_failures_to_connect_have_libcurls_codes(line, tls_origin):
    for url, status in (
        (f"http://127.0.0.1:{free_port()}/", "Error 7"),
        (tls_origin.url(), "Error 60"),
    ):
        line.do(f"get: {url}")
        assert line.wait(url) == status


@pytest.mark.parametrize(
    ("url", "status"),
    [("nonsense", "Error 3"), ("http://[/", "Error 3"), (f"file://{__file__}", "Error 1")],
    ids=["no scheme", "no host", "file"],
)
def test_a_url_that_cannot_be_fetched_is_accepted_and_has_failed_at_once(line, url, status):
    line.send(f"get: {url}", f"status: {url}", "more")
    assert [line.reply() for _ in range(3)] == [(True, []), (True, [status]), (True, ["0"])]


def test_a_timeout_ends_a_page_that_drips(line, origin):
    url = origin.url("/drip/10000", drip=0.01)
    start = time.monotonic()
    line.do(f"get: {url} 0.15")
    assert line.wait(url) == "timeout"
    assert time.monotonic() - start >= 0.15
    assert (line.value(f"size: {url}"), line.value(f"poud: {url}")) == ("-1", "-1")


def test_a_repeated_get_changes_nothing(line, origin):
    gate = origin.gate()
    line.do(f"get: {gate.url} 30")
    gate.wait()
    line.do(f"get: {gate.url} 30.0")
    gate.release()
    line.wait(gate.url)
    line.do(f"get: {gate.url} 30")
    assert line.lines("shortinfo") == [f"{gate.url} received"]
    assert len(origin.requests) == 1


def test_a_repeated_get_restarts_a_page_that_failed(line, origin):
    url = origin.url("/flaky/1")
    line.do(f"get: {url}")
    assert line.wait(url) == "Error 503"
    assert line.fetch(url) == b"ok"


@pytest.mark.parametrize("again", ["get: {} 31", "get: {} 30 +\na=b", "authget: {} 30 a b"])
def test_a_repeated_get_with_other_parameters_restarts_the_page(line, origin, again):
    gate = origin.gate()
    line.do(f"get: {gate.url} 30")
    gate.wait()
    line.do(again.format(gate.url))
    gate.wait_for_hangup()
    gate.wait(2)
    assert (line.value("stacksize"), line.value("more")) == ("1", "1")


def test_a_form_is_encoded_and_posted(line, origin):
    url = origin.url("/echo")
    fields = ["first=Ada +", "", "email= +", "é &=a=b + c +", "status: x=1 +", "language=C++"]
    assert line.ask(f"get: {url} 30 +\r", *fields) == (True, [])
    line.wait(url)
    echo = json.loads(line.raw(url))
    assert echo["method"] == "POST"
    assert echo["headers"]["content-type"] == "application/x-www-form-urlencoded"
    assert echo["body"] == "first=Ada&email=&%C3%A9+%26=a%3Db+%2B+c&status%3A+x=1&language=C%2B%2B"


def test_a_field_may_be_longer_than_a_command(line, origin):
    url = origin.url()
    assert line.ask(f"get: {url} +", "text=" + "a/" * 500_000).ok
    line.wait(url)
    assert origin.requests[0].body == b"text=" + b"a%2F" * 500_000


@pytest.mark.parametrize("scheme", ["basic", "digest"])
def test_authget(line, origin, scheme):
    url = origin.url(f"/{scheme}/ada/%20two%20%20words:%C3%A9")
    line.do(f"authget: {url} 0 ada wrong")
    assert line.wait(url) == "Error 401"
    line.do(f"authget: {url} 0 ada  two  words:é")
    assert line.wait(url) == "received"
    assert line.lines(f"show: {url}") == ["welcome"]


def test_authget_can_post(line, origin):
    url = origin.url("/basic/ada/secret")
    assert line.ask(f"authget: {url} 0 ada secret +", "a=b").ok
    assert line.wait(url) == "received"
    assert origin.requests[-1].body == b"a=b"


def test_info(line, origin):
    final = origin.url("/gzip/5000", type="text/x-test", header=["X-Twice:1", "X-Twice:2"])
    url = origin.url("/redirect", to=final)
    receive(line, url)
    pairs = info(line, url)
    facts = dict(pairs)
    expected = {"url": url, "state": "received", "status": "200", "final-url": final}
    expected |= {"type": "text/x-test", "size": "5000", "received": "5000", "attempts": "1"}
    assert facts.items() >= expected.items()
    assert 0 < float(facts["time-first-byte"]) <= float(facts["time-total"])
    assert {("header", "X-Twice: 1"), ("header", "X-Twice: 2")} <= set(pairs)
    assert "error" not in facts


def test_a_response_header_stays_one_line_of_text(line, origin):
    head = b"HTTP/1.1 200 OK\r\nX-Odd: a\x0b-Ok-\xff\x1b\r\nContent-Length: 0\r\n\r\n"
    url = origin.route("/odd", lambda exchange: exchange.send(head))
    receive(line, url)
    assert ("header", r"X-Odd: a\x0b-Ok-ÿ\x1b") in info(line, url)


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        (b"", b""),
        (b"one", b"one\n"),
        (b"one\r\n\n", b"one\r\n\n"),
        (b"\xff\x00", b"\xff\x00\n"),
        (b"-Ok-", b" -Ok-\n"),
        (b"a\n  -Error-\r\n-Ok- \nx-Ok-\n", b"a\n   -Error-\r\n-Ok- \nx-Ok-\n"),
        (b"a\r-Ok-\rb", b"a\r -Ok-\rb\n"),
        (b"-Ok-\n" * 100_000, b" -Ok-\n" * 100_000),
    ],
    ids=lambda value: repr(value[:12]),
)
def test_show_escapes_and_raw_is_exact(line, origin, body, shown):
    url = origin.page("/page", body) + "?encoding=gzip"
    receive(line, url)
    assert line.raw(url) == body
    line.send(f"show: {url}", "bye")
    assert line.rest() == shown + b"-Ok-\nbye\n-Ok-\n"


def test_a_page_too_large_for_memory_is_exact(line, origin):
    assert line.fetch(origin.url("/bytes/6000001")) == content(6_000_001)


def test_kill_cancels_or_frees_and_accepts_any_url(line, origin):
    gate = origin.gate(after=10)
    receive(line, origin.url())
    line.do(f"get: {gate.url}")
    gate.wait()
    for url in gate.url, origin.url(), "unknown":
        line.do(f"kill: {url}")
    gate.wait_for_hangup()
    assert [line.value(name) for name in ("stacksize", "available", "more")] == ["0", "0", "0"]


def test_the_commands_about_the_stack(line, origin):
    running, good = origin.gate().url, origin.url()
    late, bad = origin.url("/stall"), origin.url("/status/500")
    for request in running, f"{late} 0.01", good, bad:
        line.do(f"get: {request}")
    statuses = [f"{running} connected", f"{late} timeout", f"{good} received", f"{bad} Error 500"]
    wait_for(lambda: line.lines("shortinfo") == statuses)
    assert line.lines("stack") == [running, late, good, bad]
    assert line.lines("expected") == [running, good]
    assert [line.value(name) for name in ("stacksize", "available", "more")] == ["4", "1", "1"]


def test_a_long_stack_is_listed_whole(line):
    urls = [f"bad-{n}" for n in range(1000)]
    line.send(*(f"get: {url}" for url in urls))
    assert all(line.reply().ok for _ in urls)
    assert line.lines("stack") == urls
    assert line.lines("expected") == []


def test_success_is_the_earliest_page_until_it_is_killed(line, origin):
    gate, quick = origin.gate(), origin.url()
    line.do(f"get: {gate.url}")
    assert line.value("success") == "no"
    receive(line, quick)
    gate.release()
    line.wait(gate.url)
    assert [line.value("success"), line.value("waitsuccess")] == [quick, quick]
    line.do(f"kill: {quick}")
    assert line.value("success") == gate.url


@pytest.mark.parametrize("command", ["waitsuccess", "wait success 30", "WAIT  Success: 0"])
def test_waitsuccess_waits_past_failures(line, origin, command):
    failing, gate = origin.gate(status=500), origin.gate()
    line.send(f"get: {failing.url}", f"get: {gate.url}", command)
    failing.release()
    wait_for(lambda: failing.arrived and failing.arrived[0].ended)
    gate.release()
    assert [line.reply().lines for _ in range(3)] == [[], [], [gate.url]]


def test_waitsuccess_gives_up_at_its_timeout_and_the_page_runs_on(line, origin):
    gate = origin.gate()
    line.do(f"get: {gate.url}")
    start = time.monotonic()
    assert line.value("waitsuccess 0.1") == "no"
    assert time.monotonic() - start >= 0.1
    gate.release()
    assert line.value("waitsuccess") == gate.url


def test_waitsuccess_gives_up_when_nothing_can_succeed(line, origin):
    assert line.value("waitsuccess") == "no"
    line.do(f"get: {origin.url('/status/404', delay=0.02)}")
    assert line.value("waitsuccess 600") == "no"


def test_the_timeout_of_an_answered_wait_does_not_end_the_next(line, origin):
    quick, slow = origin.url("/delay/0.01"), origin.url("/delay/0.5")
    line.send(f"get: {quick}", "waitsuccess 0.3", f"kill: {quick}", f"get: {slow}", "waitsuccess")
    assert [line.reply().lines for _ in range(5)][-1] == [slow]


def test_rate_and_trend_follow_a_burst_and_a_stall(line, origin):
    burst = threading.Event()

    def handler(exchange):
        exchange.send_head(200, {"Content-Length": 100_001})
        burst.wait(15)
        exchange.send(bytes(100_000))
        exchange.pause()

    url = origin.route("/burst", handler)
    line.do(f"get: {url}")
    until(line, f"status: {url}", "receiving")
    assert (line.value(f"accessrate: {url}"), line.value(f"poud: {url}")) == ("0", "100")
    assert line.value(f"accesstrend: {url}") == "constant"
    burst.set()
    wait_for(lambda: int(line.value(f"accessrate: {url}")) > 10_000)
    until(line, f"accesstrend: {url}", "decreasing")
    until(line, f"accessrate: {url}", "0")
    assert line.value(f"poud: {url}") == "1"


def test_a_transfer_that_speeds_up_is_increasing(line, origin):
    def handler(exchange):
        exchange.send_head(200, {"Connection": "close"})
        for step in range(1, 600):
            exchange.send(bytes(step * step))
            exchange.pause(0.02)

    url = origin.route("/faster", handler)
    line.do(f"get: {url}")
    until(line, f"accesstrend: {url}", "increasing")
    assert (line.value(f"size: {url}"), line.value(f"poud: {url}")) == ("-1", "-1")


def test_a_finished_page_has_its_average_rate(line, origin):
    url = origin.url("/bytes/10000", delay=0.1)
    start = time.monotonic()
    receive(line, url)
    assert 10_000 / (time.monotonic() - start) <= int(line.value(f"accessrate: {url}")) <= 100_000
    assert line.value(f"accesstrend: {url}") == "constant"


def test_poud_counts_compressed_bytes(line, origin):
    gate = origin.gate()
    url = origin.url("/bomb/2", gate=0, after=1000)
    line.do(f"get: {url}")
    wait_for(lambda: dict(info(line, url))["received"] == "1000")
    announced = int(line.value(f"size: {url}"))
    assert 2000 < announced < 3000
    assert int(line.value(f"poud: {url}")) == 100 - 100_000 // announced
    gate.release()
    line.wait(url)
    assert line.value(f"size: {url}") == str(2 << 20)


def test_in_mode_one_the_first_received_page_wins(line, origin):
    winner, losers = origin.gate(), [origin.gate(), origin.gate(after=999)]
    duds = [origin.url("/status/404"), origin.url("/truncated/100"), origin.url("/stall") + " 0.01"]
    line.do("mode: ONE")
    for request in *duds, *(gate.url for gate in (*losers, winner)):
        line.do(f"get: {request}")
    until(line, "more", "3")
    assert line.value("success") == "no"
    for gate in losers:
        gate.wait()
    winner.release()
    assert line.value("waitsuccess") == winner.url
    assert line.lines("shortinfo") == [f"{winner.url} received"]
    for gate in losers:
        gate.wait_for_hangup()


def test_a_winner_ends_the_race_until_it_is_killed(line, origin):
    first, late, later = (origin.url(body=name) for name in ("first", "late", "next"))
    line.do("mode: one")
    receive(line, first)
    line.do(f"get: {late}")
    assert line.lines("stack") == [first]
    line.do(f"kill: {first}")
    receive(line, later)
    assert origin.seen(late) == []


def test_switching_to_one_crowns_the_earliest_and_all_undoes_nothing(line, origin):
    first, second = origin.url(body=1), origin.url(body=2)
    receive(line, first, second)
    line.do("mode: one")
    assert line.lines("stack") == [first]
    line.do("mode: all")
    receive(line, second)
    assert line.lines("stack") == [first, second]


def test_a_race_may_end_while_a_slow_client_reads_the_stack(line, origin):
    gate, losing = origin.gate(), origin.gate()
    line.do("mode: one")
    urls = [gate.url, *(f"{n}{'x' * 20_000}" for n in range(1000)), losing.url]
    line.send(*(f"get: {url}" for url in urls))
    assert all(line.reply().ok for _ in urls)
    losing.wait()
    line.send("shortinfo")
    assert line.line().startswith(gate.url)
    gate.release()
    losing.wait_for_hangup()
    assert line.reply().ok
    assert line.lines("stack") == [gate.url]
