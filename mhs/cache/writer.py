"""The thread that writes entries, so that no caller waits for the disk."""

import errno
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from mhs.cache import bodies
from mhs.cache.entry import Entry, encode
from mhs.cache.evictor import Evictor
from mhs.cache.folder import OWN_FILE, Folder, remove_file, write_file
from mhs.cache.space import UNIT, on_disk
from mhs.files import new_token

_MOST_WAITING = 64 * 1024 * 1024  # bytes
_JOB_SIZE = 16 * 1024  # what each job counts for at least, which bounds their number
_BLOCKS_IN_A_WRITE = 16


class PendingBody:
    """A large body on its way into a file. The caller adds to it, and the thread takes from it."""

    def __init__(self, url_hash: str) -> None:
        self.url_hash = url_hash
        self.id = new_token()
        self.blocks: deque[bytes] = deque()
        self.blocks_written = 0
        self.failed = False


class Writer:
    """`submit` is for any thread. The other methods block, and are for the jobs."""

    def __init__(self, folder: Folder, evictor: Evictor) -> None:
        self._folder, self._evictor = folder, evictor
        self._jobs: queue.SimpleQueue[tuple[Callable[[], object], int] | None] = queue.SimpleQueue()
        self._waiting = 0
        self._closed = False
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="mhs-cache-writer", daemon=True)
        self._thread.start()

    def submit(self, job: Callable[[], object], size: int = 0) -> bool:
        """False if too much is waiting already. Jobs without data still fit for a while then."""
        with self._lock:
            if self._closed or self._waiting > (_MOST_WAITING if size else 2 * _MOST_WAITING):
                return False
            self._waiting += max(size, _JOB_SIZE)
            self._jobs.put((job, max(size, _JOB_SIZE)))
        return True

    def close(self, timeout: float) -> None:
        with self._lock:
            self._closed = True
            self._jobs.put(None)
        self._thread.join(timeout)

    def write_blocks(self, upload: PendingBody) -> None:
        """Write several of the waiting blocks at once, which lets a slow thread catch up."""
        count = min(len(upload.blocks), _BLOCKS_IN_A_WRITE)
        blocks = [upload.blocks.popleft() for _ in range(count)]
        if upload.failed or not blocks:
            return
        first = upload.blocks_written
        data = b"".join(bodies.with_checksum(b, upload.id, i) for i, b in enumerate(blocks, first))
        try:
            if first:
                with self._evictor.room_for(on_disk(len(data))):
                    write_file(self._part_of(upload), data, os.O_APPEND)
            else:
                self._create(self._part_of(upload), data)
            upload.blocks_written += count
        except OSError:
            self.discard(upload)

    def discard(self, upload: PendingBody) -> None:
        upload.failed = True
        remove_file(self._part_of(upload))

    def commit(
        self, name: str, entry: Entry, upload: PendingBody | None, is_outdated: Callable[[], bool]
    ) -> None:
        """Make `entry` the one that every process finds under `name`. Raises OSError."""
        path = f"{self._folder.entries}/{name}"
        temporary = f"{os.path.dirname(path)}/{new_token()}.part"
        try:
            if upload and upload.failed:
                raise OSError(errno.EIO, "the body wasn't written")
            self._create(temporary, encode(entry, name))
            # Readers tell versions apart by this time, and the file system's own is too coarse.
            now = time.time_ns()
            os.utime(temporary, ns=(now, now))
            # An invalidation after this check takes the temporary file away with its folder.
            if is_outdated():
                raise OSError(errno.ESTALE, "the page has changed meanwhile")
            if upload:
                os.rename(self._part_of(upload), f"{path}.{entry.body_id}.body")
            os.replace(temporary, path)
        except OSError:
            remove_file(temporary)
            if upload:
                self.discard(upload)
            raise

    def remove_body(self, name: str, body_id: str) -> None:
        path = f"{self._folder.entries}/{name}.{body_id}.body"
        if OWN_FILE(os.path.basename(path)):
            remove_file(path)

    def _part_of(self, upload: PendingBody) -> str:
        return f"{self._folder.entries}/{upload.url_hash}/{upload.id}.part"

    def _create(self, path: str, data: bytes) -> None:
        try:
            self._create_in_folder(path, data)
        except FileNotFoundError:  # a sweep took the empty folder, or someone the whole cache
            self._folder.make()
            self._create_in_folder(path, data)

    def _create_in_folder(self, path: str, data: bytes) -> None:
        with self._evictor.room_for(on_disk(len(data)) + UNIT):  # the folder is usually new
            with suppress(FileExistsError):
                os.mkdir(os.path.dirname(path), 0o700)
            write_file(path, data)

    def _run(self) -> None:
        while waiting := self._jobs.get():
            job, size = waiting
            with suppress(OSError):  # the worst that follows is a miss
                job()
            del job, waiting  # or its data would be held until the next one comes
            with self._lock:
                self._waiting -= size
