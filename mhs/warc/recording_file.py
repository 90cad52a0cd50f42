"""The file of a recording, which several engines may append to.

Whoever opens it while nobody else has it open starts it afresh. So a program that is run again
replaces its recording, and the engines of one program share theirs. Two locks, each on one byte,
tell who has it open and who is appending. Such locks belong to a process, so its engines share one
descriptor.
"""

import fcntl
import os
import stat
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from mhs.errors import ConfigError
from mhs.files import write_all
from mhs.warc.reader import whole_records

_IN_USE, _APPENDING = 0, 1  # the bytes that are locked
_OWNER_ONLY = 0o600

# By process id, device and inode.
_open_files: "weakref.WeakValueDictionary[tuple[int, int, int], RecordingFile]"
_open_files = weakref.WeakValueDictionary()
_opening = threading.Lock()


def open_recording(path: str) -> "RecordingFile":
    """It stays open for as long as anybody holds the result. Raises ConfigError."""
    try:
        with _opening:
            with suppress(FileNotFoundError, KeyError):
                return _open_files[_identity(os.stat(path))]
            file = RecordingFile(path)
            _open_files[file.identity] = file
            return file
    except OSError as error:
        raise ConfigError(f"can't record to {path}: {error.strerror}") from None


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return os.getpid(), status.st_dev, status.st_ino


def _close_in(pid: int, descriptor: int) -> None:
    if os.getpid() == pid:  # a forked child would lose the locks that it has taken since
        os.close(descriptor)


class RecordingFile:
    def __init__(self, path: str) -> None:
        self._descriptor = fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, _OWNER_ONLY)
        weakref.finalize(self, _close_in, os.getpid(), fd).atexit = False
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(0, "it is not a regular file")
        os.fchmod(fd, _OWNER_ONLY)
        self.identity = _identity(status)
        self._lock = threading.Lock()
        try:
            fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _IN_USE)
        except (BlockingIOError, PermissionError):
            self._may_be_torn = True  # this process may take the place of one that was killed
        else:
            self._may_be_torn = False
            os.ftruncate(fd, 0)
        fcntl.lockf(fd, fcntl.LOCK_SH, 1, _IN_USE)

    @contextmanager
    def appending(self) -> Iterator[int]:
        """Inside, `write` whole records. Gives the file's size. This blocks."""
        with self._lock:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX, 1, _APPENDING)
            try:
                if self._may_be_torn:
                    self._cut_torn_end()
                size = os.fstat(self._descriptor).st_size
                try:
                    yield size
                except BaseException:
                    os.ftruncate(self._descriptor, size)
                    raise
            finally:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, _APPENDING)

    def write(self, data: bytes) -> None:
        write_all(partial(os.write, self._descriptor), data)

    def _cut_torn_end(self) -> None:
        with open(self._descriptor, "rb", closefd=False) as file:
            file.seek(0)
            for _ in whole_records(file, lambda record: None):
                pass
            os.ftruncate(self._descriptor, file.tell())
        self._may_be_torn = False
