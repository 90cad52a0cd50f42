"""From the bytes of a list to its text, however it was compressed, encoded and saved."""

import io
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple, cast

from mhs.bulk.names import is_in_store
from mhs.encoding import START_LENGTH, encoding_of
from mhs.errors import ConfigError

MAX_LINE = 1 << 20  # characters
TOO_LONG = f"the line is longer than {MAX_LINE} characters"
# What editors, web pages and `cat a.txt b.txt` leave around a URL, unseen.
BLANKS = " \t\r\n\f\v\x1a\xa0\u2007\u2009\u200b\u200e\u200f\u202f\u2060\u3000\ufeff"

_FENCE = re.compile(r"```\w*\s*")  # around a list that was copied out of Markdown
_CHUNK_SIZE = 1 << 13
_GZIP = b"\x1f\x8b"
_PARQUET = b"PAR1"
_FOREIGN = {
    b"PK\x03\x04": "a ZIP archive or a workbook; unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Office document; save it as CSV",
    b"{\\rtf": "rich text; save it as plain text",
    b"BZh9": "compressed with bzip2; pipe it through bzcat into `-i -`",
    b"\xfd7zX": "compressed with xz; pipe it through xzcat into `-i -`",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; pipe it through zstdcat into `-i -`",
}


class NumberedLine(NamedTuple):
    number: int
    text: str


class Damage(NamedTuple):
    """Where and why a list broke off."""

    line: int
    cause: str


class _Peeked(io.RawIOBase):
    """A stream whose first bytes are known. A read returns what has arrived, as a pipe does."""

    def __init__(self, read: Any) -> None:
        self._read = read
        self.start = b""
        while len(self.start) < START_LENGTH and (more := read(_CHUNK_SIZE)):
            self.start += more
        self._unread = self.start

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread[: len(buffer)] or self._read(len(buffer))
        self._unread = self._unread[len(buffer) :]
        buffer[: len(data)] = data
        return len(data)


class ListFile:
    """A list in a file, in an object store, or on standard input if `path` is "-".

    After `begin`, it can be read once: by `lines`, `text_chunks`, `chunks` or `seekable`.
    """

    def __init__(self, path: str, encoding: str | None = None) -> None:
        self.name = "standard input" if path == "-" else path
        self.encoding = "utf-8"
        self.start = ""  # the first text; of a pipe, only what had arrived
        self.is_parquet = False
        self.position = 0  # how many of the file's bytes have been read
        self.damage: Damage | None = None
        self._declared_encoding = encoding
        self._compressed = False
        self._lines_read = 0
        self._file: IO[bytes]
        if is_in_store(path):
            from mhs.bulk.storage.s3.bucket import open_object

            reader = open_object(path)
            self._file, self.may_block, self.size = cast(IO[bytes], reader), False, reader.size
            return
        try:
            self._file = io.FileIO(0, closefd=False) if path == "-" else io.FileIO(path)
        except OSError as error:
            raise ConfigError(f"can't read {self.name}: {error.strerror}") from None
        status = os.fstat(self._file.fileno())
        self.may_block = not stat.S_ISREG(status.st_mode)
        self.size = 0 if self.may_block else status.st_size

    def begin(self) -> None:
        """Look at the first bytes, which may have to be waited for. Sets `damage` if that fails."""
        with self._noting_damage():
            self._stream = _Peeked(self._read)
            if self._stream.start.startswith(_GZIP):
                import gzip

                self._compressed = True
                self._stream = _Peeked(gzip.GzipFile(fileobj=self._stream).read1)
            self._examine(self._stream.start)

    def lines(self) -> Iterator[NumberedLine]:
        """Each line with its end. One that is too long is cut off after MAX_LINE + 1 characters."""
        with self._noting_damage():
            readline = self._text().readline
            while line := readline(MAX_LINE + 1):
                rest = line
                while len(rest) > MAX_LINE and not rest.endswith("\n"):
                    rest = readline(MAX_LINE + 1)
                self._lines_read += 1
                if line[0] != "`" or not _FENCE.fullmatch(line):
                    yield NumberedLine(self._lines_read, line)

    def text_chunks(self) -> Iterator[str]:
        with self._noting_damage():
            read = self._text().read
            while text := read(_CHUNK_SIZE):
                self._lines_read += text.count("\n")
                yield text

    def chunks(self) -> Iterator[bytes]:
        with self._noting_damage():
            while chunk := self._stream.read(_CHUNK_SIZE):
                self._lines_read += chunk.count(b"\n")
                yield chunk

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """The file itself, or else a temporary copy of what is piped or gzipped."""
        if not self.may_block and not self._compressed:
            yield self._file
            return
        import tempfile

        with tempfile.TemporaryFile() as copy:
            copy.writelines(self.chunks())
            yield copy

    def close(self) -> None:
        self._file.close()

    def _read(self, size: int) -> bytes:
        data = self._file.read(size)
        self.position += len(data or b"")
        return data

    def _examine(self, start: bytes) -> None:
        if start.startswith(_PARQUET):
            self.is_parquet = True
            return
        for mark, what in _FOREIGN.items():
            if start.startswith(mark):
                raise ConfigError(f"{self.name} is {what}")
        encoding = encoding_of(start, self._declared_encoding)
        if not encoding:
            raise ConfigError(f"{self.name} is not a text file; if it is, give its --encoding")
        self.encoding = encoding
        self.start = start.decode(encoding, "replace").replace("\r", "\n")

    def _text(self) -> io.TextIOWrapper:
        # A stray byte spoils its own line only, and not even that if it stands in another column.
        buffered = io.BufferedReader(self._stream)
        return io.TextIOWrapper(buffered, self.encoding, errors="surrogateescape")

    @contextmanager
    def _noting_damage(self) -> Iterator[None]:
        import zlib

        try:
            yield
        except (OSError, EOFError, UnicodeError, zlib.error) as error:
            cause = f"{self.name} can't be read from here on: {error}"
            self.damage = Damage(self._lines_read + 1, cause)
