import pytest

from tests.engine.helpers import echoed, raw
from tests.support import content

SECRETS = {"Authorization": "Bearer s", "Cookie": "a=s", "X-Api-Key": "s"}


def test_hops_are_followed_on_one_connection(client, origin):
    page = client.fetch(origin.url("/hops/5"))
    assert (page.body, page.attempts) == (b"ok", 1)
    assert (page.url, page.final_url) == (origin.url("/hops/5"), origin.url("/hops/0"))
    assert origin.connections == 1


def test_the_heads_of_redirects_count_while_they_are_kept(make_engine, origin):
    rig, gate = make_engine(), origin.gate()
    url = origin.page("/moved", "", 302, {"Location": gate.url, "X-Pad": "x" * 50_000})
    job = rig.channel().fetch(url, rig.keep)
    rig.run_until(lambda: gate.arrived)
    assert rig.engine.account.pinned_bytes > 50_000
    gate.release()
    assert rig.wait_for(job).ok and rig.engine.account.pinned_bytes == 0


def test_a_loop_ends_after_max_redirects(embed, origin):
    client = embed(max_redirects=3, retries=2)
    assert client.fetch(origin.url("/hops/3")).ok
    assert client.fetch(origin.url("/loop")).error == "too_many_redirects"
    assert len(origin.seen("/loop")) == 4


def test_following_can_be_switched_off(client, origin):
    page = client.fetch(origin.url("/hops/1"), follow_redirects=False)
    assert (page.ok, page.status, page.body) == (True, 302, b"moved")


@pytest.mark.parametrize(
    ("status", "after_post", "after_put"),
    [
        (301, "GET", "PUT"),
        (302, "GET", "PUT"),
        (303, "GET", "GET"),
        (307, "POST", "PUT"),
        (308, "POST", "PUT"),
    ],
)
def test_method_rules(client, origin, status, after_post, after_put):
    url = origin.url("/redirect", to="/echo", status=status)
    for method, expected in (("POST", after_post), ("PUT", after_put)):
        page = client.fetch(url, method=method, body="data", headers={"Content-Type": "a/b"})
        seen = echoed(page)
        kept = ("", None) if expected == "GET" else ("data", "a/b")
        assert (seen["method"], seen["body"], seen["headers"].get("content-type")) == (
            expected,
            *kept,
        )
    assert client.fetch(url, method="HEAD").ok
    assert origin.requests[-1].method == "HEAD"


def test_secrets_follow_within_an_origin(client, origin):
    page = client.fetch(origin.url("/redirect", to="/echo"), headers=SECRETS)
    assert {name.lower() for name in SECRETS} <= echoed(page)["headers"].keys()
    assert client.fetch(origin.url("/redirect", to="/basic/ann/pw"), auth=("ann", "pw")).ok


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2"])
def test_no_secret_follows_to_another_origin(client, origin, make_origin, host):
    other = make_origin(host)
    url = origin.url("/redirect", to=other.url("/echo"))
    headers = echoed(client.fetch(url, headers=SECRETS | {"Accept-Language": "fr"}))["headers"]
    assert headers.keys() == {"host", "user-agent", "accept", "accept-encoding", "accept-language"}
    url = origin.url("/redirect", to=other.url("/basic/ann/pw"))
    assert client.fetch(url, auth=("ann", "pw")).status == 401
    assert client.fetch(url.replace("://", "://ann:pw@", 1)).status == 401
    assert not any("authorization" in seen.headers for seen in other.requests)


def test_cookies_of_the_jar_stay_with_their_host(client, origin, make_origin):
    url = origin.url("/set-cookie", a="1", to=make_origin("127.0.0.2").url("/echo"))
    assert "cookie" not in echoed(client.fetch(url, cookies=True))["headers"]


@pytest.mark.parametrize(
    ("location", "target"),
    [
        (b"../echo/a b?c d#part", "/echo/a%20b?c%20d"),
        ("/echo/café".encode(), "/echo/caf%C3%A9"),
        (b"/echo/caf\xe9", "/echo/caf%E9"),
        (b"/echo/caf%c3%a9", "/echo/caf%c3%a9"),
        (b"/echo/a%2Fb%20c", "/echo/a%2Fb%20c"),
    ],
)
def test_a_location_is_encoded_once(client, origin, location, target):
    url = raw(origin, b"HTTP/1.1 302 Found\r\nConnection: close\r\nLocation: %b\r\n\r\n" % location)
    assert echoed(client.fetch(url))["target"] == target


def test_a_location_that_leads_nowhere(client, origin):
    assert client.fetch(origin.url("/redirect", to="http://[")).error == "bad_url"
    to_ftp = origin.url("/redirect", to=origin.url().replace("http", "ftp"))
    assert client.fetch(to_ftp).error == "bad_scheme"
    page = client.fetch(origin.url("/status/302"))
    assert (page.status, page.body) == (302, b"status 302")


@pytest.mark.parametrize("size", [10, 700_000])
def test_the_body_of_a_redirect_is_no_part_of_the_page(client, origin, size):
    url = origin.page("/big", bytes(1_000_000), 302, {"Location": f"/bytes/{size}"})
    assert client.fetch(url).body == client.first([url]).body == content(size)


@pytest.mark.parametrize(
    "rest", [b"Content-Length: 99\r\n\r\nshort", b"Transfer-Encoding: chunked\r\n\r\nno chunk\r\n"]
)
def test_a_redirect_with_a_broken_body_is_followed(client, origin, rest):
    url = raw(origin, b"HTTP/1.1 302 Found\r\nLocation: /text\r\n" + rest)
    assert client.fetch(url).body == b"ok"
    assert client.fetch(url, follow_redirects=False).error in ("truncated", "reset")


def test_a_redirect_whose_body_stalls_is_followed(client, origin):
    url = origin.url("/redirect", to="/text", fault="stall", after=1)
    assert client.fetch(url, stall_timeout=0.5).body == b"ok"


def test_a_redirect_with_half_a_head_is_not_followed(client, origin):
    url = raw(origin, b"HTTP/1.1 302 Found\r\nLocation: /text\r\nSet-Coo")
    assert client.fetch(url).error == "truncated"


@pytest.mark.parametrize("status", [303, 307, 308])
def test_a_body_keeps_the_headers_that_describe_it(client, origin, make_origin, status):
    url = origin.url("/redirect", to=make_origin().url("/echo"), status=status)
    about = {"content-encoding": "gzip", "content-language": "fr", "repr-digest": "sha-256=:a:"}
    seen = echoed(client.fetch(url, body=b"data", headers=about | SECRETS))["headers"]
    kept = {name: seen[name] for name in [*about, "x-api-key"] if name in seen}
    assert kept == ({} if status == 303 else about)
