"""Content-Encoding: the decoder by itself, and on the way to each kind of receiver."""

import gzip
import io
import zlib

import brotli
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mhs.engine.body.decoder import Decoder, decode_whole
from mhs.errors import TransferError
from tests.engine.helpers import raw
from tests.support import content
from tests.support.exchange import zstd

SKIPPABLE_FRAME = b"\x50\x2a\x4d\x18\x02\x00\x00\x00hi"
PACKERS = [
    (b"gzip", lambda data: gzip.compress(data, 1)),
    (b"x-gzip", lambda data: gzip.compress(data[:5], 1) + gzip.compress(data[5:], 1)),
    (b"deflate", lambda data: zlib.compress(data, 1)),
    (b"deflate", lambda data: zlib.compress(data, 1)[2:-4]),
    (b"zstd", lambda data: SKIPPABLE_FRAME + zstd.compress(data[:5]) + zstd.compress(data[5:])),
    (b"zstd", zstd.compress),
    (b"br", lambda data: brotli.compress(data, quality=1)),
]
LAYERS = st.lists(st.sampled_from(PACKERS), min_size=1, max_size=3)
BODIES = st.builds(
    lambda noise, zeros: content(noise) + bytes(zeros),
    st.sampled_from([0, 1, 300, 65536]),
    st.sampled_from([0, 65535, 65536, 131072, 300_000]),
)


def pack(layers, body):
    for _, packer in layers:
        body = packer(body)
    return body


def unpack(names, packed, piece=16384):
    """The decoder at the end, and each part that it gave."""
    decoder, parts = Decoder(names), []
    for start in range(0, len(packed), piece):
        decoder.feed([packed[start : start + piece]])
        while decoder.busy:
            decoder.work(16384)
            parts.append(decoder.take())
    return decoder, parts


@given(LAYERS, BODIES, st.sampled_from([300, 65536, 1 << 20]))
def test_a_page_is_decoded_whole_or_left_to_a_decoder(layers, body, most):
    names, packed = [name for name, _ in layers], pack(layers, body)
    page = decode_whole(names, packed, most)
    assert page is None or (page == body and len(body) <= most)
    assert page == body or len(layers) > 1 or most < 1 << 20
    assert decode_whole(names, packed[:-1], most) is None


@given(LAYERS, BODIES, st.sampled_from([1, 7, 1000, 16384]))
def test_any_layers_in_any_pieces(layers, body, piece):
    packed = pack(layers, body)
    decoder, parts = unpack([name for name, _ in layers], packed, max(piece, len(packed) // 300))
    assert (b"".join(parts), decoder.size, decoder.whole) == (body, len(body), True)
    assert max(map(len, parts)) <= 160_000


@given(LAYERS, st.integers(0, 10_000), st.binary(max_size=3))
def test_damage_raises_nothing_but_a_named_failure(layers, position, damage):
    packed = bytearray(pack(layers, content(50) * 50))
    at = position % len(packed)
    packed[at : at + 2] = damage
    try:
        decoder, parts = unpack([name for name, _ in layers], bytes(packed))
    except TransferError as error:
        assert error.name == "decoding"
    else:
        assert decoder.size == sum(map(len, parts))


@pytest.mark.parametrize("encoding", ["gzip", "br", "zstd"])
@pytest.mark.parametrize("framing", [{}, {"chunked": 1}])
def test_compressed_pages(client, origin, encoding, framing):
    page = client.fetch(origin.url("/bytes/30000", encoding=encoding, **framing))
    assert (page.body, page.size) == (content(30000), 30000)
    assert encoding in origin.requests[0].headers["accept-encoding"]


@pytest.mark.parametrize("layer", [PACKERS[0], *PACKERS[-2:]], ids=["gzip", "zstd", "br"])
@pytest.mark.parametrize(("noise", "repeats"), [(0, 3000), (1_500_000, 0), (1_500_000, 3000)])
def test_large_pages_reach_every_receiver(embed, connect, server, origin, layer, noise, repeats):
    body = content(noise) + b"".join(b"%d" % n * repeats for n in range(500))
    url = origin.page(
        "/packed", pack([layer], body), headers={"Content-Encoding": layer[0].decode()}
    )
    for client in (embed(), connect(server)):
        assert client.fetch(url).body == client.first([url]).body == body
        assert client.fetch(url, discard_body=True).size == len(body)
        assert client.download(url, file := io.BytesIO()).size == len(body)
        assert file.getvalue() == body
        assert client.fetch(origin.url()).body == b"ok"


def test_a_compressed_page_that_drips(client, origin):
    url = origin.url("/gzip/3000", drip=0.03, piece=250)
    assert client.fetch(url).body == content(3000)


@pytest.mark.parametrize("layer", PACKERS)
@pytest.mark.parametrize("size", [1000, 900_000])
def test_a_compressed_stream_that_breaks_off_is_truncated(client, origin, layer, size):
    head = b"HTTP/1.0 200 OK\r\nContent-Encoding: %b\r\n\r\n" % layer[0]
    page = client.fetch(raw(origin, head + pack([layer], content(size))[:-20]))
    assert (page.error, page.body) == ("truncated", b"")


@pytest.mark.parametrize(
    ("header", "wire", "outcome"),
    [
        (b"CONTENT-ENCODING:GZIP", gzip.compress(b"ok", mtime=0) + b"\r\njunk", b"ok"),
        (b"Content-Encoding: gzip, br", brotli.compress(gzip.compress(b"ok", mtime=0)), b"ok"),
        (b"Content-Encoding: identity", b"ok", b"ok"),
        (b"Content-Encoding: gzip", b"", b""),
        (b"Content-Encoding: gzip", gzip.compress(b"ok", mtime=0)[:-8] + bytes(8), "decoding"),
        (b"Content-Encoding: compress", b"ok", "decoding"),
        (b"Content-Encoding: " + b"gzip," * 50, b"ok", "decoding"),
    ],
    ids=["junk", "layers", "identity", "empty", "checksum", "unknown", "too many layers"],
)
def test_odd_encodings(client, origin, header, wire, outcome):
    page = client.fetch(raw(origin, b"HTTP/1.0 200 OK\r\n%b\r\n\r\n%b" % (header, wire)))
    assert (page.error or page.body) == outcome


@pytest.mark.parametrize(("window_log", "error"), [(23, None), (24, "decoding")])
def test_the_window_of_every_zstd_frame_is_bounded(client, origin, window_log, error):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: window_log})
    packed = zstd.compress(b"first") + packer.compress(b"second") + packer.flush()
    url = origin.page("/packed", packed, headers={"Content-Encoding": "zstd"})
    assert client.fetch(url).error == error


def test_a_zstd_bomb_stops_at_max_body_and_its_window_is_counted(client, origin):
    bomb = zstd.compress(bytes(16 << 20)) * 1000
    url = origin.page("/bomb", bomb, headers={"Content-Encoding": "zstd"})
    assert client.fetch(url, max_body=2_000_000).error == "too_large"
    decoder = Decoder([b"zstd"])
    decoder.feed([bomb])
    decoder.work(1)
    assert len(decoder.take()) == 65536
    assert 8 << 20 < decoder.memory < 9 << 20


def test_the_body_of_a_redirect_is_not_decoded(client, origin):
    url = origin.page("/moved", b"no gzip", 302, {"Location": "/text", "Content-Encoding": "gzip"})
    assert client.fetch(url).body == b"ok"
