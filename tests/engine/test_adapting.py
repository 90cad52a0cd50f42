"""Slowing down for real hosts. test_adapting_laws.py has the finer points, in simulation."""

import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

import mhs
from mhs.config import Config
from mhs.config.file import load_config
from mhs.errors import ConfigError
from mhs.http.hops import HopRequest
from mhs.http.rate_limits import credentials_digest, stated_limit
from mhs.request import Options
from tests.engine.helpers import errors, once_full
from tests.support.weak_sites import Crowded, Metered

NOW = 1_800_000_000
ANN, BOB = {"Authorization": "Bearer ann"}, {"Authorization": "Bearer bob"}


def draft_headers(left, seconds):
    return {"RateLimit": f'"default";r={left};t={seconds}'}


def waited_for(client, url, **options):
    page = client.fetch(url, deadline=0.3, **options)
    return page.message.partition("waited for ")[2]


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ('RateLimit: "default";r=14;t=3', (14, 3)),
        ('ratelimit: "a,r=1";r=50;t=3600, "minute"; r=2; t=40;pk=:cj0w:', (2, 40)),
        ("RateLimit: limit=15, remaining=0, reset=7", (0, 7)),
        ("RateLimit-Limit: 9, 9;w=5\r\nRateLimit-Remaining: 8\r\nRateLimit-Reset: 5", (8, 5)),
        (f"X-RateLimit-Remaining: 4\r\nX-RateLimit-Reset: {NOW + 30}", (4, 30)),
        (f"X-RATE-LIMIT-REMAINING: 4.0\r\nX-Rate-Limit-Reset: {NOW + 30}000", (4, 30)),
        (
            f"X-RateLimit-Remaining: 0\r\nX-RateLimit-Reset: {formatdate(NOW + 9, usegmt=True)}",
            (0, 9),
        ),
        ("X-RateLimit-Remaining: 0\r\nX-RateLimit-Reset: 2027-01-15T08:00:09Z", (0, 9)),
        ("X-RateLimit-Remaining: 0\r\nX-RateLimit-Reset-After: 1.5", (0, 1.5)),
        (
            f"Date: {formatdate(NOW - 500, usegmt=True)}\r\n"
            f"X-RateLimit-Remaining: 0\r\nX-RateLimit-Reset: {NOW - 480}",
            (0, 20),
        ),
        ("X-RateLimit-Remaining: 0\r\nX-RateLimit-Reset: soon", (0, 1)),
        ("X-RateLimit-Remaining: -1\r\nX-RateLimit-Reset: 5", None),
        ("X-RateLimit-Remaining: " + "9" * 400, None),
        ('RateLimit-Policy: "default";q=100;w=60', None),
    ],
)
def test_the_forms_of_a_stated_limit(headers, expected):
    assert stated_limit(f"HTTP/1.1 200 OK\r\n{headers}\r\n\r\n".encode(), NOW) == expected


def test_only_a_digest_of_the_credentials_is_kept():
    def digest(*headers):
        return credentials_digest(HopRequest(headers=headers))

    key = "X-API-Key", "hunter2"
    assert digest(("Accept", "*/*"), ("Idempotency-Key", "1"), ("X-CSRF-Token", "1")) == ""
    assert digest(key) == digest(key, ("Cookie", "a=1")) != digest(("X-API-Key", "other"))
    assert digest(("Cookie", "a=1")) not in ("", digest(("Cookie", "a=2")))
    assert "hunter2" not in digest(key)


@pytest.mark.parametrize("status", [429, 503])
def test_a_weak_site_is_asked_less_at_once(embed, origin, status):
    url = origin.route("/weak/*", site := Crowded(3, status=status))
    client = embed(per_host=12, retries=5, retry_delay=0.01)
    assert not errors(client.fetch_all(f"{url}{n}" for n in range(90)))
    assert 0 < site.refused < 45


def test_without_adapt_it_is_not(embed, origin):
    url = origin.route("/weak/*", site := Crowded(3, seconds=0.2))
    pages = list(embed(per_host=12, adapt=False).fetch_all(f"{url}{n}" for n in range(90)))
    assert sum(page.status == 503 for page in pages) == site.refused > 60


def test_neither_a_dead_port_nor_one_bad_url_slows_the_rest(embed, origin, closed_port):
    client, gate = embed(retries=5, retry_delay=0.001), origin.gate()
    assert client.fetch(origin.url()).ok
    assert client.fetch(origin.url("/status/503")).attempts == 6
    assert len(errors(client.fetch_all([f"http://127.0.0.1:{closed_port}/"] * 20))) == 20
    assert not client._driver.latest._engine.queue.broker.slowed_hosts(10)
    with ThreadPoolExecutor() as pool:
        pages = pool.submit(list, client.fetch_all([gate.url] * 20))
        gate.wait(20)
        gate.release()
        assert not errors(pages.result())


def test_a_healthy_host_costs_no_message(make_engine, origin):
    rig, messages = make_engine(), []
    rig.engine.queue.leases.to_broker = messages.append
    for path in "/text", "/status/404", "/status/500":
        rig.wait_for(rig.channel().fetch(origin.url(path), rig.keep))
    assert not messages


def test_a_stated_limit_is_kept_over_instances(make_server, origin):
    server = make_server(scheduler={"instance_min": 2, "instance_max": 2})
    url = origin.route("/api", api := Metered(8, 1, draft_headers))
    # Requests that start before an instance has heard of the limit are beyond its reach.
    for port in server.wait_for_report(lambda report: len(report.ports) == 2).ports:
        server.client(port).fetch(url)

    def work(_):
        with mhs.connect(server.host, server.user_port, instances=2) as client:
            return errors(client.fetch_all([url] * 7, concurrency=2))

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(3))) == [[]] * 3
    assert api.refused == 0


def test_a_stated_limit_holds_up_only_its_own_credentials(client, origin):
    url = origin.route("/api", Metered(1, 100, draft_headers))
    assert client.fetch(url, headers=ANN).ok
    assert waited_for(client, url, headers=ANN).startswith("the stated rate limit from 127.0.0.1")
    assert client.fetch(url, headers=BOB, deadline=20).ok and client.fetch(url, deadline=20).ok


def test_max_retry_after_bounds_a_stated_limit(embed, origin):
    url = origin.page("/api", "ok", headers=draft_headers(0, 3600))
    assert not errors(embed(max_retry_after=0.1).fetch_all([url] * 2, concurrency=1, deadline=20))
    assert origin.requests[1].time - origin.requests[0].time >= 0.1


@pytest.mark.parametrize(("status", "for_all"), [(403, False), (429, False), (503, True)])
def test_whom_a_retry_after_pauses(client, origin, status, for_all):
    page = client.fetch(origin.url(f"/status/{status}", retry_after=100), headers=ANN)
    assert (page.status, page.attempts) == (status, 1)
    assert waited_for(client, origin.url(), headers=ANN).startswith("a Retry-After")
    other = client.fetch(origin.url(), headers=BOB, deadline=0.3 if for_all else 20)
    assert other.ok != for_all


def test_a_403_is_retried_only_with_retry_after(embed, origin):
    client = embed(retries=1, retry_delay=0, max_retry_after=0.05)
    assert client.fetch(origin.url("/flaky/1/a", with_=403, retry_after=1)).ok
    assert client.fetch(origin.url("/flaky/1/b", with_=403)).status == 403


def test_the_end_of_a_pause_releases_one_request(make_engine, origin):
    rig, gate = make_engine(max_retry_after=0.05), origin.gate()
    channel = rig.channel()
    rig.wait_for(channel.fetch(origin.url("/status/429", retry_after=1), rig.keep))
    for number in range(20):
        channel.fetch(gate.url, rig.keep, number)
    rig.run_until(lambda: rig.engine.running)
    assert len(rig.engine.running) == 1
    gate.release()
    rig.run_until(lambda: len(rig.results) == 20)


def test_a_crawl_delay_holds_up_no_other_request(make_engine, origin):
    origin.page("/robots.txt", "User-agent: *\nCrawl-delay: 1000\n")
    rig, reports = make_engine(), []
    channel = rig.channel()
    channel.watch_backlogs(reports.extend)
    for number in range(3):
        channel.fetch(origin.url(), rig.keep, number, Options(robots=True))
    rig.run_until(lambda: reports and reports[-1].cause and reports[-1].waiting == 2)
    assert reports[-1].cause == "the Crawl-delay (1000 s)" and reports[-1].seconds > 900
    assert rig.wait_for(channel.fetch(origin.url(), rig.keep, "plain")).ok


def test_the_limits_of_a_request_cover_its_redirects(client, origin, make_origin):
    target = make_origin("127.0.0.2")
    url = once_full(target, 2)
    urls = [origin.url("/redirect", to=url), url] * 6
    assert not errors(client.fetch_all(urls, per_host=2))
    assert target.peak == 2
    began = time.monotonic()
    assert not errors(client.fetch_all([target.url()] * 4, per_host_rate=10))
    assert time.monotonic() - began >= 0.3


def test_per_origin_holds_over_different_credentials(make_engine, origin):
    rig, url = make_engine(), once_full(origin, 2, seconds=0.003)
    channel = rig.channel()
    channel.limit_per_origin(2)
    for number in range(40):
        options = Options(headers={"Authorization": str(number)})
        channel.fetch(url, rig.keep, number, options)
    rig.run_until(lambda: len(rig.results) == 40)
    assert origin.peak == 2


def test_adapt_and_rates_in_a_config_file(tmp_path):
    path = tmp_path / "mhs.ini"
    path.write_text(
        "[engine]\nper_host_rate = 300/m\n[host:a.test]\nadapt = no\nper_host_rate=36/H"
    )
    assert load_config(path).host_limits("a.test") == (0, 0.01, False)
    assert load_config(path).host_limits("b.test") == (0, 5, True)
    with pytest.raises(ConfigError, match="30/m"):
        Config().overridden({"per_host_rate": "5/fortnight"})
