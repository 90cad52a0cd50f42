import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mhs.errors import TransferError
from mhs.http import urls
from tests.engine.helpers import echoed


def joined(*pieces, most):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


SCHEMES = st.sampled_from(["http://"] * 4 + ["https://", "HTTP://", "ftp://", "ftps://", "http:/"])
HOSTS = st.sampled_from(["a.test", "a.test:81", "127.0.0.1"]) | joined(
    *"a1.-:@éA", "0x7f", "xn--", ":80", ":443", "[::1]", most=5
)
PATHS = joined(*"//..?a", "%2e", "%2E", "%", "%41", *map(chr, range(128)), "é", "\ud800", most=6)
DOTS = joined("/", ".", "%2e", "%2E", "a", "?", most=6)
URLS = st.tuples(SCHEMES, HOSTS, st.just("/"), PATHS | DOTS).map("".join)


def outcome(parse, url):
    try:
        return parse(url)
    except TransferError as error:
        return error.name


@settings(max_examples=max(250, settings().max_examples))
@given(URLS)
@example("http://a.test:80/")
@example("http://1/")
@example("http://a.test/a/%2E%2e/b")
def test_the_fast_path_agrees_with_the_parser(url):
    assert outcome(urls.parse, url) == outcome(urls.parse_fully, url)


def test_they_agree_on_every_ascii_character():
    for character in map(chr, range(128)):
        for url in (f"http://a.test/a{character}", f"http://a.test/?{character}b"):
            assert urls.parse(url) == urls.parse_fully(url)


@given(URLS)
@example("ftps://./a")
@example("ftps://[::1]:1/")
def test_a_normalised_url_is_plain_ascii_and_stays_as_it_is(url):
    parsed = outcome(urls.parse, url)
    if isinstance(parsed, str):
        assert parsed in ("bad_url", "bad_scheme")
        return
    target, origin, _ = parsed
    assert all("!" <= character <= "~" for character in target)
    assert target.startswith(origin.prefix + "/")
    assert urls.parse(target) == (target, origin, None)


@pytest.mark.parametrize(
    ("url", "target", "host", "port"),
    [
        ("HTTP://Bücher.Test:80", "http://xn--bcher-kva.test/", "xn--bcher-kva.test", 80),
        (" https://a.test./x/../y#z\n", "https://a.test./y", "a.test", 443),
        ("http://0x7f.2:81/", "http://127.0.0.2:81/", "127.0.0.2", 81),
        ("http://[0:0::1]/", "http://[::1]/", "::1", 80),
        ("ftps://A.test/é", "ftps://a.test/%C3%A9", "a.test", 990),
        ("ftps://a.test:21/", "ftps://a.test:21/", "a.test", 21),
    ],
)
def test_normal_forms(url, target, host, port):
    normal, origin, _ = urls.parse(url)
    assert (normal, origin.host, origin.port) == (target, host, port)


@pytest.mark.parametrize(
    "url", ["", "a.test/x", "http://", "http://a b/", "http://a:99999/", "ftp://a:b%0D%0Ac@a.test/"]
)
def test_malformed_urls(url):
    assert outcome(urls.parse, url) == "bad_url"


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("/echo/a b/é?q=é f", "/echo/a%20b/%C3%A9?q=%C3%A9%20f"),
        ("/echo/a%20b%2F%c3%a9?q=%26+é", "/echo/a%20b%2F%c3%a9?q=%26+%C3%A9"),
        ("/echo/100%?a[]={1}", "/echo/100%?a[]={1}"),
        ("/echo/a\r\nInjected: 1", "/echo/aInjected:%201"),
    ],
)
def test_what_reaches_the_origin(client, origin, typed, sent):
    page = client.fetch(origin.url(typed))
    assert (page.url, echoed(page)["target"]) == (origin.url(typed), sent)


@given(
    st.sampled_from(["http", "https"]),
    st.lists(st.sampled_from([*"a0x1.-.", "xn--", "0x", "xn--bcher-kva"]), max_size=6),
    st.sampled_from(["", ":", ":0", ":80", ":080", ":443", ":65535", ":65536"]),
)
def test_the_short_way_reads_an_origin_as_the_parser_does(scheme, pieces, port):
    url = f"{scheme}://{''.join(pieces)}{port}/"
    assert outcome(urls.parse, url) == outcome(urls.parse_fully, url)
