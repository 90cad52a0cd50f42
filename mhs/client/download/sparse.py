"""A partial file that is written in any order, and the record of what it holds.

Its folder has the bytes under a random name, and the record under that name with `.json`:

    {"format": 1, "size": 1000, "checksum": "sha256:...", "ranges": [[0, 200], [500, 700]],
     "heads": {"KEY OF A MIRROR": "HTTP/1.1 200 OK..."}}

A range leaves out its end. `size` and `checksum` may be null. The record names only bytes that have
been synced, since after a power cut a hole would pass for zeros of the file.

As with a PartialFile, the file is opened anew for each write, and whoever takes it over shuts out
the former writer by renaming it. A ResumableFile's folder can be taken over too. The reverse is
safe but starts again, because this folder has no file named `head`.
"""

import json
import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from mhs.client.download.digests import Digests, InThread
from mhs.client.download.resume import HEAD_FILE
from mhs.client.download.version import NO_END, Version
from mhs.files import listing, new_token, write_all

if TYPE_CHECKING:
    from concurrent.futures import Future

_FORMAT = 1
_RECORD = ".json"


class Span(NamedTuple):
    start: int
    end: int  # one past the last byte


def holds_ranges(folder: str) -> bool:
    """Whether a SparseFile has left something there, which a ResumableFile would throw away."""
    return any(name.endswith(_RECORD) for name in listing(folder))


class SparseFile:
    """Its methods raise OSError. `version` and `digests` exist once there is a `path`."""

    version: Version
    digests: Digests

    def __init__(
        self, folder: str, checksum: str | None, algorithms: Iterable[str], in_thread: InThread
    ) -> None:
        self.path = ""
        self._folder = folder
        self._checksum = checksum
        self._algorithms = set(algorithms)
        self._in_thread = in_thread
        self._written: list[Span] = []  # in order, and no two touch
        self._saving: Future[None] | None = None
        self._record_lock = threading.Lock()

    @property
    def held(self) -> int:
        return sum(end - start for start, end in self._written)

    def gaps(self) -> list[Span]:
        starts = [0, *(span.end for span in self._written)]
        ends = [*(span.start for span in self._written), self.version.size]
        return [Span(start, end) for start, end in zip(starts, ends, strict=True) if start < end]

    def gap_from(self, position: int) -> Span:
        """The first missing bytes from there on. Empty, and at the file's end, if none is."""
        for start, end in self.gaps():
            if end > position:
                return Span(max(start, position), end)
        return Span(self.version.size, self.version.size)

    def begin(self, version: Version) -> None:
        """Start an empty file, in place of any other."""
        self._forget()
        os.makedirs(self._folder, exist_ok=True)
        path = f"{self._folder}/{new_token()}"
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
        self._adopt(path, version, [])

    def write(self, position: int, data: bytes) -> None:
        """Fill in bytes that are missing."""
        descriptor = os.open(self.path, os.O_WRONLY)
        try:
            os.lseek(descriptor, position, os.SEEK_SET)
            write_all(partial(os.write, descriptor), data)
        finally:
            os.close(descriptor)
        self._written = _merged([*self._written, Span(position, position + len(data))])
        self.digests.grown_to(self.gap_from(0).start)

    def take_over(self, first_mirror: str) -> None:
        """Claim what an earlier run left, if it can be read. Anything else is removed later."""
        names = listing(self._folder)
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            if HEAD_FILE in names:
                (name,) = set(names) - {HEAD_FILE}
                old = f"{self._folder}/{name}"
                with open(f"{self._folder}/{HEAD_FILE}", "rb") as file:
                    version = Version.begun_by(first_mirror, file.read())
                written = [Span(0, os.path.getsize(old))]
            else:
                (old,) = (f"{self._folder}/{n}" for n in names if n + _RECORD in names)
                version, written = self._read_record(old + _RECORD)
            size = os.path.getsize(old)
            if not (written and written[-1].end <= size <= version.size):
                return
            # Ask for the last byte again, so that even a whole file is confirmed by a mirror.
            written[-1] = Span(written[-1].start, written[-1].end - 1)
            path = f"{self._folder}/{new_token()}"
            os.rename(old, path)
            self._adopt(path, version, _merged(written))
            self._write_record(path, self._record())

    def save_soon(self) -> None:
        """Have another thread bring the record up to date."""
        if self.path and (not self._saving or self._saving.done()):
            self._saving = self._in_thread(self._save, self.path, self._record())

    def set_aside(self) -> None:
        """Stop, and keep the file for a later run."""
        self._save(self.path, self._record())
        self._forget()

    def discard(self) -> None:
        """Remove the file, unless it has been moved away, and the folder if that is then empty."""
        path = self.path
        self._forget()
        for name in (path + _RECORD, path) if path else ():
            with suppress(OSError):
                os.unlink(name)
        with suppress(OSError):
            os.rmdir(self._folder)

    def _adopt(self, path: str, version: Version, written: list[Span]) -> None:
        self.path, self.version, self._written = path, version, written
        self.digests = Digests(path, self._algorithms, self._in_thread)
        for name in set(listing(self._folder)) - {os.path.basename(path)}:
            with suppress(FileNotFoundError):
                os.unlink(f"{self._folder}/{name}")

    def _forget(self) -> None:
        if self.path:
            self.digests.abandoned = True
        with self._record_lock:
            self.path = ""
        self._written = []

    def _record(self) -> str:
        version = self.version
        record = {
            "format": _FORMAT,
            "size": None if version.size == NO_END else version.size,
            "checksum": self._checksum,
            "ranges": self._written,
            "heads": {mirror: head.decode("latin-1") for mirror, head in version.heads.items()},
        }
        return json.dumps(record)

    def _read_record(self, path: str) -> tuple[Version, list[Span]]:
        with open(path, "rb") as file:
            record = json.load(file)
        # Bytes that were joined on the strength of a checksum need that very checksum.
        if record["format"] != _FORMAT or record["checksum"] not in (None, self._checksum):
            raise ValueError("the record is not for this download")
        heads = {mirror: head.encode("latin-1") for mirror, head in record["heads"].items()}
        if not heads:
            raise ValueError("the record names no mirror")
        size = NO_END if record["size"] is None else int(record["size"])
        spans = [Span(max(0, int(start)), int(end)) for start, end in record["ranges"]]
        return Version(size, heads), _merged(spans)

    def _save(self, path: str, record: str) -> None:
        with suppress(OSError):  # the older record still holds
            with open(path, "rb") as file:
                os.fsync(file.fileno())
            self._write_record(path, record)

    def _write_record(self, path: str, record: str) -> None:
        with self._record_lock:
            if path == self.path:
                try:
                    with open(f"{path}.new", "w") as file:
                        file.write(record)
                    os.replace(f"{path}.new", path + _RECORD)
                except OSError:
                    os.unlink(f"{path}.new")
                    raise


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in sorted(spans):
        if merged and span.start <= merged[-1].end:
            merged[-1] = Span(merged[-1].start, max(merged[-1].end, span.end))
        elif span.start < span.end:
            merged.append(span)
    return merged
