"""A copy that a browser opens from the folder's index.html, with no server.

A page is stored with absolute links, since nobody knows yet which of their targets will be stored,
and under what name. When a run ends, `relink` points the links at the files that are there.
"""

import html
import mimetypes
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from posixpath import splitext

from mhs.bulk.formats.base import FetchedPage, Format
from mhs.bulk.manifest import Manifest
from mhs.bulk.model import FolderError, WorkItem
from mhs.bulk.names import INDEX, path_of
from mhs.bulk.processors.base import Extracts
from mhs.bulk.processors.offline import make_offline_copy
from mhs.bulk.relink import WITH_SLOTS, StoredFiles, finish_relinking, relink
from mhs.bulk.storage.base import Storage
from mhs.content.media import media_type

# The endings by which a browser knows a file's type. The first is added to a name that has none.
_SCRIPT = (".js", ".mjs")
_ENDINGS = {
    "text/html": (".html", ".htm"),
    "text/css": (".css",),
    "text/javascript": _SCRIPT,
    "application/javascript": _SCRIPT,
    "application/x-javascript": _SCRIPT,
    "image/svg+xml": (".svg",),
    "image/png": (".png",),
    "image/jpeg": (".jpg", ".jpeg"),
    "image/gif": (".gif",),
    "image/webp": (".webp",),
    "image/avif": (".avif",),
    "application/pdf": (".pdf",),
}
_UNKNOWN_TYPE = "application/octet-stream"
_INDEX_START = b'<!DOCTYPE html><meta charset="utf-8"><meta name="generator" content="mhs">\n'


class OfflineFormat(Format):
    """A record's size and SHA-256 stay those of the body."""

    processors = (make_offline_copy,)

    def put(self, page: FetchedPage, extracts: Extracts) -> bytes | None:
        copy, folds_case = extracts.copy, self.storage.folds_case
        name = path_of(page.item, folds_case)
        named = copy.media_type if copy else media_type(page.body.content_type)
        if ending := _missing_ending(name, named):
            # With the URL's id in it, or else /a.php and /a.php.html would share a file.
            name = path_of(page.item._replace(plain=False), folds_case) + ending
        page.record.path = name
        if copy:
            return copy.data
        if not page.body.file:
            return page.body.data
        self.storage.take_over(page.body.file, name)
        return None

    def discard(self, item: WorkItem) -> None:
        stored = item.stored.path or "" if item.stored else ""
        names = [path_of(x, self.storage.folds_case) for x in (item, item._replace(plain=False))]
        if stored in names or splitext(stored)[0] in names:  # whatever else a manifest may say
            self.storage.remove(stored)

    @classmethod
    def prepare(cls, manifest: Manifest, storage: Storage) -> None:
        if storage.size_of(INDEX):
            with storage.open(INDEX) as index:
                if index.read(len(_INDEX_START)) != _INDEX_START:
                    raise FolderError(
                        f"the folder's {INDEX} was not written by mhs, and would be replaced;"
                        " move it away or choose another folder"
                    )
        finish_relinking(manifest, storage)

    @classmethod
    def conclude(cls, manifest: Manifest, storage: Storage) -> None:
        with closing(StoredFiles(manifest, storage)) as files:
            relink(files, manifest, storage)
            storage.replace(INDEX, _index(files.entrances()))


def _missing_ending(name: str, named_type: str) -> str:
    """What the name needs, if a browser is to take the file for what its header said."""
    present = splitext(name)[1].lower()
    if endings := _ENDINGS.get(named_type):
        return "" if present in endings else endings[0]
    if present in WITH_SLOTS:  # but it is neither a page nor a stylesheet
        return mimetypes.guess_extension(named_type) or ".bin"
    is_unclear = not present and named_type != _UNKNOWN_TYPE
    return (is_unclear and mimetypes.guess_extension(named_type)) or ""


def _index(entrances: Iterator[tuple[str, str]]) -> Iterator[bytes]:
    """A list of the start pages. If there is just one, the browser goes on to it."""
    first = list(islice(entrances, 2))
    yield _INDEX_START + b"<title>Offline copy</title>\n"
    if len(first) == 1:
        yield f'<meta http-equiv="refresh" content="0; url={first[0][1]}">\n'.encode()
    yield b"<ul>\n"
    for url, way in chain(first, entrances):
        yield f'<li><a href="{way}">{html.escape(url)}</a></li>\n'.encode()
    yield b"</ul>\n"
