"""--no-body, where HEAD is refused: the verdict comes with the headers of a GET."""

import pytest


def refusing_head(origin, path, status=200, size=1000, **how):
    def answer(exchange):
        if exchange.method == "HEAD":
            return exchange.reply(405)
        exchange.query |= how
        return exchange.reply(status, bytes(size))

    return origin.route(path, answer)


def verdicts(fetch):
    return {url: (record["status"], record["error"]) for url, record in fetch.manifest.items()}


@pytest.mark.slow
@pytest.mark.parametrize("after", [0, 1, 500_000])
def test_a_body_that_never_ends_is_not_waited_for(fetch, origin, where, after):
    never = {"size": 1_000_000, "fault": "stall", "after": after}
    good, gone, busy = (refusing_head(origin, f"/{n}", n, **never) for n in (200, 404, 500))
    moved = origin.url("/redirect", to=good)
    fetch(good, gone, busy, moved, "--no-body", "--stall-timeout=0", *where, status=1)
    assert verdicts(fetch) == {
        good: (200, None),
        moved: (200, None),
        gone: (404, "http_status"),
        busy: (500, "http_status"),
    }
    assert fetch.manifest[moved]["final_url"] == good


def test_what_is_wrong_with_a_body_does_not_count(fetch, origin):
    cut = refusing_head(origin, "/cut", fault="cut", after=10)
    large = refusing_head(origin, "/large", size=100_000)
    fetch(cut, large, "--no-body", "--retries=0", "--max-size=1K")
    assert verdicts(fetch) == {cut: (200, None), large: (200, None)}


def test_a_transient_error_is_still_retried(fetch, origin):
    statuses = iter([405, 500, 200])
    url = origin.route("/flaky", lambda exchange: exchange.reply(next(statuses), bytes(500_000)))
    fetch(url, "--no-body")
    assert [exchange.method for exchange in origin.requests] == ["HEAD", "GET", "GET"]


def test_a_get_with_a_body_is_not_made_a_head(fetch, origin):
    fetch(
        *fetch.list([{"url": origin.url("/echo"), "method": "GET", "body": "q"}]),
        "--no-body",
        "--list-options",
    )
    assert [(exchange.method, exchange.body) for exchange in origin.requests] == [("GET", b"q")]


def test_checksums_that_go_unverified_are_counted(fetch, origin):
    said = fetch.here(*fetch.list([f"{origin.url()} {'0' * 64}"]), "--no-body")
    assert "checksums not verified, as no body is kept: 1" in said
