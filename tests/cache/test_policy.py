"""What is stored and when it is used again. These need no folder."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mhs.cache import policy, separates_copies
from mhs.cache.answers import answer
from mhs.cache.entry import decode, encode
from mhs.cache.fields import Head
from tests.cache.rig import ADDRESS, START, URL, date, head, query

CC = "Cache-Control: "
COOKIE = "Set-Cookie: a=b"
INVALID_DATES = [
    "Thu, 18 Aug 2050 02:01:18 AEST",
    "Thu, 18 Aug 2050 02:01:18 UTC",
    "Thu, 18 Aug 50 02:01:18 GMT",
    "Thu 18 Aug 2050 02:01:18 GMT",
    "Thu, 18  Aug  2050 02:01:18 GMT",
    "Thu, 18-Aug-2050 02:01:18 GMT",
    "Thu, 18 Aug 2050 02.01.18 GMT",
    "Thu, 18 Aug 2050 2:01:18 GMT",
    "Thu, 31 Feb 2050 02:01:18 GMT",
]
OLD = "Last-Modified: " + date(-1000)


def entry(*lines, status=200, seconds_taken=0):
    return policy.entry_for(Head.parse(head(*lines, status=status)), ADDRESS, START, seconds_taken)


@pytest.mark.parametrize(
    ("status", "lines", "asked", "stored"),
    [
        (200, [], [], True),
        (200, [CC + "No-Store, max-age=9"], [], False),
        (200, [CC + "max-age=9", CC + "private"], [], False),
        (200, [CC + 'x="no-store, private"'], [], True),
        (200, ["Vary: a", "Vary: b, *"], [], False),
        (200, [CC + "max-age=9"], [CC + "no-store"], False),
        (200, [CC + "max-age=9"], ["Authorization: a"], False),
        (200, [CC + "public"], ["Authorization: a"], True),
        (200, [CC + "s-maxage=9"], ["Authorization: a"], True),
        (200, ["A: " + "a" * 70_000], [], False),
        (206, [CC + "max-age=9"], [], False),
        (302, [], [], True),
        (302, [COOKIE], [], False),
        (301, [COOKIE, "Expires: " + date(-5)], [], False),
        (302, [COOKIE, CC + "max-age=9"], [], False),
        (404, [], [], True),
        (429, [CC + "max-age=9"], [], False),
        (503, [], [], False),
        (503, [CC + "max-age=0"], [], False),
        (503, [CC + "max-age=9"], [], True),
        (599, [CC + "max-age=9, must-understand"], [], False),
        (200, [CC + "max-age=9, no-store, must-understand"], [], True),
        (200, [CC + "max-age=9, private, must-understand"], [], False),
        (200, [CC + "max-age=9, must-understand"], [CC + "no-store"], False),
    ],
)
def test_what_is_stored(status, lines, asked, stored):
    assert policy.may_store(Head.parse(head(*lines, status=status)), query(*asked), START) is stored


@pytest.mark.parametrize(
    ("lines", "seconds"),
    [
        ([], 0),
        ([CC + "max-age=60"], 60),
        ([CC + 'MAX-AGE="0060"'], 60),
        ([CC + "max-age=" + "9" * 5000], 2**31),
        ([CC + "max-age=-60", OLD], 0),
        ([CC + "max-age=60, s-maxage=10"], 10),
        ([CC + "max-age=60", "Expires: " + date(5)], 60),
        ([CC + "max-age=60", "Age: 20"], 40),
        ([CC + "max-age=60", "Age: 20, 0"], 40),
        ([CC + "max-age=60", "Age: soon"], 0),
        ([CC + "max-age=60", "Date: " + date(-15)], 45),
        ([CC + "max-age=60, no-cache"], 0),
        ([CC + 'max-age=60, no-cache="a"'], 60),
        ([CC + 'max-age=60, no-cache="a", no-cache'], 0),
        (["Expires: " + date(130), "Date: " + date(100)], 30),
        (["Expires: 0", OLD], 0),
        (["Expires: Friday, 15-Jan-27 08:01:00 GMT"], 60),
        (["Expires: Fri Jan 15 08:01:00 2027"], 60),
        (["Expires: FRI, 15 JAN 2027 08:01:00 gmt"], 60),
        (["Expires: " + date(60)] * 2, 0),
        *(([f"Expires: {text}"], 0) for text in INVALID_DATES),
        (["Last-Modified: Thu, 18 Aug 2005 02:01:18 AEST"], 0),
        ([OLD], 100),
        (["Last-Modified: " + date(-(10**8))], 24 * 3600),
        ([OLD, COOKIE], 0),
        ([CC + "max-age=60", COOKIE], 60),
    ],
)
def test_how_long_it_is_fresh(lines, seconds):
    stored = entry(*lines)
    assert policy.reuse(stored, query(), START + seconds) is None
    if seconds:
        assert policy.reuse(stored, query(), START + seconds - 1) is policy.FRESH


def test_the_time_that_the_response_took_is_part_of_its_age():
    assert entry("Age: 5", seconds_taken=2).born == START - 7


def test_nothing_is_fresh_after_the_clock_was_set_back():
    assert policy.reuse(entry(CC + "max-age=60"), query(), START - 3600) is None


@pytest.mark.parametrize(
    ("said", "asked", "age", "expected"),
    [
        ("", CC + "no-cache", 0, None),
        ("", "Pragma: no-cache", 0, None),
        ("", CC + "max-age=0", 0, None),
        ("", CC + "max-age=10", 9, policy.FRESH),
        ("", CC + "max-age=10", 11, None),
        ("", CC + "min-fresh=20", 39, policy.FRESH),
        ("", CC + "min-fresh=20", 41, None),
        ("", CC + "max-stale=10", 69, policy.STALE),
        ("", CC + "max-stale=10", 71, None),
        ("", CC + "max-stale", 10**6, policy.STALE),
        ("must-revalidate", CC + "max-stale", 61, None),
        ("stale-while-revalidate=10", "A: b", 69, policy.STALE_WHILE_REVALIDATING),
        ("stale-while-revalidate=10", "A: b", 71, None),
        ("stale-while-revalidate=10, s-maxage=60", "A: b", 61, None),
    ],
)
def test_directives(said, asked, age, expected):
    assert policy.reuse(entry(f"{CC}max-age=60, {said}"), query(asked), START + age) is expected


@pytest.mark.parametrize(
    ("status", "lines", "max_age", "expected"),
    [
        (200, [], 31, policy.FRESH),
        (200, [], 29, None),
        (200, [CC + "no-cache", COOKIE, "Age: 5000"], 31, policy.FRESH),
        (200, [CC + "max-age=60"], 29, None),
        (200, [CC + "max-age=60"], 0, None),
        (404, [], 31, None),
        (404, [CC + "max-age=60"], 31, policy.FRESH),
    ],
)
def test_the_option_max_age(status, lines, max_age, expected):
    stored = entry(*lines, status=status)
    assert policy.reuse(stored, query(max_age=max_age), START + 30) is expected


@pytest.mark.parametrize(
    ("lines", "waiting_since", "expected"),
    [
        ([], START - 1, policy.SHARED),
        ([], START + 1, None),
        ([CC + "no-cache"], START - 1, None),
        ([CC + "max-age=0, must-revalidate"], START - 1, None),
        ([CC + "must-revalidate"], START - 1, None),
        ([CC + "max-age=0"], START - 1, None),
        (["Expires: 0"], START - 1, None),
        ([CC + "max-age=60", "Age: 70"], START - 1, None),
        ([CC + "max-age=1"], START - 1, policy.SHARED),
        ([COOKIE], START - 1, None),
        ([COOKIE, CC + "max-age=0"], START - 1, None),
        ([COOKIE, CC + "max-age=60"], START - 1, policy.SHARED),
    ],
)
def test_who_waited_shares_the_answer(lines, waiting_since, expected):
    assert policy.reuse(entry(*lines), query(), START + 2, waiting_since) is expected


@pytest.mark.parametrize("asked", ["max-age=10", "min-fresh=50"])
def test_who_waited_keeps_its_own_demands(asked):
    stored = entry(CC + "max-age=60", "Age: 20")
    assert policy.reuse(stored, query(CC + asked), START, START - 1) is None


def test_a_page_that_set_a_cookie_is_never_given_stale():
    stored = entry(COOKIE, CC + "stale-if-error=60, stale-while-revalidate=60")
    assert policy.reuse(stored, query(CC + "max-stale"), START) is None
    assert not policy.stands_in_for_error(stored, query(), START)


@pytest.mark.parametrize(
    ("coding", "accepted", "expected"),
    [
        ("gzip", "br, GZIP;q=0.5", True),
        ("x-gzip", "gzip", True),
        ("gzip", "*", True),
        ("gzip", "*, gzip; q=0.0", False),
        ("gzip, br", "gzip", False),
        ("gzip", None, False),
        ("identity", None, True),
    ],
)
def test_codings_that_a_request_accepts(coding, accepted, expected):
    asked = query(f"Accept-Encoding: {accepted}") if accepted else query()
    assert policy.accepts(asked, entry(f"Content-Encoding: {coding}")) is expected


def test_fields_for_one_client_or_one_connection_are_not_stored():
    lines = COOKIE, "Connection: a", "A: 1", "Keep-Alive: 5", CC + 'no-cache="B, c"', "b: 2", "D: 4"
    assert Head.parse(entry(*lines).head).names == [b"cache-control", b"d", b"date"]


def test_an_unsafe_method_invalidates_only_its_own_origin():
    def changed(*lines, status=200):
        return policy.invalidated_urls(URL, Head.parse(head(*lines, status=status)))

    assert changed("Location: /a#b", "Content-Location: //example.test.other/") == {
        URL,
        "http://example.test/a",
    }
    assert changed("Location: http://[") == {URL}
    assert changed(status=500) == set()


def test_private_headers():
    private = "Authorization Cookie Host Forwarded X-Api-Key X-Anything Access-Code Origin A"
    public = "Accept User-Agent Referer Range If-None-Match X-Request-Id X-B3-TraceId traceparent"
    assert all(map(separates_copies, private.split()))
    assert not any(map(separates_copies, public.split()))


NAMES = (
    "Age Cache-Control Connection Content-Encoding Content-Length Date ETag Expires Last-Modified "
    "Vary Range If-Range If-None-Match If-Modified-Since Accept-Encoding"
)
PIECES = [*'",;=-: 09\\\xff\x00', "max-age", "bytes=", "Jan", "99999999999", "+9999", date(0)]
VALUES = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
LINES = st.lists(st.tuples(st.sampled_from(NAMES.split()), VALUES).map(": ".join), max_size=6)


@given(LINES, LINES)
@example(["Date: Fri, 31 Dec 9999 23:59:59 -2359", "Expires: 1 Jan 99999999999 0:0"], [])
def test_any_head_survives_storing(lines, asked):
    stored = entry(*lines)._replace(body=b"a\nb", size=3)
    assert decode(encode(stored, "name"), "name") == stored
    assert decode(encode(stored, "name"), "another") is None
    given_head, body = answer(stored, query(*asked), START)
    assert given_head.index(b"\r\n\r\n") == len(given_head) - 4
    assert body in b"a\nb"
