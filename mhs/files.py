"""Small helpers for working with files."""

import errno
import os
from collections.abc import Callable


def new_token() -> str:
    """A random name, or part of one, that no other process will choose."""
    return os.urandom(6).hex()


def listing(folder: str) -> list[str]:
    """The names in a folder that may not exist."""
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []


def sync_path(path: str) -> None:
    """Wait until a file's bytes, or the names in a folder, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some can't sync a folder
            raise
    finally:
        os.close(descriptor)


def write_all(write: Callable[[memoryview], int | None], data: bytes) -> None:
    """Call `write` until it has taken everything. An unbuffered file may take only a part."""
    rest = memoryview(data)
    while rest:
        count = write(rest)
        rest = rest[len(rest) if count is None else count :]
