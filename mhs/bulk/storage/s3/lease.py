"""The lock on a prefix. A store can't tell that a run has died, so the run keeps renewing its lock.

A newcomer watches the lock. If it changes, the newcomer is refused; if it stands still, the
newcomer takes it. No clocks are compared. Each write is conditional on the last one, so only one
of two newcomers wins, and a run that was suspended finds out that it has lost the lock.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from mhs.bulk.storage.lock import LOCK
from mhs.bulk.storage.s3.bucket import Bucket, StoreError
from mhs.files import new_token

_RENEW_EVERY = 2.0  # seconds
_ABANDONED_AFTER = 10.0
_WATCH_EVERY = 0.25


class LostLock(StoreError):
    """The prefix is not this run's."""


def confirm_holder(bucket: Bucket, token: str) -> str:
    """Raises LostLock unless the run with this token has the lock. Gives the lock's ETag."""
    holder, etag = _read_lock(bucket)
    if holder != token or not etag:
        raise LostLock(f"this run has lost its lock on {bucket.url}, and writes no more")
    return etag


class PrefixLease:
    def __init__(self, bucket: Bucket, token: str, note: Callable[[str], None]) -> None:
        self.failure: StoreError | None = None  # of a renewal in the background
        self._bucket = bucket
        self._token = token
        self._renewing = threading.Lock()
        self._stop = threading.Event()
        self._etag = self._take(note)
        self._thread = threading.Thread(target=self._keep, name="mhs-lease", daemon=True)
        self._thread.start()

    def renew(self) -> None:
        """Raises StoreError if the lock is lost. If not, no other run gets in for some seconds."""
        with self._renewing:
            self._etag = self._write(self._etag) or confirm_holder(self._bucket, self._token)

    def release(self) -> None:
        self._stop.set()
        self._thread.join()
        with suppress(StoreError):  # then the next run waits until it counts as abandoned
            self.renew()
            self._bucket.delete([LOCK])

    def _take(self, note: Callable[[str], None]) -> str:
        refusal = StoreError(f"another mhs command is already running in {self._bucket.url}")
        etag = seen = _read_lock(self._bucket)[1]
        if seen:
            note(f"waiting up to {_ABANDONED_AFTER:g} s to see whether an earlier run is alive")
        deadline = time.monotonic() + _ABANDONED_AFTER
        while etag and time.monotonic() < deadline:
            time.sleep(_WATCH_EVERY)
            if (etag := _read_lock(self._bucket)[1]) not in (seen, None):
                raise refusal
        if written := self._write(etag):
            return written
        holder, etag = _read_lock(self._bucket)
        if holder != self._token or not etag:
            raise refusal
        return etag

    def _write(self, etag: str | None) -> str | None:
        """None if the lock has changed, which an attempt whose answer got lost may have done."""
        return self._bucket.swap(LOCK, f"{self._token} {new_token()}".encode(), etag)

    def _keep(self) -> None:
        try:
            while not self._stop.wait(_RENEW_EVERY):
                self.renew()
        except StoreError as error:
            self.failure = error


def _read_lock(bucket: Bucket) -> tuple[str, str | None]:
    """Its holder's token and its ETag."""
    try:
        data, etag = bucket.read(LOCK)
    except FileNotFoundError:
        return "", None
    return data.decode(errors="replace").partition(" ")[0], etag
