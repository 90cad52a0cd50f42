"""The local folder of a run that writes to a store: for partial files and copies of records."""

import fcntl
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mhs.bulk.storage.lock import WORK

_ENDING = ".mhs-work"


@contextmanager
def work_folder() -> Iterator[str]:
    """A new one in $TMPDIR. Those that killed runs have left there are removed."""
    for path in glob.glob(f"{glob.escape(tempfile.gettempdir())}/*{_ENDING}"):
        with suppress(OSError), _locked(path):
            if os.lstat(path).st_uid == os.getuid():
                shutil.rmtree(path)
    draft = tempfile.mkdtemp()
    with _locked(draft):  # before it has the name that other runs look for
        folder = draft + _ENDING
        os.rename(draft, folder)
        try:
            os.mkdir(f"{folder}/{WORK}")
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(folder: str) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
