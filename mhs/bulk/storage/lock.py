"""The output folder's lock, and the layout of its working files.

    .mhs/lock          locked by the one run, and holds that run's token
    .mhs/new-TOKEN     a small file on its way to its name
    .mhs/parts/ID/     a large file's bytes so far, and the headers that they came with
    .mhs/open/NAME     marks a shard that may have more than the manifest lists
    .mhs/unsynced      files that are newer than this one may not have reached the disk
    .mhs/frontier.db   the links of a crawl's pages
    .mhs/check.db      the same for a check that has not finished

A run that leaves nothing unfinished removes all but the frontier.
"""

import fcntl
import os
from contextlib import suppress

from mhs.bulk.model import FolderError
from mhs.files import listing, new_token

WORK = ".mhs"
LOCK = f"{WORK}/lock"
PARTS = f"{WORK}/parts"
OPEN = f"{WORK}/open"
UNSYNCED = f"{WORK}/unsynced"
FRONTIER = f"{WORK}/frontier.db"
CHECK_FRONTIER = f"{WORK}/check.db"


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
        self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A run that was just leaving has removed the file that is now locked.
            if not os.fstat(self.descriptor).st_nlink:
                os.close(self.descriptor)
                return False
            os.write(self.descriptor, self.token.encode())
            os.close(os.dup(self.descriptor))  # on NFS, a close shows the token to other machines
        except OSError:
            os.close(self.descriptor)
            raise
        return True

    def release(self) -> None:
        folder = self._folder
        with suppress(OSError):
            for name in listing(f"{folder}/{WORK}"):
                if name.startswith("new-"):
                    os.unlink(f"{folder}/{WORK}/{name}")
        for name in PARTS, OPEN:
            with suppress(OSError):
                os.rmdir(f"{folder}/{name}")
        with suppress(OSError):
            os.unlink(f"{folder}/{LOCK}")
        os.close(self.descriptor)
        with suppress(OSError):
            os.rmdir(f"{folder}/{WORK}")
