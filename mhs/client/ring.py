"""The client's end of the shared memory that an instance offers for large bodies."""

import mmap
import os


def open_ring(pid: int, descriptor: int, name: str) -> mmap.mmap | None:
    """None if the instance is on another machine, in another container, or another user's."""
    path = f"/proc/{pid}/fd/{descriptor}"
    try:
        # Elsewhere, these numbers could mean any file of any process.
        if os.readlink(path) != f"/memfd:{name} (deleted)" or not name.startswith("mhs-"):
            return None
        with open(path, "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError):
        return None
