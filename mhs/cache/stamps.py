"""Telling other processes that a URL's entries have changed.

A process remembers entries, and to check one by its path takes longer than all the rest of a hit.
So whoever changes an entry then writes a random stamp into the URL's slot of one small file, which
the others keep open. While the stamp is the same, they needn't look at the entry's own file.
"""

import os
import time
from contextlib import suppress

# What a stamp vouches for is checked this often anyway, as a writer may be killed before it stamps.
TRUSTED_FOR = 1.0  # seconds

_SLOTS, _SIZE = 512, 8


def slot_of(name: str) -> int:
    """`name` starts with a URL's hash."""
    return int(name[:4], 16) % _SLOTS * _SIZE


def stamp(root: str, name: str | None = None, create: bool = False) -> None:
    """Say that the entries of one URL have changed, or else those of all."""
    data, offset = (os.urandom(_SIZE), slot_of(name)) if name else (os.urandom(_SLOTS * _SIZE), 0)
    with suppress(OSError):
        descriptor = os.open(f"{root}/stamps", os.O_WRONLY | create * os.O_CREAT, 0o600)
        try:
            os.pwrite(descriptor, data, offset)
        finally:
            os.close(descriptor)


class StampReader:
    def __init__(self, root: str) -> None:
        self._path = f"{root}/stamps"
        self._descriptor: int | None = None
        self._reopen_at = 0.0

    def read(self, slot: int) -> bytes:
        """Empty if there is no stamp, which vouches for nothing."""
        try:
            return b"" if self._descriptor is None else os.pread(self._descriptor, _SIZE, slot)
        except OSError:
            return b""

    def follow_file(self) -> None:
        """Open it again now and then, since it may have been deleted and made anew."""
        if time.monotonic() > self._reopen_at:
            self.close()
            self._reopen_at = time.monotonic() + TRUSTED_FOR
            with suppress(OSError):
                self._descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)

    def close(self) -> None:
        descriptor, self._descriptor, self._reopen_at = self._descriptor, None, float("inf")
        if descriptor is not None:
            os.close(descriptor)
