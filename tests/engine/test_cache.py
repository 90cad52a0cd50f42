"""The cache in the engine: replaying bodies, and what must not leak."""

import gc
import gzip
from types import SimpleNamespace

import brotli
import pytest

import mhs
from mhs.engine.replay import Replay
from tests.engine.helpers import held
from tests.support import content, wait_for

FRESH = {"Cache-Control": "max-age=600"}
LARGE = content(1_500_000, "large")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def cached(embed, folder):
    return embed(cache_dir=folder)


@pytest.fixture
def rig(make_engine, folder):
    return make_engine(cache_dir=folder)


@pytest.mark.parametrize("body", [b"", b"small", LARGE], ids=len)
@pytest.mark.parametrize("encoded", [False, True])
def test_a_hit_is_the_page_in_every_way_of_asking(cached, origin, tmp_path, body, encoded):
    sent = gzip.compress(body, 1) if encoded else body
    url = origin.page(
        "/page", sent, headers=FRESH | ({"Content-Encoding": "gzip"} if encoded else {})
    )
    first, again = cached.fetch(url), cached.fetch(url)
    assert (first.cache, again.cache, again.size) == (None, "hit", len(body))
    assert first.body == again.body == body
    assert cached.fetch(url, decode=False).body == sent
    assert cached.fetch(url, discard_body=True).body == b""
    assert cached.fetch(url, max_body=3).error == ("too_large" if body else None)
    assert cached.first([url]).body == body
    with cached.stream(url) as reply:
        assert b"".join(reply) == body
    assert len(origin.requests) == 1


def test_a_stream_that_isnt_read_holds_up_no_other_hit(cached, origin):
    body = content(6_000_000, "larger than a window")
    url = origin.page("/page", body, headers=FRESH)
    cached.fetch(url)
    with cached.stream(url) as unread:
        assert cached.fetch(url).body == body
        assert b"".join(unread) == body
    with cached.stream(url):
        pass  # which cancels it midway
    assert (cached.fetch(url).cache, len(origin.requests)) == ("hit", 1)


@pytest.mark.parametrize("coding", ["gzip", "br"])
def test_paused_hits_dont_starve_each_other_of_decoders(make_engine, origin, folder, coding):
    rig, body = make_engine(cache_dir=folder, max_memory="32MiB"), content(700_000, "packed")
    packed = gzip.compress(body, 1) if coding == "gzip" else brotli.compress(body, 0, 1, 24)
    url = origin.page("/page", packed, headers=FRESH | {"Content-Encoding": coding})
    channel, jobs, begun = rig.channel(), [], []
    rig.wait_for(channel.fetch(url, rig.keep))

    def begin(number, head):
        if len(begun) < (8 if coding == "gzip" else 1):
            jobs[number].pause()
        begun.append(number)

    stream = SimpleNamespace(begin=begin, chunk=lambda number, data: None)
    jobs += [channel.fetch(url, rig.keep, number, stream=stream) for number in range(8)]
    rig.run_until(lambda: len(begun) >= (8 if coding == "gzip" else 1))
    for job in jobs:
        job.resume()
    assert [rig.wait_for(job).size for job in jobs] == [len(body)] * 8
    assert rig.engine.account.decoder_bytes == 0


def test_a_large_hit_leaves_no_cycle(rig, origin):
    url, channel = origin.page("/page", LARGE, headers=FRESH), rig.channel()
    rig.wait_for(channel.fetch(url, rig.keep))
    gc.collect()
    gc.disable()
    try:
        for _ in range(5):
            assert rig.wait_for(channel.fetch(url, rig.keep)).cache == "hit"
        assert sum(isinstance(each, Replay) for each in gc.get_objects()) <= 1
    finally:
        gc.enable()


def test_a_stored_error_is_as_the_origins_but_isnt_retried(cached, origin):
    url = origin.page("/page", "a long error page", 503, FRESH)
    cached.fetch(url)
    page = cached.fetch(url, max_body=3, retries=2)
    assert (page.cache, page.error, page.attempts) == ("hit", "http_status", 1)


def test_a_cookie_check_works_for_every_client(cached, origin):
    def answer(exchange):
        if "cookie" in exchange.headers:
            return exchange.reply(200, b"in")
        return exchange.reply(302, b"", FRESH | {"Location": "/p", "Set-Cookie": "s=1"})

    url = origin.route("/p", answer)
    assert [cached.fetch(url).body for _ in range(2)] == [b"in", b"in"]


def test_a_client_that_doesnt_read_gets_no_hits(rig, origin):
    url, channel = origin.page("/page", "x", headers=FRESH), rig.channel()
    rig.wait_for(channel.fetch(url, rig.keep))
    channel.set_paused(True)
    job = channel.fetch(url, rig.keep, "paused")
    assert rig.wait_for(rig.channel().fetch(url, rig.keep)).cache == "hit"
    assert not job.result
    channel.set_paused(False)
    assert rig.wait_for(job).cache == "hit"


def test_a_damaged_body_is_a_miss(embed, origin, folder):
    url = origin.page("/page", LARGE, headers=FRESH)
    with mhs.embedded(cache_dir=folder) as client:
        client.fetch(url)
    largest = max((p for p in folder.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)
    with largest.open("r+b") as file:
        file.seek(1_400_000)
        file.write(b"damage")
    page = embed(cache_dir=folder).fetch(url)
    assert (page.cache, page.attempts, page.body == LARGE) == (None, 1, True)


def test_validators_stay_with_their_hop(cached, origin):
    url = origin.page("/page", "x", headers={"ETag": '"a"', "Cache-Control": "no-cache"})
    cached.fetch(url)
    origin.page("/page", "", 302, {"Location": "/echo"})
    assert cached.fetch(url).ok
    assert ["if-none-match" in x.headers for x in origin.requests] == [False, True, False]


def test_a_stored_redirect_is_followed(cached, origin):
    url = origin.page("/moved", "", 301, FRESH | {"Location": "/echo"})
    assert [cached.fetch(url).redirects[0].status for _ in range(2)] == [301, 301]
    assert [x.path for x in origin.requests] == ["/moved", "/echo", "/echo"]


def test_a_stale_page_is_revalidated_or_stands_in_for_an_error(cached, origin):
    headers = {"ETag": '"a"', "Cache-Control": "max-age=0, stale-if-error=600"}
    url = origin.page("/page", LARGE, headers=headers)
    cached.fetch(url)
    origin.page("/page", b"", 304, headers)
    revalidated = cached.fetch(url)
    origin.page("/page", content(600_000, "error"), 503)
    with cached.stream(url) as reply:
        assert (reply.status, b"".join(reply) == LARGE) == (200, True)
    origin.stop()
    pages = [revalidated, cached.fetch(url)]
    assert [(p.cache, p.status, p.body == LARGE) for p in pages] == [
        ("revalidated", 200, True),
        ("stale", 200, True),
    ]


def test_a_page_is_refreshed_behind_a_stale_answer(cached, origin):
    stale = {"Cache-Control": "max-age=1, stale-while-revalidate=600", "Age": "5"}
    url = origin.page("/page", "old", headers=stale)
    cached.fetch(url)
    origin.page("/page", "new", headers=FRESH)
    page = cached.fetch(url)
    assert (page.cache, page.body) == ("stale", b"old")
    wait_for(lambda: cached.fetch(url).body == b"new")
    assert len(origin.requests) == 2


def test_the_options_cache_and_max_age(cached, origin):
    url = origin.url()
    sources = [cached.fetch(url, **options).cache for options in ({}, {}, {"max_age": 60})]
    assert sources == [None, None, "hit"]
    assert cached.fetch(url, max_age=60, cache=False).cache is None
    cached.fetch(url, method="POST", cache=False)
    assert cached.fetch(url, max_age=60).cache is None


@pytest.mark.parametrize(
    "own",
    [
        {"auth": ("ada", "pw")},
        {"headers": {"X-Api-Key": "k"}},
        {"headers": {"Access-Code": "alice"}},
        {"headers": {"Cookie": "a=b"}},
        {"headers": {"Host": "other.example"}},
        {"insecure": True},
    ],
    ids=str,
)
def test_a_private_request_shares_only_with_its_like(cached, origin, own):
    url = origin.page("/page", "x", headers={"Cache-Control": "public, max-age=600"})
    assert [cached.fetch(url, **o).cache for o in (own, {}, own, {})] == [None, None, "hit", "hit"]


def test_ignored_headers_share_a_copy_but_not_with_another_config(embed, cached, origin, folder):
    url = origin.page("/page", "x", headers=FRESH)
    lenient = embed(cache_dir=folder, cache_ignore_headers="JOB")
    assert [lenient.fetch(url, headers={"Job": job}).cache for job in "12"] == [None, "hit"]
    lenient.close()
    assert cached.fetch(url).cache is None


def test_a_304_about_another_version_is_followed_by_a_whole_fetch(cached, origin):
    def answer(exchange):
        number = len(origin.seen("/page"))
        if "if-none-match" in exchange.headers:
            exchange.reply(304, b"", {"ETag": '"2"'})
        else:
            exchange.reply(200, b"%d" % number, {"ETag": f'"{number}"'})

    url = origin.route("/page", answer)
    assert [cached.fetch(url).body for _ in range(2)] == [b"1", b"3"]


def test_a_host_header_that_repeats_the_url_is_not_private(cached, origin, make_origin):
    other = make_origin("127.0.0.2")
    urls = [each.page("/page", "x", headers=FRESH) for each in (origin, other)]
    for url in urls:
        cached.fetch(url, robots=True)
    pages = cached.fetch_all(urls, 1, robots=True, headers={"Host": f"127.0.0.1:{origin.port}"})
    assert [page.cache for page in pages] == ["hit", None]
    assert [len(each.seen("/robots.txt")) for each in (origin, other)] == [1, 2]


def test_an_own_proxy_plants_nothing(cached, origin, make_origin):
    proxy, url = make_origin(), origin.page("/page", "real", headers=FRESH)
    proxy.route("*", lambda exchange: exchange.reply(200, b"planted", FRESH))
    assert cached.fetch(url, proxy=proxy.url("")).body == b"planted"
    assert cached.fetch(url).body == b"real"


def test_a_login_that_reaches_the_jar_while_a_hop_is_queued(make_engine, origin, folder):
    rig, (gate, login) = (
        make_engine(cache_dir=folder, per_host=1),
        held(origin, {"Set-Cookie": "s=1"}),
    )
    url = origin.route("/me", lambda x: x.reply(200, x.headers.get("cookie", "-").encode(), FRESH))
    channel = rig.channel()
    channel.fetch(mhs.Request(login, cookies=True), rig.keep, "login")
    rig.run_until(lambda: gate.arrived)
    mine = channel.fetch(mhs.Request(url, cookies=True), rig.keep, "mine")
    rig.run_until(lambda: mine.queue)
    gate.release()
    assert rig.wait_for(mine).body == b"s=1"
    assert rig.wait_for(rig.channel().fetch(url, rig.keep)).body == b"-"


def test_a_hit_gives_nothing_that_would_be_refused(embed, origin, folder):
    url = origin.page("/page", "x", headers=FRESH)
    origin.page("/robots.txt", "User-agent: *\nDisallow: /")
    with mhs.embedded(cache_dir=folder) as client:
        client.fetch(url)
        assert client.fetch(url, egress="public").error == "blocked"
        assert client.fetch(url, robots=True).error == "robots"
    for strict in ({"egress": "public"}, {"egress_deny": "127.0.0.1"}, {"deny_hosts": "127.*"}):
        assert embed(cache_dir=folder, **strict).fetch(url).error == "blocked"
    assert embed(cache_dir=folder).fetch(url).cache == "hit"
