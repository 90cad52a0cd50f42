"""The output folder's lock, and the layout of its working files.

    .mhs/lock          locked by the one run, and holds that run's token
    .mhs/workers       locked by that run's further processes, which may outlive it for a moment
    .mhs/new-TOKEN     a small file on its way to its name
    .mhs/draft-ID      a file that is to replace a listed one, once the manifest describes it
    .mhs/parts/ID/     a large file's bytes so far, and the headers that they came with
    .mhs/open/NAME     marks a shard that may have more than the manifest lists
    .mhs/unsynced      files that are newer than this one may not have reached the disk
    .mhs/changes       what a refresh has found, until one is complete
    .mhs/frontier.db   the links of a crawl's pages
    .mhs/frontier.log  its latest rows, only while a run writes to an object store
    .mhs/check.db      the links of a check that has not finished

A run that leaves nothing unfinished removes all but the frontier.
"""

import fcntl
import os
import time
from contextlib import suppress

from mhs.bulk.model import FolderError
from mhs.files import listing, new_token

WORK = ".mhs"
LOCK = f"{WORK}/lock"
_WORKERS = f"{WORK}/workers"
PARTS = f"{WORK}/parts"
OPEN = f"{WORK}/open"
UNSYNCED = f"{WORK}/unsynced"
PENDING_CHANGES = f"{WORK}/changes"
FRONTIER = f"{WORK}/frontier.db"
FRONTIER_LOG = f"{WORK}/frontier.log"
CHECK_FRONTIER = f"{WORK}/check.db"

_WORKERS_PATIENCE, _WORKERS_POLL = 15.0, 0.01  # seconds


def holder(folder: str) -> str | None:
    """The token of the run that took the folder last."""
    try:
        with open(f"{folder}/{LOCK}") as file:
            return file.read()
    except OSError:
        return None


def folds_case(folder: str) -> bool:
    """Whether the locked folder's file system ignores letter case."""
    return os.path.exists(f"{folder}/{WORK}/LOCK")


class Lock:
    """Keeps other runs out. The system releases it however this process ends."""

    def __init__(self, folder: str) -> None:
        self.token = new_token()
        self._folder = folder
        self._workers: int | None = None
        try:
            while not self._take():
                pass
        except BlockingIOError:
            raise FolderError(f"another mhs command is already running in {folder}") from None
        except OSError as error:
            raise FolderError(f"can't use {folder} for output: {error.strerror}") from None

    def _take(self) -> bool:
        path = f"{self._folder}/{LOCK}"
        os.makedirs(f"{self._folder}/{WORK}", exist_ok=True)
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A run that was just leaving has removed the file that is now locked.
            if not os.fstat(self._descriptor).st_nlink:
                os.close(self._descriptor)
                return False
            if os.path.exists(f"{self._folder}/{_WORKERS}"):
                self.for_workers()
            os.write(self._descriptor, self.token.encode())
            os.close(os.dup(self._descriptor))  # on NFS, a close shows the token to other machines
        except OSError:
            os.close(self._descriptor)
            raise
        return True

    def for_workers(self) -> int:
        """The descriptor for further processes to hold. It waits for those of a killed run."""
        if self._workers is None:
            workers = os.open(f"{self._folder}/{_WORKERS}", os.O_RDWR | os.O_CREAT, 0o666)
            deadline = time.monotonic() + _WORKERS_PATIENCE
            while self._workers is None:
                try:
                    fcntl.flock(workers, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    self._workers = workers
                except OSError as error:
                    if not isinstance(error, BlockingIOError) or time.monotonic() > deadline:
                        os.close(workers)
                        raise
                    time.sleep(_WORKERS_POLL)
        return self._workers

    def release(self) -> None:
        folder = self._folder
        with suppress(OSError):
            for name in listing(f"{folder}/{WORK}"):
                if name.startswith("new-"):
                    os.unlink(f"{folder}/{WORK}/{name}")
        for name in PARTS, OPEN:
            with suppress(OSError):
                os.rmdir(f"{folder}/{name}")
        for name in _WORKERS, LOCK:
            with suppress(OSError):
                os.unlink(f"{folder}/{name}")
        if self._workers is not None:
            os.close(self._workers)
        os.close(self._descriptor)
        with suppress(OSError):
            os.rmdir(f"{folder}/{WORK}")
