"""Sitemaps and sitemap indexes (sitemaps.org): XML or text, perhaps gzipped.

They come from strangers. So their unpacked size, their nesting and the length of a tag have bounds,
and a DTD, which could declare entities, is refused.
"""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple
from xml.parsers import expat

from mhs.encoding import encoding_of

_MAX_SIZE = 50 << 20  # bytes when unpacked; the protocol's own limit
_CHUNK_SIZE = 1 << 20

_MAX_DEPTH = 32
_MAX_ELEMENTS = 2_000_000  # 40 for each of the protocol's 50,000 URLs
_MAX_TAG = 2 * _CHUNK_SIZE  # bytes of one tag or comment, which the parser holds whole
_MAX_URL = 1 << 16  # characters
_GZIP = b"\x1f\x8b"
_CHILD_OF = {"urlset": "url", "sitemapindex": "sitemap"}
_URL_START = re.compile(r"https?://", re.IGNORECASE)


class SitemapEntry(NamedTuple):
    url: str
    is_sitemap: bool  # whether an index names it as a further sitemap


class NumberedEntry(NamedTuple):
    line: int
    entry: SitemapEntry


class SitemapError(ValueError):
    """A body is no sitemap, or stops being one at `line`."""

    def __init__(self, message: str, line: int = 1) -> None:
        super().__init__(message)
        self.line = line


def read_sitemap(body: bytes) -> Iterator[SitemapEntry]:
    """The URLs as the sitemap spells them, unchecked.

    Raises ValueError where the body stops being a sitemap, after the entries up to there.
    """
    chunks = _unpacked(body)
    first = next(chunks, b"")
    encoding = encoding_of(first) or "utf-8"
    if first.decode(encoding, "replace").lstrip().startswith("<"):
        for numbered in read_xml(chain([first], chunks)):
            yield numbered.entry
    else:
        yield from _read_text(b"".join([first, *chunks]).decode(encoding, "replace"))


def _unpacked(body: bytes) -> Iterator[bytes]:
    stream = io.BytesIO(body)
    read = gzip.GzipFile(fileobj=stream).read if body.startswith(_GZIP) else stream.read
    size = 0
    try:
        while chunk := read(_CHUNK_SIZE):
            size += len(chunk)
            if size > _MAX_SIZE:
                raise SitemapError(f"the sitemap is larger than {_MAX_SIZE >> 20} MiB")
            yield chunk
    except (OSError, EOFError, zlib.error) as error:
        raise SitemapError(f"the sitemap's gzip data is damaged: {error}") from None


def _read_text(text: str) -> Iterator[SitemapEntry]:
    found = False
    for line in re.finditer(r"\S[^\r\n]*", text):
        url = line[0].rstrip()
        if _URL_START.match(url) and len(url) <= _MAX_URL:
            found = True
            yield SitemapEntry(url, False)
    if not found and text.strip():
        raise SitemapError("not a sitemap: it is neither XML nor lines of URLs")


def read_xml(chunks: Iterable[bytes], encoding: str | None = None) -> Iterator[NumberedEntry]:
    """The entries of an XML sitemap or index, as its bytes arrive. Raises SitemapError.

    `encoding` overrides the one that the document declares.
    """
    reader = _XmlReader(encoding)
    for chunk in chain(filter(None, chunks), [b""]):
        try:
            reader.feed(chunk)
        except SitemapError:
            yield from reader.take()
            raise
        yield from reader.take()


class _XmlReader:
    def __init__(self, encoding: str | None) -> None:
        # Namespaces are not resolved: many sitemaps misspell theirs, or use a prefix undeclared.
        self._parser = expat.ParserCreate(encoding)
        self._parser.buffer_text = True
        self._parser.StartDoctypeDeclHandler = self._doctype
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.CharacterDataHandler = self._text
        self._fed = 0  # bytes
        self._skipped_lines = 0
        self._elements = 0
        self._path: list[str] = []  # the names of the open elements
        self._url_path: list[str] = []  # those around a URL, such as urlset, url and loc
        self._is_index = False
        self._url = ""
        self._url_line = 0
        self._found: list[NumberedEntry] = []

    def feed(self, chunk: bytes) -> None:
        """An empty chunk ends the document."""
        last = not chunk
        if not self._fed and b"\0" not in chunk[:4]:  # the start, unless it is UTF-16
            # XML allows nothing before its declaration, but templates leave blank lines there.
            whole, chunk = chunk, chunk.removeprefix(codecs.BOM_UTF8).lstrip()
            self._skipped_lines += whole.count(b"\n", 0, len(whole) - len(chunk))
        self._fed += len(chunk)
        try:
            self._parser.Parse(chunk, last)
        except SitemapError:
            raise
        except expat.ExpatError as error:
            cause = expat.ErrorString(error.code)
            raise self._error(
                f"the sitemap's XML is broken at line {self._line}: {cause}"
            ) from None
        except (LookupError, ValueError) as error:
            raise self._error(f"the sitemap's encoding can't be read: {error}") from None
        if self._fed - self._parser.CurrentByteIndex > _MAX_TAG:
            raise self._error(f"the sitemap has a tag longer than {_MAX_TAG >> 20} MiB")

    def take(self) -> list[NumberedEntry]:
        found, self._found = self._found, []
        return found

    @property
    def _line(self) -> int:
        return self._skipped_lines + self._parser.CurrentLineNumber

    def _error(self, message: str) -> SitemapError:
        return SitemapError(message, self._line)

    def _doctype(self, name: str, system: str | None, public: str | None, has_dtd: int) -> None:
        if name.lower() == "html":
            raise self._error("not a sitemap: it is an HTML page")
        if has_dtd or system:
            raise self._error("the sitemap has a DTD, which could declare entities")

    def _start(self, name: str, attributes: object) -> None:
        if not self._path:
            self._start_root(name)
        self._path.append(name)
        self._elements += 1
        if len(self._path) > _MAX_DEPTH:
            raise self._error(f"the sitemap's elements are nested more than {_MAX_DEPTH} deep")
        if self._elements > _MAX_ELEMENTS:
            raise self._error(f"the sitemap has more than {_MAX_ELEMENTS:,} elements")
        if self._path == self._url_path:
            self._url, self._url_line = "", self._line

    def _start_root(self, name: str) -> None:
        prefix, colon, kind = name.rpartition(":")
        if kind not in _CHILD_OF:
            raise self._error(
                f"not a sitemap: its root is <{name[:40]}>, not <urlset> or <sitemapindex>"
            )
        self._is_index = kind == "sitemapindex"
        self._url_path = [prefix + colon + step for step in (kind, _CHILD_OF[kind], "loc")]

    def _text(self, text: str) -> None:
        if self._path == self._url_path:
            self._url += text
            if len(self._url) > _MAX_URL:
                raise self._error(f"the sitemap has a URL longer than {_MAX_URL:,} characters")

    def _end(self, name: str) -> None:
        if self._path == self._url_path and (url := self._url.strip()):
            self._found.append(NumberedEntry(self._url_line, SitemapEntry(url, self._is_index)))
        self._path.pop()
