"""The sinks that write a body to a file."""

import os
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import partial
from typing import IO

from mhs.files import write_all
from mhs.http.heads import FIRST_ERROR_STATUS
from mhs.result import Result

_WRITE_SIZE = 256 << 10


class FileSink(ABC):
    """What holds for every download: an error page is left out, and a short body isn't."""

    error: OSError | None = None  # why the file couldn't be written
    _wanted = True

    def begin(self, head: Result) -> None:
        self._wanted = head.status < FIRST_ERROR_STATUS

    def write(self, data: bytes) -> None:
        if self._wanted:
            self._append(data)

    def end(self, result: Result) -> None:
        """The request has succeeded. A short body came in `result` alone, and is taken now."""
        if result.body or not result.size:
            self.begin(result)
            self.write(result.body)

    @abstractmethod
    def flush(self) -> None:
        """Hand what is buffered to the system."""

    @abstractmethod
    def _append(self, data: bytes) -> None: ...


class OpenFile(FileSink):
    """Somebody else's file, written as the data comes. Starting over needs it to be seekable."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._written = 0

    def begin(self, head: Result) -> None:
        # Nothing can continue this file, so even an error page voids what has been written.
        if self._written:
            self._file.seek(-self._written, os.SEEK_CUR)
            self._file.truncate()
            self._written = 0
        super().begin(head)

    def flush(self) -> None:
        self._file.flush()

    def _append(self, data: bytes) -> None:
        try:
            write_all(self._file.write, data)
            self._file.flush()  # somebody may be reading it as it grows
        except OSError as error:
            self.error = error
            raise
        self._written += len(data)


class PartialFile(FileSink):
    """A body under a temporary name, `path`. Its owner renames or discards it in the end.

    The file is opened anew for each write. So a transfer takes no second descriptor, and whoever
    takes the file over shuts out its former writer just by renaming it.
    """

    # `mhs fetch` makes one for every URL and writes to few, so it starts with class defaults.
    path = ""
    size = 0  # with what is still buffered
    _written = 0

    def __init__(self, path: str) -> None:
        """The file at `path` must exist, and be empty."""
        self.path = path

    def begin(self, head: Result) -> None:
        super().begin(head)
        if self._wanted:
            self._start(head)

    def buffered(self) -> bytes:
        return b"".join(self._chunks)

    def flush(self) -> None:
        if self.error:
            raise self.error  # a write that half succeeded must not be repeated
        try:
            descriptor = self._open()
            try:
                write_all(partial(os.write, descriptor), self.buffered())
            finally:
                os.close(descriptor)
        except OSError as error:
            self.error = error
            raise
        self._chunks.clear()
        self._written = self.size

    def discard(self) -> None:
        with suppress(OSError):
            os.unlink(self.path)
        self.path = ""

    def _open(self) -> int:
        return os.open(self.path, os.O_WRONLY | os.O_APPEND)

    def _start(self, head: Result) -> None:
        """Make ready for the body that follows `head`, in place of any before it."""
        self._cut_to(0)

    def _cut_to(self, size: int) -> None:
        """Keep that many bytes of the file, and go on from there."""
        self._chunks: list[bytes] = []
        self.size = self._written = size
        try:
            if self.path:
                os.truncate(self.path, size)
        except OSError as error:
            self.error = error
            raise

    def _append(self, data: bytes) -> None:
        self._chunks.append(data)
        self.size += len(data)
        if self.size - self._written >= _WRITE_SIZE:
            self.flush()
