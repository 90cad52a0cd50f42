"""The options `exact_headers`, `exact_url` and `connect_timeout`."""

import socket

import pytest

import mhs


@pytest.fixture
def client():
    with mhs.embedded() as client:
        yield client


def test_exact_headers_are_all_that_is_sent(client, origin):
    headers = [("X-Name", "caf\xe9"), ("Range", "bytes=0-")]
    assert client.fetch(origin.url(), headers=headers, body="x", exact_headers=True).ok
    assert client.fetch(origin.url()).ok
    exact, usual = origin.requests
    assert exact.header_pairs[1:] == [*headers, ("Content-Length", "1")]
    assert set(usual.headers) == {"host", "user-agent", "accept", "accept-encoding"}


def test_an_exact_url_is_sent_and_cached_as_written(origin, tmp_path):
    urls = [
        origin.url(path) + "?header=Cache-Control:max-age=600"
        for path in ("/text/a/../b", "/text/b")
    ]
    with mhs.embedded(cache_dir=tmp_path) as client:
        pages = [client.fetch(url + "#part", exact_url=True) for url in urls * 2]
    assert [page.cache for page in pages] == [None, None, "hit", "hit"]
    assert [origin.url("") + each.target for each in origin.requests] == urls


def test_exact_headers_must_be_latin_1(client, origin):
    page = client.fetch(origin.url(), headers={"X-Price": "€"}, exact_headers=True)
    assert page.error == "bad_request" and "X-Price must be Latin-1" in page.message


def test_connect_timeout_stands_in_for_stall_timeout_until_the_connection_is_made(client, origin):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"https://127.0.0.1:{silent.getsockname()[1]}/"
        page = client.fetch(url, connect_timeout=0.3, stall_timeout=0.05)
    assert (page.error, page.message) == ("timeout", "no connection within 0.3 s")
    assert client.fetch(origin.url("/delay/0.6"), connect_timeout=0.4).ok
    assert (
        client.fetch(origin.url("/stall"), connect_timeout=9, stall_timeout=0.1).error == "stalled"
    )
