"""The file's side of `download`."""

import contextlib
import os
from collections.abc import Callable
from typing import IO

from mhs.client.calls import FileSink
from mhs.errors import Error
from mhs.result import Progress, Result

Destination = str | os.PathLike[str] | IO[bytes]


class Download:
    """A path gets its file only when the body is whole. An open file is written as data comes."""

    def __init__(
        self, destination: Destination, on_progress: Callable[[Progress], object] | None
    ) -> None:
        self._path = self._partial = ""
        if isinstance(destination, str | os.PathLike):
            self._path = os.path.realpath(destination)
            folder, name = os.path.split(self._path)
            if os.path.isfile(self._path) or not os.path.exists(self._path):
                self._partial = os.path.join(folder, f".{name[:50]}.{os.urandom(6).hex()}.part")
            try:
                destination = open(self._partial or self._path, "wb")  # noqa: SIM115
            except OSError as error:
                raise Error(f"can't write {self._path}: {error.strerror}") from None
        self._file = destination
        self.sink = FileSink(destination, on_progress)

    def finish(self, result: Result) -> Result:
        if not result.ok:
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
