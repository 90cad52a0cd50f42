"""Bodies as samples in WebDataset's tar shards: `ID.jpg`, say, followed by `ID.json`."""

import io
import json
import mimetypes
import tarfile
from collections.abc import Iterator
from functools import cache
from itertools import chain
from typing import IO

from mhs.bulk.formats.base import FetchedPage, Format
from mhs.bulk.model import Settings
from mhs.bulk.processors.base import Extracts
from mhs.bulk.storage.base import Storage
from mhs.content.media import media_type

_MAX_SAMPLES = 10_000  # in a shard; loaders shuffle and share out whole shards
_BLOCK_SIZE = 1 << 20
_DESCRIBING_KEYS = (
    "id",
    "url",
    "final_url",
    "status",
    "size",
    "sha256",
    "checksum",
    "width",
    "height",
    "columns",
)
_GZIP = b"\x1f\x8b"
# Servers send these for anything, so the URL may know better.
_VAGUE_TYPES = ("application/octet-stream", "text/plain")
# What the table of some supported Python lacks or has otherwise.
_MORE_TYPES = {
    "application/gzip": "gz",
    "application/xhtml+xml": "html",
    "application/xml": "xml",
    "audio/flac": "flac",
    "audio/mp4": "m4a",
    "audio/ogg": "ogg",
    "audio/wav": "wav",
    "image/avif": "avif",
    "image/jpg": "jpg",
    "image/webp": "webp",
    "text/markdown": "md",
    "video/x-matroska": "mkv",
}


class WebDatasetFormat(Format):
    is_slow = True
    is_sharded = True

    def __init__(self, settings: Settings, storage: Storage) -> None:
        super().__init__(settings, storage)
        most = None if settings.shard_size else _MAX_SAMPLES
        self._shards = storage.shard_writer(".tar", max_bodies=most)

    def put(self, page: FetchedPage, extracts: Extracts) -> None:
        item, _, body, record = page
        if extracts.image:
            extension = extracts.image.extension
        elif body.read(len(_GZIP)) == _GZIP:  # stored as sent, whatever is inside
            extension = "gz"
        else:
            extension = _extension(body.content_type, body.url, item.target)
        if extension == "json":
            extension = "body.json"  # the plain one is the description's
        values = {key: getattr(record, key) for key in _DESCRIBING_KEYS}
        about = {key: value for key, value in values.items() if value is not None}
        description = json.dumps(about | {"content_type": body.content_type or None}).encode()
        with body.open() as content, self._shards.appending(record):
            pieces = chain(
                _member(f"{item.id}.{extension}", content),
                _member(f"{item.id}.json", io.BytesIO(description)),
            )
            # A small sample takes one write, since each lets another thread have the GIL.
            for piece in pieces if body.file else [b"".join(pieces)]:
                self._shards.write(piece)

    def close(self) -> None:
        self._shards.close()


def _member(name: str, content: IO[bytes]) -> Iterator[bytes]:
    member = tarfile.TarInfo(name)
    member.size = content.seek(0, io.SEEK_END)
    content.seek(0)
    yield member.tobuf()
    while block := content.read(_BLOCK_SIZE):
        yield block
    yield bytes(-member.size % tarfile.BLOCKSIZE)


def _extension(content_type: str, *urls: str) -> str:
    """Always that of a known media type. Loaders decode by it, and would unpickle a `.pkl`."""
    named = media_type(content_type)
    by_type = _extension_of_type(named)
    if by_type and named not in _VAGUE_TYPES:
        return by_type
    for url in urls:
        path = url.partition("?")[0].split("/", 3)[-1]
        _, dot, ending = path.lower().rpartition(".")
        if dot and ending in _MORE_TYPES.values():
            return ending
        type_of_ending = _known_types().types_map[True].get(dot + ending)
        if type_of_ending and type_of_ending not in _VAGUE_TYPES:
            return _extension_of_type(type_of_ending) or ending
    return by_type or "bin"


def _extension_of_type(name: str) -> str | None:
    known = _known_types().guess_extension(name)
    return _MORE_TYPES.get(name) or (known and known.removeprefix("."))


@cache
def _known_types() -> mimetypes.MimeTypes:
    """Python's own table, without the machine's: all workers of a cluster must agree."""
    return mimetypes.MimeTypes()
