"""A partial file is continued only where its URL leads to the same file as before."""

import hashlib
import re

import pytest

import mhs
from tests.support.routes import LAST_MODIFIED, content

SIZE = 1_000_000
OLD, NEW = content(SIZE), content(SIZE, seed=1)
DATE_ONLY = {"Last-Modified": LAST_MODIFIED}
AS_NGINX = DATE_ONLY | {"ETag": '"65920080-f4240"'}  # made of the date and the size


def latest(origin, first, later, headers, later_body=NEW):
    """/latest leads to `first`, which breaks off, and from then on to `later`."""

    def redirect(exchange):
        exchange.reply(302, "", {"Location": first if exchange is origin.requests[0] else later})

    def answer(exchange):
        if exchange.target == first:
            exchange.query |= {"fault": "cut", "after": SIZE // 2}
            return exchange.reply(200, OLD, headers | {"Accept-Ranges": "bytes"})
        if not (asked := re.fullmatch(r"bytes=(\d+)-", exchange.headers.get("range", ""))):
            return exchange.reply(200, later_body, headers)
        span = {"Content-Range": f"bytes {asked[1]}-{SIZE - 1}/{SIZE}"}
        return exchange.reply(206, later_body[int(asked[1]) :], headers | span)

    for target in first, later:
        origin.route(target.partition("?")[0], answer)
    return origin.route("/latest", redirect)


@pytest.mark.parametrize("runs", [1, 2])
@pytest.mark.parametrize(
    ("first", "later", "headers"),
    [
        ("/v1", "/v2", DATE_ONLY),
        ("/v1", "/v2", AS_NGINX),
        ("/get?v=1&sig=a", "/get?v=2&sig=b", AS_NGINX),
        ("/get?token=a", "/get?token=b", DATE_ONLY),
    ],
)
def test_another_file_of_the_same_size_and_date_comes_whole(
    fetch, origin, first, later, headers, runs
):
    url = latest(origin, first, later, headers)
    if runs == 2:
        fetch.here(url, "--retries=0", status=1)
    fetch.here(url)
    assert fetch.body(url) == NEW and fetch.manifest[url]["final_url"].endswith(later)


@pytest.mark.parametrize(
    "arguments", [{}, {"split": 1}, {"split": 3}, {"sha256": hashlib.sha256(NEW).hexdigest()}]
)
def test_so_it_does_in_the_client(origin, tmp_path, arguments):
    url = latest(origin, "/v1", "/v2", AS_NGINX)
    with mhs.embedded(retry_delay=0) as client:
        assert client.download(url, tmp_path / "f", retries=1, **arguments).ok
    assert (tmp_path / "f").read_bytes() == NEW


def test_a_url_that_is_only_signed_anew_is_continued(fetch, origin):
    signed = "/file?X-Amz-Date={0}&X-Amz-Signature={0}&name=a"
    url = latest(origin, signed.format(1), signed.format(2), AS_NGINX, OLD)
    fetch.here(url, "--retries=0", status=1)
    fetch.here(url)
    assert fetch.body(url) == OLD
    assert origin.requests[-1].headers["range"] == f"bytes={SIZE // 2 - 1}-"
