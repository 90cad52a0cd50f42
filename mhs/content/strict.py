"""Decoding a body only if none of it is lost: at once, or in steps that each take little time.

turbohtml's codecs take whole inputs only, and write U+FFFD where Python's would raise an error.
"""

import codecs
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress

from mhs.content.charset import WINDOW, Charset, find_charset, is_binary

PIECE = 64 * 1024
_BAD = "\ufffd"
_LONGEST_CHARACTER = 4
_ESCAPE = b"\x1b"
_ESCAPE_LENGTH = 3


def decode_whole(content_type: str, body: bytes) -> tuple[str, str] | None:
    """The codec's name and the text, or None if the body is not text."""
    charset = _with_byte_order(find_charset(content_type, body), body)
    try:
        text = body.decode(charset.codec)
    except UnicodeError:
        return None
    for codec in charset.similar:
        with suppress(UnicodeError):
            if body.decode(codec) == text:
                return codec, text
    if charset.is_pythons or not (_BAD in text or is_binary(body)):
        return charset.codec, text
    return None


def choose_codec(content_type: str, body: Iterable[bytes]) -> Generator[None, None, str | None]:
    """Returns the name that `decode_whole` gives, and yields after each piece that it reads.

    The body is read more than once.
    """
    excerpt = yield from _excerpt(body)
    charset = _with_byte_order(find_charset(content_type, excerpt), excerpt)
    yield
    if charset.is_pythons:
        try:
            for _ in decode_pieces(body, charset.codec):
                yield
        except UnicodeError:
            return None
        return charset.codec
    alike = {codec: codecs.getincrementaldecoder(codec)() for codec in charset.similar}
    is_text = not is_binary(excerpt)
    for data, text in _whatwg_pieces(body, charset.codec):
        alike = {codec: decoder for codec, decoder in alike.items() if _gives(decoder, data, text)}
        is_text = is_text and _BAD not in text
        if not (alike or is_text):
            return None
        yield
    return next(iter(alike), charset.codec)


def decode_pieces(body: Iterable[bytes], codec: str) -> Iterator[str]:
    """The text, given a codec from `choose_codec`."""
    if Charset(codec).is_pythons:
        decoder = codecs.getincrementaldecoder(codec)()
        yield from map(decoder.decode, pieces(body))
        yield decoder.decode(b"", True)
    else:
        yield from (text for _, text in _whatwg_pieces(body, codec))


def pieces(body: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in body:
        for offset in range(0, len(chunk), PIECE):
            yield chunk[offset : offset + PIECE]


def _with_byte_order(charset: Charset, start: bytes) -> Charset:
    has_mark = start.startswith((codecs.BOM_LE, codecs.BOM_BE, codecs.BOM_UTF32_BE))
    if charset.codec in ("utf-16", "utf-32") and not has_mark:
        return Charset(f"{charset.codec}-le")  # as browsers do; Python's insists on a mark
    return charset


def _excerpt(body: Iterable[bytes]) -> Generator[None, None, bytes]:
    """The parts of a body that `find_charset` reads: it skips the ASCII between them."""
    excerpt, rest = bytearray(), pieces(body)
    for piece in rest:
        excerpt += piece
        if not piece.isascii():
            break
        del excerpt[WINDOW:-WINDOW]
        yield
    enough = len(excerpt) + WINDOW
    while len(excerpt) < enough and (piece := next(rest, b"")):
        excerpt += piece
    return bytes(excerpt)


def _gives(decoder: codecs.IncrementalDecoder, data: bytes, text: str) -> bool:
    try:
        return decoder.decode(data) == text
    except UnicodeError:
        return False


def _whatwg_pieces(body: Iterable[bytes], codec: str) -> Iterator[tuple[bytes, str]]:
    """The body, cut between characters, with the text of each piece."""
    data = b""
    mode = b""  # ISO-2022-JP's last escape sequence, which holds until the next

    def text_of(piece: bytes) -> str:
        return (piece if piece.startswith(_ESCAPE) else mode + piece).decode(codec)

    for piece in pieces(body):
        data += piece
        # A cut character reads as a bad one, and a cut escape sequence as that and one more.
        # If every cut ends so, the text really has a bad character.
        for end in range(len(data), len(data) - _LONGEST_CHARACTER, -1):
            text = text_of(data[:end])
            if _BAD not in text[-2:]:
                break
        yield data[:end], text
        if codec == "whatwg-iso-2022-jp" and (escape := data.rfind(_ESCAPE, 0, end)) >= 0:
            mode = data[escape : escape + _ESCAPE_LENGTH]
        data = data[end:]
    yield data, text_of(data)
