"""Where a streamed request body comes from: a file, or pieces from an iterable."""

import inspect
import io
import os
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping, Set
from typing import Any

from mhs.errors import RequestError

PIECE = 256 * 1024  # the most bytes that are read at once, and that stream mode takes in a piece

_BYTES = bytes | bytearray | memoryview


class BodySource:
    """A request body that is read while it is sent. `length` is for pieces, which can't tell it."""

    def __init__(self, content: Any, length: int | None = None) -> None:
        if length is not None and (type(length) is not int or not 0 <= length < 2**62):
            raise RequestError("length must be a whole number, 0 or more")
        self.content: Any = [content] if isinstance(content, _BYTES | str) else content
        measured = _measure(self.content)
        self.length = measured if length is None else length
        self.in_use = False  # by a request that is under way
        self.is_spent = False  # a request has begun to read it
        self.error: Exception | None = None  # that it has raised

    @property
    def is_awaitable(self) -> bool:
        if _is_file(self.content):
            return inspect.iscoroutinefunction(self.content.read)
        return isinstance(self.content, AsyncIterable)

    def pieces(self) -> Iterator[bytes]:
        """Of at most PIECE bytes each. Raises whatever the content does."""
        content = self.content
        if _is_file(content):
            # A pipe's `read` would wait for a whole piece. A subclass may have only `read`.
            read = content.read1 if type(content) is io.BufferedReader else content.read
            while data := _as_bytes(read(PIECE)):
                yield from _cut(data)
        else:
            for piece in content:
                yield from _cut(piece)

    async def awaited_pieces(self) -> AsyncIterator[bytes]:
        """The same, if it `is_awaitable`."""
        content = self.content
        if _is_file(content):
            while data := _as_bytes(await content.read(PIECE)):
                for part in _cut(data):
                    yield part
        else:
            async for piece in content:
                for part in _cut(piece):
                    yield part


def _is_file(content: Any) -> bool:
    """A response, such as an mhs.Reply, has a `read` too, but one that takes no size."""
    read = getattr(content, "read", None)
    return bool(inspect.signature(read).parameters) if inspect.ismethod(read) else callable(read)


def _as_bytes(piece: object) -> bytes | bytearray | memoryview:
    if isinstance(piece, str):
        return piece.encode()
    if not isinstance(piece, _BYTES):
        raise RequestError(f"body must be made of bytes or text, not {type(piece).__name__}")
    return piece


def _cut(piece: object) -> Iterator[bytes]:
    """Copies, since a source may fill the same buffer again. An empty piece stays one."""
    if isinstance(piece, bytes) and len(piece) <= PIECE:
        yield piece
        return
    with memoryview(_as_bytes(piece)) as whole, whole.cast("B") as view:
        for start in range(0, len(view) or 1, PIECE):
            yield bytes(view[start : start + PIECE])


def _measure(content: Any) -> int | None:
    """How many bytes it will give, if that can be told without reading it."""
    if isinstance(content, list | tuple):
        try:
            return sum(memoryview(_as_bytes(piece)).nbytes for piece in content)
        except UnicodeEncodeError:
            raise RequestError("body is not valid Unicode text") from None
    if _is_file(content):
        if "b" not in str(getattr(content, "mode", "")) and hasattr(content, "newlines"):
            raise RequestError('body is a file in text mode; open it with "rb"')
        if getattr(content, "closed", False) is True:
            raise RequestError("body is a file that is closed")
        return _rest_of_file(content)
    if isinstance(content, Mapping | Set) or not isinstance(content, Iterable | AsyncIterable):
        raise RequestError("body must be text, bytes, an open file or an iterable of bytes")
    return None


def _rest_of_file(file: Any) -> int | None:
    from tempfile import SpooledTemporaryFile

    # Others, such as a GzipFile, seek by reading all that lies between.
    on_disk = isinstance(getattr(file, "raw", file), io.FileIO)
    seeks_at_once = on_disk or isinstance(file, io.BytesIO | SpooledTemporaryFile)
    if not seeks_at_once or inspect.iscoroutinefunction(file.read):
        return None
    try:
        start = file.tell()
        end = file.seek(0, os.SEEK_END)
        file.seek(start)
        if end <= start and file.read(1):  # files such as those in /proc state no size
            file.seek(start)
            return None
    except OSError:  # a pipe
        return None
    return max(0, int(end - start))
