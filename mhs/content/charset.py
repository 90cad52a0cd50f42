"""Which charset a body is in, and which codec reads it.

turbohtml knows the labels of the Encoding Standard, reads `<meta>`, guesses for a page that names
nothing, and decodes as browsers do. This module picks the bytes that it is shown, so that a huge or
odd body costs little, and finds Python's names for its answers. turbohtml is slow to import, so
that waits for a body that needs it.
"""

import codecs
import re
from functools import lru_cache
from typing import NamedTuple

WINDOW = 16 * 1024  # bytes in which to look for a <meta>, and from which to guess
_MOST_TAGS = 256  # parsing misnested tags takes quadratic time
_CONTEXT = 64  # ASCII bytes before the first other byte: the guess weighs whole words

_HEADER_LABEL = re.compile(r"""charset\s*=\s*["']?\s*([\w.:-]+)""", re.ASCII)
_XML_LABEL = re.compile(rb"""\s*<\?xml[^>]+encoding\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE)
# Up to the last byte that is part of no longer character. A short text can't spare its end.
_WHOLE_CHARACTERS = re.compile(rb".{512,}[\0-/<>]", re.DOTALL)
# Control codes that text doesn't have. Tab, line ends, form feed and escape are not among them.
_BINARY_BYTES = bytes(set(range(32)) - set(b"\t\n\f\r\x1b"))

# These codecs drop the mark.
_CODEC_BY_MARK = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_MARKS = tuple(_CODEC_BY_MARK)
# Python knows these as text encodings, but they are no charsets.
_NOT_CHARSETS = {"idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined", "utf-7"}
# Python's nearest codec, where it has none of this name or one with fewer characters.
_NEAREST = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    "windows-874": "cp874",
    "iso-8859-8-i": "iso8859-8",
    "x-mac-cyrillic": "mac-cyrillic",
}


class Charset(NamedTuple):
    codec: str  # gives the right text: one of Python's, or one of turbohtml's `whatwg-*`
    similar: tuple[str, ...] = ()  # Python's codecs that agree with a `whatwg-*` on most bodies

    @property
    def is_pythons(self) -> bool:
        return not self.codec.startswith("whatwg-")

    def codec_for(self, body: bytes) -> str:
        """One of Python's codecs if that reads `body` rightly, since every program has those."""
        text = body.decode(self.codec, "replace") if self.similar else ""
        alike = (codec for codec in self.similar if body.decode(codec, "replace") == text)
        return next(alike, self.codec)


_UTF8 = Charset("utf-8")


def find_charset(content_type: str, body: bytes) -> Charset:
    """The charset of a body, or of its start, from the sources that browsers use, in their order.

    It reads the first WINDOW bytes, and as many from the first byte that is not ASCII.
    """
    if body.startswith(_MARKS):
        return Charset(_CODEC_BY_MARK.get(body[:2]) or _CODEC_BY_MARK[body[:3]])
    content_type = content_type.lower()
    label = _HEADER_LABEL.search(content_type)
    if label and (charset := _by_label(label[1])):
        return charset
    if "xml" in content_type:
        is_xhtml = "html" in content_type
        return _by_xml_declaration(body) or (is_xhtml and _by_meta(body)) or _UTF8
    if "html" in content_type or not content_type:
        return _by_meta(body) or _by_xml_declaration(body) or _by_guess(body) or _UTF8
    return _UTF8


def is_binary(body: bytes) -> bool:
    """Whether it starts as no text does. Decoding can't tell: many charsets take any bytes."""
    start = body[:WINDOW]
    return start.translate(None, _BINARY_BYTES) != start


def _by_meta(body: bytes) -> Charset | None:
    # Parsing is the dear part, so it stops after the last tag that could name a charset.
    mention = body[:WINDOW].lower().rfind(b"charset")
    if mention < 0:
        return None
    import turbohtml

    end = body.find(b">", mention, WINDOW) + 1 or WINDOW
    tags = body[:end].split(b">", _MOST_TAGS)[:_MOST_TAGS]
    page = turbohtml.parse(b">".join([*tags, b""]), positions=False)
    is_default = page.encoding_confidence != "certain" and page.encoding in (
        "UTF-8",
        "windows-1252",
    )
    return None if is_default or not page.encoding else _by_label(page.encoding.lower())


def _by_xml_declaration(body: bytes) -> Charset | None:
    # turbohtml takes XML only as text, so it doesn't read this label.
    label = _XML_LABEL.match(body[:1024])
    charset = _by_label(label[1].decode().lower()) if label else None
    # A declaration that reads as ASCII can't be right about being UTF-16.
    return _UTF8 if charset and charset.codec.startswith("utf") else charset


def _by_guess(body: bytes) -> Charset | None:
    try:
        body.decode("ascii")
        return None
    except UnicodeDecodeError as error:
        sample = body[max(error.start - _CONTEXT, 0) : error.start + WINDOW]
    # turbohtml takes its input for a whole body, and rules out a charset whose last character is
    # cut. A sample may well end in one.
    if _is_start_of_utf8(sample) or is_binary(body):
        return None
    from turbohtml.detect import detect

    whole = _WHOLE_CHARACTERS.match(sample)
    encoding = detect(whole[0] if whole else sample).encoding
    return _by_label(encoding.lower()) if encoding else None


def _is_start_of_utf8(data: bytes) -> bool:
    try:
        codecs.utf_8_decode(data, "strict", False)
    except UnicodeDecodeError:
        return False
    return True


@lru_cache(maxsize=256)
def _by_label(label: str) -> Charset | None:
    """What a label in lower case stands for: in the Encoding Standard, or else in Python."""
    if label == "utf-8":
        return _UTF8
    import turbohtml.detect  # registers the whatwg-* codecs

    named = _python_codec(label)
    try:
        encoding = str(turbohtml.parse(b"", encoding=label).encoding).lower()
    except LookupError:
        return Charset(named) if named else None
    nearest = _python_codec(encoding)
    if encoding.startswith("utf"):  # Python's are exact
        return Charset(named or nearest)
    return Charset(f"whatwg-{encoding}", tuple(dict.fromkeys(filter(None, (named, nearest)))))


def _python_codec(label: str) -> str:
    """Its usual name, or "" if Python has no such charset."""
    try:
        codec = codecs.lookup(_NEAREST.get(label, label))
        if codec.name in _NOT_CHARSETS or codec.incrementaldecoder is None:
            return ""
        b"test".decode(codec.name, "replace")  # refuses the likes of hex and zlib
    except LookupError:
        return ""
    return _NEAREST.get(codec.name, codec.name)
