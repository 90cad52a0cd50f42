import subprocess
import sys

import pytest

from tests.support import content, free_port


def first(*arguments):
    command = [sys.executable, "-m", "mhs.cli.main", "first", *arguments]
    return subprocess.run(command, capture_output=True, timeout=60)


@pytest.mark.parametrize(("size", "remote"), [(10, False), (2_000_000, False), (2_000_000, True)])
def test_the_winner_alone_goes_to_stdout(origin, server, size, remote):
    losers = [origin.url(path) for path in ("/stall", "/status/500", "/truncated/900000")]
    where = ["--server", server.address] if remote else []
    done = first(*where, "--hedge", "0.02", *losers, origin.url(f"/bytes/{size}"))
    assert (done.returncode, done.stderr, done.stdout) == (0, b"", content(size))


def test_a_lost_race_is_one_line_and_status_1(origin):
    done = first("--timeout", "0.5", origin.url("/status/404"), origin.url("/stall"))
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
