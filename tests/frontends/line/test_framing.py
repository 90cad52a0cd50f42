"""Connecting, the shape of requests and replies, and bad input."""

import pytest

from mhs_frontends.line.commands import COMMANDS
from tests.frontends.line.stream_client import reset
from tests.support import content, wait_for

NEED_URL = ["status", "info", "show", "raw", "accessrate", "accesstrend", "poud", "size"]


def test_no_banner_or_help_line_contains_a_terminator(line):
    assert line.banner.ok
    text = "\n".join(line.banner.lines + line.lines("help") + line.lines("version"))
    assert "-Ok-" not in text and "-Error-" not in text


def test_requests_may_end_in_crlf_and_replies_end_in_lf(line):
    line.send(b"stacksize\r\nmode: one\r\nbye\r\n")
    assert line.rest() == b"0\n-Ok-\n-Ok-\nbye\n-Ok-\n"


def test_empty_lines_get_no_reply(line, origin):
    line.send(f"get: {origin.url()}", "", b"\r\n", "  ", "stacksize", "", "bye")
    assert line.rest() == b"-Ok-\n1\n-Ok-\nbye\n-Ok-\n"


@pytest.mark.parametrize("command", ["get ", "get:", "GET: ", "Get\t", " get : ", "GET "])
def test_the_colon_and_the_letter_case_are_optional(line, origin, command):
    line.do(command + origin.url())
    assert line.lines("Stack:") == [origin.url()]


def test_a_script_may_start_with_a_byte_order_mark(line):
    assert line.value("\ufeffstacksize") == "0"
    assert line.value("\ufeff\r\nstacksize") == "0"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("mode", "usage"),
        ("mode: some", "usage"),
        ("get", "usage"),
        ("get: u soon", "seconds"),
        ("get: u -1", "seconds"),
        ("get: u nan", "seconds"),
        ("get: u " + "9" * 400, "seconds"),
        ("get: none://host/a b", "%20"),
        ("get: u 1 2", "usage"),
        (b"get: \xff\n", "UTF-8"),
        (b"get: u +\nno equals sign +\nb=c\n", "name=value"),
        (b"get: u +\na=\xff\n", "UTF-8"),
        (b"get: \xff +\na=b\n", "UTF-8"),
        (b"get: +\na=b\n", "usage"),
        ("authget: u 1 login", "usage"),
        ("authget: u login pass word", "seconds"),
        ("authget: u 1 login pass\x00word", "control"),
        ("kill", "usage"),
        (b"kill: \xff\n", "UTF-8"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_terse_command_fails_in_one_line_and_why_explains(line, command, cause):
    assert line.ask(command) == (False, [])
    assert cause in line.value("why")
    assert line.value("stacksize") == "0"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("frobnicate", "unknown command"),
        ("stauts: u", "did you mean 'status'"),
        (":", "unknown command"),
        (b"\xff\xfe\x00\n", "unknown command"),
        (b"status: \xc3\n", "UTF-8"),
        ("stack: u", "no argument"),
        ("waitsuccess soon", "seconds"),
        ("help nothing", "unknown command"),
        ("stream all", "usage"),
        *[(name, "usage") for name in NEED_URL],
        *[(f"{name}: u", "no such page") for name in NEED_URL],
    ],
)
def test_any_other_failure_is_a_reason_and_the_terminator(line, command, cause):
    ok, [reason] = line.ask(command)
    assert not ok and cause in reason
    assert line.value("stacksize") == "0"
    assert line.value("why") == reason


def test_why_before_any_failure(line):
    assert line.value("why") == "no command has failed"


def test_help_covers_every_command(line):
    everything = line.lines("help")
    assert [text.split()[0].rstrip(":") for text in everything] == list(COMMANDS)
    assert [line.value(f"help {name.upper()}") for name in COMMANDS] == everything
    assert line.value("help wait success").startswith("waitsuccess")


def test_nothing_runs_after_bye(line, origin):
    line.send("bye", f"get: {origin.url()}", "stacksize")
    assert line.rest() == b"bye\n-Ok-\n"


def test_pipelined_replies_keep_their_order_behind_a_wait(line, origin):
    gate = origin.gate(300_000)
    line.send(f"get: {gate.url}", "waitsuccess", f"raw: {gate.url}", *["available"] * 1000)
    line.half_close()
    gate.wait()
    gate.release()
    start = b"-Ok-\n%b\n-Ok-\n300000\n%b\n-Ok-\n" % (gate.url.encode(), gate.body)
    assert line.rest() == start + b"1\n-Ok-\n" * 1000


def test_a_last_line_needs_no_line_end(line):
    line.send(b"stacksize")
    line.half_close()
    assert line.rest() == b"0\n-Ok-\n"


def test_a_form_that_is_cut_off_is_refused(line, origin):
    line.send(f"get: {origin.url()} +", "a=b +")
    line.half_close()
    assert line.rest() == b"-Error-\n"
    assert origin.requests == []


def test_a_page_is_known_by_its_url_as_typed(line, origin):
    typed = origin.url("/echo/./é\u3000x#part").replace("http", "HTTP")
    line.do(f"get: {typed}")
    assert line.value("waitsuccess") == typed
    assert origin.requests[0].target == "/echo/%C3%A9%E3%80%80x"
    assert "no such page" in line.error(f"status: {typed.lower()}")


@pytest.mark.parametrize(
    ("typed", "listed"), [("-Ok-", " -Ok-"), ("-Error-", " -Error-"), ("a\x01\x85", r"a\x01\x85")]
)
def test_a_url_cannot_break_a_listing(line, typed, listed):
    line.do(f"get: {typed}")
    assert line.lines("stack") == [listed]
    line.do(f"kill: {listed}")
    assert line.value("stacksize") == "0"


def test_each_session_has_its_own_pages(server, line, origin):
    line.do(f"get: {origin.url()}")
    with server.client(line.port) as other:
        assert other.lines("stack") == []
        other.do(f"kill: {origin.url()}")
    assert line.wait(origin.url()) == "received"


@pytest.mark.parametrize("end", [lambda c: c.close(), lambda c: c.ask("bye"), reset])
def test_the_end_of_a_session_cancels_its_transfers(line, origin, end):
    gate = origin.gate()
    line.do(f"get: {gate.url}")
    gate.wait()
    end(line)
    gate.wait_for_hangup()


def test_a_reset_during_a_wait_cancels_the_transfers(line, origin):
    gate = origin.gate()
    line.send(f"get: {gate.url}", "waitsuccess")
    gate.wait()
    reset(line)
    gate.wait_for_hangup()


def test_a_client_that_vanishes_in_mid_reply_costs_only_itself(tight, origin):
    url = origin.url("/bytes/20000000")
    with tight.client() as bystander:
        victim = tight.client()
        victim.send(f"get: {url}", "waitsuccess", f"show: {url}")
        victim.read(100_000)
        reset(victim)
        assert bystander.fetch(origin.url("/bytes/10")) == content(10)
        wait_for(lambda: tight.report().pages == 0)
    assert "raised" not in tight.log


@pytest.mark.parametrize(
    "opening",
    [
        b"POST / HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: text/plain\r\n\r\n",
        b"GET /index.html HTTP/1.0\r\n\r\n",
        b"GET none://host/ HTTP/1.1\r\n",
        b"OPTIONS * HTTP/1.1\r\n",
        b"PRI * HTTP/2.0\r\n\r\n",
        b"POST /" + b"a" * 200_000 + b" HTTP/1.1\r\n",
        b"Host: 127.0.0.1\r\n",
        b"\x16\x03\x01\x02\x00\n",
    ],
    ids=lambda opening: repr(opening[:12]),
)
def test_the_server_hangs_up_on_http(line, origin, opening):
    line.send(opening, f"get: {origin.url()}", "waitsuccess")
    assert line.rest() == b""
    assert origin.requests == []


def test_ok_line_respells_the_terminator(make_server, origin):
    client = make_server({"frontend:line": {"ok_line": "-0k-"}}).client(ok_line="-0k-")
    url = origin.url(body="-0k-")
    client.send(f"get: {url}", "waitsuccess", f"show: {url}", "mode", "bye")
    expected = f"-0k-\n{url}\n-0k-\n -0k-\n-0k-\n-Error-\nbye\n-0k-\n"
    assert client.rest() == expected.encode()
