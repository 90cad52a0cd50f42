"""One suite for every variant of the client."""

import io
import itertools
import json

import pytest

import mhs
from tests.support import content, free_port, wait_for


def echoed(page):
    assert page.ok, page.message
    return json.loads(page.body)


@pytest.mark.parametrize("size", [0, 1, 9000, 300_000, 3_000_000])
def test_fetch_gives_the_exact_bytes(client, origin, size):
    page = client.fetch(origin.url(f"/bytes/{size}"))
    assert (page.ok, page.status, page.error, page.size) == (True, 200, None, size)
    assert page.body == content(size)


def test_a_result_tells_how_it_went(client, origin):
    target = origin.url("/text", body="hi", header="X-Two:1", delay=0.05)
    url = origin.url("/redirect", to=target) + "#part"
    page = client.fetch(url)
    assert (page.url, page.final_url, page.attempts) == (url, target, 1)
    assert page.headers["x-two"] == page.headers["X-TWO"] == "1"
    assert 0.05 <= page.timings.first_byte <= page.timings.total


def test_a_failure_is_a_result(client, origin):
    expected = {
        origin.url("/status/404"): "http_status",
        origin.url("/truncated/2000000"): "truncated",
        origin.url("/loop"): "too_many_redirects",
        f"http://127.0.0.1:{free_port()}/": "connect",
        "file:///etc/passwd": "bad_scheme",
        "": "bad_url",
        "# no comment": "bad_url",
        '{"cancel": 1}': "bad_url",
        "http://\udc80/": "bad_url",
        "http://x y/\nhttp://z/": "bad_url",
        origin.url("/echo/" + "x" * 70_000): "too_large",
    }
    pages = {page.url: page for page in client.fetch_all(expected)}
    assert {url: page.error for url, page in pages.items()} == expected
    assert all(page.message and not page.ok for page in pages.values())
    assert [page.body for page in pages.values() if page.body] == [b"status 404"]


def test_options_reach_the_origin_and_do_not_stick(client, origin):
    url, body = origin.url("/echo"), bytes(range(256))
    sent = echoed(client.fetch(url, method="put", body=body, headers={"X-A": "1"}))
    assert (sent["method"], sent["headers"]["x-a"]) == ("PUT", "1")
    assert sent["body"].encode("latin-1") == body
    assert echoed(client.fetch(url, user_agent="me"))["headers"]["user-agent"] == "me"
    plain = echoed(client.fetch(url))
    assert (plain["method"], plain["body"]) == ("GET", "")
    assert plain["headers"]["user-agent"].startswith("mhs/") and "x-a" not in plain["headers"]


def test_a_request_overrides_the_options_of_the_call(client, origin):
    own = mhs.Request(origin.url("/echo/own"), headers={"x-a": "own"}, method="DELETE")
    pages = client.fetch_all([own, origin.url("/echo/bare")], headers={"X-A": "all", "X-B": "all"})
    sent = {
        s["target"]: (s["method"], s["headers"]["x-a"], s["headers"]["x-b"])
        for s in map(echoed, pages)
    }
    assert sent == {"/echo/own": ("DELETE", "own", "all"), "/echo/bare": ("GET", "all", "all")}


def test_each_limit_has_its_error(client, origin):
    stall = origin.url("/stall")
    requests = [
        mhs.Request(stall, timeout=0.1),
        mhs.Request(stall, deadline=0.1),
        mhs.Request(stall, stall_timeout=0.1),
        mhs.Request(origin.url("/endless"), max_body=1_000_000),
    ]
    errors = {page.error for page in client.fetch_all(requests)}
    assert errors == {"timeout", "deadline", "stalled", "too_large"}


def test_login_redirects_off_and_discarding(client, origin):
    assert client.fetch(origin.url("/digest/ada/pw"), auth=("ada", "pw")).text == "welcome"
    assert client.fetch(origin.url("/hops/2"), follow_redirects=False).status == 302
    page = client.fetch(origin.url("/bytes/2000000"), discard_body=True)
    assert (page.ok, page.body, page.size) == (True, b"", 2_000_000)


def test_a_body_past_max_post_is_streamed_except_in_a_race(client, origin):
    big = mhs.Request(origin.url("/bytes/1"), body=bytes(17 << 20))
    assert client.first([big]).error == "too_large"
    pages = {p.url: p.error for p in client.fetch_all([big, origin.url("/text")])}
    assert pages == {big.url: None, origin.url("/text"): None}


def test_text_honours_the_charset(client, origin):
    url = origin.page(
        "/k", "привет".encode("koi8-r"), headers=[("Content-Type", "a/b; charset=KOI8-R")]
    )
    assert client.fetch(url).text == "привет"


def test_misuse_raises_an_error_that_names_the_cause(client, origin):
    url = origin.url()
    for cause, call in {
        "did you mean 'timeout'": lambda: client.fetch(url, timeuot=1),
        "CR, LF": lambda: client.fetch(url, headers={"A": "b\r\nC: d"}),
        "not bytes": lambda: client.fetch(url.encode()),
        "in a list": lambda: client.fetch_all(url),
        "concurrency": lambda: client.fetch_all([url], concurrency=0),
        "several URLs": lambda: client.first(None),
        "needs a body": lambda: client.download(url, io.BytesIO(), discard_body=True),
        "writing bytes": lambda: client.download(url, io.StringIO()),
        "not a folder": lambda: client.download(url, "absent/"),
        "from 1 to": lambda: client.first([]),
        "hedge": lambda: client.first([url], hedge=-1),
    }.items():
        with pytest.raises(mhs.RequestError, match=cause):
            call()
    assert client.fetch(url).ok and len(origin.requests) == 1


def test_a_closed_client_says_so(client, origin):
    client.close()
    with pytest.raises(mhs.Error, match="closed"):
        client.fetch(origin.url())


def test_fetch_all_yields_in_order_of_completion(client, origin):
    gate = origin.gate()
    pages = client.fetch_all([gate.url, origin.url()])
    assert next(pages).url == origin.url()
    gate.release()
    assert [page.body for page in pages] == [gate.body]


def test_fetch_all_gives_one_result_each_within_its_concurrency(client, origin):
    urls = [origin.url(f"/bytes/{n % 40}", delay=0.002) for n in range(120)]
    pages = list(client.fetch_all(urls, concurrency=7))
    assert sorted(page.url for page in pages) == sorted(urls)
    assert all(page.body == content(page.size) for page in pages)
    assert 1 < origin.peak <= 7


def test_fetch_all_reads_its_input_lazily(client, origin):
    numbers = itertools.count()
    pages = client.fetch_all((origin.url(n=n) for n in numbers), concurrency=5)
    assert len(list(itertools.islice(pages, 20))) == 20
    assert next(numbers) <= 25


def test_leaving_the_loop_cancels_its_transfers(client, origin):
    gate = origin.gate()

    def after_the_others(exchange):
        gate.wait(3)
        exchange.reply(200, "ok")

    for _ in client.fetch_all([gate.url] * 3 + [origin.route("/last", after_the_others)]):
        break
    gate.wait_for_hangup(3)
    assert client.fetch(origin.url()).ok


def test_calls_can_be_made_inside_a_loop(client, origin):
    urls = [origin.url(f"/bytes/{n}") for n in range(10)]
    assert all(client.fetch(page.url).body == page.body for page in client.fetch_all(urls, 3))


@pytest.mark.parametrize("size", [10, 2_000_000])
def test_only_a_whole_success_wins_a_race(client, origin, size):
    gate = origin.gate()

    def late(exchange):
        gate.wait()
        origin.wait_for_requests(4)
        exchange.reply(200, content(size))

    winner = mhs.Request(origin.route("/late", late))
    page = client.first(
        [origin.url("/status/500"), origin.url("/truncated/900000"), gate.url, winner]
    )
    assert (page.url, page.mirror, page.body) == (winner.url, 3, content(size))
    gate.wait_for_hangup()


def test_a_lost_race_names_every_cause(client, origin):
    page = client.first([origin.url("/status/404"), "nonsense"])
    assert not page.ok
    assert "mirror 0: HTTP status 404" in page.message and "mirror 1: malformed" in page.message


def test_hedging_starts_a_mirror_only_when_needed(client, origin):
    good, spare = origin.url("/text", n=1), origin.url("/text", n=2)
    assert client.first([good, spare], hedge=60).url == good
    assert client.first([origin.url("/status/500"), good, spare], hedge=60).url == good
    late = client.first([origin.url("/stall"), good], hedge=0.1)
    assert late.url == good and late.timings.total >= 0.1
    assert not origin.seen(spare)


def test_a_deadline_covers_a_whole_race(client, origin):
    page = client.first([origin.url("/stall"), origin.url()], hedge=60, deadline=0.1)
    assert page.error == "deadline"


@pytest.mark.parametrize("size", [0, 100, 3_000_000])
def test_download_writes_a_file(client, origin, tmp_path, size):
    seen = []
    page = client.download(origin.url(f"/bytes/{size}"), tmp_path / "f", seen.append)
    assert (page.ok, page.body, page.size) == (True, b"", size)
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("f", content(size))]
    assert seen[-1][:3] == ("received", size, size)


def test_download_keeps_the_mode_of_the_file_that_it_replaces(client, origin, tmp_path):
    (tmp_path / "f").write_text("old")
    (tmp_path / "f").chmod(0o440)
    assert client.download(origin.url("/bytes/900000"), tmp_path / "f").ok
    assert (tmp_path / "f").read_bytes() == content(900_000)
    assert (tmp_path / "f").stat().st_mode & 0o777 == 0o440


def test_download_reports_progress_while_the_file_is_not_yet_there(client, origin, tmp_path):
    gate = origin.gate(1_000_000, after=600_000)

    def progress(snapshot):
        if snapshot[:3] == ("receiving", 600_000, 1_000_000):
            assert not (tmp_path / "f").exists()
            gate.release()

    assert client.download(gate.url, tmp_path / "f", progress).ok
    assert (tmp_path / "f").read_bytes() == gate.body


@pytest.mark.parametrize("path", ["/truncated/2000000", "/status/404", "/bytes/900000?status=500"])
def test_a_failed_download_leaves_the_old_file(client, origin, tmp_path, path):
    (tmp_path / "f").write_text("old")
    assert not client.download(origin.url(path), tmp_path / "f").ok
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_unchanged_download_keeps_the_file(client, origin, tmp_path):
    url = origin.url("/bytes/50")
    etag = client.download(url, tmp_path / "f").headers["etag"]
    assert client.download(url, tmp_path / "f", etag=etag).status == 304
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content(50)]


def test_a_retry_starts_the_body_over(client, origin):
    def cut_once(exchange):
        if len(origin.seen(exchange.path)) == 1:
            exchange.query |= {"fault": "cut", "after": "1500000"}
            exchange.reply(200, content(2_000_000, seed=1))
        else:
            exchange.reply(200, "short")

    file = io.BytesIO()
    file.write(b"before ")
    assert client.download(origin.route("/a", cut_once), file, retries=1).attempts == 2
    assert file.getvalue() == b"before short"
    assert client.fetch(origin.route("/b", cut_once), retries=1).body == b"short"


def test_a_file_that_can_not_be_written_fails_the_download(client, origin, tmp_path):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(28, "No space left on device")

    for path in ("/endless", "/bytes/10"):
        page = client.download(origin.url(path), Full())
        assert page.error == "storage" and "No space left" in page.message
    wait_for(lambda: origin.hangups)
    with pytest.raises(mhs.Error, match="No such file or directory"):
        client.download(origin.url(), tmp_path / "absent" / "f")


def test_an_exception_in_the_progress_callback_cancels_the_download(client, origin, tmp_path):
    gate = origin.gate(after=10)
    with pytest.raises(ZeroDivisionError):
        client.download(gate.url, tmp_path / "f", lambda _: gate.arrived and 1 / 0)
    gate.wait_for_hangup()
    assert not list(tmp_path.iterdir()) and client.fetch(origin.url()).ok


def test_a_download_keeps_the_mode_of_the_file_that_it_replaces(client, origin, tmp_path):
    (tmp_path / "f").touch(0o600)
    assert client.download(origin.url("/bytes/5"), tmp_path / "f").ok
    assert (tmp_path / "f").stat().st_mode & 0o777 == 0o600
