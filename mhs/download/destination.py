"""The file's side of the clients' `download`: a path, or a file that the caller has opened."""

import hashlib
import io
import os
import shutil
import stat
from contextlib import ExitStack, suppress
from typing import IO

from mhs.download import Destination
from mhs.download.digests import InThread
from mhs.download.partial import DirectFile, PartialFile
from mhs.errors import Error, RequestError
from mhs.files import new_token, write_all

_NAME_KEPT = 50  # characters of the destination's name in that of its partial file
_COPY_SIZE = 1 << 20


class Target:
    """A path gets its file only when the body is whole. A pipe or a device counts as open."""

    def __init__(self, destination: Destination, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._file: IO[bytes] | None = None
        if isinstance(destination, str | os.PathLike):
            self._given = path = os.fspath(destination)
            if not os.path.basename(path):
                raise RequestError("destination must name a file, not a folder")
            self._path = os.path.realpath(path)
            if os.path.exists(path) and not os.path.isfile(path):
                try:
                    self._file = cleanup.enter_context(open(path, "wb"))  # noqa: SIM115
                except OSError as error:
                    raise self._unwritable(error) from None
        elif isinstance(destination, io.TextIOBase) or not hasattr(destination, "write"):
            raise RequestError("destination must be a path, or a file open for writing bytes")
        else:
            self._file = destination

    def make_file(
        self, in_thread: InThread, checksum: str | None, *, resumes: bool, streams: bool
    ) -> PartialFile:
        """Where the body goes. An open file takes it at once only if the download `streams`."""
        if self._file is not None and streams:
            return DirectFile(self._file, in_thread)
        lasting = resumes and self._file is None
        folder = self._make_folder(lasting)
        return PartialFile(folder, in_thread, checksum=checksum, lasting=lasting)

    def _make_folder(self, lasting: bool) -> str:
        """The name of a folder for a partial file. A lasting one is the same for each download."""
        if self._file is not None:
            from tempfile import TemporaryDirectory

            return self._cleanup.enter_context(TemporaryDirectory(prefix="mhs-")) + "/file"
        name = os.fsencode(os.path.basename(self._path))
        folder = self._beside(hashlib.sha256(name).hexdigest()[:12] if lasting else new_token())
        try:
            with suppress(FileExistsError):
                os.mkdir(folder, 0o700)
            found = os.lstat(folder)
        except OSError as error:
            raise self._unwritable(error) from None
        # In a place such as /tmp, anybody could have prepared it.
        if lasting and not (stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid()):
            raise Error(f"can't write {self._given}: {folder} is not a folder of this user's")
        self._cleanup.callback(_remove_if_empty, folder)
        return f"{folder}/file"

    def put(self, whole_file: str) -> None:
        if self._file is None:
            with suppress(OSError):
                shutil.copymode(self._path, whole_file)
            os.replace(whole_file, self._path)
            return
        with open(whole_file, "rb") as source:
            while data := source.read(_COPY_SIZE):
                write_all(self._file.write, data)
        self._file.flush()

    def _beside(self, token: str) -> str:
        folder, name = os.path.split(self._path)
        return os.path.join(folder, f".{name[:_NAME_KEPT]}.{token}.part")

    def _unwritable(self, error: OSError) -> Error:
        return Error(f"can't write {self._given}: {error.strerror}")


def _remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder)
