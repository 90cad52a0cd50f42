import contextlib
import os
import pty
import subprocess
import sys

import pytest

from tests.support import content, free_port

HTML = {"Content-Type": "text/html"}
PAGE = (
    "<nav>Menu</nav><main><h2 id=a>Ant</h2><p>Six <a href=/legs>legs</a>"
    f"<h2 id=b>Bee</h2><p>Two wings</main><!-- {'long enough for a worker ' * 999}-->"
)


def get(*arguments, name="get", stdout=subprocess.PIPE):
    command = [sys.executable, "-m", "mhs.cli.main", name, *arguments]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, timeout=60)


def first(*arguments):
    return get(*arguments, name="first")


def in_terminal(*arguments):
    """For output that is short enough to wait in the terminal's buffer."""
    near, far = pty.openpty()
    with open(near, "rb", 0) as screen:
        done = get(*arguments, stdout=far)
        os.close(far)
        done.stdout = b""
        with contextlib.suppress(OSError):  # which is how it ends on Linux
            while data := screen.read(4096):
                done.stdout += data.replace(b"\r\n", b"\n")
    return done


@pytest.mark.parametrize(("size", "remote"), [(10, False), (2_000_000, False), (2_000_000, True)])
def test_the_winner_alone_goes_to_stdout(origin, server, size, remote):
    losers = [origin.url(path) for path in ("/stall", "/status/500", "/truncated/900000")]
    where = ["--server", server.address] if remote else []
    done = first(*where, "--hedge", "0.02", *losers, origin.url(f"/bytes/{size}"))
    assert (done.returncode, done.stderr, done.stdout) == (0, b"", content(size))


def test_a_lost_race_is_one_line_and_status_1(origin):
    done = first("--timeout", "1", origin.url("/status/404"), origin.url("/stall"))
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (1, b"", 1)
    assert b"HTTP status 404" in done.stderr and b"deadline" in done.stderr


def test_no_server_and_bad_usage(origin):
    done = first("--server", f"127.0.0.1:{free_port()}", origin.url())
    assert done.returncode == 1 and b"mhs-server" in done.stderr
    assert first("--hedge", "soon", origin.url()).returncode == 2


def test_urls_may_stand_on_both_sides_of_an_option(origin):
    done = first(origin.url("/status/500"), "--hedge", "1", origin.url(body="second"))
    assert (done.returncode, done.stdout) == (0, b"second")
    assert first(origin.url(), "--hedgehog").returncode == 2


@pytest.mark.parametrize(
    ("fragment", "flags", "output"),
    [
        ("#b", [], PAGE),
        ("#b", ["--format", "markdown"], "## Bee\n\nTwo wings\n"),
        ("", ["--find", "leg", "--no-links"], "--- start_index=0, in: Ant\n## Ant\n\nSix legs\n"),
        ("", ["--select", "h2", "--drop", "#a"], "## Bee\n"),
        ("", ["--whole-page", "--drop", "main"], "Menu\n"),
    ],
    ids=["raw", "fragment", "find", "select", "whole"],
)
def test_formats_and_parts(origin, fragment, flags, output):
    done = get(origin.page("/page", PAGE, headers=HTML) + fragment, *flags)
    assert (done.returncode, done.stderr, done.stdout.decode()) == (0, b"", output)


@pytest.mark.parametrize(
    ("path", "flags", "status", "words"),
    [
        ("/page#c", ["--format", "markdown"], 1, "the page has no '#c'"),
        ("/page", ["--find", "zebra"], 1, "nothing in the page matches"),
        ("/app", ["--format", "markdown"], 1, "needs_javascript"),
        ("/status/202", ["--format", "markdown"], 1, "202"),
        ("/status/202", [], 1, "202"),
        ("/page", ["--select", "p["], 2, "not a CSS selector"),
        ("/page", ["--format", "raw", "--no-links"], 2, "--no-links needs --format markdown"),
    ],
)
def test_what_gives_no_markdown_says_why(origin, path, flags, status, words):
    origin.page("/page", PAGE, headers=HTML)
    origin.page("/app", "<div id=root></div><script src=app.js></script>", headers=HTML)
    done = get(origin.url("") + path, *flags)
    assert (done.returncode, done.stdout) == (status, b"")
    assert words in done.stderr.decode()


def test_a_refresh_takes_secret_headers_only_to_the_same_origin(origin):
    refresh = '<meta http-equiv=refresh content="0; url={}">'.format
    elsewhere = origin.page("/c", "There", headers=HTML).replace("127.0.0.1", "localhost")
    origin.page("/b", refresh(elsewhere), headers=HTML)
    done = get(origin.page("/a", refresh("b"), headers=HTML), "--format=markdown", "-HX-Key: k")
    assert done.stdout == b"There\n"
    assert [request.headers.get("x-key") for request in origin.requests] == ["k", "k", None]


def test_a_terminal_gets_no_control_codes_and_a_pipe_every_byte(origin):
    body = b"caf\xe9\x1b]0;title\x07\r\nnext\n"
    url = origin.page("/t", body, headers={"Content-Type": "text/plain; charset=latin-1"})
    assert in_terminal(url).stdout.decode() == "café\\x1b]0;title\\x07\nnext\n"
    assert get(url).stdout == body


@pytest.mark.parametrize("size", [100, 2_000_000])
def test_a_terminal_gets_no_binary_data(origin, size):
    done = in_terminal(
        origin.page("/i", b"\x89PNG" + bytes(size), headers={"Content-Type": "image/png"})
    )
    assert (done.returncode, done.stdout) == (1, b"")
    assert done.stderr.decode().endswith(
        "(image/png) isn't shown in a terminal: save it with > FILE\n"
    )
