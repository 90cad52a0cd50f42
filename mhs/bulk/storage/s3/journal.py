"""Keeping a run's records in the store: the manifest, a crawl's links and a refresh's changes.

An object can't be appended to. So a run appends to local copies, and what they gain is stored every
two seconds as a numbered segment. `publish` stores the files whole, and drops the segments. After a
kill, `restore` joins both again on any machine.

A segment may have lines whose shard never arrives. Those are unlisted before `publish`. A segment's
name has the digest of the manifest that it continues, so it is void once that is replaced.
"""

import gzip
import hashlib
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from mhs.bulk.names import MANIFEST
from mhs.bulk.storage.lock import FRONTIER, FRONTIER_LOG, PENDING_CHANGES, WORK
from mhs.bulk.storage.s3.bucket import Bucket, StoreError
from mhs.bulk.storage.s3.objects import blocks_of

_SEGMENTS = f"{WORK}/journal"
# In the order in which they are stored: a line must not get there before what belongs to it.
_APPENDED = (FRONTIER_LOG, PENDING_CHANGES, MANIFEST)
_FILES = (FRONTIER, *_APPENDED)
_INTERVAL = 2.0  # seconds
_BLOCK_SIZE = 8 << 20
_QUICKEST = 1  # level of compression


class Journal:
    def __init__(self, bucket: Bucket, folder: str, confirm: Callable[[], None]) -> None:
        self.failure: StoreError | OSError | None = None  # in the background
        self.published_size = 0  # of the manifest
        self._bucket = bucket
        self._folder = folder
        self._confirm = confirm
        self._digests: dict[str, str | None] = {}  # of the files that are stored whole
        self._sent: dict[str, int] = {}  # how much of each local file is in the store
        self._count = 0  # segments
        self._sending = threading.Lock()
        self._stop = threading.Event()

    def restore(self) -> bool:
        """Make the local copies. Gives whether a run has left segments."""
        for name in _FILES:
            with (
                suppress(FileNotFoundError),
                self._bucket.open(name) as stored,
                open(f"{self._folder}/{name}", "wb") as copy,
            ):
                copy.writelines(iter(partial(stored.read, _BLOCK_SIZE), b""))
            self._digests[name] = self._digest_of(name)
        self.published_size = self._size_of(MANIFEST)
        segments = sorted(self._bucket.sizes(_SEGMENTS))
        for segment in segments:
            if segment.startswith(self._series):
                data = gzip.decompress(self._bucket.read(f"{_SEGMENTS}/{segment}")[0])
                first_line, _, tail = data.partition(b"\n")
                if (name := first_line.decode()) in _APPENDED:
                    with open(f"{self._folder}/{name}", "ab") as copy:
                        copy.write(tail)
                self._count += 1
        self._sent = {name: self._size_of(name) for name in _APPENDED}
        self._end_last_line()
        return bool(segments)

    def start(self) -> None:
        threading.Thread(target=self._keep_up, name="mhs-journal", daemon=True).start()

    def stop(self) -> None:
        """Call this before a local copy is replaced or removed."""
        with self._sending:
            self._stop.set()

    def sync(self) -> None:
        """Store all that has been appended so far."""
        with self._sending:
            self._send_tails()

    def publish(self) -> None:
        for name in _FILES:
            digest = self._digest_of(name)
            if digest and digest != self._digests[name]:
                self._bucket.write(name, blocks_of(f"{self._folder}/{name}"), self._confirm)
            elif self._digests[name] and not digest:
                self._confirm()
                self._bucket.delete([name])
            self._digests[name] = digest
        self._confirm()
        self._bucket.delete(f"{_SEGMENTS}/{name}" for name in sorted(self._bucket.sizes(_SEGMENTS)))
        self._sent = {name: self._size_of(name) for name in _APPENDED}
        self.published_size, self._count = self._sent[MANIFEST], 0

    @property
    def _series(self) -> str:
        return self._digests[MANIFEST] or "first"

    def _end_last_line(self) -> None:
        """Or else the manifest would cut a torn one off, and no segment can say that."""
        if size := self._sent[MANIFEST]:
            with open(f"{self._folder}/{MANIFEST}", "a+b") as file:
                if os.pread(file.fileno(), 1, size - 1) != b"\n":
                    file.write(b"\n")

    def _keep_up(self) -> None:
        try:
            while not self._stop.wait(_INTERVAL):
                with self._sending:
                    if not self._stop.is_set():
                        self._send_tails()
        except (StoreError, OSError) as error:
            self.failure = error

    def _send_tails(self) -> None:
        sizes = {name: self._size_of(name) for name in reversed(_APPENDED)}
        for name in _APPENDED:
            while (start := self._sent[name]) < sizes[name]:
                with open(f"{self._folder}/{name}", "rb") as file:
                    tail = os.pread(file.fileno(), min(_BLOCK_SIZE, sizes[name] - start), start)
                if not tail:  # a full disk has made its writer take some back
                    break
                data = gzip.compress(f"{name}\n".encode() + tail, _QUICKEST)
                segment = f"{_SEGMENTS}/{self._series}-{self._count:09}.gz"
                self._bucket.write(segment, [data], self._confirm)
                self._sent[name] += len(tail)
                self._count += 1

    def _size_of(self, name: str) -> int:
        with suppress(FileNotFoundError):
            return os.stat(f"{self._folder}/{name}").st_size
        return 0

    def _digest_of(self, name: str) -> str | None:
        """None if there is no such file."""
        digest = hashlib.sha256()
        try:
            for block in blocks_of(f"{self._folder}/{name}"):
                digest.update(block)
        except FileNotFoundError:
            return None
        return digest.hexdigest()[:20]
