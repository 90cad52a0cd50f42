"""Result.redirects, with every kind of client."""

import pytest


def chain(page):
    return [(each.url, each.status, each.headers["location"]) for each in page.redirects]


@pytest.mark.parametrize("size", [10, 1_000_000])
def test_each_redirect_has_its_url_status_and_headers(client, origin, size, tmp_path):
    last = origin.url(f"/bytes/{size}")
    second = origin.url("/redirect", to=last, status=307)
    first = origin.url("/redirect", to=second, header="X-Name:café")
    with_login = first.replace("//", "//ada:secret@")
    for page in (
        client.fetch(with_login),
        client.first([first]),
        client.download(first, tmp_path / "f"),
    ):
        assert chain(page) == [(first, 302, second), (second, 307, last)]
        assert page.redirects[0].head.startswith(b"HTTP/1.1 302")
        assert page.redirects[0].headers["x-name"] == "café"
        assert (page.final_url, page.size) == (last, size)


def test_pages_keep_their_own_redirects(client, origin):
    counts = {origin.url(f"/hops/{n % 4}", n=n): n % 4 for n in range(40)}
    assert {page.url: len(page.redirects) for page in client.fetch_all(counts)} == counts
    assert client.fetch(origin.url("/hops/1"), follow_redirects=False).redirects == ()


def test_only_the_last_attempt_counts(client, origin):
    url = origin.url("/redirect", to="/flaky/1")
    page = client.fetch(url, retries=1)
    assert (page.attempts, chain(page)) == (2, [(url, 302, "/flaky/1")])


def test_a_failure_shows_how_far_it_came(client, origin):
    page = client.fetch(origin.url("/loop"))
    assert (page.error, len(page.redirects)) == ("too_many_redirects", 20)
