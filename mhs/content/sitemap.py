"""Sitemaps and their indexes (sitemaps.org): XML, RSS, Atom or text, perhaps gzipped.

They come from strangers. So their unpacked size, their nesting and the length of a tag have bounds,
and a DTD, which could declare entities, is refused.

Many are made by templates that don't escape, so a fault costs at most the entry that has it. The
parser sees no entity and no forbidden character, and after a broken tag a new parser goes on at
the next entry.
"""

import codecs
import gzip
import html
import io
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from html.entities import html5
from itertools import chain
from typing import NamedTuple
from xml.parsers import expat

from mhs.encoding import encoding_of

_MAX_SIZE = 50 << 20  # bytes when unpacked; the protocol's own limit
_CHUNK_SIZE = 1 << 16

_MAX_DEPTH = 32
_MAX_ELEMENTS = 2_000_000  # 40 for each of the protocol's 50,000 URLs
_MAX_BROKEN = 1000  # entries. Each costs a new parser, and a second look at its chunk.
_MAX_TAG = 2 << 20  # bytes of one tag or comment, which the parser holds whole
_MAX_URL = 1 << 16  # characters
_MAX_DECLARATION = 200  # bytes
_GZIP = b"\x1f\x8b"
_ROOTS = ("urlset", "sitemapindex", "rss", "rdf", "feed")
# The element of an entry, and its child that has the URL.
_URL_CHILD = {"url": "loc", "sitemap": "loc", "item": "link", "entry": "link"}
_ENTRY_START = re.compile(rb"<(?:[\w.-]{1,40}:)?(?:url|sitemap|item|entry)[\s>]", re.IGNORECASE)
_LONGEST_ENTRY_START = 50
_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
_URL_START = re.compile(r"https?://", re.IGNORECASE)
_FORBIDDEN = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_UNREADABLE = "\ufffd"
_REFERENCE = re.compile(r"&(?:(#[0-9]{1,7};|#[xX][0-9a-fA-F]{1,6};)|(\w{1,32};))?")
_XML_ENTITIES = ("amp;", "lt;", "gt;", "quot;", "apos;")

Note = Callable[[str], None]  # shows a warning


class SitemapEntry(NamedTuple):
    url: str
    is_sitemap: bool  # whether an index names it as a further sitemap


class NumberedEntry(NamedTuple):
    line: int
    entry: SitemapEntry


class SitemapError(ValueError):
    """A body is no sitemap, or URLs in it are lost, the first of them at `line`."""

    def __init__(self, message: str, line: int = 1) -> None:
        super().__init__(message)
        self.line = line


def read_sitemap(body: bytes, note: Note = lambda text: None) -> Iterator[SitemapEntry]:
    """The URLs as the sitemap spells them, unchecked.

    Raises ValueError if any are lost, after all the entries that can be read.
    """
    chunks = _unpacked(body)
    first = next(chunks, b"")
    encoding = encoding_of(first) or "utf-8"
    if first.decode(encoding, "replace").lstrip().startswith("<"):
        for numbered in read_xml(chain([first], chunks), note=note):
            yield numbered.entry
    else:
        yield from _read_text(b"".join([first, *chunks]).decode(encoding, "replace"), note)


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


def _read_text(text: str, note: Note) -> Iterator[SitemapEntry]:
    found = skipped = 0
    for line in re.finditer(r"\S[^\r\n]*", text):
        url = line[0].rstrip()
        if _URL_START.match(url) and len(url) <= _MAX_URL:
            found += 1
            yield SitemapEntry(url, False)
        elif url[0] != "#":
            skipped += 1
    if not found and text.strip():
        raise SitemapError("not a sitemap: it is neither XML nor lines of URLs")
    if skipped or not found:
        note(f"lines that are no URL: {skipped:,}" if found else "the sitemap is empty")


def read_xml(
    chunks: Iterable[bytes], encoding: str | None = None, note: Note = lambda text: None
) -> Iterator[NumberedEntry]:
    """The entries of a sitemap, an index or a feed, as its bytes arrive. Raises SitemapError.

    `encoding` overrides the one that the document declares.
    """
    reader = _XmlReader()
    try:
        for text in _decoded(iter(chunks), encoding):
            # With each & escaped, all text arrives as it was written, for `_unescaped` to read.
            # That of a CDATA section arrives escaped once, and so comes out right too.
            reader.feed(_FORBIDDEN.sub(_UNREADABLE, text).replace("&", "&amp;").encode())
            yield from reader.take()
        reader.finish()
    except SitemapError:
        yield from reader.take()
        raise
    finally:
        for warning in reader.warnings.values():
            note(str(warning))
    yield from reader.take()
    if reader.lost:
        raise SitemapError(f"{reader.lost}; the other entries are read", reader.lost.line)


def _decoded(chunks: Iterator[bytes], encoding: str | None) -> Iterator[str]:
    start = b""
    while len(start) < _MAX_DECLARATION and b">" not in start and (more := next(chunks, b"")):
        start += more
    declared = _DECLARED_ENCODING.match(start)
    # A declaration that can be read as ASCII is wrong if it says UTF-16, as .NET's often do.
    if not encoding and declared and not declared[1].lower().startswith(b"utf"):
        encoding = declared[1].decode()
    encoding = encoding_of(start, encoding) or "utf-8"
    try:
        start.decode(encoding, "replace")  # which refuses the codecs that are not for text
        yield from codecs.iterdecode(chain([start], chunks), encoding, "replace")
    except (LookupError, UnicodeError) as error:
        raise SitemapError(f"the sitemap's encoding can't be read: {error}") from None


class _Fault:
    """The first of the faults of one kind, and their number."""

    def __init__(self, text: str, line: int) -> None:
        self.text, self.line, self.count = text, line, 0

    def __str__(self) -> str:
        return self.text + (f" (and {self.count - 1:,} more)" if self.count > 1 else "")


class _XmlReader:
    def __init__(self) -> None:
        self.lost: _Fault | None = None  # entries that can't be read
        self.warnings: dict[str, _Fault] = {}
        self._parser: expat.XMLParserType | None = None  # None while looking for a place to start
        self._held = b""  # the input that the parser has not got past
        self._held_from = 0  # its place among all that this parser was given
        self._skipped_lines = 0  # before this parser's first
        self._elements = 0
        self._path: list[str] = []  # the names of the open elements
        self._around_entries: list[str] = []  # such as rss and channel
        self._entry_has_url = False
        self._url_depth = 0  # of the open element that has a URL, if there is one
        self._url = ""
        self._url_line = 0
        self._permalink = ""  # an RSS item's, which stands in for a missing link
        self._any_found = False
        self._found: list[NumberedEntry] = []

    def feed(self, data: bytes) -> None:
        self._held += data
        while True:
            if not self._parser:
                if not self._start_parser():
                    return
                data = self._held
            assert self._parser
            try:
                self._parser.Parse(data, False)
            except expat.ExpatError as error:
                self._give_up_entry(error)
                continue
            self._release(self._parser.CurrentByteIndex)
            if len(self._held) > _MAX_TAG:
                raise self._error(f"the sitemap has a tag longer than {_MAX_TAG >> 20} MiB")
            return

    def finish(self) -> None:
        if self._parser:
            try:
                self._parser.Parse(b"", True)
            except expat.ExpatError as error:
                raise self._error(self._broken(error)) from None
        elif not self._elements:
            raise SitemapError("not a sitemap: it is empty")
        if not (self._any_found or self.lost or self.warnings):
            self._warn("the sitemap lists no URL", 1)

    def take(self) -> list[NumberedEntry]:
        found, self._found = self._found, []
        return found

    # Starting, and going on after a fault

    def _start_parser(self) -> bool:
        """Skip to where a parser can start. False if that is not in the input so far."""
        held = self._held
        if not self._elements:
            # XML allows nothing before its declaration, but templates leave blank lines there.
            start = len(held) - len(held.lstrip())
            can_start = start < len(held)
        elif match := _ENTRY_START.search(held):
            start, can_start = match.start(), True
        else:
            start, can_start = max(0, len(held) - _LONGEST_ENTRY_START), False
        self._skipped_lines += held.count(b"\n", 0, start)
        self._held = held[start:]
        if can_start:
            # Namespaces are not resolved: many sitemaps misspell theirs, or don't declare them.
            parser = self._parser = expat.ParserCreate("utf-8")
            opening = "".join(f"<{name}>" for name in self._around_entries).encode()
            parser.Parse(opening, False)
            self._held_from, self._path = len(opening), list(self._around_entries)
            parser.buffer_text = True
            parser.StartDoctypeDeclHandler = self._doctype
            parser.StartElementHandler = self._start
            parser.EndElementHandler = self._end
            parser.CharacterDataHandler = self._text
        return can_start

    def _give_up_entry(self, error: expat.ExpatError) -> None:
        assert self._parser
        if not self._elements:
            raise self._error(self._broken(error))
        if self._path:
            self._lose(self._broken(error), self._line)
        else:
            self._warn("there is more after the end of the XML, at line {}", self._line)
        self._release(self._parser.ErrorByteIndex)
        self._skipped_lines = self._line - 1
        self._parser, self._url_depth = None, 0

    def _release(self, index: int) -> None:
        if index > self._held_from:
            self._held, self._held_from = self._held[index - self._held_from :], index

    def _lose(self, text: str, line: int) -> None:
        self.lost = self.lost or _Fault(text, line)
        self.lost.count += 1
        if self.lost.count > _MAX_BROKEN:
            raise SitemapError(f"{self.lost}; the rest is not read", self.lost.line)

    def _warn(self, template: str, line: int) -> None:
        self.warnings.setdefault(template, _Fault(template.format(line), line)).count += 1

    @property
    def _line(self) -> int:
        return self._skipped_lines + (self._parser.CurrentLineNumber if self._parser else 1)

    def _broken(self, error: expat.ExpatError) -> str:
        return f"the sitemap's XML is broken at line {self._line}: {expat.ErrorString(error.code)}"

    def _error(self, message: str) -> SitemapError:
        return SitemapError(message, self._line)

    # The parser's handlers

    def _doctype(self, name: str, system: str | None, public: str | None, has_dtd: int) -> None:
        if name.lower() == "html":
            raise self._error("not a sitemap: it is an HTML page")
        if has_dtd or (system and name != "rss"):  # RSS 0.91 names one with HTML's entities
            raise self._error("the sitemap has a DTD, which could declare entities")

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        path = self._path
        prefix, _, kind = name.lower().rpartition(":")
        if not path:
            if kind not in _ROOTS:
                raise self._error(f"not a sitemap or a feed: its root is <{name[:40]}>")
            self._around_entries = [name]
        parent_prefix, _, parent = path[-1].lower().rpartition(":") if path else ("", "", "")
        path.append(name)
        self._elements += 1
        if len(path) > _MAX_DEPTH:
            raise self._error(f"the sitemap's elements are nested more than {_MAX_DEPTH} deep")
        if self._elements > _MAX_ELEMENTS:
            raise self._error(f"the sitemap has more than {_MAX_ELEMENTS:,} elements")
        if _is_entry(kind, parent):
            self._around_entries, self._entry_has_url, self._permalink = path[:-1], False, ""
        elif prefix != parent_prefix:
            return  # an extension's, such as image:loc
        elif kind == "link" and parent == "entry":
            if attributes.get("rel", "alternate") == "alternate":
                self._add(attributes.get("href", ""), self._line, is_sitemap=False)
        elif kind == _URL_CHILD.get(parent) or (
            kind == "guid" and attributes.get("isPermaLink") != "false"
        ):
            self._url_depth, self._url, self._url_line = len(path), "", self._line

    def _text(self, text: str) -> None:
        if self._url_depth:
            self._url += text
            if len(self._url) > _MAX_URL:
                raise self._error(f"the sitemap has a URL longer than {_MAX_URL:,} characters")

    def _end(self, name: str) -> None:
        path = self._path
        path.pop()
        kind, parent = _kind(name), _kind(path[-1]) if path else ""
        if len(path) + 1 == self._url_depth:
            self._url_depth = 0
            if kind != "guid":
                self._add(self._url, self._url_line, is_sitemap=parent == "sitemap")
            elif _URL_START.match(self._url.strip()):
                self._permalink = self._url
        elif _is_entry(kind, parent) and not self._entry_has_url:
            if self._permalink:
                self._add(self._permalink, self._url_line, is_sitemap=False)
            else:
                self._warn("an entry has no URL, at line {}", self._line)

    def _add(self, text: str, line: int, is_sitemap: bool) -> None:
        if not (url := self._unescaped(text, line).strip()):
            return
        self._entry_has_url = True
        if _UNREADABLE in url:
            self._lose(f"the URL at line {line} has bytes that are no text", line)
        else:
            self._any_found = True
            self._found.append(NumberedEntry(line, SitemapEntry(url, is_sitemap)))

    def _unescaped(self, text: str, line: int) -> str:
        """Unlike html.unescape, this leaves the `&reg` of `?a=1&region=2` alone."""

        def character(match: re.Match[str]) -> str:
            number, name = match.groups()
            if number:
                return html.unescape(match[0])
            if name not in _XML_ENTITIES:
                self._warn("the URL at line {} has an & that XML forbids; read as in HTML", line)
            return html5.get(name, match[0]) if name else match[0]

        return _REFERENCE.sub(character, text) if "&" in text else text


def _kind(name: str) -> str:
    return name.rpartition(":")[2].lower()


def _is_entry(kind: str, parent: str) -> bool:
    """The <url> of a feed's <image> is none."""
    return kind in _URL_CHILD and (parent in _ROOTS or (kind, parent) == ("item", "channel"))
