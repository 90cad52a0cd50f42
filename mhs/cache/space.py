"""Measuring the cache, and deleting from it.

All processes keep one tally, without a lock: after it writes, each appends a byte to the file
`tally` for every 4 KiB that it took. Nothing is ever subtracted. When the tally nears the limit, a
sweep measures the folder, deletes what was used longest ago, and starts a new tally.
"""

import heapq
import os
import stat
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from mhs.cache.folder import OWN_FILE, URL_FOLDER, Folder, hash_of_url, remove_file, write_file
from mhs.cache.stamps import stamp
from mhs.files import listing, new_token

UNIT = 4096  # what a file system gives to a folder, or to the smallest file

_TALLY_HEAD = struct.Struct("<dQ")  # when the last sweep was, and the units that it left
_OWN_UNITS = 5  # for the top folders, the key, the marks and the stamps
_SWEEP_EVERY = 3600.0
_LEFT_OVER_AFTER = 600.0  # seconds without a write
_MOST_CANDIDATES = 20_000  # sorting them holds up the process's other threads


class EvictionUnit(NamedTuple):
    """What is deleted together: an entry with its body, or a file that is no entry."""

    used: float
    size: int  # on disk
    folder: str
    names: tuple[str, ...]
    is_entry: bool


class CacheUsage(NamedTuple):
    entries: int
    size: int


def on_disk(size: int) -> int:
    return -(-size // UNIT) * UNIT


class SizeFile:
    def __init__(self, folder: Folder) -> None:
        self.path = f"{folder.root}/tally"

    def total(self) -> int:
        try:
            return max(0, os.stat(self.path).st_size - _TALLY_HEAD.size) * UNIT
        except FileNotFoundError:
            return 0

    def add(self, size: int) -> None:
        write_file(self.path, bytes(size // UNIT), os.O_CREAT | os.O_APPEND)

    def is_doubtful(self) -> bool:
        """Whether it is missing, damaged or old."""
        try:
            with open(self.path, "rb", buffering=0) as file:
                swept, units = _TALLY_HEAD.unpack(file.read(_TALLY_HEAD.size))
        except (FileNotFoundError, struct.error):
            return True
        return not (0 <= time.time() - swept < _SWEEP_EVERY and units * UNIT <= self.total())

    def recount(self, measure: Callable[[], int]) -> None:
        """Start anew from what `measure` finds, and what others add while it runs."""
        temporary = f"{os.path.dirname(self.path)}/{new_token()}.part"
        old = os.open(self.path, os.O_RDONLY | os.O_CREAT, 0o600)
        try:
            before = os.fstat(old).st_size
            units = measure() // UNIT
            during = os.fstat(old).st_size
            added = bytes(units + max(0, during - before))
            write_file(temporary, _TALLY_HEAD.pack(time.time(), units) + added)
            if os.fstat(old).st_nlink:  # or else another sweep has just done this
                os.replace(temporary, self.path)
                self.add(max(0, os.fstat(old).st_size - during) * UNIT)
        finally:
            os.close(old)
            remove_file(temporary)


def items(folder: Folder) -> Iterator[EvictionUnit]:
    """All that the cache has written, but for its key and its counts."""
    yield from _items_in(folder.root, in_reach=False)
    with suppress(FileNotFoundError), os.scandir(folder.entries) as children:
        for child in children:
            match = URL_FOLDER(child.name)
            if match and child.is_dir(follow_symlinks=False):
                found = _items_in(child.path, in_reach=not match["invalidated"])
                found = found or [EvictionUnit(_changed(child.path), 0, child.path, (), False)]
                # The folder goes with the last of them.
                *older, newest = sorted(found)
                for item in (*older, newest._replace(size=newest.size + UNIT)):
                    yield item._replace(used=0) if match["invalidated"] else item


def usage(folder: Folder) -> CacheUsage:
    entries = size = 0
    for item in items(folder):
        entries += item.is_entry
        size += item.size
    return CacheUsage(entries, size)


def shrink(folder: Folder, limit: float, target: float, stopped: Callable[[], bool]) -> int:
    """Delete left-overs and, if over `limit`, the oldest down to `target`. Returns the new size.

    It asks `stopped` at each step, and raises InterruptedError if it hasn't measured all by then.
    """
    size = 0

    def candidates() -> Iterator[EvictionUnit]:
        nonlocal size
        for item in items(folder):
            if stopped():
                raise InterruptedError
            if not item.is_entry and time.time() - item.used > _LEFT_OVER_AFTER:
                _delete(item)
            else:
                size += item.size
                yield item

    while True:
        size = _overhead(folder)
        oldest = heapq.nsmallest(_MOST_CANDIDATES, candidates())
        if size <= limit:
            return size
        for item in oldest:
            if size <= target or stopped():
                return size
            _delete(item)
            size -= item.size
        if len(oldest) < _MOST_CANDIDATES:
            return size
        limit = target


def clear(folder: Folder) -> CacheUsage:
    """Delete every entry, and return how much that was. The key stays, as others are using it."""
    entries = size = 0
    for item in items(folder):
        if item.folder != folder.root:  # where a process that starts may be writing the key
            _delete(item)
            entries += item.is_entry
            size += item.size
    remove_file(SizeFile(folder).path)
    stamp(folder.root)
    return CacheUsage(entries, size)


def clear_url(folder: Folder, url: str) -> CacheUsage:
    url_hash = hash_of_url(folder.key, url)
    gone = folder.invalidate(url_hash)
    found = _items_in(gone, in_reach=True) if gone else []
    for item in found:
        _delete(item)
    size = sum(item.size for item in found)
    return CacheUsage(sum(item.is_entry for item in found), size + UNIT if found else 0)


def _items_in(path: str, in_reach: bool) -> list[EvictionUnit]:
    groups: dict[str, EvictionUnit] = {}
    for match in map(OWN_FILE, listing(path)):
        if not match:
            continue
        try:
            found = os.lstat(f"{path}/{match[0]}")
        except FileNotFoundError:
            continue
        if stat.S_ISDIR(found.st_mode):
            continue
        key = match["entry"] or match[0]
        group = groups.get(key) or EvictionUnit(0, 0, path, (), False)
        is_entry = match[0] == match["entry"]
        # A body's time of access says nothing that its entry's doesn't.
        used = max(found.st_atime, found.st_mtime) if is_entry else found.st_mtime
        groups[key] = EvictionUnit(
            used=max(group.used, used),
            size=group.size + on_disk(found.st_size),
            folder=path,
            names=(*group.names, match[0]),
            is_entry=group.is_entry or (is_entry and in_reach),
        )
    return list(groups.values())


def _changed(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except FileNotFoundError:
        return 0


def _overhead(folder: Folder) -> int:
    size = _OWN_UNITS * UNIT
    for path in (folder.entries, SizeFile(folder).path):
        with suppress(FileNotFoundError):
            size += on_disk(os.stat(path).st_size)
    return size


def _delete(item: EvictionUnit) -> None:
    for name in sorted(item.names):  # an entry before its body
        remove_file(f"{item.folder}/{name}")
    if URL_FOLDER(os.path.basename(item.folder)):
        with suppress(OSError):  # it holds more
            os.rmdir(item.folder)
