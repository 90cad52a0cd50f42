"""The thread that keeps the folder in order: within its size, and with its key."""

import errno
import fcntl
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mhs.cache import space
from mhs.cache.folder import Folder

_SWEEP_ABOVE, _SWEEP_DOWN_TO = 0.9, 0.7  # of the size. The gap pays for measuring the folder.
_ROUND = 1.0  # seconds
_PATIENCE = 1.0  # how long writes wait for a sweep, before they are dropped instead
# A sweep shows this often that it is alive, and counts as frozen after this long. In seconds.
_SIGN_OF_LIFE_EVERY, _FROZEN_AFTER = 0.05, 0.5
_REST_AFTER_FAILURE = 10  # times as long as the sweep took
_MOST_USES = 10_000
# Uses matter only to the next sweep, so they are recorded as the cache grows, and else seldom.
_USES_AFTER_GROWTH, _USES_EVERY = 0.02, 60.0
_LARGEST_SPARE = 64 * space.UNIT


class Evictor:
    def __init__(self, folder: Folder, max_size: int) -> None:
        self._folder, self._max_size = folder, max_size
        self._tally = space.SizeFile(folder)
        self._uses: dict[str, None] = {}  # paths, in order
        self._uses_due = time.monotonic() + _USES_EVERY
        self._total_at_uses = 0
        self._spare = 0  # room that is in the tally, but not yet used
        self._wanted = 0  # the room that a write is waiting for
        self._resting_until = 0.0
        self._sign_of_life, self._next_sign_of_life = f"{folder.root}/key", 0.0
        self._full_since: float | None = None
        self._wake, self._swept = threading.Event(), threading.Event()
        self._closing = self._stopped = False
        self._thread = threading.Thread(target=self._run, name="mhs-cache-evictor", daemon=True)
        self._thread.start()

    def note_use(self, path: str) -> None:
        if len(self._uses) < _MOST_USES:
            self._uses[path] = None

    @contextmanager
    def room_for(self, size: int) -> Iterator[None]:
        """Around a write. It may block for a moment, and raises OSError if there is no room.

        The write is counted afterwards. Then a sweep either finds the file, or sees it counted.
        """
        if size > self._spare:
            self._wait_for_room(size)
        try:
            yield
        finally:
            if size > self._spare:
                # Counting more than is needed saves the next few writes a visit to the tally.
                extra = min(self._max_size // 1024 // space.UNIT * space.UNIT, _LARGEST_SPARE)
                self._count(size + extra)
            self._spare -= size

    def close(self, timeout: float) -> None:
        """A sweep for room gets time to finish, or short programs would never make any."""
        self._closing = True
        self._wake.set()
        self._thread.join(timeout)
        self._stopped = True

    def _wait_for_room(self, size: int) -> None:
        while self._tally.total() + size > self._max_size:
            self._full_since = self._full_since or time.monotonic()
            self._wanted = size
            self._swept.clear()
            self._wake.set()
            patience = self._full_since + _PATIENCE - time.monotonic()
            if patience <= 0 or not self._swept.wait(patience):
                raise OSError(errno.ENOSPC, "the cache is full")
        self._full_since, self._wanted = None, 0

    def _count(self, size: int) -> None:
        self._tally.add(size)
        self._spare += size
        if self._needs_room():
            self._wake.set()

    def _run(self) -> None:
        while True:
            is_last = self._closing
            self._tidy()
            self._swept.set()
            if is_last:
                return
            self._wake.wait(_ROUND)
            self._wake.clear()

    def _tidy(self) -> None:
        with suppress(OSError):
            self._record_uses()
        with suppress(OSError):
            self._folder.agree_on_key()
            self._folder.restore_tables()
        started = time.monotonic()
        if started < self._resting_until:
            return
        try:
            if self._needs_room() or (not self._closing and self._tally.is_doubtful()):
                self._sweep()
        except OSError:  # as on a full disk, where measuring again at once wouldn't help
            now = time.monotonic()
            self._resting_until = now + _REST_AFTER_FAILURE * (now - started)

    def _needs_room(self) -> bool:
        return self._tally.total() + self._wanted > self._max_size * _SWEEP_ABOVE

    def _record_uses(self) -> None:
        total, now = self._tally.total(), time.monotonic()
        has_grown = abs(total - self._total_at_uses) > self._max_size * _USES_AFTER_GROWTH
        if not (has_grown or now > self._uses_due or self._closing or self._needs_room()):
            return
        self._total_at_uses, self._uses_due = total, now + _USES_EVERY
        for path in list(self._uses):
            del self._uses[path]
            # By descriptor, or a newer entry could get the time of change of the one before it.
            with suppress(OSError), open(path, "rb", buffering=0) as file:
                os.utime(file.fileno(), ns=(time.time_ns(), os.fstat(file.fileno()).st_mtime_ns))

    def _sweep(self) -> None:
        lock = os.open(self._folder.root, os.O_RDONLY)
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._next_sign_of_life = 0
            except OSError:
                if self._leaves_it_to_the_other():
                    return
                self._next_sign_of_life = math.inf  # which only the lock's holder gives
            self._tally.recount(self._shrink)
            self._wanted = 0
        finally:
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_UN)  # closing isn't enough after a fork
            os.close(lock)

    def _leaves_it_to_the_other(self) -> bool:
        """Another process sweeps. To join it would slow both, but it may be frozen."""
        if not self._wanted:
            return True
        time.sleep(_SIGN_OF_LIFE_EVERY)  # or the write that waits would ask again without a pause
        return abs(time.time() - os.stat(self._sign_of_life).st_mtime) < _FROZEN_AFTER

    def _show_life(self) -> None:
        if time.monotonic() > self._next_sign_of_life:
            self._next_sign_of_life = time.monotonic() + _SIGN_OF_LIFE_EVERY
            with suppress(OSError):
                os.utime(self._sign_of_life)

    def _shrink(self) -> int:
        def is_stopped() -> bool:
            self._show_life()
            return self._stopped or (self._closing and not for_room)

        for_room = self._needs_room()
        target = self._max_size * _SWEEP_DOWN_TO
        limit = target if for_room else self._max_size * _SWEEP_ABOVE
        return space.shrink(self._folder, limit, target, is_stopped)
