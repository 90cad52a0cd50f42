"""The file that held bodies spill to, and the room in it.

All share one file, so that holding pages costs no descriptors. It has no name: only this process
can open it, and it is gone when the process is. Room is handed out in blocks. Small bodies share
one, and the disk behind a free block is given back.
"""

import contextlib
import heapq
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import IO

from mhs.errors import TransferError
from mhs.net.loop import Loop, Timer

BLOCK = 64 * 1024

_TIDY_EVERY = 0.5  # seconds
_RUN = 64  # blocks
_PUNCH_HOLE = 3  # FALLOC_FL_PUNCH_HOLE and FALLOC_FL_KEEP_SIZE


class SpillFile:
    def __init__(self, loop: Loop, folder: str, max_disk: int) -> None:
        self.max_disk = max_disk
        self._loop = loop
        self._folder = folder or None
        self._file: IO[bytes] | None = None
        self._blocks = 0  # ever handed out
        self._users: dict[int, int] = {}  # for each block in use, how many pieces it has
        # Free blocks, as heaps: the lowest is used first, which keeps the file short.
        self._written: list[int] = []  # those that still take disk
        self._empty: list[int] = []
        self._fewest_written = 0  # since the last tidying
        self._being_emptied: list[int] = []
        self._worker: threading.Thread | None = None
        self._shared_block = -1  # the one that small pieces go to
        self._shared_room = 0
        self._timer: Timer | None = None

    @property
    def size(self) -> int:
        return len(self._users) * BLOCK

    def allocate(self, size: int) -> int:
        """The position of room for `size` bytes, which is at most a block."""
        if size > BLOCK // 2:
            return self._take_block() * BLOCK
        if size > self._shared_room:
            self._shared_block, self._shared_room = self._take_block(), BLOCK
        else:
            self._users[self._shared_block] += 1
        self._shared_room -= size
        return self._shared_block * BLOCK + BLOCK - self._shared_room - size

    def _take_block(self) -> int:
        if self.max_disk and self.size + BLOCK > self.max_disk:
            raise TransferError("storage", "held pages have filled max_memory and max_disk")
        if heaps := [heap for heap in (self._written, self._empty) if heap]:
            block = heapq.heappop(min(heaps, key=lambda heap: heap[0]))
        else:
            block, self._blocks = self._blocks, self._blocks + 1
        self._users[block] = 1
        self._fewest_written = min(self._fewest_written, len(self._written))
        return block

    def free(self, position: int) -> None:
        block = position // BLOCK
        users = self._users.pop(block, 0)  # none once the file is closed
        if users > 1:
            self._users[block] = users - 1
        elif users:
            if block == self._shared_block:
                self._shared_block, self._shared_room = -1, 0
            heapq.heappush(self._written, block)
            self._timer = self._timer or self._loop.call_later(_TIDY_EVERY, self._tidy)

    def write(self, position: int, data: memoryview) -> None:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
            while data:
                count = os.pwrite(self._file.fileno(), data, position)
                position, data = position + count, data[count:]
        except OSError as error:
            raise TransferError("storage", f"can't spill to disk: {error.strerror}") from None

    def read(self, position: int, length: int) -> bytes:
        return os.pread(self._file.fileno(), length, position) if self._file else b""

    def _tidy(self) -> None:
        """Give back the disk of blocks that have stayed free since the last time."""
        if not (self._worker and self._worker.is_alive()):
            for block in self._being_emptied:
                heapq.heappush(self._empty, block)
            self._written.sort()
            needed = len(self._written) - self._fewest_written
            self._written, self._being_emptied = self._written[:needed], self._written[needed:]
            self._fewest_written = needed
            if not self._users:
                self.close()
            elif self._being_emptied and self._file:
                self._in_background(partial(_punch_holes, self._file, self._being_emptied))
        unfinished = self._written or self._being_emptied
        self._timer = self._loop.call_later(_TIDY_EVERY, self._tidy) if unfinished else None

    def _in_background(self, work: Callable[[], None]) -> None:
        """Freeing disk can wait for seconds, while the kernel writes other data out."""
        self._worker = threading.Thread(target=work, name="mhs-spill", daemon=True)
        with contextlib.suppress(RuntimeError):  # the system allows no more threads
            self._worker.start()

    def close(self) -> None:
        if self._file:
            self._in_background(partial(_close_after, self._worker, self._file))
        self._file = None
        self._blocks = self._shared_room = self._fewest_written = 0
        self._users, self._written, self._being_emptied, self._empty = {}, [], [], []


def _close_after(worker: threading.Thread | None, file: IO[bytes]) -> None:
    if worker and worker.is_alive():
        worker.join()
    file.close()


def _punch_holes(file: IO[bytes], blocks: list[int]) -> None:
    """Elsewhere than on Linux, the disk comes back when no block is in use."""
    if sys.platform == "linux":
        import ctypes

        fallocate = ctypes.CDLL(None).fallocate
        fallocate.argtypes = ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64
        # In short runs, since the file can't be written to during a call.
        for _, run in groupby(enumerate(blocks), lambda item: (item[1] - item[0], item[0] // _RUN)):
            numbers = [block for _, block in run]
            fallocate(file.fileno(), _PUNCH_HOLE, numbers[0] * BLOCK, len(numbers) * BLOCK)
