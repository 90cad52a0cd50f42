"""The limits, the token, and keeping passwords out of replies, in command mode."""

import psutil
import pytest

from mhs_frontends.line.commands import COMMANDS
from tests.frontends.line.stream_client import StreamClient
from tests.support import content, wait_for


@pytest.fixture(scope="module")
def guarded(make_module_server):
    return make_module_server(server={"token": "sesame"}, limits={"max_line": 1000})


@pytest.fixture
def limited(tight):
    with tight.client() as client:
        yield client


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_line_may_reach_max_line_but_not_pass_it(limited, end):
    assert limited.ask(f"{'kill: ':x<1000}{end}".encode()) == (True, [])
    assert limited.ask(f"{'kill: ':x<1001}{end}".encode()) == (False, [])
    assert "max_line" in limited.value("why")


def test_an_endless_line_is_refused_before_it_ends_and_is_not_kept(tight, limited):
    instance = psutil.Process(tight.report().pids[0])
    before = instance.memory_info().rss
    ok, [reason] = limited.ask(b"status: " + b"x" * 2000)
    assert not ok and "max_line" in reason
    for _ in range(50):
        limited.send(b"x" * 1_000_000)
    assert limited.ask("", "stacksize") == (True, ["0"])
    assert instance.memory_info().rss - before < 20_000_000


def test_the_fields_of_an_overlong_get_are_not_run_as_commands(limited):
    assert limited.ask(f"get: {'x' * 200_000} +", "bye +", "bye") == (False, [])
    assert limited.value("stacksize") == "0"


def test_a_form_may_reach_max_post(limited, origin):
    assert limited.ask(f"get: {origin.url()} +", "a=" + "x" * 4998).ok
    assert len(origin.wait_for_requests()[0].body) == 5000


@pytest.mark.parametrize(
    "fields",
    [
        ["a=" + "x" * 4999],
        ["a=" + "/" * 2000 + " +", "b=c"],
        ["a=" + "x" * 200_000 + " +", "b=c"],
        ["a=b +"] * 2000 + ["a=b"],
    ],
    ids=["by a byte", "once encoded", "one long field", "many fields"],
)
def test_a_form_past_max_post_fails_with_one_reply(limited, origin, fields):
    assert limited.ask(f"get: {origin.url()} +", *fields) == (False, [])
    assert "max_post" in limited.value("why")
    assert limited.value("stacksize") == "0"


def test_max_pages_holds_for_each_session_until_a_page_is_killed(tight, limited, origin):
    done, running = origin.url(), origin.url("/stall")
    urls = [done, running, "bad-1", "bad-2", "bad-3"]
    for url in urls:
        limited.do(f"get: {url}")
    limited.wait(done)
    assert "max_pages" in limited.error("get: bad-4")
    limited.do("get: bad-1")
    with tight.client() as other:
        assert other.fetch(origin.url("/bytes/5")) == content(5)
    limited.do(f"kill: {done}")
    limited.do("get: bad-4")
    assert limited.lines("stack") == [*urls[1:], "bad-4"]


def test_replies_do_not_pile_up_for_a_client_that_does_not_read(tight, limited, origin):
    url = origin.url("/bytes/60000")
    limited.do(f"get: {url}")
    limited.wait(url)
    limited.send(*[f"raw: {url}"] * 1000, f"get: {origin.url()}")
    with tight.client() as other:
        for _ in range(20):
            assert other.fetch(origin.url("/bytes/5")) == content(5)
    assert origin.seen("/text") == []
    reply = b"60000\n%b\n-Ok-\n" % content(60_000)
    assert all(limited.read(len(reply)) == reply for _ in range(1000))
    assert limited.reply() == (True, [])
    origin.wait_for_requests(1, "/text")


def test_without_the_token_only_harmless_commands_work(guarded, origin):
    client = guarded.client()
    for name in COMMANDS.keys() - {"auth", "why", "help", "version", "bye"}:
        assert "token" in client.error(f"{name}: {origin.url()}")
    assert client.ask(f"get: {origin.url()} +", "a=b") == (False, [])
    assert client.lines("help") and client.lines("version")
    assert origin.requests == []
    client.do("auth: sesame")
    assert client.fetch(origin.url()) == b"ok"


def test_stream_mode_works_after_the_token(guarded, origin):
    client = guarded.client()
    client.do("AUTH sesame")
    assert StreamClient(client).ask(origin.url()).body == b"ok"


def test_three_wrong_tokens_end_the_connection(guarded):
    client = guarded.client()
    client.send("auth", "auth: sesam", "auth: sesame2", "auth: sesame")
    assert client.rest() == b"wrong token\n-Error-\n" * 3
    assert "sesam" not in guarded.log


def test_a_stranger_cannot_make_the_server_buffer_a_form(guarded):
    client = guarded.client()
    client.send("get: u +", b"a=" + b"x" * 5000)
    assert client.rest() == b""


def test_a_server_without_a_token_accepts_any(line):
    line.do("auth: anything")
    assert line.value("stacksize") == "0"


def test_no_reply_or_log_line_holds_a_password(server, line, origin):
    host = origin.url("").removeprefix("http://")
    urls = [
        f"http://ada:hunter2@{host}/basic/ada/x?status=200",
        f"http://ada:hunter2@{host}/status/500",
        f"http://hunter2@{host}/stall",
        f"http://ada:hunter2/x@{host}/",
        f"gopher://ada:hunter2@{host}/",
    ]
    commands = [f"get: {url}" for url in urls]
    commands += [f"authget: {origin.url('/status/401')} 0 ada hunter2", "waitsuccess"]
    replies = [line.ask(command) for command in commands]
    wait_for(lambda: line.value("more") == "1")
    commands = ["stack", "shortinfo", "expected", "success", f"info: {origin.url('/status/401')}"]
    commands += [f"{name}: {url}" for name in ("info", "status", "show") for url in urls]
    for slip in "authget: u ada hunter2 x", "authget: u 0 hunter2", "hunter2", "mode: hunter2":
        commands += [slip, "why"]
    replies += [line.ask(command) for command in commands]
    assert "ada:***@" in str(replies)
    assert "hunter2" not in str(replies) + server.log


def test_a_url_without_its_password_names_the_page(line, origin):
    wrong, right = (
        origin.url("/basic/ada/secret").replace("//", f"//ada:{word}@") for word in ("x", "secret")
    )
    line.do(f"get: {wrong}")
    line.do(f"get: {right}")
    shown = line.value("waitsuccess")
    assert shown == right.replace(":secret@", ":***@")
    assert line.raw(shown) == b"welcome"
    line.do(f"kill: {shown}")
    assert line.wait(shown) == "Error 401"
    line.do(f"kill: {shown}")
    assert line.value("stacksize") == "0"
