"""Bodies that are held for a client: in memory while there is room, otherwise on disk.

All spilled bodies share one file, in blocks, so that holding pages costs no descriptors. The file
has no name: only this process can open it, and it is gone when the process is.
"""

import os
import tempfile
from collections.abc import Iterator
from typing import IO

from mhs.config import Config
from mhs.errors import TransferError
from mhs.result import Result

_BLOCK = 64 * 1024
_LARGEST_IN_MEMORY = 4 << 20


class Store:
    def __init__(self, config: Config) -> None:
        self.in_memory = 0
        self.max_memory = config.limits.max_memory
        self._max_disk = config.limits.max_disk
        self._folder = config.engine.spill_dir or None
        self._file: IO[bytes] | None = None
        self._blocks = 0
        self._free: list[int] = []

    @property
    def on_disk(self) -> int:
        return (self._blocks - len(self._free)) * _BLOCK

    def fileno(self) -> int:
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        return self._file.fileno()

    def take_block(self) -> int:
        if self._free:
            return self._free.pop()
        if self._max_disk and self.on_disk + _BLOCK > self._max_disk:
            raise TransferError("storage", "held pages have filled max_memory and max_disk")
        self._blocks += 1
        return self._blocks - 1

    def free_blocks(self, blocks: list[int]) -> None:
        self._free.extend(reversed(blocks))
        if len(self._free) == self._blocks:
            self.close()

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None
        self._blocks = 0
        self._free = []


class Body:
    """A held body. Iterate over it for its chunks. Its space is freed when it is dropped."""

    __slots__ = ("_blocks", "_chunks", "_size", "_store")

    def __init__(self, store: Store) -> None:
        self._store = store
        self._chunks: list[bytes] = []
        self._blocks: list[int] = []
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[bytes]:
        yield from self._chunks
        for index, block in enumerate(self._blocks):
            length = min(_BLOCK, self._size - index * _BLOCK)
            yield os.pread(self._store.fileno(), length, block * _BLOCK)

    def __bytes__(self) -> bytes:
        return b"".join(self)

    def __del__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        if self._blocks:
            self._store.free_blocks(self._blocks)
        else:
            self._store.in_memory -= self._size
        self._chunks, self._blocks, self._size = [], [], 0

    def begin(self, head: Result) -> None:
        self._clear()

    def write(self, data: bytes) -> None:
        store = self._store
        if not data:
            return
        if not self._blocks:
            fits = store.in_memory + len(data) <= store.max_memory
            if fits and self._size + len(data) <= _LARGEST_IN_MEMORY:
                self._chunks.append(data)
                self._size += len(data)
                store.in_memory += len(data)
                return
            data = b"".join((*self._chunks, data))
            self._clear()
        try:
            self._spill(memoryview(data))
        except OSError as error:
            raise TransferError("storage", f"can't spill to disk: {error.strerror}") from None

    def _spill(self, data: memoryview) -> None:
        while data:
            if self._size == len(self._blocks) * _BLOCK:
                self._blocks.append(self._store.take_block())
            offset = self._size % _BLOCK
            position = self._blocks[-1] * _BLOCK + offset
            written = os.pwrite(self._store.fileno(), data[: _BLOCK - offset], position)
            self._size += written
            data = data[written:]
