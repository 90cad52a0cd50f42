"""Which content codings are undone, and which bodies stay as they were sent."""

import gzip
import io

import brotli
import pytest

import mhs
from tests.engine.helpers import raw
from tests.support import content
from tests.support.exchange import zstd
from tests.support.routes import serve_file

PLAIN = content(300) * 10
PACKED = gzip.compress(PLAIN, mtime=0)
GZIP = {"Content-Encoding": "gzip"}


def saved(client, url, **options):
    result = client.download(url, file := io.BytesIO(), **options)
    assert (result.error, result.size) == (None, len(file.getvalue())), result.message
    return file.getvalue()


@pytest.mark.parametrize("size", [100, 1_500_000])
def test_without_decoding_a_body_is_the_bytes_as_sent(embed, connect, server, origin, size):
    packed = gzip.compress(content(size), 1)
    url = origin.page("/page", packed, headers=GZIP)
    for client in (embed(), connect(server)):
        page = client.fetch(url, decode=False)
        assert (page.body, page.size) == (packed, len(packed))
        assert page.headers["content-encoding"] == "gzip"
        assert client.first([url], decode=False).body == saved(client, url, decode=False) == packed
        assert client.fetch(url, decode=False, max_body=len(packed) - 1).error == "too_large"


def test_decode_takes_three_values():
    for wrong in ("no", 0, 1, []):
        with pytest.raises(mhs.RequestError, match="decode must be"):
            mhs.Request("http://a.test/", decode=wrong)


@pytest.mark.parametrize(
    ("path", "headers", "expected"),
    [
        ("/kit.tar.gz", {}, PACKED),
        ("/KIT.TGZ?v=1", {"Content-Type": "application/x-tar"}, PACKED),
        ("/logo.svgz", {"Content-Type": "image/svg+xml"}, PACKED),
        ("/page.html.gz", {"Content-Type": "text/html"}, PACKED),
        ("/blob", {"Content-Type": "application/gzip"}, PACKED),
        ("/blob", {"Content-Type": "Application/X-Gzip; a=b"}, PACKED),
        ("/blob", {"Content-Disposition": 'attachment; filename="a b.tar.gz"'}, PACKED),
        ("/blob", {"Content-Disposition": "attachment; filename*=UTF-8''a.gz"}, PACKED),
        ("/page", {"Content-Type": "text/html"}, PLAIN),
        ("/view/kit.tar.gz", {"Content-Type": "text/html; charset=utf-8"}, PLAIN),
        ("/kit.tar", {}, PLAIN),
        ("/kit.gz/list?name=a.gz", {}, PLAIN),
    ],
    ids=lambda value: len(value) if isinstance(value, bytes) else None,
)
def test_a_download_keeps_an_archive(client, origin, path, headers, expected):
    origin.page(path.partition("?")[0], PACKED, headers=GZIP | headers)
    url = origin.url(path)
    assert saved(client, url) == expected
    assert saved(client, url, decode=True) == client.fetch(url).body == PLAIN


@pytest.mark.parametrize(("first", "last"), [("/latest", "/kit.tgz"), ("/kit.tgz", "/blob")])
def test_a_redirect_to_an_archive(connect, server, origin, first, last):
    origin.page(last, PACKED, headers=GZIP)
    assert saved(connect(server), origin.page(first, b"", 302, {"Location": last})) == PACKED


@pytest.mark.parametrize("size", [0, 100, 900_000])
@pytest.mark.parametrize(
    ("coding", "pack"),
    [
        ("gzip", bytes),
        ("gzip", gzip.compress),
        ("gzip, gzip", gzip.compress),
        ("br", lambda data: brotli.compress(data, quality=1)),
        ("gzip, br", lambda data: brotli.compress(data, quality=1)),
    ],
)
def test_an_archive_loses_what_was_added_on_the_way(client, origin, size, coding, pack):
    archive = gzip.compress(content(size), 1)
    origin.page("/kit.tgz", pack(archive), headers={"Content-Encoding": coding})
    assert saved(client, origin.url("/kit.tgz", chunked=1, piece=1 + size // 100)) == archive


@pytest.mark.parametrize("size", [0, 100, 900_000])
@pytest.mark.parametrize("pack", [bytes, zstd.compress], ids=["labelled", "packed again"])
def test_a_zstd_archive_stays_as_it_was_published(client, origin, size, pack):
    archive = zstd.compress(content(size))
    origin.page("/kit.tar.zst", pack(archive), headers={"Content-Encoding": "zstd"})
    assert saved(client, origin.url("/kit.tar.zst", chunked=1, piece=1 + size // 100)) == archive


@pytest.mark.parametrize(
    ("name", "coding"), [("a.br", "br"), ("a.zst", "zstd"), ("a.Z", "compress")]
)
def test_archives_of_other_kinds(client, origin, name, coding):
    assert (
        saved(client, origin.page(f"/{name}", PLAIN, headers={"Content-Encoding": coding})) == PLAIN
    )


@pytest.mark.parametrize("label", ["UTF-8", "none", "binary", "aws-chunked", "text/html; a=b"])
def test_a_label_that_is_no_coding_is_ignored(client, origin, label):
    assert client.fetch(origin.page("/a", PLAIN, headers={"Content-Encoding": label})).body == PLAIN
    url = origin.page("/b", PACKED, headers={"Content-Encoding": f"gzip, {label}"})
    assert client.fetch(url).body == PLAIN
    page = client.fetch(origin.page("/c", b"busy", 503, {"Content-Encoding": label}))
    assert (page.error, page.status, page.body) == ("http_status", 503, b"busy")


def test_a_range_asks_for_identity(client, origin):
    def compressing(exchange):
        if "gzip" in exchange.headers["accept-encoding"]:
            return exchange.reply(200, PACKED, GZIP)
        return serve_file(exchange, PLAIN)

    url = origin.route("/page", compressing)
    assert client.fetch(url, headers={"range": "bytes=0-999"}).body == PLAIN[:1000]
    client.fetch(url, headers={"Range": "bytes=0-9", "Accept-Encoding": "br"})
    assert [v for n, v in origin.requests[-1].header_pairs if n == "Accept-Encoding"] == ["br"]


@pytest.mark.parametrize(
    ("span", "wire", "expected"),
    [
        (f"0-199/{len(PACKED)}", PACKED[:200], PACKED[:200]),
        (f"100-199/{len(PACKED)}", PACKED[100:200], PACKED[100:200]),
        (f"0-{len(PACKED) - 1}/{len(PACKED)}", PACKED, PLAIN),
        ("0-2999/9000", PACKED, PLAIN),
    ],
    ids=["start", "middle", "whole", "cut before it was compressed"],
)
def test_a_range_that_is_compressed_all_the_same(client, origin, span, wire, expected):
    url = origin.page("/page", wire, 206, GZIP | {"Content-Range": f"bytes {span}"})
    assert client.fetch(url, headers={"Range": "bytes=0-"}).body == expected


def test_a_folded_content_encoding(client, origin):
    url = raw(origin, b"HTTP/1.0 200 OK\r\nContent-Encoding:\r\n\tgzip\r\n\r\n" + PACKED)
    assert client.fetch(url).body == PLAIN
