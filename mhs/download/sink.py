"""Writing a body to somebody else's open file, as the data comes."""

import os
from typing import IO

from mhs.files import write_all
from mhs.http.heads import FIRST_ERROR_STATUS
from mhs.request import NO_OPTIONS, Options, why_not_the_page
from mhs.result import Result


class OpenFile:
    """A sink that leaves out error pages. Starting over needs the file to be seekable."""

    def __init__(self, file: IO[bytes], options: Options = NO_OPTIONS) -> None:
        self.error: OSError | None = None  # why the file couldn't be written
        self._file = file
        self._options = options
        self._written = 0
        self._wanted = True

    def begin(self, head: Result) -> None:
        self.rewind()
        self._wanted = head.status < FIRST_ERROR_STATUS and not why_not_the_page(
            head.head, self._options
        )

    def rewind(self) -> None:
        """Take back what has been written."""
        if self._written:
            self._file.seek(-self._written, os.SEEK_CUR)
            self._file.truncate()
            self._written = 0

    def write(self, data: bytes) -> None:
        if not self._wanted:
            return
        try:
            write_all(self._file.write, data)
            self._file.flush()  # somebody may be reading it as it grows
        except OSError as error:
            self.error = error
            raise
        self._written += len(data)

    def end(self, result: Result) -> None:
        """The request has succeeded. A short body came in `result` alone, and is taken now."""
        if result.body or not result.size:
            self.begin(result)
            self.write(result.body)
