"""The file's side of `download`."""

import contextlib
import io
import os
import shutil
from collections.abc import Callable
from typing import IO

from mhs.client.calls import FileSink
from mhs.errors import Error, RequestError
from mhs.request import Options
from mhs.result import Progress, Result

Destination = str | os.PathLike[str] | IO[bytes]


class Download:
    """A path gets its file only when the body is whole. An open file is written as data comes."""

    def __init__(
        self,
        destination: Destination,
        on_progress: Callable[[Progress], object] | None,
        options: Options,
    ) -> None:
        if options.discard_body or options.method == "HEAD":
            raise RequestError("a download needs a body: leave out discard_body and HEAD")
        self._path = self._partial = ""
        if isinstance(destination, str | os.PathLike):
            destination = self._open(os.fspath(destination))
        elif isinstance(destination, io.TextIOBase) or not hasattr(destination, "write"):
            raise RequestError("destination must be a path, or a file open for writing bytes")
        self._file = destination
        self.sink = FileSink(destination, on_progress)

    def _open(self, path: str) -> IO[bytes]:
        if not os.path.basename(path):
            raise RequestError("destination must name a file, not a folder")
        self._path = os.path.realpath(path)
        try:
            if os.path.exists(path) and not os.path.isfile(path):
                return open(path, "wb")  # a pipe or a device can't be replaced
            folder, name = os.path.split(self._path)
            self._partial = os.path.join(folder, f".{name[:50]}.{os.urandom(6).hex()}.part")
            file = open(self._partial, "xb")  # noqa: SIM115
        except OSError as error:
            raise Error(f"can't write {path}: {error.strerror}") from None
        with contextlib.suppress(OSError):
            shutil.copymode(path, self._partial)
        return file

    def finish(self, result: Result) -> Result:
        if not result.ok:
            result.body = b""
            return result
        try:
            if result.body or not result.size:  # it was small, and hasn't been through the sink
                self.sink.begin(result)
                self.sink.write(result.body)
            self._file.flush()
            if self._partial and result.status != 304:
                os.replace(self._partial, self._path)
        except OSError as error:
            result.error, result.message = "storage", f"can't write the body: {error.strerror}"
        result.body = b""
        if result.ok:
            rate = round(result.size / max(result.timings.total, 1e-6))
            self.sink.progress(Progress("received", result.size, result.size, rate))
        return result

    def close(self) -> None:
        if self._path:
            with contextlib.suppress(OSError):
                self._file.close()
        if self._partial:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._partial)
