"""Appending lines to a file or a pipe that other processes share, without ever holding up the loop.

A thread does the opening and the writing. Each `write` call to the system holds whole lines, and
for a pipe no more than it takes at once, so the lines of several processes don't mix. Lines that
can't be written, or that pile up, are dropped and counted.
"""

import contextlib
import logging
import os
import select
import stat
import threading
from collections.abc import Iterator
from queue import SimpleQueue

log = logging.getLogger("mhs")

_MOST_WAITING = 4 << 20  # bytes
_PIPE_WAIT = 1000  # milliseconds for a pipe's reader to make room
_TIME_TO_FINISH = 0.5
_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY


class LogWriter:
    def __init__(self) -> None:
        # Lines to write, a path to open, or None to end.
        self._jobs: SimpleQueue[list[bytes] | str | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        # Each number has one writer, so none needs a lock. These are the loop's:
        self._bytes_given = 0
        self._refused = 0
        # And these the thread's:
        self._bytes_done = 0
        self._lost = 0
        self._path = ""
        self._descriptor: int | None = None
        self._failing = False

    @property
    def dropped(self) -> int:
        return self._refused + self._lost

    def open(self, path: str) -> None:
        """Later lines go to the file that has this path now. An empty one closes the file."""
        if path and not self._thread:
            self._thread = threading.Thread(target=self._work, name="access log", daemon=True)
            self._thread.start()
        if self._thread:
            self._jobs.put(path)

    def write(self, lines: list[bytes]) -> None:
        if self._bytes_given - self._bytes_done > _MOST_WAITING:
            self._refused += len(lines)
        else:
            self._bytes_given += sum(map(len, lines))
            self._jobs.put(lines)

    def close(self) -> None:
        """Wait a moment for the lines that are left."""
        if self._thread:
            self._jobs.put(None)
            self._thread.join(_TIME_TO_FINISH)

    # The thread

    def _work(self) -> None:
        while (job := self._jobs.get()) is not None:
            if isinstance(job, str):
                self._reopen(job)
            else:
                self._append(job)
                self._bytes_done += sum(map(len, job))
        self._reopen("")

    def _reopen(self, path: str) -> None:
        old, self._descriptor = self._descriptor, None
        self._failing = self._failing and path == self._path
        self._path = path
        if path:
            self._append([])  # which opens it
        if old is not None:  # only now, or a FIFO's reader would see its end
            with contextlib.suppress(OSError):
                os.close(old)

    def _append(self, lines: list[bytes]) -> None:
        left = len(lines)
        try:
            if self._descriptor is None:
                self._descriptor = os.open(self._path, _FLAGS, 0o640)
            is_file = stat.S_ISREG(os.fstat(self._descriptor).st_mode)
            for piece in _joined(lines, _MOST_WAITING if is_file else select.PIPE_BUF):
                if is_file:
                    written = _append_to_file(self._descriptor, piece)
                else:  # a reader that has stopped isn't waited for again
                    written = _send(self._descriptor, piece, 0 if self._failing else _PIPE_WAIT)
                left -= piece.count(b"\n", 0, written)
                if written < len(piece):
                    raise OSError(0, "it has no room")
            self._failing = False
        except OSError as error:
            self._lost += left
            if not self._failing:
                log.error("access_log: dropping lines for %s: %s", self._path, error.strerror)
            self._failing = True


def _joined(lines: list[bytes], most: int) -> Iterator[bytes]:
    """The lines, in pieces of up to `most` bytes."""
    start = size = 0
    for index, line in enumerate(lines):
        if size and size + len(line) > most:
            yield b"".join(lines[start:index])
            start, size = index, 0
        size += len(line)
    if size:
        yield b"".join(lines[start:])


def _append_to_file(descriptor: int, piece: bytes) -> int:
    written = os.write(descriptor, piece)
    # A disk that fills up may take half a line, which would spoil the next one too.
    if fragment := written - piece.rfind(b"\n", 0, written) - 1:
        end = os.lseek(descriptor, 0, os.SEEK_CUR)
        if os.fstat(descriptor).st_size == end:
            os.ftruncate(descriptor, end - fragment)
    return written


def _send(descriptor: int, piece: bytes, milliseconds: int) -> int:
    """Write to a pipe or a terminal, for as long as its reader goes on reading."""
    poll, written = select.poll(), 0
    poll.register(descriptor, select.POLLOUT)
    while written < len(piece) and poll.poll(milliseconds):
        with contextlib.suppress(BlockingIOError):  # another process has taken the room
            written += os.write(descriptor, piece[written:])
    return written
