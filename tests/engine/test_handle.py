"""Pooled handles and sessions: nothing of one request or client reaches the next."""

import itertools

import pytest

from tests.engine.helpers import echoed
from tests.support import content

KINDS = [
    {},
    {"method": "HEAD"},
    {"method": "DELETE"},
    {"method": "POST"},
    {"body": b"posted"},
    {"method": "PUT", "body": b"put"},
    {"method": "GET", "body": b"query"},
    {"headers": {"X-Api-Key": "secret", "Accept": "a/b"}, "user_agent": "other"},
    {"auth": ("ann", "secret")},
    {"cookies": True},
]


def test_a_request_is_the_same_whatever_came_before_it(embed, origin):
    def sent(client, options):
        assert client.fetch(origin.url(), **options).ok
        return origin.requests[-1].head, origin.requests[-1].body

    alone = [sent(embed(), options) for options in KINDS]
    client = embed()
    for before, (options, expected) in itertools.product(KINDS, zip(KINDS, alone, strict=True)):
        sent(client, before)
        assert sent(client, options) == expected, before


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("/bytes/900000", {"discard_body": True}),
        ("/bytes/900000", {"max_body": 500_000}),
        ("/bytes/10", {"bandwidth": 1000}),
        ("/truncated/900000", {}),
        ("/drip/100", {"timeout": 0.03}),
        ("/stall", {"stall_timeout": 0.03}),
    ],
)
def test_a_page_is_the_same_whatever_came_before_it(client, origin, path, options):
    client.fetch(origin.url(path), **options)
    assert client.fetch(origin.url("/bytes/600000", seed=1), timeout=5).body == content(600000, 1)


def test_a_failure_shows_nothing_of_the_page_before(client, origin, closed_port):
    assert client.fetch(origin.url()).ok
    page = client.fetch(f"http://127.0.0.1:{closed_port}/")
    assert (page.status, len(page.headers), page.size, page.timings.first_byte) == (0, 0, 0, 0)


def cookie(client, origin, **options):
    return echoed(client.fetch(origin.url("/echo"), **options))["headers"].get("cookie")


def test_cookies_are_off_unless_asked_for(client, origin):
    client.fetch(origin.url("/set-cookie", a="1"))
    assert cookie(client, origin) is cookie(client, origin, cookies=True) is None
    page = client.fetch(origin.url("/set-cookie", b="2", to="/echo"), cookies=True)
    assert echoed(page)["headers"]["cookie"] == cookie(client, origin, cookies=True) == "b=2"
    assert cookie(client, origin) is None


def test_sessions_of_one_instance_share_no_cookie_or_login(make_server, connect, origin):
    server = make_server(engine={"cookies": "yes"}, scheduler={"instance_max": 1})
    ann, bob = connect(server), connect(server)
    ann.fetch(origin.url("/set-cookie", who="ann"))
    assert cookie(bob, origin) is None
    bob.fetch(origin.url("/set-cookie", who="bob"))
    assert (cookie(ann, origin), cookie(bob, origin)) == ("who=ann", "who=bob")
    for scheme in ("basic", "digest"):
        url = origin.url(f"/{scheme}/ann/pw")
        assert ann.fetch(url, auth=("ann", "pw"), cookies=False).ok
        assert bob.fetch(url, cookies=False).status == 401
    ann.close()
    assert cookie(connect(server), origin) is None
    assert origin.connections == 1
