"""Reading a WARC file's records, strictly.

warcio's reader is made to get past damage: it gives a record that is cut short, or whose gzip
checksum is wrong, as if it were whole. A replay must never do that.
"""

import io
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeVar, cast

from zlib_ng import zlib_ng

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

GZIP_FORMAT = 31  # as zlib's `wbits`
PORTION = 128 * 1024

_GZIP_START, _PLAIN_START = b"\x1f\x8b", b"WARC/"
_RECORD_END = b"\r\n\r\n"
_LONGEST_HEAD = 4 << 20
_PACKED_PORTION = 16 * 1024
_FIELD = re.compile(rb"\n([^:\s]+):[ \t]*([^\r\n]*)")

_ZlibError = cast(type[Exception], zlib_ng.error)  # its stub takes it for an instance

T = TypeVar("T")


class DamagedRecord(Exception):
    """The record is cut short, or isn't one."""


def starts_like_warc(file: io.BufferedReader) -> bool:
    """It may have been cut anywhere, even before its first byte."""
    start = file.read(_PACKED_PORTION)
    if _GZIP_START.startswith(start[:2]):
        try:
            start = zlib_ng.decompressobj(GZIP_FORMAT).decompress(start, len(_PLAIN_START))
        except _ZlibError:
            return False
    return _PLAIN_START.startswith(start[: len(_PLAIN_START)])


def fields_of(head: bytes) -> dict[str, str]:
    """Those of a record's head or of an HTTP one, by their names in lower case."""
    pairs = _FIELD.findall(head)
    return {k.decode("latin-1").lower(): v.rstrip().decode(errors="replace") for k, v in pairs}


class _GzipMember(io.RawIOBase):
    """What one gzip member holds. At its end, the file stands at the next one."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self._unpacker = zlib_ng.decompressobj(GZIP_FORMAT)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        unpacker, view, data = self._unpacker, memoryview(buffer), b""
        while not (data or unpacker.eof):
            packed = unpacker.unconsumed_tail or self._file.read(_PACKED_PORTION)
            try:
                data = unpacker.decompress(packed, len(view))
            except _ZlibError:
                raise DamagedRecord from None
            if unpacker.eof:
                self._file.seek(-len(unpacker.unused_data), io.SEEK_CUR)
            elif not (packed or data):
                raise DamagedRecord
        view[: len(data)] = data
        return len(data)


class RecordReader:
    """The record at a file's present position. Any method may raise DamagedRecord."""

    def __init__(self, file: io.BufferedReader) -> None:
        self.offset = file.tell()
        self._is_packed = file.peek(1)[:1] == _GZIP_START[:1]
        self._stream = io.BufferedReader(_GzipMember(file)) if self._is_packed else file
        self.left = _LONGEST_HEAD  # of the record's block, once its head has been read
        head = self.read_head()
        self.fields = fields_of(head)
        length = self.fields.get("content-length", "")
        if not (head.startswith(_PLAIN_START) and re.fullmatch("[0-9]{1,18}", length)):
            raise DamagedRecord
        self.left = int(length)

    def read_head(self) -> bytes:
        """Lines up to an empty one."""
        head = bytearray()
        while self.left:
            line = self._stream.readline(min(self.left, _LONGEST_HEAD - len(head)))
            if not line:
                raise DamagedRecord
            head += line
            self.left -= len(line)
            if line in (b"\r\n", b"\n"):
                break
        return bytes(head)

    def read(self, most: int = PORTION) -> bytes:
        """Empty at the block's end."""
        wanted = min(most, self.left)
        data = self._stream.read(wanted)
        if len(data) < wanted:
            raise DamagedRecord
        self.left -= wanted
        return data

    def finish(self) -> None:
        """Check the rest of the record, and leave the file at the next one."""
        while self.read():
            pass
        if self._stream.read(len(_RECORD_END)) != _RECORD_END:
            raise DamagedRecord
        if self._is_packed and self._stream.read(1):
            raise DamagedRecord


def whole_records(file: io.BufferedReader, read: Callable[[RecordReader], T]) -> Iterator[T]:
    """What `read` makes of each record, up to the first that isn't whole. The file stays there."""
    while file.peek(1):
        offset = file.tell()
        try:
            record = RecordReader(file)
            value = read(record)
            record.finish()
        except DamagedRecord:
            file.seek(offset)
            return
        yield value
