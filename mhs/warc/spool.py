"""Where bodies wait for the thread that records them: in files that have no name.

All bodies append to one file, so thousands of them need only a few descriptors. When that file has
grown, a new one takes over, and the old one is freed with the last body that has a piece in it.
"""

import io
import os
import tempfile
import weakref
from bisect import bisect_right
from typing import TYPE_CHECKING, NamedTuple

from mhs.files import write_all

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_FILE_SIZE = 256 << 20


class _SpoolFile:
    def __init__(self, folder: str) -> None:
        self.file = tempfile.TemporaryFile(buffering=0, dir=folder or None)  # noqa: SIM115
        self.size = 0
        weakref.finalize(self, self.file.close).atexit = False  # the writer may need it then


class _SpooledPiece(NamedTuple):
    home: _SpoolFile
    offset: int
    size: int


class BodySpool:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._current: _SpoolFile | None = None

    def append(self, data: bytes) -> _SpooledPiece:
        """Raises OSError."""
        home, self._current = self._current, None  # after a failed write its size is unknown
        if home is None or home.size >= _FILE_SIZE:
            home = _SpoolFile(self._folder)
        write_all(home.file.write, data)
        home.size += len(data)
        self._current = home
        return _SpooledPiece(home, home.size - len(data), len(data))

    def close(self) -> None:
        self._current = None


class SpooledBody(io.RawIOBase):
    """The loop adds to it. After that, another thread may read it like a file."""

    def __init__(self, spool: BodySpool) -> None:
        self.size = 0
        self.error: OSError | None = None  # why some of it is missing
        self._spool = spool
        self._pieces: list[_SpooledPiece] = []
        self._starts: list[int] = []  # of each piece, within the body
        self._position = 0

    def add(self, data: bytes) -> None:
        if not data or self.error:
            return
        try:
            piece = self._spool.append(data)
        except OSError as error:
            self.error = error.with_traceback(None)
            return
        last = self._pieces[-1] if self._pieces else None
        if last and last.home is piece.home and last.offset + last.size == piece.offset:
            self._pieces[-1] = last._replace(size=last.size + piece.size)
        else:
            self._pieces.append(piece)
            self._starts.append(self.size)
        self.size += piece.size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if self.error:
            raise self.error
        if self._position >= self.size:
            return 0
        index = bisect_right(self._starts, self._position) - 1
        piece, within = self._pieces[index], self._position - self._starts[index]
        view = memoryview(buffer)[: piece.size - within]
        data = os.pread(piece.home.file.fileno(), len(view), piece.offset + within)
        view[: len(data)] = data
        self._position += len(data)
        return len(data)
