"""Cookies on the wire: a session's jar, and that of a chain of redirects."""

import pytest

from tests.engine.helpers import echoed, raw


def cookie_lines(page):
    return [value for name, value in echoed(page)["header_pairs"] if name.lower() == "cookie"]


@pytest.mark.parametrize("own", [{}, {"Cookie": "seen=0"}])
def test_a_chain_of_redirects_keeps_its_own_cookies(client, origin, own):
    def guarded(exchange):
        if exchange.headers.get("cookie") == "seen=1":
            return exchange.reply(200, "page")
        return exchange.reply(302, "", {"Location": exchange.target, "Set-Cookie": "seen=1"})

    assert client.fetch(origin.route("/guarded", guarded), headers=own).body == b"page"
    assert cookie_lines(client.fetch(origin.url("/echo"))) == []
    assert cookie_lines(client.fetch(origin.url("/echo"), cookies=True)) == []


def test_a_chain_shows_each_host_only_its_own(client, origin, make_origin):
    other = make_origin("127.0.0.2")
    back = origin.url("/set-cookie", c="3", to="/echo")
    url = origin.url("/set-cookie", a="1", to=other.url("/set-cookie", b="2", to=back))
    assert cookie_lines(client.fetch(url)) == ["a=1; c=3"]
    assert "cookie" not in other.requests[0].headers


def test_there_is_one_cookie_line(embed, origin):
    client, echo = embed(cookies=True), origin.url("/echo")
    client.fetch(origin.url("/set-cookie", a="1", b="2"))
    headers = [("Cookie", "b=mine"), ("cookie", "c=3")]
    assert cookie_lines(client.fetch(echo, headers=headers)) == ["b=mine; c=3; a=1"]
    assert cookie_lines(client.fetch(echo, headers=headers, auth=("a", "b"))) == [
        "b=mine; c=3; a=1"
    ]
    assert cookie_lines(client.fetch(echo, headers=headers, cookies=False)) == ["b=mine; c=3"]


def test_a_jar_drops_its_oldest_cookies(embed, origin):
    def set_many(exchange):
        batch = exchange.query["batch"]
        exchange.reply(200, "", [("Set-Cookie", f"c{n}=1; Path=/echo/{batch}") for n in range(50)])

    def count(batch):
        return "".join(cookie_lines(client.fetch(origin.url(f"/echo/{batch}")))).count("=1")

    client, url = embed(cookies=True), origin.route("/many", set_many)
    for batch in range(80):
        assert client.fetch(f"{url}?batch={batch}").ok
    assert [count(batch) for batch in range(80)] == [0] * 20 + [50] * 60
    assert cookie_lines(client.fetch(origin.url("/set-cookie", me="ann", to="/echo"))) == ["me=ann"]


def test_a_queued_request_sends_the_cookies_of_its_own_time(embed, origin):
    urls = [origin.url("/set-cookie", a="1"), origin.url("/echo")]
    _, page = embed(cookies=True, per_host=1).fetch_all(urls)
    assert cookie_lines(page) == ["a=1"]


def test_a_cookie_goes_back_as_the_same_bytes(embed, origin):
    client = embed(cookies=True)
    client.fetch(raw(origin, b'HTTP/1.0 200 OK\r\nSet-Cookie: a="\xe9 \xc3\xa9"\r\n\r\n'))
    client.fetch(origin.url())
    assert b'\r\nCookie: a="\xe9 \xc3\xa9"' in origin.requests[-1].head


def test_a_cookie_that_comes_with_a_challenge(embed, origin):
    def guarded(exchange):
        if "authorization" in exchange.headers:
            return exchange.reply(200, exchange.headers["cookie"])
        return exchange.reply(401, "", {"WWW-Authenticate": "Basic", "Set-Cookie": "b=2"})

    client = embed(cookies=True)
    client.fetch(origin.url("/set-cookie", a="1"))
    assert client.fetch(origin.route("/guarded", guarded), auth=("a", "b")).body == b"b=2; a=1"
    assert cookie_lines(client.fetch(origin.url("/echo"))) == ["a=1; b=2"]


def test_cookies_follow_the_host_header(embed, origin):
    client, echo = embed(cookies=True), origin.url("/echo")
    client.fetch(origin.url("/set-cookie", a="1"), headers={"Host": "a.test:81"})
    assert cookie_lines(client.fetch(echo, headers={"Host": "A.test"})) == ["a=1"]
    assert cookie_lines(client.fetch(echo)) == []
