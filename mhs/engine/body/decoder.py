"""Undoing Content-Encoding, a bounded step at a time. No I/O.

libcurl could do this, but it always expands all that it has read. A paused transfer would then
keep a thousand times its read buffer, and a few dozen gzip bombs at once would take gigabytes.
libcurl also takes a compressed stream that breaks off for a whole one.
"""

import re
import sys
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from zlib_ng import zlib_ng as zlib  # twice as fast as Python's own

from mhs.engine.codings import GZIP_ARCHIVE, ZSTD_ARCHIVE
from mhs.errors import TransferError
from mhs.text import one_line

_ZlibError = cast(type[Exception], zlib.error)  # its stub takes it for an instance
_STEP = 64 * 1024
_SMALL_CHUNK = 256
_MOST_LAYERS = 4
_USUAL_RATIO = 4  # by which a page shrinks, at least
_USUAL_WINDOW, _LARGEST_WINDOW = 4 << 20, 16 << 20
_TABLES = 32 * 1024  # what a layer takes besides its window
_SMALL_BODY = 512 * 1024  # up to here, a window counts only as far as it has been filled
_ZSTD_WINDOW_LOG = 23  # 8 MiB, the most that RFC 9659 lets a server use
_ZSTD_BLOCK = 128 * 1024
_GZIP_MARK = 0x1F
_MAGIC_LENGTH = 4


class _Zlib:
    """gzip and deflate. Servers mix the two up, so the first byte decides."""

    window = 32 * 1024
    tables = _TABLES
    magic = re.compile(rb"\x1f\x8b\x08")
    longest_silence = 4096  # bytes of input that may come before the first output

    def __init__(self) -> None:
        self.busy = False  # whether `step` has more to give without new data
        self.whole = False
        self._stream: zlib._Decompress | None = None
        self._rest = b""
        self._ignoring = False

    def step(self, data: bytes) -> bytes:
        data, self._rest = self._rest + data, b""
        # After the end may come another gzip member, or junk that browsers ignore.
        if self._ignoring or (self.whole and data[0] != _GZIP_MARK):
            self._ignoring, self.busy = True, False
            return b""
        if self._stream is None or self.whole:
            wrapped = data[0] == _GZIP_MARK or data[0] & 0x0F == zlib.DEFLATED
            self._stream = zlib.decompressobj(32 + zlib.MAX_WBITS if wrapped else -zlib.MAX_WBITS)
        stream = self._stream
        try:
            output = stream.decompress(data, _STEP)
        except _ZlibError as error:
            raise TransferError("decoding", f"the compressed body is broken: {error}") from None
        self.whole = stream.eof
        self._rest = stream.unused_data if self.whole else stream.unconsumed_tail
        self.busy = bool(self._rest) or (len(output) == _STEP and not self.whole)
        return output

    @staticmethod
    def open_file() -> tuple[Any, type[Exception]]:
        """A decompressor for a file of this kind, and what it raises."""
        return zlib.decompressobj(16 + zlib.MAX_WBITS), _ZlibError


class _Zstd:
    """A body may have several frames, and each may have a window of the largest size."""

    window = 1 << _ZSTD_WINDOW_LOG
    tables = 4 * _ZSTD_BLOCK  # with the buffers for a block's input and output
    magic = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")  # or a skippable frame
    longest_silence = 2 * _ZSTD_BLOCK  # a block is decoded only once it is whole

    def __init__(self) -> None:
        self.busy = self.whole = False
        self._frame, self._error = self.open_file()
        self._rest = b""

    def step(self, data: bytes) -> bytes:
        if self.whole:
            self._frame, _ = self.open_file()
        frame = self._frame
        try:
            output: bytes = frame.decompress(self._rest + data, _STEP)
        except self._error as error:
            raise TransferError("decoding", f"the compressed body is broken: {error}") from None
        self.whole, self._rest = frame.eof, frame.unused_data
        self.busy = bool(self._rest) or not (self.whole or frame.needs_input)
        return output

    @staticmethod
    def open_file() -> tuple[Any, type[Exception]]:
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        bound: dict[int, int] = {zstd.DecompressionParameter.window_log_max: _ZSTD_WINDOW_LOG}
        return zstd.ZstdDecompressor(options=bound), zstd.ZstdError


class _PackedFile:
    """Passes a packed file on as it is, unless another of its kind is inside: that is the file."""

    def __init__(self, kind: type[_Zlib | _Zstd]) -> None:
        self.busy = self.whole = False
        self.window, self.tables = kind.window, kind.tables
        self._kind = kind
        self._trial, self._error = kind.open_file()  # None once it has told what is inside
        self._start = bytearray()  # held back until then
        self._inside = b""
        self._outer_layer: _Zlib | _Zstd | None = None  # if it is packed twice

    def step(self, data: bytes) -> bytes:
        if self._trial:
            self._start += data
            if not self._look_inside(data):
                return b""
            data, self._trial, self._start = bytes(self._start), None, bytearray()
            if self._kind.magic.match(self._inside):
                self._outer_layer = self._kind()
        if layer := self._outer_layer:
            data = layer.step(data)
            self.busy, self.whole = layer.busy, layer.whole
        else:
            self.whole = True
        return data

    def _look_inside(self, data: bytes) -> bool:
        """Whether all has been seen that there is to see of the content's first bytes."""
        try:
            self._inside += self._trial.decompress(data, _MAGIC_LENGTH - len(self._inside))
        except self._error:
            return True
        silent = len(self._start) >= self._kind.longest_silence
        return len(self._inside) == _MAGIC_LENGTH or self._trial.eof or silent


class _Brotli:
    tables = _TABLES

    def __init__(self) -> None:
        import brotli  # type: ignore[import-untyped]

        self.busy = self.whole = False
        self._stream = brotli.Decompressor()
        self._error = brotli.error
        self._begun = False
        self.window = _LARGEST_WINDOW

    def step(self, data: bytes) -> bytes:
        stream = self._stream
        if data and not self._begun:
            self._begun, self.window = True, _brotli_window(data[0])
        try:
            output: bytes = stream.process(data, output_buffer_limit=_STEP)
        except self._error:
            raise TransferError("decoding", "the compressed body is broken") from None
        self.whole = stream.is_finished()
        self.busy = not self.whole and (bool(output) or not stream.can_accept_more_data())
        return output


def _brotli_window(first_byte: int) -> int:
    """RFC 7932, section 9.1. The rare windows below 128 KiB count as that."""
    exponent = (first_byte >> 1) & 7 if first_byte & 1 else 0
    return 1 << (17 + exponent)


_LAYERS: dict[bytes, Callable[[], _Zlib | _Zstd | _Brotli | _PackedFile]] = {
    b"gzip": _Zlib,
    b"x-gzip": _Zlib,
    GZIP_ARCHIVE: partial(_PackedFile, _Zlib),
    b"deflate": _Zlib,
    b"br": _Brotli,
    b"zstd": _Zstd,
    ZSTD_ARCHIVE: partial(_PackedFile, _Zstd),
}


def decode_whole(names: list[bytes], data: bytes, most: int) -> bytes | None:
    """The usual page, without a Decoder's bookkeeping. None: it takes one. Raises TransferError.

    That page has one coding, ends properly, and comes to no more than `most` bytes.
    """
    if len(names) != 1 or names[0] not in _LAYERS or not 0 < len(data) * _USUAL_RATIO <= most:
        return None
    if names[0] == b"br" and _brotli_window(data[0]) > _USUAL_WINDOW:
        return None  # its first step may be long, and a Decoder would have to repeat it
    layer = _LAYERS[names[0]]()
    pieces = [layer.step(data)]
    while layer.busy and len(pieces) * _STEP < most:
        pieces.append(layer.step(b""))
    page = b"".join(pieces)
    return page if layer.whole and not layer.busy and len(page) <= most else None


class Decoder:
    """`feed`, then `work` and `take` until it isn't `busy`. Failures are TransferErrors."""

    def __init__(self, names: list[bytes]) -> None:
        if len(names) > _MOST_LAYERS or not _LAYERS.keys() >= set(names):
            shown = one_line(b", ".join(names)[:60].decode("latin-1"))
            raise TransferError("decoding", f"can't decode the Content-Encoding {shown}")
        self.size = 0  # of all output so far
        self._kinds = [_LAYERS[name] for name in reversed(names)]
        self._layers = [kind() for kind in self._kinds]
        self._input: deque[bytes] = deque()
        self._output: list[bytes] = []
        self._all_input: list[bytes] | None = []  # kept for `start_over`
        self._handled = 0  # bytes that have gone into or come out of any layer
        self._to_skip = 0
        self._tables = sum([layer.tables for layer in self._layers])
        self.most_memory = self._tables + len(names) * _LARGEST_WINDOW  # until the stream tells

    @property
    def memory(self) -> int:
        """About how much it takes now. When busy, brotli may have filled its whole window."""
        if self.busy or self._handled > _SMALL_BODY:
            return self.most_memory
        return min(self.most_memory, self._tables + self._handled)

    def start_over(self) -> None:
        """Free its memory. Later `work` decodes all again, and leaves out what it has given."""
        assert self._all_input is not None
        self._layers = [kind() for kind in self._kinds]
        self._input = deque(self._all_input)
        self._handled, self._to_skip = 0, self.size

    def never_start_over(self) -> None:
        self._all_input = None

    @property
    def busy(self) -> bool:
        return bool(self._input) or any(layer.busy for layer in self._layers)

    @property
    def whole(self) -> bool:
        return all(layer.whole for layer in self._layers)

    def feed(self, chunks: list[bytes]) -> None:
        if chunks and max(map(len, chunks)) < _SMALL_CHUNK:  # each step has its cost
            chunks = [b"".join(chunks)]
        self._input.extend(filter(None, chunks))
        if self._all_input is not None:
            self._all_input += filter(None, chunks)

    def work(self, amount: int) -> None:
        """Decode about `amount` bytes, or what there is."""
        layers = self._layers
        while amount > 0 and self.busy:
            # The innermost layer with a backlog goes first, so none is fed while it has one.
            first = max((n for n, layer in enumerate(layers) if layer.busy), default=-1)
            data = self._input.popleft() if first < 0 else b""
            for layer in layers[max(first, 0) :]:
                taken = len(data)
                data = layer.step(data)
                self._handled += taken + len(data)
                amount -= max(taken, len(data)) + 256  # a step without output takes time too
                if not data:
                    break
            else:
                data, self._to_skip = data[self._to_skip :], max(0, self._to_skip - len(data))
                self._output.append(data)
                self.size += len(data)
        windows = sum([layer.window for layer in layers])
        self.most_memory = min(self.most_memory, self._tables + windows)

    def take(self) -> bytes:
        output, self._output = self._output, []
        return b"".join(output)
