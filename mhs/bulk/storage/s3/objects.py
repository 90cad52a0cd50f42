"""A prefix in an object store as a storage. storage/base.py describes the methods."""

import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial
from typing import IO, cast

from mhs.bulk.model import Settings
from mhs.bulk.storage.lock import OPEN
from mhs.bulk.storage.s3.bucket import Bucket, StoreError
from mhs.bulk.storage.s3.lease import LostLock, confirm_holder
from mhs.bulk.storage.shards import ShardWriter, new_shard_name, trailer_of

# A kill loses the shards that are being filled, so they are smaller than a folder's.
_MAX_SIZE = 250 * 10**6  # bytes
_MAX_AGE = 600  # seconds
_BLOCK_SIZE = 1 << 20
_OPEN_READERS = 128


class ObjectStorage:
    """Nothing is deleted before `purge`, since the stored manifest may list it until then."""

    folds_case = False

    def __init__(self, settings: Settings, bucket: Bucket, confirm: Callable[[], None]) -> None:
        """`confirm` raises StoreError if the run has lost its lock."""
        self._settings = settings
        self._bucket = bucket
        self._confirm = confirm
        self._sizes: dict[str, int] = {}
        self._writers: list[_UploadingWriter] = []
        self._removed: set[str] = set()
        self._unmarked: set[str] = set()
        self._reader = lru_cache(_OPEN_READERS)(bucket.open)

    @classmethod
    def for_worker(cls, settings: Settings) -> "ObjectStorage":
        """Raises StoreError unless it sees the run's lock."""
        bucket = Bucket(settings.store)

        def confirm() -> None:
            confirm_holder(bucket, settings.lock_token)

        try:
            confirm()
        except LostLock:
            raise LostLock(f"{bucket.url} lacks this run's lock; is it the same store?") from None
        return cls(settings, bucket, confirm)

    def relist(self) -> None:
        """`size_of` answers from one listing, as a request for each line would be too slow."""
        self._sizes = self._bucket.sizes()

    def size_of(self, name: str) -> int | None:
        return self._sizes.get(name)

    def open(self, name: str) -> IO[bytes]:
        """For one reader at a time. Neighbouring pages then come in one request."""
        reader = self._reader(name)
        reader.seek(0)
        return cast(IO[bytes], reader)

    def is_newer(self, name: str, than: str) -> bool:
        return False  # the manifest is stored last of all

    def take_over(self, file: str, name: str) -> None:
        self.replace(name, blocks_of(file))

    def replace(self, name: str, pieces: Iterable[bytes]) -> None:
        size = 0

        def counted() -> Iterator[bytes]:
            nonlocal size
            for piece in pieces:
                size += len(piece)
                yield piece

        self._bucket.write(name, counted(), self._confirm)
        self._sizes[name] = size

    def remove(self, name: str) -> None:
        self._mark(name)  # so that the next run removes it, if this one is killed before `purge`
        self._removed.add(name)
        self.unmark(name)

    def purge(self) -> None:
        self._confirm()
        self._bucket.delete(self._removed)
        self._bucket.delete(f"{OPEN}/{name}" for name in self._unmarked)
        for name in self._removed:
            self._sizes.pop(name, None)
        self._removed, self._unmarked = set(), set()

    def shard_writer(
        self,
        extension: str,
        write_start: Callable[[str], None] | None = None,
        max_bodies: int | None = None,
    ) -> ShardWriter:
        size = self._settings.shard_size or _MAX_SIZE
        writer = _UploadingWriter(self._settings.folder, extension, write_start, max_bodies, size)
        writer.upload = self._upload_shard
        self._writers.append(writer)
        return writer

    def flush(self) -> bool:
        return all([writer.hand_over() for writer in self._writers])  # noqa: C419  (ask each)

    def marked_shards(self) -> list[str]:
        return list(self._bucket.sizes(OPEN))

    def mark_new_shard(self, extension: str) -> str:
        name = new_shard_name(extension)
        self._mark(name)
        return name

    def unmark(self, shard: str) -> None:
        self._unmarked.add(shard)

    def cut(self, shard: str, end: int, deadline: float) -> bool:
        return self.size_of(shard) == end + len(trailer_of(shard))  # an object can't be changed

    def _mark(self, shard: str) -> None:
        self._bucket.write(f"{OPEN}/{shard}", [b"open"], self._confirm)

    def _upload_shard(self, name: str, pieces: Iterable[bytes]) -> None:
        self._mark(name)
        self._bucket.write(name, pieces, self._confirm)


class _UploadingWriter(ShardWriter):
    """It fills one file while another is uploaded. They have no name, so a kill leaves neither."""

    upload: Callable[[str, Iterable[bytes]], None]
    _latest: Future[None] | None = None  # upload; once one has failed, it stays

    def hand_over(self) -> bool:
        """Let the open shard be uploaded, without waiting. Gives whether all are stored."""
        with self._lock:
            if self._is_idle():
                self._leave_shard()
            return self._is_idle() and not self._name

    def close(self) -> None:
        with suppress(StoreError):  # the run sees which shards are missing, and unlists them
            super().close()
            if self._latest:
                self._latest.result()

    def _is_idle(self) -> bool:
        """Raises the failure of an upload."""
        if self._latest and not self._latest.done():
            return False
        if self._latest:
            self._latest.result()
        return True

    def _is_full(self) -> bool:
        is_old = self._is_idle() and time.monotonic() > self._begun_at + _MAX_AGE
        return is_old or super()._is_full()

    def _create_file(self) -> None:
        self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        self._name, self._descriptor = new_shard_name(self._extension), self._file.fileno()
        self._begun_at = time.monotonic()

    def _finish_shard(self) -> None:
        self._leave_shard()

    def _leave_shard(self) -> None:
        name, self._name = self._name, ""
        if not name:
            return
        if not self._bodies or (self._latest and self._latest.exception()):  # which waits
            self._file.close()
            self._is_idle()
            return
        thread = ThreadPoolExecutor(1, "mhs-upload")
        self._latest = thread.submit(self._send, name, self._file, self._whole_size)
        thread.shutdown(wait=False)

    def _send(self, name: str, file: IO[bytes], size: int) -> None:
        def pieces() -> Iterator[bytes]:
            for start in range(0, size, _BLOCK_SIZE):
                yield os.pread(file.fileno(), min(_BLOCK_SIZE, size - start), start)
            yield trailer_of(name)

        with file:
            self.upload(name, pieces())


def blocks_of(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(partial(file.read, _BLOCK_SIZE), b"")
