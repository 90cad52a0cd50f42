"""A large body on its way to disk, and how a later run continues it.

The bytes go to .mhs/parts/ID/, with the response's head beside them if it has a validator. A later
run asks for the rest with Range and If-Range, and checks the answer itself, because some servers
honour the first header and not the second. In any doubt the file starts again from 0.
The engine's own retry would start over too. If that loses much, the part ends the call instead,
and the fetcher continues as a later run would.

The file is opened anew for each write. So a transfer takes no second descriptor, and whoever takes
a part over shuts out its former writer (a Dask worker that was given up) just by renaming it.

Checksums are made by another thread that reads the file behind the writer. That also covers the
bytes of an earlier run, without holding up other transfers.
"""

import hashlib
import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mhs.bulk.folder import listing, new_token
from mhs.bulk.model import Running
from mhs.bulk.scribe import write_all
from mhs.client.calls import Sink
from mhs.result import Headers, Progress, Result

_HEAD = "head"
_WRITE_SIZE = 256 << 10
_WORTH_KEEPING = 64 << 10
_WORTH_A_REQUEST = 4 << 20
_HASH_STEP = 4 << 20
_CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-\d+/(\d{1,19})")


def validator(headers: Headers) -> str | None:
    """What If-Range can name this response by, if its bytes on disk are those on the wire."""
    if headers.get("content-encoding", "identity") != "identity":
        return None
    etag, modified = headers.get("etag"), headers.get("last-modified")
    # A weak tag vouches for no bytes, and nor does a date in the very second of the response.
    chosen = etag or (modified != headers.get("date") and modified)
    return chosen if chosen and chosen.isprintable() and not chosen.startswith("W/") else None


class Digests:
    """The checksums of a file that is still growing."""

    def __init__(self, path: str, algorithms: set[str]) -> None:
        self.abandoned = False
        self._path = path
        self._hashes = {name: hashlib.new(name, usedforsecurity=False) for name in algorithms}
        self._done = 0
        self._lock = threading.Lock()

    def advance(self, size: int) -> None:
        with self._lock, open(self._path, "rb", buffering=0) as file:
            file.seek(self._done)
            buffer = memoryview(bytearray(min(size, _WRITE_SIZE)))
            while self._done < size:
                count = 0 if self.abandoned else file.readinto(buffer[: size - self._done])
                if not count:
                    raise OSError(f"{self._path} was cut short")
                for digest in self._hashes.values():
                    digest.update(buffer[:count])
                self._done += count

    def result(self, size: int) -> dict[str, str]:
        self.advance(size)
        return {name: digest.hexdigest() for name, digest in self._hashes.items()}


class Part(Sink):
    """One is made for every job and few are ever written to, so it starts with class defaults."""

    wants_progress = True
    path = ""  # empty while nothing is on disk
    head = b""  # of the response that began the file
    size = 0  # with what is still buffered
    offset = 0  # where the request's Range starts
    begun = False
    stale = False  # whether the server's answer doesn't continue the file
    resumable = False
    may_break_off = False  # whether a new call could stand in for the engine's retry
    broke_off = False
    total: int | None = None
    error: OSError | None = None
    digests: Digests | None = None
    _wire: Progress | None = None
    _ignoring = False
    _restarted = False  # whether an attempt has replaced the earlier run's bytes
    _written = 0
    _hashed = 0
    _hashing: Any = None

    def __init__(self, folder: str, checksum: str | None, in_thread: Callable[..., Any]) -> None:
        self._folder = folder
        self._checksum = checksum
        self._in_thread = in_thread

    def take_over(self, max_size: int | None) -> dict[str, str]:
        """Claim what an earlier run left. Gives the headers that ask for the rest, if any can."""
        names = [name for name in listing(self._folder) if name != _HEAD]
        with suppress(OSError):
            if len(names) == 1:
                path = f"{self._folder}/{new_token()}"
                os.rename(f"{self._folder}/{names[0]}", path)
                with open(f"{self._folder}/{_HEAD}", "rb") as file:
                    head = file.read()
                # Ask for the last byte again: a file that is whole already then needs no 416.
                offset = os.path.getsize(path) - 1
                tag = validator(Headers(head))
                if tag and 0 < offset < (max_size or offset + 1):
                    self.path, self.head, self.offset, self.resumable = path, head, offset, True
                    return {
                        "Range": f"bytes={offset}-",
                        "If-Range": tag,
                        "Accept-Encoding": "identity",
                    }
        self._clear_folder()
        return {}

    def begin(self, head: Result) -> None:
        self._ignoring = head.status >= 400
        if self._ignoring:
            return
        if self.may_break_off and self.resumable and self.size - self.offset >= _WORTH_A_REQUEST:
            self.broke_off = True
            raise OSError("a retry would start the file over")
        self._chunks: list[bytes] = []
        self.begun = True
        self._drop_digests()
        if head.status == 206 and self.offset:
            self._continue(head.headers)
        else:
            self.discard()
            self.head, self.size, self._written, self.total = head.head, 0, 0, None
            self.resumable = head.status == 200 and bool(validator(head.headers))
            self._restarted = True

    def _continue(self, new: Headers) -> None:
        old = Headers(self.head)
        span = _CONTENT_RANGE.fullmatch(new.get("content-range", ""))
        if not (
            span
            and not self._restarted
            and int(span[1]) == self.offset
            and old.get("content-length", span[2]) == span[2]
            and new.get("content-encoding", "identity") == "identity"
            and new.get("etag") == old.get("etag")
            and new.get("last-modified") in (None, old.get("last-modified"))
        ):
            self.stale = True
            raise OSError("the server's answer does not continue the partial file")
        self.total = int(span[2])
        self.size = self._written = self.offset
        try:
            os.truncate(self.path, self.offset)
        except OSError as error:
            self.error = error
            raise

    def write(self, data: bytes) -> None:
        if not self._ignoring:
            self._chunks.append(data)
            self.size += len(data)
            if self.size - self._written >= _WRITE_SIZE:
                self.flush()

    def end(self, result: Result) -> None:
        """The call is over. Afterwards `stale` and `error` tell whether the file is of use."""
        try:
            if result.ok and (result.body or not result.size):  # so small that it came whole
                self.begin(result)
                self.write(result.body)
            if result.ok and self.path:
                self.flush()
        except OSError:
            return
        if result.error == "too_large":
            self.resumable = False
        short = result.ok and self.total not in (None, self.size)
        self.stale |= bool(self.offset) and (short or result.status == 416)

    def progress(self, progress: Progress) -> None:
        self._wire = progress
        with suppress(OSError):  # kept in `error`, and met again at the next write
            self.save()

    def running(self, url: str) -> Running | None:
        if not self._wire or not self.begun:
            return None
        received, total = self._wire.received, self._wire.total
        if self.total:
            return Running(url, self.size, self.total, self.offset)
        return Running(url, received, total)

    def buffered(self) -> bytes:
        return b"".join(self._chunks)

    def save(self) -> None:
        """Put the buffer on disk, if a later run would gain by it."""
        if self.begun and self.resumable and self.size >= _WORTH_KEEPING and self._chunks:
            self.flush()

    def flush(self) -> None:
        if self.error:
            raise self.error  # a write that half succeeded must not be repeated
        try:
            if not self.path:
                self._create()
            descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
            try:
                write_all(descriptor, self.buffered())
            finally:
                os.close(descriptor)
        except OSError as error:
            self.error = error
            raise
        self._chunks.clear()
        self._written = self.size
        if not self.digests:
            expected = self._checksum.partition(":")[0] if self._checksum else "sha256"
            self.digests = Digests(self.path, {"sha256", expected})
        if self.size - self._hashed >= _HASH_STEP and (not self._hashing or self._hashing.done()):
            self._hashed = self.size
            self._hashing = self._in_thread(self.digests.advance, self.size)

    def set_aside(self) -> None:
        """The transfer has failed or was interrupted. Keep what a later run can use."""
        with suppress(OSError):
            self.save()
        self._drop_digests()
        if not self.resumable:
            self.discard()

    def discard(self) -> None:
        self._drop_digests()
        if self.path:
            with suppress(OSError):
                os.unlink(self.path)
            # Any other name in there belongs to whoever has taken over.
            if listing(self._folder) in ([], [_HEAD]):
                self._clear_folder()
            self.path = ""

    def _create(self) -> None:
        self._clear_folder()
        os.makedirs(self._folder, exist_ok=True)
        if self.resumable:
            with open(f"{self._folder}/{_HEAD}", "wb") as file:
                file.write(self.head)
        path = f"{self._folder}/{new_token()}"
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
        self.path = path

    def _clear_folder(self) -> None:
        with suppress(OSError):
            for name in listing(self._folder):
                os.unlink(f"{self._folder}/{name}")
            os.rmdir(self._folder)

    def _drop_digests(self) -> None:
        if self.digests:
            self.digests.abandoned = True
        self.digests, self._hashed = None, 0
