"""robots.txt in the engine, the host lists, and the request option `egress`."""

import weakref

import pytest

import mhs
from mhs.http import robots
from tests.support import wait_for

BROWSER = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/1 Safari/5"


def allows(text, path="/page", agent="mhs/1.0"):
    lines = robots.lines_for(robots.text_of(text.encode()), robots.product_token(agent))
    return robots.RobotsRules(lines).refusal(f"http://a.example{path}") is None


@pytest.mark.parametrize(
    ("agent", "token"),
    [
        ("mhs/1.0.0", "mhs"),
        ("Mozilla/5.0 (compatible; FooBot/1.0)", "foobot"),
        (
            "Mozilla/5.0 AppleWebKit/537.36 (KHTML, like Gecko; compatible; Foo-Bot/1; +u)",
            "foo-bot",
        ),
        (BROWSER + " FooBot/2", "foobot"),
        (BROWSER, "mozilla"),
        ("FooBotPro/1.0 (+https://foobot.example)", "foobotpro"),
        ("", ""),
    ],
)
def test_a_crawler_is_known_by_its_product_token(agent, token):
    assert robots.product_token(agent) == token


def test_only_the_crawlers_own_groups_count():
    text = "User-agent: Mozilla\nAllow: /\n\nUser-agent: FooBot\nDisallow: /\n"
    assert not allows(text, agent="Mozilla/5.0 (compatible; FooBot/1.0)")
    text = "User-agent: *\nDisallow: /\n\nUser-agent: FooBot/2.0\nAllow: /\n"
    assert allows(text, agent="FooBot/1.0")
    assert not allows(text, agent="FooBotPro/1.0")


def test_groups_are_joined_and_an_empty_one_allows_all():
    text = "\ufeffuser-agent: a\r# c\rUSER-AGENT : MHS\rDisallow: /x\rUser-agent: mhs\rDisallow: /y"
    assert [allows(text, path) for path in ("/x", "/y", "/z")] == [False, False, True]
    assert allows(
        "User-agent: *\nDisallow: /\nUser-agent: mhs\nDisallow:\nUser-agent: b\nDisallow: /"
    )
    assert allows("User-agent: *\nDisallow: /\nUser-agent: mhs\n")


@pytest.mark.parametrize(
    ("name", "is_everyone"),
    [("*Leech*", False), ("*.bot", False), ("**", False), ("* ", True), ("*# all", True)],
)
def test_only_a_lone_star_means_everyone(name, is_everyone):
    assert allows(f"User-agent: {name}\nDisallow: /\n") is not is_everyone


def test_an_allowed_index_page_does_not_allow_its_folder():
    text = "User-agent: *\nDisallow: /\nAllow: /index.html\nallow: /*/index.html # c\nAllow: /b/\n"
    paths = "/", "/a/", "/b/", "/index.html", "/a/index.html", "/index.html?from=/"
    assert [path for path in paths if not allows(text, path)] == ["/", "/a/"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_file_in_utf_16_is_obeyed(client, origin, encoding):
    origin.page("/robots.txt", "\ufeffUser-agent: *\r\nDisallow: /é\r\n".encode(encoding))
    pages = [client.fetch(origin.url(path), robots=True) for path in ("/é", "/text/a")]
    assert [page.error for page in pages] == ["robots", None]


def test_any_header_may_be_a_login_unless_the_config_ignores_it(embed, origin):
    client = embed(cache_ignore_headers="Job")
    for headers in ({}, {"Job": "1"}, {"Access-Code": "alice"}):
        client.fetch(origin.url(), robots=True, headers=headers)
    assert [each.headers.get("access-code") for each in origin.seen("/robots.txt")] == [
        None,
        "alice",
    ]


def test_many_names_above_many_rules_cost_no_more_than_their_lines():
    names = "".join(f"User-agent: b{number}\n" for number in range(10_000))
    text = names + "User-agent: mhs\n" * 1000 + "Disallow: /x\n" * 10_000
    assert len(robots.lines_for(text, "mhs")) == 10_000


def test_half_a_line_at_the_size_limit_is_dropped(client, origin):
    start, cut = "User-agent: *\nDisallow: /\nAllow: /text\n#", "\nAllow: /"
    padding = "x" * (robots.LARGEST_FILE - len(start) - len(cut))
    origin.page("/robots.txt", start + padding + cut + "public/\n" + "#" * 3_000_000)
    pages = [client.fetch(origin.url(path), robots=True) for path in ("/text", "/echo")]
    assert [page.error for page in pages] == [None, "robots"]


def test_a_file_of_many_rules_is_obeyed_whatever_max_body_says(embed, origin):
    rules = "".join(f"Disallow: /{number}/*.gif\n" for number in range(2000))
    origin.page("/robots.txt", f"User-agent: *\n{rules}Disallow: /echo")
    urls = [origin.url("/text"), origin.url("/echo"), origin.url("/text", q="a" * 20_000)]
    pages = embed(robots=True, max_body=100).fetch_all(urls)
    assert {page.url: page.error for page in pages} == dict(
        zip(urls, [None, "robots", "robots"], strict=True)
    )


def test_every_hop_is_judged_and_each_file_is_fetched_once(embed, origin, make_origin):
    other = make_origin("127.0.0.2")
    other.page("/robots.txt", "User-agent: *\nDisallow: /echo\n")
    expected = {origin.url("/text", n=number): None for number in range(20)}
    expected[origin.url("/redirect", to=other.url("/echo"))] = "robots"
    expected[origin.url("/redirect", to=other.url("/text"))] = None
    pages = embed(robots=True).fetch_all(expected, robots=False)  # which can't switch it off
    assert {page.url: page.error for page in pages} == expected
    assert [x.path for x in other.requests] == ["/robots.txt", "/text"]
    assert len(origin.seen("/robots.txt")) == 1


def test_each_request_is_judged_by_its_own_name(client, origin):
    origin.page("/robots.txt", "User-agent: foobot\nDisallow: /\n")
    assert client.fetch(origin.url(), robots=True).ok
    assert client.fetch(origin.url(), robots=True, user_agent="FooBot/1").error == "robots"
    assert client.fetch(origin.url(), user_agent="FooBot/1").ok


def test_the_file_is_asked_for_without_the_pages_conditions(client, origin):
    origin.page("/robots.txt", "User-agent: *\nDisallow: /\n")
    headers = {"Range": "bytes=0-1", "Authorization": "Bearer t", "Accept": "image/png"}
    date = "Sat, 01 Jan 2022 00:00:00 GMT"
    page = client.fetch(origin.url(), robots=True, modified_since=date, headers=headers, body="x")
    [asked] = origin.requests
    assert (page.error, asked.method, asked.headers["accept"]) == ("robots", "GET", "*/*")
    assert asked.headers.keys() & {"range", "if-modified-since", "authorization"} == {
        "authorization"
    }


def test_a_file_that_came_with_a_login_holds_for_that_login_alone(client, origin):
    def answer(exchange):
        rule = "Allow" if "authorization" in exchange.headers else "Disallow"
        exchange.reply(200, f"User-agent: *\n{rule}: /\n".encode())

    origin.route("/robots.txt", answer)
    assert client.fetch(origin.url(), robots=True, headers={"Authorization": "a"}).ok
    assert client.fetch(origin.url(), robots=True).error == "robots"


@pytest.mark.parametrize(("status", "error"), [(404, None), (429, "robots"), (500, "robots")])
def test_what_a_status_of_the_file_means(client, origin, status, error):
    origin.page("/robots.txt", "User-agent: *\nDisallow: /\n", status=status)
    assert client.fetch(origin.url(), robots=True).error == error


def test_an_origin_out_of_reach_gives_its_cause(client, closed_port):
    page = client.fetch(f"http://127.0.0.1:{closed_port}/", robots=True)
    assert (page.error, page.message[:26]) == ("connect", "robots.txt is out of reach")


def test_one_requests_haste_closes_the_origin_to_no_other(client, origin):
    gate = origin.gate()
    origin.route("/robots.txt", lambda exchange: (gate.hold(exchange), exchange.reply(200, b"")))
    late = client.fetch(origin.url(), robots=True, deadline=0.05)
    assert late.message.endswith("waited for the robots.txt of 127.0.0.1")
    assert client.fetch(origin.url(), robots=True, timeout=0.05).error == "timeout"
    gate.release()
    assert client.fetch(origin.url(), robots=True).ok


def test_a_server_fetches_the_file_once_and_keeps_the_delay_over_its_instances(
    make_server, connect, origin
):
    server = make_server(scheduler={"instance_min": 2, "instance_max": 2})
    origin.page("/robots.txt", "User-agent: *\nCrawl-delay: 0.1\n")
    client = connect(server, instances=2)
    urls = [origin.url("/text", n=number) for number in range(6)]
    assert all(page.ok for page in client.fetch_all(urls, robots=True))
    for each in (connect(server), connect(server)):
        assert each.fetch(origin.url("/text"), robots=True).ok
    assert len(origin.seen("/robots.txt")) == 1
    pages = origin.seen("/text")
    assert pages[-1].time - origin.seen("/robots.txt")[0].time > 0.1 * (len(pages) - 1.5)


def test_a_crawl_delay_ends_with_the_requests_that_obey_it(client, origin):
    origin.page("/robots.txt", "User-agent: *\nCrawl-delay: 1000\n")
    assert client.fetch(origin.url(), robots=True).ok
    second = client.fetch(origin.url(), robots=True, deadline=0.1)
    assert second.message.endswith("waited for the Crawl-delay (1000 s) of 127.0.0.1")
    assert client.fetch(origin.url(), deadline=20).ok


def test_a_file_that_nobody_waits_for_is_given_up(make_engine, origin):
    rig, gate = make_engine(robots=True), origin.gate()
    origin.route("/robots.txt", gate.hold)
    job = rig.channel().fetch(origin.url(), rig.keep)
    rig.run_until(lambda: gate.arrived)
    job.cancel()
    wait_for(lambda: origin.hangups)
    assert (rig.engine.account.pages, rig.engine.account.clients) == (0, 1)


def test_host_lists_hold_at_every_hop(embed, origin, make_origin):
    other = make_origin("127.0.0.2")
    client = embed(allow_hosts="127.0.0.1, *.LocalHost", deny_hosts="bad.localhost")
    assert client.fetch(origin.url(host="good.localhost")).ok
    refused = {
        origin.url("/redirect", to=other.url()): "127.0.0.2 is not in allow_hosts",
        origin.url(host="Bad.localhost."): "bad.localhost is in deny_hosts",
        mhs.Request(origin.url(), headers={"Host": "b.example"}): "b.example is not in allow_hosts",
        mhs.Request(origin.url(), proxy=other.url("")): "127.0.0.2 is not in allow_hosts",
    }
    for request, message in refused.items():
        [page] = client.fetch_all([request])
        assert (page.error, page.message) == ("blocked", message)
    assert (len(origin.requests), other.connections) == (2, 0)


def test_a_host_list_takes_no_urls():
    with pytest.raises(mhs.ConfigError, match=r"deny_hosts.*with no port"):
        mhs.embedded(deny_hosts="https://example.org/")


def test_egress_public_refuses_a_connection_that_a_looser_request_left(client, origin):
    assert client.fetch(origin.url()).ok
    for options in ({}, {"method": "POST"}, {"robots": True}):
        assert client.fetch(origin.url(), egress="public", **options).error == "blocked"
        assert client.fetch(origin.url()).ok
    assert len(origin.requests) == 4


def test_egress_public_holds_after_a_redirect_and_any_loosens_nothing(embed, origin, make_origin):
    other = make_origin("127.0.0.2")
    client = embed(egress_allow="127.0.0.1")
    assert client.fetch(origin.url(), egress="public").ok
    assert client.fetch(origin.url("/redirect", to=other.url()), egress="public").error == "blocked"
    assert embed(egress="public").fetch(other.url(), egress="any").error == "blocked"
    assert not other.connections


def test_forgotten_rules_are_freed_without_a_garbage_collection():
    rules = robots.RobotsRules(["\nDisallow: /a", "\nAllow: /a/index.html"])
    assert rules.refusal("http://example.test/a")
    parsers = [weakref.ref(each.protego) for each in (rules._parsed, rules._for_folders)]
    del rules
    assert [parser() for parser in parsers] == [None, None]
