"""No site and no page can keep a run from ending, or take it down."""

import gzip
import itertools
import json
import random
import re
import signal

import psutil
import pytest

from mhs.bulk.sources.crawl import bounds
from tests.bulk.conftest import html, run_here, targets
from tests.support.helpers import wait_for

HTML = {"Content-Type": "text/html"}
# On a busy machine, a long crawl may find its origin slow, and say so.
NO_ADAPT = "--no-adapt"


def answer_everything(origin, links):
    def answer(x):
        return x.reply(200, x.target + "".join(f'<a href="{link}">' for link in links()), HTML)

    origin.route("/site/*", answer)


@pytest.mark.parametrize("mark", [";jsessionid=", "?PHPSESSID="])
def test_session_ids_in_links(crawl, origin, mark):
    ids = itertools.count(10**20)
    answer_everything(origin, lambda: [f"/site/{name}{mark}{next(ids)}" for name in "abc"])
    assert "URLs left out because" in crawl.here(origin.url("/site/"))
    assert len(targets(origin)) == 4


@pytest.fixture
def few_copies(monkeypatch):
    monkeypatch.setattr(bounds, "_MAX_FROM_COPIES", 10)


@pytest.mark.parametrize(
    "shape", ["{token}/{name}", "go/{token}/{name}", "{name}?a=1&zq={token}", "{name};v={token}"]
)
def test_a_new_token_in_every_link(crawl, origin, few_copies, shape):
    chance = random.Random(1)

    def token():
        return "wordlike" if chance.random() < 0.05 else f"{chance.getrandbits(32):08x}"

    def link(name):
        return "/site/" + shape.format(name=name, token=token())

    def answer(x):
        if "/go/" in x.target:
            return x.reply(302, "", {"Location": f"/site/{token()}/{x.target.split('/')[-1]}"})
        name = re.search("one|two|three|$", x.target)[0]
        names = ["one", "two", *["three"] * (name == "two")]
        text = f"{name} at {x.target}, made in {chance.random():.3f} s"
        return x.reply(200, text + "".join(f'<a href="{link(each)}">' for each in names), HTML)

    origin.route("/site/*", answer)
    assert "under new tokens" in crawl.here(origin.url("/site/"))
    asked = targets(origin)
    assert len(asked) < 500 and any("three" in target for target in asked)


def test_pages_with_random_ids_are_all_fetched(crawl, origin, few_copies):
    """Each product is reached only by way of a page that is the same for all."""
    ids = [f"{random.Random(number).getrandbits(64):016x}" for number in range(150)]
    products = {}
    for number, id in enumerate(ids):
        html(origin, f"/site/go/{id}", f"/site/item?token={id}", body="Please wait")
        onward = "".join(f'<a href="/site/go/{each}">' for each in ids[2 * number + 1 :][:2])
        products[id] = f"Product {number}{onward}"
    origin.route("/site/item", lambda x: x.reply(200, products[x.query["token"]], HTML))
    assert crawl.here(html(origin, "/site/", f"go/{ids[0]}"), NO_ADAPT) == ""
    assert len(targets(origin)) == 301


@pytest.mark.parametrize("count", [4, 12])
def test_wrong_relative_links(crawl, origin, count):
    answer_everything(origin, lambda: [f"part{number}/page" for number in range(count)])
    assert "the same relative links" in crawl.here(origin.url("/site/"))
    assert len(targets(origin)) < 1000


def test_a_tree_with_the_same_names_on_two_levels_is_whole(crawl, origin):
    names = [f"{number}/" for number in range(25)]
    for folder in "", *names:
        html(origin, f"/site/{folder}", *names)
    answer_everything(origin, list)
    assert crawl.here(origin.url("/site/"), NO_ADAPT) == ""
    assert len(targets(origin)) == 1 + 25 + 25 * 25


@pytest.mark.slow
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

    def parsers():
        # A child that is stopped before it has begun its own program would stop its parent too.
        children = psutil.Process(process.pid).children()
        return [child for child in children if "worker_process" in " ".join(child.cmdline())]

    [parser] = wait_for(parsers)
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
