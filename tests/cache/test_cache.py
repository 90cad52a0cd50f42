"""Lookups and responses, through the facade."""

import random
import stat
import time

import pytest

from mhs.cache import Handover, Miss, ResponseAction
from mhs.http import heads
from mhs.result import Headers
from tests.cache.rig import START, URL, body_of, date, head, query, stalled_disk

FRESH = "Cache-Control: max-age=60"
TAG = 'ETag: "1"'
LARGE = random.Random(0).randbytes(200_000)


@pytest.mark.parametrize("size", [0, 1, 32 * 1024, 32 * 1024 + 1, 64 * 1024, 200_000])
def test_another_cache_on_the_folder_gets_the_response(rig, open_rig, size):
    other = open_rig()
    assert rig.store(FRESH, "Transfer-Encoding: chunked", body=LARGE[:size]) is ResponseAction.STORE
    assert rig.shareable
    other.now += 7
    hit = other.lookup()
    assert hit.head == head(FRESH, f"Date: {date(0)}", f"Content-Length: {size}", "Age: 7")
    assert (hit.source, hit.refresh, body_of(hit)) == ("hit", False, LARGE[:size])


@pytest.mark.parametrize(
    "asked",
    [
        query(bypass=True),
        query(has_body=True),
        query(method="OPTIONS"),
        query('If-Match: "1"'),
        query("Range: bytes=0-1,3-4"),
    ],
)
def test_requests_that_the_cache_has_no_part_in(rig, asked):
    rig.store(FRESH)
    assert rig.lookup(asked) is None
    assert rig.lookup(url="ftp://example.test/") is None


def test_only_if_cached(rig):
    asked = query("Cache-Control: only-if-cached")
    assert heads.status(rig.lookup(asked).head) == 504
    rig.store(FRESH)
    assert rig.body(asked) == b"page"


def test_a_body_of_another_length_than_promised_is_not_stored(rig):
    rig.store(FRESH, "Content-Length: 5")
    assert (rig.shareable, rig.body()) == (False, None)


def test_variants_stand_side_by_side(rig):
    languages = ["en, de", "fr", "it"]
    for language in languages:
        asked = query(f"Accept-Language: {language}")
        rig.store(FRESH, "Vary: Accept-Language", asked=asked, body=language.encode())
    for language in languages:
        assert rig.body(query(f"Accept-Language: {language}", "User-Agent: b")) == language.encode()
    assert rig.body(query("accept-language: DE,en")) == b"en, de"
    assert rig.body() is None


def test_flight_keys(rig, open_rig):
    def key(*headers, url=URL, **options):
        return rig.lookup(query(*headers, **options), url).flight_key

    assert key() == key("Accept: 1") == open_rig().lookup().flight_key
    assert len({key(), key(url=URL + "2"), key("Cookie: a"), key(private=[b"a"])}) == 4
    alone = "Range: bytes=0-", 'If-None-Match: "1"', "Pragma: no-cache", "Cache-Control: no-store"
    assert {*map(key, alone), key(method="HEAD"), key(method="POST")} == {None}
    assert {key(max_age=0), key("Cache-Control: max-age=0")} == {None}
    rig.store("Vary: Accept")
    assert key("Accept: 1") == key("Accept: 1", "User-Agent: 2") != key("Accept: 2")


def test_a_page_with_no_lifetime_is_shared_with_those_who_waited_for_its_body(rig):
    miss = rig.lookup()
    miss.begin(head(), "", 0)
    rig.now += 5
    miss.finish(lambda _: None)
    assert rig.source(waiting_since=START + 1) == "shared"
    assert rig.source() is None


@pytest.mark.parametrize("body", [b"page", LARGE], ids=len)
def test_validation(rig, body):
    rig.store(TAG, f"Last-Modified: {date(0)}", "A: 1", "B: 1", body=body)
    rig.now += 100
    miss = rig.lookup()
    assert miss.validators == (("If-None-Match", '"1"'), ("If-Modified-Since", date(0)))
    news = head(FRESH, "A: 2", "Content-Length: 0", "Set-Cookie: mine=1", status=304)
    action, hit = rig.respond(miss, news)
    assert (action, hit.source, body_of(hit)) == (ResponseAction.REPLACE, "revalidated", body)
    fields = Headers(hit.head)
    assert (fields["a"], fields["b"], fields["age"]) == ("2", "1", "0")
    assert (fields["content-length"], fields["set-cookie"]) == (str(len(body)), "mine=1")
    assert b"mine" not in rig.lookup().head
    assert rig.body() == body


def test_a_304_does_not_confirm_what_took_the_entrys_place(rig):
    rig.store(TAG)
    slow = rig.lookup()
    rig.store('ETag: "2"')
    assert rig.respond(slow, head(status=304)) == (ResponseAction.REPLACE, None)


@pytest.mark.parametrize(
    ("stored", "named", "confirms"),
    [
        (TAG, 'ETag: "2"', False),
        (TAG, 'ETag: W/"2"', False),
        ('ETag: W/"1"', TAG, True),
        (f"Last-Modified: {date(-9)}", f"Last-Modified: {date(-5)}", False),
        (f"Last-Modified: {date(-9)}", f"Last-Modified: {date(-9)}", True),
    ],
)
def test_a_304_confirms_only_the_version_that_it_names(rig, stored, named, confirms):
    rig.store(stored, "Cache-Control: no-cache")
    _, hit = rig.respond(rig.lookup(), head(named, status=304))
    assert bool(hit) is bool(rig.lookup().validators) is confirms


def test_a_slow_answer_does_not_replace_that_to_a_later_request(rig):
    slow = rig.lookup()
    rig.now += 5
    rig.store(FRESH, body=b"new")
    rig.respond(slow, head(FRESH), b"old", seconds_taken=5)
    assert rig.body() == b"new"


def test_a_304_to_the_clients_own_condition_passes_and_freshens(rig):
    rig.store(TAG)
    for tag, source in ('"0"', None), ('"1"', "hit"):
        miss = rig.lookup(query(f"If-None-Match: {tag}"))
        assert miss.validators == ()
        assert rig.respond(miss, head(FRESH, f"ETag: {tag}", status=304)) == (
            ResponseAction.PASS,
            None,
        )
        assert rig.source() == source


@pytest.mark.parametrize(
    ("method", "response", "stays"),
    [
        ("GET", head("Cache-Control: no-store"), False),
        ("GET", head("Cache-Control: private", status=304), False),
        ("GET", head("Content-Length: 99999999999"), False),
        ("GET", head(status=503), True),
        ("HEAD", head('ETag: "2"'), False),
        ("HEAD", head(TAG), True),
    ],
)
def test_a_newer_response_that_is_not_stored_removes_the_old(rig, method, response, stays):
    rig.store(TAG)
    rig.respond(rig.lookup(query(method=method)), response)
    assert (rig.source(query(max_age=60)) == "hit") is stays


@pytest.mark.parametrize(
    ("headers", "status", "part"),
    [
        (['If-None-Match: "0", W/"1"'], 304, slice(0)),
        (['If-None-Match: "0"', f"If-Modified-Since: {date(0)}"], 200, slice(None)),
        ([f"If-Modified-Since: {date(-10)}"], 304, slice(0)),
        ([f"If-Modified-Since: {date(-11)}"], 200, slice(None)),
        (["Range: bytes=2-4"], 206, slice(2, 5)),
        (["Range: bytes=5-"], 206, slice(5, None)),
        (["Range: bytes=1-140000", 'If-Range: "1"'], 206, slice(1, 140_001)),
        (["Range: bytes=-3"], 206, slice(-3, None)),
        (["Range: bytes=-999999"], 206, slice(None)),
        (["Range: bytes=2-4", 'If-Range: "0"'], 200, slice(None)),
        (["Range: bytes=200000-"], 416, slice(0)),
        (["Range: bytes=-0"], 416, slice(0)),
    ],
)
def test_conditions_and_ranges(rig, headers, status, part):
    for body in b"0123456789", LARGE:
        url = f"{URL}{len(body)}"
        rig.store(FRESH, TAG, f"Last-Modified: {date(-10)}", body=body, url=url)
        hit = rig.lookup(query(*headers), url)
        assert (heads.status(hit.head), body_of(hit)) == (status, body[part])
        fields, span = Headers(hit.head), range(len(body))[part]
        assert fields.get("content-length") == (None if status == 304 else str(len(span)))
        if status == 206:
            assert fields["content-range"] == f"bytes {span[0]}-{span[-1]}/{len(body)}"


def test_head_is_answered_from_a_get_but_not_the_other_way_round(rig):
    assert rig.store(FRESH, asked=query(method="HEAD")) is ResponseAction.PASS
    rig.store(FRESH, body=LARGE)
    hit = rig.lookup(query(method="HEAD"))
    assert (hit.body, Headers(hit.head)["content-length"]) == (b"", "200000")


def test_stale_while_revalidate_asks_for_one_refresh(rig):
    rig.store(TAG, "Cache-Control: max-age=1, stale-while-revalidate=60")
    rig.now += 2
    assert [rig.lookup()[2:] for _ in range(2)] == [("stale", True), ("stale", False)]
    rig.respond(rig.lookup(query("Cache-Control: no-cache")), head(status=304))
    assert rig.source() == "hit"


def test_stale_if_error(rig):
    rig.store("Cache-Control: max-age=1, stale-if-error=60")
    rig.now += 60
    assert rig.lookup().stale_for_failure().body == b"page"
    action, hit = rig.respond(rig.lookup(), head(status=503))
    assert (action, hit.source, hit.body, rig.shareable) == (
        ResponseAction.REPLACE,
        "stale",
        b"page",
        False,
    )
    assert rig.respond(rig.lookup(), head(status=403)) == (ResponseAction.PASS, None)
    rig.now += 2
    assert rig.lookup().stale_for_failure() is None
    assert rig.respond(rig.lookup(), head(status=503)) == (ResponseAction.PASS, None)


def test_only_equal_secrets_share_an_answer(rig):
    clients = [
        query(),
        query("Cookie: a=1"),
        query("Cookie: a=2"),
        query("X-Api-Key: a"),
        query("Access-Code: alice"),
        query("Access-Code: bob"),
        query("Host: other.test"),
        query("Authorization: a"),
        query(private=[b"ab", b""]),
        query(private=[b"a", b"b"]),
    ]
    for number, asked in enumerate(clients):
        rig.store(FRESH + ", public", asked=asked, body=b"%d" % number)
    assert [int(rig.body(asked)) for asked in clients] == list(range(len(clients)))
    assert rig.body(query("X-Request-Id: 7")) == b"0"


def test_an_entry_from_a_refused_address_does_not_exist(rig):
    rig.store(TAG, FRESH + ", stale-if-error=60")
    miss = rig.lookup(query(max_age=60), trusts=lambda _: False, waiting_since=1)
    assert (miss.validators, miss.stale_for_failure()) == ((), None)
    assert rig.respond(miss, head(status=503)) == (ResponseAction.PASS, None)


def test_an_address_that_validated_an_entry_must_be_trusted_too(rig):
    rig.store(TAG)
    rig.respond(rig.lookup(), head(FRESH, status=304), address="10.0.0.1")
    assert rig.source(trusts=lambda _: True) == "hit"
    assert rig.source(trusts=lambda address: address == "10.0.0.1") is None
    assert rig.source(trusts=lambda address: address != "10.0.0.1") is None


def test_a_coding_that_the_request_does_not_accept_is_a_miss(rig):
    rig.store(FRESH, TAG, "Content-Encoding: br", asked=query("Accept-Encoding: br"))
    assert rig.lookup(query("Accept-Encoding: gzip")).validators == ()
    assert rig.source(query("Accept-Encoding: gzip, br")) == "hit"


def test_a_zstd_body_goes_only_to_a_request_that_accepts_it(rig):
    default = query("Accept-Encoding: gzip, deflate, br, zstd")
    rig.store(FRESH, "Vary: Accept-Encoding", "Content-Encoding: zstd", asked=default)
    assert rig.source(default) == "hit"
    assert rig.source(query("Accept-Encoding: gzip, deflate, br")) != "hit"


def test_the_files_are_private_and_hold_no_secret(rig, folder):
    asked = query("Cookie: secret", "A: secret", private=[b"secret"])
    rig.store(FRESH, "Vary: A", "Set-Cookie: secret", asked=asked, url=URL + "?secret", body=LARGE)
    rig.respond(rig.lookup(query(method="POST")), head())
    rig.cache.close()
    for path in [folder, *folder.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)
        content = b"" if path.is_dir() else path.read_bytes()
        assert b"secret" not in content and b"example.test" not in content


def test_invalidation_covers_every_client_variant_and_process(rig, open_rig):
    other = open_rig()
    clients = [query(), query("A: 1"), query("Cookie: a")]
    for asked in clients:
        rig.store(FRESH, "Vary: A", asked=asked)
    assert [rig.source(asked) for asked in clients] == ["hit"] * 3
    post = other.lookup(query(method="POST", bypass=True, private=[b"else"]))
    assert post.begin(head(status=204), "", 0) is ResponseAction.PASS
    assert all(isinstance(rig.lookup(asked), Miss) for asked in clients)
    rig.store(FRESH, body=b"new")
    assert other.body() == b"new"


def test_a_response_that_was_under_way_during_a_change_is_not_stored(rig, open_rig):
    slow = rig.lookup()
    slow.begin(head(FRESH), "", 0)
    open_rig().lookup(query(method="PUT")).begin(head(), "", 0)
    outcomes = []
    slow.finish(outcomes.append)
    assert rig.source() is None
    rig.callbacks.get(timeout=30)()
    assert (outcomes, rig.source()) == ([False], None)


def handed_over(rig, *lines, asked=None, body=b"page"):
    """Call it with a stalled disk."""
    miss = rig.lookup(asked)
    miss.begin(head(*lines), "", 0)
    miss.write(body)
    miss.finish(None)
    return miss.handover and Handover.from_texts(*miss.handover.as_texts())


def test_an_entry_that_is_handed_over_is_judged_like_a_stored_one(rig, open_rig):
    other, english, french = open_rig(), query("Accept-Language: en"), query("Accept-Language: fr")
    rig.now = other.now = time.time()
    with stalled_disk(rig.cache):
        handed = handed_over(rig, FRESH, "Vary: Accept-Language", asked=english)
        assert other.cache.lookup(URL, english, None, 0, handed).body == b"page"
        assert isinstance(other.cache.lookup(URL, english, lambda _: False, 0, handed), Miss)
        flights = [other.cache.lookup(URL, french, None, 0, h).flight_key for h in (handed, None)]
        assert flights[0] != flights[1]
        other.lookup(query(method="PUT")).begin(head(), "", 0)
        assert isinstance(other.cache.lookup(URL, english, None, 0, handed), Miss)


def test_an_entry_whose_body_is_gone_is_handed_over_in_vain(rig, open_rig, folder):
    rig.store(TAG, body=LARGE)
    validation = rig.lookup()
    rig.respond(validation, head(FRESH, TAG, status=304))
    next(folder.rglob("*.body")).unlink()
    other = open_rig()
    assert body_of(other.cache.lookup(URL, query(), None, 0, validation.handover)) is None
    assert isinstance(other.cache.lookup(URL, query(), None, 0, validation.handover), Miss)


@pytest.mark.parametrize(
    ("line", "body"),
    [(FRESH, LARGE), ("Cache-Control: no-cache", b"page")],
    ids=["large", "no-cache"],
)
def test_what_is_not_handed_over(rig, line, body):
    with stalled_disk(rig.cache):
        assert handed_over(rig, line, body=body) is None
