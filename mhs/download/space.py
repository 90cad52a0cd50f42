"""Whether a file fits on the disk, beside the others that are being written."""

import os
from typing import Protocol

from mhs.text import size_text

_KEPT_FREE = 1 << 20  # bytes, for the manifest and for small files


class Growing(Protocol):
    @property
    def missing(self) -> int:
        """The bytes that it has yet to write, as far as that is known."""


class DiskSpace:
    """The free space of one file system. Files get it in the order in which they first ask."""

    def __init__(self) -> None:
        self._files: dict[Growing, None] = {}

    def claim(self, file: Growing, path: str) -> None:
        """Raise OSError unless the rest of `file` fits. Ask again from time to time, because
        other processes write to the same disk."""
        needed = file.missing
        if needed <= _KEPT_FREE:
            return
        self._files[file] = None
        files = list(self._files)
        promised = sum(earlier.missing for earlier in files[: files.index(file)])
        disk = os.statvfs(path)
        free = max(0, disk.f_bavail * disk.f_frsize - promised - _KEPT_FREE)
        if needed > free and disk.f_blocks:  # some network file systems report no size at all
            others = " beside the other downloads" if promised else ""
            room = f"the disk has room for {size_text(free)}{others}"
            # Without an errno, since ENOSPC would stand for a full disk and end a whole run.
            raise OSError(f"it needs {size_text(needed)}, and {room}")

    def release(self, file: Growing) -> None:
        self._files.pop(file, None)
