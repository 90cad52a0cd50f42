"""The checksums of a file that is still growing.

Another thread reads the file behind its writer. That also covers the bytes of an earlier run,
without holding up other transfers. What it has read of a large file is sent on to the disk, so that
the sync at the end of a run is short, and the file doesn't push all else out of the page cache.
"""

import hashlib
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from concurrent.futures import Future

_READ_SIZE = 256 << 10
_WORTH_A_THREAD = 4 << 20  # new bytes
_LARGE = 32 << 20  # bytes. A smaller file stays in the page cache, for whoever reads it next.

InThread = Callable[..., "Future[Any]"]  # like an executor's `submit`


class Digests:
    def __init__(self, path: str, algorithms: Iterable[str], in_thread: InThread) -> None:
        self.abandoned = False  # set this to stop the thread
        self._path = path
        self._hashes = {name: hashlib.new(name, usedforsecurity=False) for name in algorithms}
        self._in_thread = in_thread
        self._reading: Future[None] | None = None
        self._asked = 0  # how far the thread has been told to read
        self._done = 0
        self._lock = threading.Lock()

    def grown_to(self, size: int) -> None:
        worth_it = self._hashes and size - self._asked >= _WORTH_A_THREAD
        if worth_it and (not self._reading or self._reading.done()):
            self._asked = size
            self._reading = self._in_thread(self._read_up_to, size)

    def result(self, size: int) -> dict[str, str]:
        """The hex digits for each algorithm. This reads the rest, so it may take long."""
        self._read_up_to(size)
        return {name: digest.hexdigest() for name, digest in self._hashes.items()}

    def _read_up_to(self, size: int) -> None:
        with self._lock, open(self._path, "rb", buffering=0) as file:
            file.seek(self._done)
            buffer = memoryview(bytearray(min(size, _READ_SIZE)))
            while self._done < size:
                count = 0 if self.abandoned else file.readinto(buffer[: size - self._done])
                if not count:
                    raise OSError(f"{self._path} was cut short")
                for digest in self._hashes.values():
                    digest.update(buffer[:count])
                self._done += count
            if size > _LARGE:
                _write_back(file.fileno(), size)


def _write_back(descriptor: int, end: int) -> None:
    """Begin to write the last bytes before `end`, and free the memory of those that are written."""
    if hasattr(os, "posix_fadvise"):  # macOS lacks it
        with suppress(OSError):  # it is only advice
            os.posix_fadvise(descriptor, end - _LARGE, _LARGE, os.POSIX_FADV_DONTNEED)
