"""A large body's file: blocks, each after its own checksum, so that a range is checked alone."""

import errno
import os
import threading
from collections.abc import Callable

from zlib_ng.zlib_ng import crc32  # several times as fast as Python's own

BLOCK = 64 * 1024
_CHECKSUM_SIZE = 4


def with_checksum(block: bytes, body_id: str, index: int) -> bytes:
    return _checksum(block, body_id, index) + block


def _checksum(block: bytes, body_id: str, index: int) -> bytes:
    """It also covers the block's place, so that no block can pass for another."""
    place = crc32(f"{body_id}:{index}".encode())
    return crc32(block, place).to_bytes(_CHECKSUM_SIZE, "little")


class BodyFile:
    """A stored body, or a part of one. It holds no descriptor until it is opened."""

    def __init__(
        self,
        body_id: str,
        part: range,
        open_file: Callable[[], int],
        close_file: Callable[[int], None],
        on_damage: Callable[[], None],
    ) -> None:
        self.size = len(part)
        self._body_id, self._unread = body_id, part
        self._open_file, self._close_file, self._on_damage = open_file, close_file, on_damage
        self._descriptor: int | None = None
        self._block = b""  # the rest of the one being read
        self._closed = False
        self._lock = threading.Lock()  # `close` may come while another thread is in `open`

    def open(self) -> bool:
        """Check all that `read` will give. This blocks. False if it is gone or damaged."""
        descriptor = None
        try:
            descriptor = self._open_file()
            for index in range(self._unread[0] // BLOCK, self._unread[-1] // BLOCK + 1):
                if not self._closed:
                    self._read_block(descriptor, index)
            with self._lock:
                if not self._closed:
                    self._descriptor, descriptor = descriptor, None
                return not self._closed
        except OSError:
            self._on_damage()
            return False
        finally:
            if descriptor is not None:
                os.close(descriptor)

    def read(self, most: int) -> bytes:
        """Empty at the end. Raises OSError if the file was damaged after `open`."""
        if self._unread and not self._block:
            if self._descriptor is None:
                raise ValueError("the stored body is not open")
            index, offset = divmod(self._unread.start, BLOCK)
            try:
                self._block = self._read_block(self._descriptor, index)[offset:]
            except OSError:
                self._on_damage()
                raise
        data = self._block[: min(most, len(self._unread))]
        self._block, self._unread = self._block[len(data) :], self._unread[len(data) :]
        return data

    def close(self) -> None:
        with self._lock:
            descriptor, self._descriptor, self._closed = self._descriptor, None, True
        if descriptor is not None:
            self._close_file(descriptor)

    def _read_block(self, descriptor: int, index: int) -> bytes:
        length = _CHECKSUM_SIZE + BLOCK
        data = os.pread(descriptor, length, index * length)
        block = data[_CHECKSUM_SIZE:]
        if data[:_CHECKSUM_SIZE] != _checksum(block, self._body_id, index):
            raise OSError(errno.EIO, "the cache's copy of the body is damaged")
        return block
