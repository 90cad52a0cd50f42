"""From the bytes of a list to numbered lines, however it was compressed, encoded and saved."""

import io
import os
import re
import stat
from collections.abc import Iterator
from typing import Any, NamedTuple

from mhs.encoding import START_LENGTH, encoding_of
from mhs.errors import ConfigError

MAX_LINE = 1 << 20  # characters
# What editors, web pages and `cat a.txt b.txt` leave around a URL, unseen.
BLANKS = " \t\r\n\f\v\x1a\xa0\u2007\u2009\u200b\u200e\u200f\u202f\u2060\u3000\ufeff"

_FENCE = re.compile(r"```\w*\s*")  # around a list that was copied out of Markdown
_GZIP = b"\x1f\x8b"
_FOREIGN = {
    b"PK\x03\x04": "a ZIP archive or a workbook; unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Office document; save it as CSV",
    b"{\\rtf": "rich text; save it as plain text",
    b"PAR1": "a Parquet file; export it as CSV or JSON Lines",
    b"BZh9": "compressed with bzip2; pipe it through bzcat into `-i -`",
    b"\xfd7zX": "compressed with xz; pipe it through xzcat into `-i -`",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; pipe it through zstdcat into `-i -`",
}


class NumberedLine(NamedTuple):
    number: int
    text: str


class _Peeked(io.RawIOBase):
    """A stream whose first bytes are known. A read returns what has arrived, as a pipe does."""

    def __init__(self, read: Any) -> None:
        self._read = read
        self.count = 0
        self.start = b""
        while len(self.start) < START_LENGTH and (more := read(START_LENGTH - len(self.start))):
            self.start += more
        self._unread = self.start

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread[: len(buffer)] or self._read(len(buffer))
        self._unread = self._unread[len(buffer) :]
        buffer[: len(data)] = data
        self.count += len(data)
        return len(data)


class Source:
    """A list in a file, or on standard input if `path` is "-"."""

    def __init__(self, path: str, encoding: str | None = None) -> None:
        self.name = "standard input" if path == "-" else path
        self._encoding = encoding
        self._raw: _Peeked | None = None
        self.damage: NumberedLine | None = None  # where and why the list broke off
        try:
            self._file = io.FileIO(0, closefd=False) if path == "-" else io.FileIO(path)
        except OSError as error:
            raise ConfigError(f"can't read {self.name}: {error.strerror}") from None
        status = os.fstat(self._file.fileno())
        self.may_block = not stat.S_ISREG(status.st_mode)
        self.size = 0 if self.may_block else status.st_size

    @property
    def position(self) -> int:
        """How many of the file's bytes have been read."""
        return self._raw.count if self._raw else 0

    def lines(self) -> Iterator[NumberedLine]:
        """Each line with its end. One that is too long is cut off after MAX_LINE + 1 characters."""
        import zlib

        number = 0
        try:
            readline = self._text().readline
            while line := readline(MAX_LINE + 1):
                rest = line
                while len(rest) > MAX_LINE and not rest.endswith("\n"):
                    rest = readline(MAX_LINE + 1)
                number += 1
                if line[0] != "`" or not _FENCE.fullmatch(line):
                    yield NumberedLine(number, line)
        except (OSError, EOFError, UnicodeError, zlib.error) as error:
            cause = f"{self.name} can't be read from here on: {error}"
            self.damage = NumberedLine(number + 1, cause)

    def close(self) -> None:
        self._file.close()

    def _text(self) -> io.TextIOWrapper:
        stream = self._raw = _Peeked(self._file.read)
        if stream.start.startswith(_GZIP):
            import gzip

            stream = _Peeked(gzip.GzipFile(fileobj=stream).read1)
        for start, what in _FOREIGN.items():
            if stream.start.startswith(start):
                raise ConfigError(f"{self.name} is {what}")
        encoding = encoding_of(stream.start, self._encoding)
        if not encoding:
            raise ConfigError(f"{self.name} is not a text file; if it is, give its --encoding")
        # A stray byte spoils its own line only, and not even that if it stands in another column.
        return io.TextIOWrapper(io.BufferedReader(stream), encoding, errors="surrogateescape")
