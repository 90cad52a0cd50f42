"""Entries by name, for a caller that mustn't block.

A name is a URL's hash, a slash, and a hash of the request's private part. That file holds the first
variant to be stored, and so tells which headers the others vary by. Each of those has the same name
with its variant's hash added. So the usual page takes one look, even if it has a Vary header.
"""

import errno
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

from cachetools import FIFOCache

from mhs.cache import stamps
from mhs.cache.bodies import BodyFile
from mhs.cache.entry import LARGEST_FILE, Entry, decode
from mhs.cache.evictor import Evictor
from mhs.cache.folder import Folder, hash_of_url, keyed_hash, remove_file, remove_url_folder
from mhs.cache.handover import Handover
from mhs.cache.query import Query
from mhs.cache.writer import PendingBody, Writer

_MOST_REMEMBERED = 16 * 1024 * 1024  # bytes
_ENTRY_OVERHEAD = 1024
_MOST_READ_ONCE = 8192
_LONGEST_URL_REMEMBERED = 512
_MOST_DAMAGED = 1024
_FOR_READING = os.O_RDONLY | os.O_NONBLOCK
_LONGEST_WAIT = 5.0  # for the threads, in seconds


@dataclass(slots=True)
class _Remembered:
    """A decoded entry, which holds for as long as its file is the same."""

    path: str
    inode: int
    changed_ns: int
    size: int
    entry: Entry
    slot: int = 0
    stamp: bytes = b""  # that its slot had before the file was last looked at
    trusted_until: float = 0


@dataclass
class _Change:
    """What this process sees under a name until the writer has put it on disk."""

    entry: Entry | None
    asked_at: float = 0
    cancelled: bool = False
    done: threading.Event | None = None  # for readers of a body that has its own file


def _name(key: bytes, url: str, partition: bytes) -> str:
    url_hash = hash_of_url(key, url)
    return f"{url_hash}/{keyed_hash(key, url_hash.encode() + partition)}"


_remembered_name = lru_cache(maxsize=8192)(_name)


class EntryStore:
    def __init__(self, path: str, max_size: int) -> None:
        self.largest_body = max_size // 4
        self._folder = Folder(path)
        self._folder.prepare()
        self._stamps = stamps.StampReader(self._folder.root)
        self._stamps.follow_file()
        self._evictor = Evictor(self._folder, max_size)
        self._writer = Writer(self._folder, self._evictor)
        self._changes: dict[str, _Change] = {}
        self._lock = threading.Lock()  # for writing to _changes and _damaged; never held in I/O
        self._remembered: FIFOCache[str, _Remembered] = FIFOCache(
            _MOST_REMEMBERED, lambda known: min(known.size, _MOST_REMEMBERED)
        )
        # To remember an entry costs as much as to read it, so that waits for its second use.
        self._read_once: set[str] = set()
        self._damaged: dict[str, None] = {}  # bodies, by id

    def name_of(self, url: str, query: Query) -> str:
        name = _remembered_name if len(url) <= _LONGEST_URL_REMEMBERED else _name
        return name(self._folder.key, url, query.partition)

    def variant_of(self, name: str, query: Query, vary: bytes) -> str:
        return keyed_hash(self._folder.key, name.encode() + query.variant(vary)) if vary else ""

    def find(self, name: str, query: Query) -> tuple[str, Entry | None, str]:
        """The name of the request's entry, that entry if there is one, and its variant."""
        entry, variant = self._read(name), ""
        if entry and entry.vary:
            variant = self.variant_of(name, query, entry.vary)
            if variant != entry.variant:
                name = f"{name}-{variant}"
                entry = self._read(name)
        if entry and entry.body_id in self._damaged:
            entry = None
        return name, entry, variant

    def judge(self, handed: Handover, name: str, query: Query) -> tuple[str, Entry | None, str]:
        """Like `find`, for an entry that may not have been written yet."""
        variant = self.variant_of(name, query, handed.entry.vary)
        is_outdated = self._folder.was_invalidated(name.partition("/")[0], handed.entry.asked)
        if is_outdated or variant != handed.entry.variant or handed.entry.body_id in self._damaged:
            name, entry, stored_variant = self.find(name, query)
            return name, entry, stored_variant or variant
        return handed.name, handed.entry, variant

    def is_writing(self, name: str) -> bool:
        return name in self._changes

    def place_for(self, name: str, entry: Entry) -> str:
        """The name under which `find` will look for `entry`."""
        first = self._read(name) if entry.vary else None
        if first and first.vary == entry.vary and first.variant != entry.variant:
            return f"{name}-{entry.variant}"
        return name

    def add_block(self, upload: PendingBody, block: bytes) -> bool:
        upload.blocks.append(block)
        job = partial(self._writer.write_blocks, upload)
        return not upload.failed and self._writer.submit(job, len(block))

    def discard(self, upload: PendingBody) -> None:
        upload.failed = True
        self._writer.submit(partial(self._writer.discard, upload))

    def put(
        self,
        name: str,
        entry: Entry,
        upload: PendingBody | None,
        asked_at: float,
        on_done: Callable[[bool], None],
    ) -> None:
        """`on_done` is told, in any thread, whether other processes can now find the entry."""
        change = _Change(entry, asked_at, done=threading.Event() if entry.body_id else None)

        def commit() -> None:
            stored = False
            try:
                if self._is_superseded(name, change):
                    if upload:
                        self._writer.discard(upload)
                    return
                old = self._read_file(name)
                self._writer.commit(name, entry, upload, partial(self._is_outdated, name, change))
                stored = True
                if old and old.entry.body_id not in ("", entry.body_id):
                    self._writer.remove_body(name, old.entry.body_id)
            finally:
                self._end(name, change)
                on_done(stored)

        if not self._begin(name, change, commit, len(entry.head) + len(entry.body)):
            if upload:
                self.discard(upload)
            on_done(False)

    def remove(self, name: str) -> None:
        change = _Change(None)

        def delete() -> None:
            try:
                if not self._is_superseded(name, change):
                    self._delete(name, None)
            finally:
                self._end(name, change)

        self._begin(name, change, delete, 0)

    def invalidate(self, url: str) -> None:
        """Every process misses at once, whatever its request's private part or variant."""
        url_hash = hash_of_url(self._folder.key, url)
        with self._lock:
            for name, change in self._changes.items():
                change.cancelled |= name.startswith(url_hash)
        try:
            gone = self._folder.invalidate(url_hash)
        except OSError:
            return  # nothing can be done with a folder that takes no change
        if gone:
            self._writer.submit(partial(remove_url_folder, gone))

    def body(self, name: str, entry: Entry, part: bytes | range) -> bytes | BodyFile:
        """What `answers.answer` has chosen, ready to be read."""
        if isinstance(part, bytes):
            return part
        body_id = entry.body_id
        on_damage = partial(self._forget_body, name, body_id)
        return BodyFile(body_id, part, partial(self._open, name, body_id), self._close, on_damage)

    def close(self) -> None:
        deadline = time.monotonic() + _LONGEST_WAIT
        self._stamps.close()
        self._writer.close(_LONGEST_WAIT)
        self._evictor.close(max(0, deadline - time.monotonic()))

    def _read(self, name: str) -> Entry | None:
        if change := self._changes.get(name):
            return None if self._is_outdated(name, change) else change.entry
        if name not in self._read_once and name not in self._remembered:
            return self._read_for_one_use(name)
        known = self._remembered.get(name)
        if not (
            known
            and time.monotonic() < known.trusted_until
            and self._stamps.read(known.slot) == known.stamp
        ):
            known = self._look_at_file(name, known)
            if not known:
                return None
        self._evictor.note_use(known.path)
        return known.entry

    def _read_for_one_use(self, name: str) -> Entry | None:
        path = f"{self._folder.entries}/{name}"
        try:
            descriptor = os.open(path, _FOR_READING)
            try:
                data = os.read(descriptor, LARGEST_FILE)
            finally:
                os.close(descriptor)
        except OSError:
            return None
        if len(self._read_once) >= _MOST_READ_ONCE:
            self._read_once.clear()
        self._read_once.add(name)
        self._evictor.note_use(path)
        return decode(data, name)

    def _look_at_file(self, name: str, known: _Remembered | None) -> _Remembered | None:
        if not known:  # it gets a stamp at its next use
            return self._load(name)
        self._stamps.follow_file()
        slot = stamps.slot_of(name)
        stamp, known.trusted_until = self._stamps.read(slot), 0
        try:
            found = os.stat(known.path)
        except OSError:
            return None
        if found.st_mtime_ns != known.changed_ns or found.st_ino != known.inode:
            return self._load(name)
        if stamp:
            known.slot, known.stamp = slot, stamp
            known.trusted_until = time.monotonic() + stamps.TRUSTED_FOR
        return known

    def _read_file(self, name: str) -> _Remembered | None:
        path = f"{self._folder.entries}/{name}"
        try:
            descriptor = os.open(path, _FOR_READING)
            try:
                found = os.fstat(descriptor)
                data = os.read(descriptor, min(found.st_size, LARGEST_FILE))
            finally:
                os.close(descriptor)
        except OSError:
            return None
        entry = decode(data, name)
        size = len(data) + _ENTRY_OVERHEAD
        return _Remembered(path, found.st_ino, found.st_mtime_ns, size, entry) if entry else None

    def _load(self, name: str) -> _Remembered | None:
        new = self._read_file(name)
        if new:
            self._remembered[name] = new
        else:
            self._remembered.pop(name, None)
        return new

    def _begin(self, name: str, change: _Change, job: Callable[[], None], size: int) -> bool:
        with self._lock:
            accepted = self._writer.submit(job, size)
            if accepted:
                self._changes[name] = change
        return accepted

    def _end(self, name: str, change: _Change) -> None:
        stamps.stamp(self._folder.root, name)
        with self._lock:
            if self._changes.get(name) is change:
                del self._changes[name]
        if change.done:
            change.done.set()

    def _is_superseded(self, name: str, change: _Change) -> bool:
        """Whether a later change makes this one needless."""
        with self._lock:
            latest = self._changes.get(name)
        if latest is change:
            return False
        body_id = change.entry.body_id if change.entry else ""
        return not (body_id and latest and latest.entry and latest.entry.body_id == body_id)

    def _is_outdated(self, name: str, change: _Change) -> bool:
        url_hash = name.partition("/")[0]
        return change.cancelled or self._folder.was_invalidated(url_hash, change.asked_at)

    def _delete(self, name: str, only_with_body: str | None) -> None:
        old = self._read_file(name)
        body_id = old.entry.body_id if old else ""
        if only_with_body in (None, body_id):
            remove_file(f"{self._folder.entries}/{name}")
            self._writer.remove_body(name, body_id)

    def _open(self, name: str, body_id: str) -> int:
        change = self._changes.get(name)
        if change and change.done and not change.done.wait(_LONGEST_WAIT):
            raise OSError(errno.ETIMEDOUT, "the body is still being written")
        return os.open(f"{self._folder.entries}/{name}.{body_id}.body", _FOR_READING)

    def _close(self, descriptor: int) -> None:
        # Closing a file that has been deleted frees its blocks, which takes long for a large one.
        if os.fstat(descriptor).st_nlink or not self._writer.submit(partial(os.close, descriptor)):
            os.close(descriptor)

    def _forget_body(self, name: str, body_id: str) -> None:
        with self._lock:
            self._damaged[body_id] = None
            if len(self._damaged) > _MOST_DAMAGED:
                del self._damaged[next(iter(self._damaged))]
        self._writer.submit(partial(self._delete, name, body_id))
