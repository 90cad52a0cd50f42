"""No site and no page can keep a run from ending, or take it down."""

import gzip
import itertools
import json
import signal

import psutil
import pytest

from tests.bulk.conftest import html, run_here, targets
from tests.support.helpers import wait_for

HTML = {"Content-Type": "text/html"}


def answer_everything(origin, links):
    def answer(x):
        return x.reply(200, x.target + "".join(f'<a href="{link}">' for link in links()), HTML)

    origin.route("/site/*", answer)


@pytest.mark.parametrize(
    ("mark", "most"), [(";jsessionid=", 4), ("?PHPSESSID=", 4), ("?a=1&sid=", 301)]
)
def test_session_ids_in_links(crawl, origin, mark, most):
    ids = itertools.count(10**20)
    answer_everything(origin, lambda: [f"/site/{name}{mark}{next(ids)}" for name in "abc"])
    assert "URLs left out because" in crawl.here(origin.url("/site/"))
    assert len(targets(origin)) == most


@pytest.mark.parametrize("count", [4, 12])
def test_wrong_relative_links(crawl, origin, count):
    answer_everything(origin, lambda: [f"part{number}/page" for number in range(count)])
    assert "the same relative links" in crawl.here(origin.url("/site/"))
    assert len(targets(origin)) < 700


def test_a_tree_with_the_same_names_on_two_levels_is_whole(crawl, origin):
    names = [f"{number}/" for number in range(25)]
    for folder in "", *names:
        html(origin, f"/site/{folder}", *names)
    answer_everything(origin, list)
    assert crawl.here(origin.url("/site/")) == ""
    assert len(targets(origin)) == 1 + 25 + 25 * 25


def test_a_page_that_fills_memory_fails_alone(crawl, origin):
    packed = gzip.compress(b"<p>x" * (30 << 18), 1)
    bomb = origin.page("/site/bomb", packed, headers=HTML | {"Content-Encoding": "gzip"})
    good = html(origin, "/site/good", body="<p>x" * 10_000)
    start = html(origin, "/site/", "bomb", "good")
    assert "within 30 s and 512 MiB" in crawl.here(start, status=1)
    assert [crawl.manifest[url]["error"] for url in (bomb, good)] == ["conversion", None]
    status, report, _ = run_here("check", start, "--json")
    report = json.loads(report)
    assert (status, report["dead"], [each["url"] for each in report["unread"]]) == (1, [], [bomb])


def test_a_signal_does_not_wait_for_a_parser(crawl, origin):
    slow = origin.page("/slow", "<b a=1><table><td>" * 400_000, headers=HTML)
    process = crawl.start(slow, "--format=markdown")
    [parser] = wait_for(psutil.Process(process.pid).children)
    parser.suspend()
    process.send_signal(signal.SIGTERM)
    crawl.finish(process, 143)
    assert not parser.is_running()


def test_only_the_start_of_robots_txt_names_sitemaps(crawl, origin):
    early, late = (origin.page(f"/{name}.txt", origin.url("/")) for name in ("early", "late"))
    origin.page(
        "/robots.txt", f"Sitemap: {early}\n" + "Disallow: /x\n" * 50_000 + f"Sitemap: {late}"
    )
    crawl.here(html(origin, "/"), "--sitemaps", "--ignore-robots")
    assert targets(origin) == ["/", "/early.txt"]
