"""The file that held bodies spill to, and the room in it.

All share one file, so that holding pages costs no descriptors. It has no name: only this process
can open it, and it is gone when the process is. Room is handed out in blocks. Small bodies share
one, and the disk behind a free block is given back.
"""

import contextlib
import heapq
import mmap
import os
import tempfile
from time import monotonic
from typing import IO

from mhs.errors import TransferError
from mhs.net.loop import Loop, Timer

BLOCK = 64 * 1024

_RETURN_DISK_AFTER = 0.2  # seconds in which a free block may well be used again
_BLOCKS_AT_A_TIME = 64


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
            self._timer = self._timer or self._loop.call_later(_RETURN_DISK_AFTER, self._tidy)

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
        """A slice at a time, since freeing gigabytes takes the kernel long, also in a close."""
        written, deadline = self._written, self._loop.deadline()
        while written and monotonic() < deadline:
            first, count = heapq.heappop(written), 1
            while written and written[0] == first + count and count < _BLOCKS_AT_A_TIME:
                heapq.heappop(written)
                count += 1
            self._punch_hole(first * BLOCK, count * BLOCK)
            for block in range(first, first + count):
                heapq.heappush(self._empty, block)
        self._timer = self._loop.call_later(0, self._tidy) if written else None
        if not (written or self._users):
            self.close()

    def _punch_hole(self, position: int, length: int) -> None:
        # Where the system can't, the disk comes back when no block is in use.
        if self._file and hasattr(mmap, "MADV_REMOVE"):
            with contextlib.suppress(OSError, ValueError):
                length = min(length, os.fstat(self._file.fileno()).st_size - position)
                with mmap.mmap(self._file.fileno(), max(1, length), offset=position) as blocks:
                    blocks.madvise(mmap.MADV_REMOVE)

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None
        self._blocks = self._shared_room = 0
        self._users, self._written, self._empty = {}, [], []
