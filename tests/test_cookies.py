"""Who may set a cookie, and who gets it back."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mhs.cookies import Cookie, CookieJar
from mhs.http import urls
from mhs.http.hops import HopRequest, cookie_header, place_of


def store(jar, url, *lines):
    head = "".join(f"\r\nSet-Cookie: {line}" for line in lines).encode(errors="surrogatepass")
    jar.store(place_of(*urls.parse(url)[:2], HopRequest()), b"HTTP/1.1 200 OK%b\r\n\r\n" % head)
    return jar


def sent(jar, url):
    return cookie_header(*urls.parse(url)[:2], HopRequest(jar=jar))


@pytest.mark.parametrize(
    ("setter", "line", "getters", "others"),
    [
        (
            "http://a.com/",
            "a=1",
            "http://a.com:81/x http://a.com./",
            "http://w.a.com http://ba.com",
        ),
        ("http://w.a.com/", "a=1; Domain=.A.com", "http://a.com http://x.a.com", "http://ba.com"),
        ("http://a.com/", "a=1; Domain=a.com", "http://w.a.com", ""),
        ("http://a.com/", "a=1; Domain=b.com", "", "http://a.com http://b.com"),
        ("http://a.com/", "a=1; Domain=w.a.com", "", "http://w.a.com"),
        ("http://a.com/", "a=1; Domain=com", "", "http://a.com http://b.com"),
        ("http://a.com./", "a=1; Domain=com.", "", "http://b.com."),
        ("http://a.co.uk/", "a=1; Domain=co.uk", "", "http://b.co.uk"),
        ("http://a.github.io/", "a=1; Domain=github.io", "", "http://b.github.io"),
        ("http://github.io/", "a=1; Domain=github.io", "http://github.io", "http://b.github.io"),
        ("http://a.s3.amazonaws.com/", "a=1; Domain=amazonaws.com", "", "http://amazonaws.com"),
        ("http://a.公司.cn/", "a=1; Domain=xn--55qx5d.cn", "", "http://b.公司.cn"),
        ("http://a.internal/", "a=1; Domain=internal", "", "http://b.internal"),
        ("http://10.0.0.1/", "a=1; Domain=0.0.1", "", "http://11.0.0.1 http://10.0.0.1"),
        ("http://[::2]/", "a=1", "http://[::2]:81", "http://[::3]"),
        ("http://a.com/x/y?/z/", "a=1", "http://a.com/x http://a.com/x/z", "http://a.com/xy"),
        ("http://a.com/", "a=1; Path=/x/", "http://a.com/x/y", "http://a.com/x"),
        ("https://a.com/", "a=1; Secure", "https://a.com", "http://a.com"),
        ("http://a.com/", "a=1; Secure", "", "https://a.com"),
        ("http://localhost/", "a=1; Secure", "http://localhost", ""),
        ("https://a.com/", "__Secure-a=1", "", "https://a.com"),
        ("https://a.com/", "__Host-a=1; Secure; Path=/", "https://a.com", ""),
        ("https://a.com/", "__Host-a=1; Secure; Path=/; Domain=a.com", "", "https://a.com"),
        ("http://a.com/", "a=1; Expires=Thu, 01-Jan-1970 00:00:00 GMT", "", "http://a.com"),
        ("http://a.com/", "a=1; Max-Age=99; Expires=1 Jan 2001 00:00:00 GMT", "http://a.com", ""),
        ("http://a.com/", "a=1; Max-Age=soon; Expires=never", "http://a.com", ""),
        ("http://a.com/", "a=1\x01", "", "http://a.com"),
    ],
)
@pytest.mark.parametrize("other_paths", [0, 9])
def test_the_reach_of_a_cookie(setter, line, getters, others, other_paths):
    jar = store(CookieJar(), setter, line, *(f"b=1; Path=/other/{n}" for n in range(other_paths)))
    assert [url for url in f"{getters} {others}".split() if sent(jar, url)] == getters.split()


def test_replacing_removing_and_order():
    jar = store(CookieJar(), "http://a.com/", "a=1", "b=1", "c=1; Path=/x", "d=1", "b=2")
    assert sent(store(jar, "http://a.com/", "d=; Max-Age=0"), "http://a.com/x") == "c=1; a=1; b=2"
    store(jar, "http://a.com/", "a=; Max-Age=-1", "b=; Max-Age=0", "c=; Max-Age=0; Path=/x")
    assert (list(jar), jar.size) == ([], 0)


@pytest.mark.parametrize(
    ("date", "deletes"),
    [
        ("Wed, 31 Dec 1969 23:59:59 GMT", True),
        ("Thu Jan  1 00:00:00 1970", True),
        ("Mon, 01-Jan-1601 00:00:00 GMT", True),
        ('"1 january 99 0:0:0"', True),
        ("Thu Jan 01 1970 01:00:00 GMT+0100 (CET)", True),
        ("1 Jan 2001 00:00:00 GMT; Expires=never; Max-Age=soon", True),
        ("1 Jan 69 00:00:00 GMT", False),
        ("30 Feb 2001 00:00:00 GMT", False),
        ("1 Jan 1600 00:00:00 GMT", False),
        ("1 Jan 2001", False),
    ],
)
def test_dates(date, deletes):
    assert bool(list(store(CookieJar(), "http://a.com/", "a=1", f"a=2; Expires={date}"))) != deletes


def test_a_jar_that_its_user_has_filled_loses_none_and_takes_more():
    jar = CookieJar()
    for n in range(3000):
        jar.add(Cookie("login", "old", f"{n}.com"), given=True)
    store(jar, "http://0.com/", "login=new")
    for n in range(3100):
        store(jar, f"http://{n}.org/", "a=1")
    assert [sent(jar, f"http://{host}/") for host in ("0.com", "1.com", "0.org", "3099.org")] == [
        "login=new",
        "login=old",
        "",
        "a=1",
    ]


def test_a_flood_of_cookies_does_not_push_a_login_out_of_a_request():
    jar = CookieJar()
    jar.add(Cookie("login", "1", "a.com"), given=True)
    for n in range(200):
        store(jar, "http://a.com/", f"c{n}=1")
    assert sent(jar, "http://a.com/").split("; ") == [
        "login=1",
        *(f"c{n}=1" for n in range(51, 200)),
    ]


def test_plain_http_does_not_replace_a_secure_cookie():
    jar = store(CookieJar(), "https://a.com/", "a=1; Secure")
    assert sent(store(jar, "http://a.com/", "a=2", "a=3; Path=/x"), "https://a.com/x") == "a=1"


def test_a_jar_and_a_request_are_bounded_in_bytes_and_keep_the_newest():
    jar = CookieJar()
    for n in range(2000):
        store(jar, "http://a.com/", f"c{n}={'x' * 3000}")
    header = sent(store(jar, "http://a.com/", "login=1"), "http://a.com/")
    assert 3 << 20 < sum(len(cookie.value) for cookie in jar) < jar.size <= 4 << 20
    assert [pair.partition("=")[0] for pair in header.split("; ")] == ["c1998", "c1999", "login"]


WORDS = ["a", "=", ";", "; Domain=", "; Path=", "; Max-Age=", "; Expires=", "; Version", "9" * 400]
WORDS += ["Mon, 01 Foo 2030 00:00:00 GMT", "1 Jan ", "xn--", ".a.com", "/", '"', "\r", "\ud800"]


@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=2)).map("".join))
def test_no_set_cookie_raises_or_breaks_a_request(line):
    header = sent(
        store(CookieJar(), "http://xn--55qx5d.a.com/", "a=" + line, line), "http://a.com/"
    )
    assert not {"\r", "\n", "\0"} & set(header)
