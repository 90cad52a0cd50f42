"""The commands as guests: what they do about weak and slow hosts, and what they say."""

import signal
import time

import pytest

from mhs.bulk.stats import HostDelays
from mhs.result import Backlogged
from tests.bulk.conftest import html, overlapping, run_here
from tests.support import wait_for
from tests.support.weak_sites import Crowded


@pytest.fixture(params=["embedded", "server"])
def engine(request):
    if request.param == "server":
        return ["--server", f"127.0.0.1:{request.getfixturevalue('make_server')().user_port}"]
    return []


def test_a_weak_site_loses_no_page_and_is_named(fetch, origin, engine):
    url = origin.route("/weak/*", site := Crowded(2))
    said = fetch.here(*fetch.list(f"{url}{n}" for n in range(80)), "--retries=1", *engine)
    assert len(fetch.bodies) == 80 and site.refused < 20
    assert "slowed down for 127.0.0.1: a limit of " in said and "after status 503" in said


@pytest.mark.parametrize("status", [503, 502, 508])
def test_a_weak_site_has_no_false_dead_links(origin, make_origin, status):
    url = make_origin("127.0.0.2").route("/weak/*", site := Crowded(2, status=status))
    assert run_here("check", html(origin, "/", *(f"{url}{n}" for n in range(60))))[0] == 0
    assert site.refused < 20


def test_a_url_that_always_fails_has_its_attempts_and_no_more(fetch, origin):
    urls = [origin.url("/status/503"), *(origin.url("/delay/0.02", n=n) for n in range(50))]
    said = fetch.here(*fetch.list(urls), "--retries=1", status=1)
    assert len(origin.seen("/status/503")) == 2 and "after status 503" not in said


@pytest.mark.parametrize(("flags", "at_once"), [([], 2), (["--no-adapt"], 16)])
def test_a_host_is_started_gently(fetch, origin, engine, flags, at_once):
    gate, began = origin.gate(), time.monotonic()
    process = fetch.start(*fetch.list(f"{gate.url}&n={n}" for n in range(30)), *flags, *engine)
    gate.wait(at_once + bool(not flags))  # without answers, time alone allows more
    gate.release()
    fetch.finish(process)
    if not flags:
        assert gate.arrived[2].time - began > 1
    assert origin.peak <= 16


def test_a_server_keeps_the_limits_of_a_run_on_every_hop(fetch, origin, make_origin, server):
    shared = make_origin("127.0.0.2")
    origins = [origin, make_origin("127.0.0.3")]
    urls = [origins[n % 2].url("/redirect", to=shared.url("/delay/0.01", n=n)) for n in range(20)]
    fetch.here(*fetch.list(urls), "--per-host=1", "--server", f"127.0.0.1:{server.user_port}")
    assert shared.peak == 1


def test_a_server_keeps_to_parallel(fetch, origin, server):
    page = overlapping(origin, 3, seconds=0.01)
    urls = [f"{page}?{n}" for n in range(30)]
    flags = "--parallel=3", "--no-adapt", "--server", f"127.0.0.1:{server.user_port}"
    fetch.here(*fetch.list(urls), *flags)
    assert origin.peak == 3


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["the Crawl-delay (86400 s)", "a Retry-After"])
def test_a_long_wait_is_announced_through_a_pipe(crawl, origin, engine, tmp_path, cause):
    if "Crawl" in cause:
        origin.page("/robots.txt", "User-agent: *\nCrawl-delay: 86400\n")
    start = html(origin, "/", origin.url("/status/429", retry_after=100))
    with (log := tmp_path / "log").open("w") as stderr:
        process = crawl.start(start, *engine, stderr=stderr)
    wait_for(lambda: f" s for 127.0.0.1, because of {cause}" in log.read_text())
    process.send_signal(signal.SIGINT)
    crawl.finish(process, 130)


def test_only_so_many_hosts_are_named():
    delays = HostDelays()
    said = [delays.note(Backlogged(f"h{n // 2}", 1, "a Retry-After", 60, True)) for n in range(100)]
    assert len(list(filter(None, said))) == 11
    assert delays.summary()[-2:] == [
        "slowed down for h9: a Retry-After",
        "further hosts that were slowed: 40",
    ]
