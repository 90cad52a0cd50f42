"""Which of a response's content codings to undo. No I/O.

Many servers label `kit.tar.gz` with `Content-Encoding: gzip`, although the file is to stay packed.
A browser decodes that for a script, but not when it saves the file. `decode="unless_archive"` is
the second behaviour.
"""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from mhs.http import heads
from mhs.request import UNLESS_ARCHIVE, Decode
from mhs.result import Headers

# These stand for a coding where only the body tells if the server has packed an archive once more.
GZIP_ARCHIVE, ZSTD_ARCHIVE = b"gzip archive", b"zstd archive"

_ARCHIVES = {b"gzip": [GZIP_ARCHIVE], b"x-gzip": [GZIP_ARCHIVE], b"zstd": [ZSTD_ARCHIVE]}
# For each coding, the endings of files and the media types that are packed that way by nature.
_PACKED = {
    b"gzip": re.compile(r"(\.(gz|tgz|svgz)|/(x-)?(gzip|gunzip|tgz|(gtar-|gzip-)?compressed))$"),
    b"br": re.compile(r"(\.br|/x-brotli)$"),
    b"zstd": re.compile(r"(\.t?zst|/(x-)?zstd)$"),
    b"compress": re.compile(r"(\.z|/x-compress)$"),
}
_PACKED_PAGE = re.compile(r"\.html?\.\w+$")
_ABOUT_THE_FILE = re.compile(rb"\ncontent-(?:type|disposition):[^\n]*", re.I)
_FILE_NAME = re.compile(r'filename\*?\s*=\s*(?:"([^"]*)|([^;\s]*))', re.I)


def to_undo(decode: Decode, head: bytes, urls: Iterable[str]) -> list[bytes]:
    """The codings, in the order in which they were applied. `urls`: the first and the last."""
    names = heads.encodings(head) if decode else []
    if not names:
        return names
    status = heads.status(head)
    if status == heads.PARTIAL_CONTENT and _is_piece_of_coded_body(Headers(head)):
        return []
    keeps_archives = decode == UNLESS_ARCHIVE and status < heads.FIRST_ERROR_STATUS
    if keeps_archives and _is_archive(names[0], head, urls):
        return _ARCHIVES.get(names[0], []) + names[1:]
    return names


def _is_piece_of_coded_body(headers: Headers) -> bool:
    """A range counts coded bytes, and a piece of those can't be decoded."""
    span = heads.content_range(headers.get("content-range", ""))
    if not span:
        return True  # several pieces
    length = span.end - span.start
    # With any other length, the server has cut first and compressed afterwards.
    return length != span.size and str(length) == headers.get("content-length")


def _is_archive(coding: bytes, head: bytes, urls: Iterable[str]) -> bool:
    packed = _PACKED.get(coding.removeprefix(b"x-"))
    if not packed:
        return False
    headers = Headers(b"".join(_ABOUT_THE_FILE.findall(head)))  # parsing all would cost far more
    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    names = [
        unquote(url.partition("#")[0].partition("?")[0]).rpartition("/")[2] for url in set(urls)
    ]
    names += map("".join, _FILE_NAME.findall(headers.get("content-disposition", "")))
    archives = [name for name in map(str.lower, names) if packed.search(name)]
    if media_type == "text/html":  # a page about the file, or a login form in its place
        return any(map(_PACKED_PAGE.search, archives))
    return bool(archives or packed.search(media_type))
