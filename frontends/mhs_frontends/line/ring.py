"""Shared memory, through which large bodies reach a client on this machine. See docs/stream.md.

It spares the kernel's work on a socket's buffers, which costs more than the copying does.
The frames still go through the socket, so they keep their order. So does a body for which the ring
has no room, which is how a client that doesn't read gets its back-pressure.
"""

import fcntl
import mmap
import os
import secrets
import weakref
from collections.abc import Callable

from mhs import frames

_SIZE = 8 << 20  # room for what a client reads while the next batch is fetched
_MOST_RINGS = 8  # in an instance

_rings: "weakref.WeakSet[Ring]" = weakref.WeakSet()


class Ring:
    """One client's. Positions count all bytes so far, and wrap around the memory's end."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self._has_offered = False
        self._descriptor: int | None = None  # until the client has answered
        self._memory: mmap.mmap | None = None
        self._written = self._taken = 0

    def share(self, id: bytes, body: bytes) -> bool:
        """Whether the body has gone into the ring, in place of the next frame's own."""
        memory, size = self._memory, len(body)
        if memory is None:
            if not self._has_offered and len(_rings) < _MOST_RINGS:
                self._offer()
            return False
        start = self._written
        is_empty = self._taken == start  # then start over, where the CPU's cache is still warm
        if is_empty or start % _SIZE + size > _SIZE:
            start += -start % _SIZE
        if size > _SIZE or (not is_empty and start + size - self._taken > _SIZE):
            return False
        if is_empty:
            self._taken = start
        memory[start % _SIZE : start % _SIZE + size] = body
        self._written = start + size
        self._write(frames.shared(id, start, size))
        return True

    def _offer(self) -> None:
        self._has_offered = True
        name = f"mhs-{secrets.token_hex(16)}"
        try:
            self._descriptor = os.memfd_create(name, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
            os.ftruncate(self._descriptor, _SIZE)
            # Or a client could cut it short, and the next write here would end the process.
            fcntl.fcntl(self._descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        except (AttributeError, OSError):  # it isn't Linux, or is short of descriptors
            self.close()
        else:
            _rings.add(self)
            self._write(frames.memory(os.getpid(), self._descriptor, name))

    def note_taken(self, position: int) -> None:
        """The client has read all before `position`. Its first such line accepts the offer."""
        self._taken = max(self._taken, min(position, self._written))
        if self._descriptor is not None:
            try:
                self._memory = mmap.mmap(self._descriptor, _SIZE)
            except OSError:
                _rings.discard(self)
            os.close(self._descriptor)
            self._descriptor = None

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        if self._memory is not None:
            self._memory.close()
        self._descriptor = self._memory = None
        _rings.discard(self)
