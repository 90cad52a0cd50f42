"""Small helpers for working with files."""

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


def write_all(write: Callable[[memoryview], int | None], data: bytes) -> None:
    """Call `write` until it has taken everything. An unbuffered file may take only a part."""
    rest = memoryview(data)
    while rest:
        count = write(rest)
        rest = rest[len(rest) if count is None else count :]
