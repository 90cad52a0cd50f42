"""A result as a line of JSON. No I/O.

The line is put together by hand, because a large body has to go out in pieces, and because
`json.dumps` of a nested object would be the largest cost of a small page. It is all ASCII, so no
reader can take a character in a page for a line end.
"""

import json
from binascii import b2a_base64
from collections.abc import Generator, Iterable, Iterator
from json.encoder import encode_basestring_ascii as quoted

from mhs.content.strict import choose_codec, decode_pieces, decode_whole, pieces
from mhs.result import Result
from mhs.text import redact

_PIECES_PER_TURN = 2  # the slowest charsets take about a millisecond for each


def _by_name(pairs: list[tuple[str, str]]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in pairs:
        name = name.lower()
        if name in headers:
            # A cookie can have a comma in it.
            value = headers[name] + ("\n" if name == "set-cookie" else ", ") + value
        headers[name] = value
    return headers


def _redirects(result: Result) -> str:
    objects = [
        {"url": each.url, "status": each.status, "headers": _by_name(each.headers.pairs)}
        for each in result.redirects
    ]
    return json.dumps(objects, separators=(",", ":"))


def _opening(label: str, result: Result) -> tuple[str, dict[str, str]]:
    """The line up to its body, and the response's headers. `label` has the first members."""
    headers = _by_name(result.headers.pairs)
    members = ",".join([f"{quoted(name)}:{quoted(value)}" for name, value in headers.items()])
    error = quoted(result.error) if result.error else "null"
    queued, connect, first_byte, total = result.timings
    text = (
        f'{{{label},"url":{quoted(redact(result.url))},"ok":{"false" if result.error else "true"},'
        f'"status":{result.status},"error":{error},"message":{quoted(result.message)},'
        f'"final_url":{quoted(result.final_url)},"headers":{{{members}}},'
        f'"redirects":{_redirects(result) if result.redirects else "[]"},'
        f'"cache":{quoted(result.cache) if result.cache else "null"},'
        f'"size":{result.size},"attempts":{result.attempts},"timings":{{"queued":{queued:.6f},'
        f'"connect":{connect:.6f},"first_byte":{first_byte:.6f},"total":{total:.6f}}},'
    )
    return text, headers


def whole_line(label: str, result: Result, body: bytes, base64: bool) -> bytes:
    start, headers = _opening(label, result)
    if not base64 and (decoded := decode_whole(headers.get("content-type", ""), body)):
        codec, text = decoded
        return f'{start}"charset":"{codec}","body":{quoted(text)}}}\n'.encode()
    return b'%b"body_base64":"%b"}\n' % (start.encode(), b2a_base64(body, newline=False))


def line_in_pieces(
    label: str, result: Result, body: Iterable[bytes], base64: bool
) -> Iterator[bytes]:
    """`whole_line` for a large body. Empty pieces give the loop a turn.

    The body is read more than once: whether it is text has to be known before any of it is sent.
    """
    start, headers = _opening(label, result)
    codec = None
    if not base64:
        codec = yield from _in_turns(choose_codec(headers.get("content-type", ""), body))
    yield from _as_text(start, body, codec) if codec else _as_base64(start, body)


def _in_turns(steps: Generator[None, None, str | None]) -> Generator[bytes, None, str | None]:
    while True:
        try:
            for _ in range(_PIECES_PER_TURN):
                next(steps)
        except StopIteration as end:
            codec: str | None = end.value
            return codec
        yield b""


def _as_text(start: str, body: Iterable[bytes], codec: str) -> Iterator[bytes]:
    yield f'{start}"charset":"{codec}","body":"'.encode()
    for number, text in enumerate(decode_pieces(body, codec), 1):
        yield quoted(text)[1:-1].encode()
        if number % _PIECES_PER_TURN == 0:
            yield b""
    yield b'"}\n'


def _as_base64(start: str, body: Iterable[bytes]) -> Iterator[bytes]:
    yield f'{start}"body_base64":"'.encode()
    rest = b""
    for piece in pieces(body):
        data = rest + piece
        whole = len(data) - len(data) % 3
        yield b2a_base64(data[:whole], newline=False)
        rest = data[whole:]
    yield b2a_base64(rest, newline=False) + b'"}\n'
