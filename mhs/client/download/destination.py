"""The file's side of the clients' `download`."""

import io
import os
import shutil
from contextlib import ExitStack, suppress
from typing import IO

from mhs.client.calls import OnProgress
from mhs.client.download.sink import FileSink, OpenFile, PartialFile
from mhs.errors import Error, RequestError
from mhs.files import new_token
from mhs.heads import NOT_MODIFIED
from mhs.request import Options
from mhs.result import Progress, Result

Destination = str | os.PathLike[str] | IO[bytes]

_NAME_KEPT = 50  # characters of the destination's name in that of its partial file
_SHORTEST_TIME = 1e-6  # seconds, so that a rate is never divided by zero


class Download:
    """A path gets its file only when the body is whole. An open file is written as data comes."""

    sink: FileSink

    def __init__(
        self, destination: Destination, on_progress: OnProgress | None, options: Options
    ) -> None:
        if options.discard_body or options.method == "HEAD":
            raise RequestError("a download needs a body: leave out discard_body and HEAD")
        self._on_progress = on_progress
        self._cleanup = ExitStack()
        if isinstance(destination, str | os.PathLike):
            self.sink = self._open(os.fspath(destination))
        elif isinstance(destination, io.TextIOBase) or not hasattr(destination, "write"):
            raise RequestError("destination must be a path, or a file open for writing bytes")
        else:
            self.sink = OpenFile(destination)

    def finish(self, result: Result) -> Result:
        if result.ok:
            try:
                self._keep(result)
            except OSError as error:
                result.error, result.message = "storage", f"can't write the body: {error.strerror}"
        result.body = b""
        if result.ok and self._on_progress:
            rate = round(result.size / max(result.timings.total, _SHORTEST_TIME))
            self._on_progress(Progress("received", result.size, result.size, rate))
        return result

    def close(self) -> None:
        with suppress(OSError):
            self._cleanup.close()

    def _open(self, path: str) -> FileSink:
        if not os.path.basename(path):
            raise RequestError("destination must name a file, not a folder")
        self._path = os.path.realpath(path)
        folder, name = os.path.split(self._path)
        partial = os.path.join(folder, f".{name[:_NAME_KEPT]}.{new_token()}.part")
        exists = os.path.exists(path)
        try:
            if exists and not os.path.isfile(path):  # a pipe or a device can't be replaced
                return OpenFile(self._cleanup.enter_context(open(path, "wb")))
            # A file that replaces another is private until it gets that one's mode.
            mode = 0o600 if exists else 0o666
            os.close(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
        except OSError as error:
            raise Error(f"can't write {path}: {error.strerror}") from None
        sink = PartialFile(partial)
        self._cleanup.callback(sink.discard)
        return sink

    def _keep(self, result: Result) -> None:
        sink = self.sink
        sink.end(result)
        sink.flush()
        if isinstance(sink, PartialFile) and result.status != NOT_MODIFIED:
            with suppress(OSError):
                shutil.copymode(self._path, sink.path)
            os.replace(sink.path, self._path)
