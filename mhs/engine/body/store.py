"""Bodies that are held for a client: in memory while the account has room, otherwise on disk."""

import weakref
from collections import OrderedDict, deque
from collections.abc import Iterator, MutableSequence
from time import monotonic

from mhs.config import Config
from mhs.engine.account import Account, ClientAccount
from mhs.engine.body.spill import BLOCK, SpillFile
from mhs.errors import TransferError
from mhs.net.loop import Loop
from mhs.result import Result

_LARGEST_IN_MEMORY = 4 << 20
_SMALL_CHUNK = 1024  # a shorter one is joined with the next, as each takes 50 bytes of its own
_PAUSE_AFTER_FAILURE = 1.0


class Store:
    def __init__(self, loop: Loop, config: Config, account: Account) -> None:
        self.in_memory = 0
        self.file = SpillFile(loop, config.engine.spill_dir, config.limits.max_disk)
        self._loop = loop
        self._account = account
        self._residents: OrderedDict[int, weakref.ref[Body]] = OrderedDict()  # oldest first
        self._resting = False

    @property
    def on_disk(self) -> int:
        return self.file.size

    def has_room_to_read_ahead(self, reader: ClientAccount) -> bool:
        """Bodies that wait to be read may take half of max_disk, and one client's a quarter."""
        most = self.file.max_disk
        return not most or (reader.read_ahead_bytes < most // 4 and self.on_disk < most // 2)

    def admit(self, body: "Body", size: int) -> bool:
        """Count `size` more bytes of `body` as in memory, if there is room."""
        if self.in_memory + size > self._account.room:
            return False
        self.in_memory += size
        self._residents[id(body)] = weakref.ref(body)
        return True

    def dismiss(self, body: "Body", size: int) -> None:
        self.in_memory -= size
        del self._residents[id(body)]

    def yield_memory(self) -> None:
        """Move bodies to disk, if pinned bytes have come to need their room."""
        if self._resting or self.in_memory <= self._account.room:
            return
        deadline, pause = self._loop.deadline(), 0.0
        try:
            while self._residents and self.in_memory > self._account.room:
                body = next(iter(self._residents.values()))()
                if body is None or monotonic() > deadline:
                    break
                body.move_to_disk()
            else:
                return
        except TransferError:  # the disk is full too
            pause = _PAUSE_AFTER_FAILURE
        self._resting = True
        self._loop.call_later(pause, self._end_rest)

    def _end_rest(self) -> None:
        self._resting = False
        self.yield_memory()

    def close(self) -> None:
        self.file.close()


class _BodyPiece:
    """A body's place in the spill file."""

    __slots__ = ("capacity", "length", "position")

    def __init__(self, position: int, capacity: int) -> None:
        self.position = position
        self.capacity = capacity
        self.length = 0


class Body:
    """A held body. Iterate over it for its chunks. Its space is freed when it is dropped."""

    __slots__ = ("__weakref__", "_chunks", "_pieces", "_size", "_store")

    def __init__(self, store: Store) -> None:
        self._store = store
        # It is either in memory or on disk.
        self._chunks: list[bytes] = []
        self._pieces: list[_BodyPiece] | None = None
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[bytes]:
        if self._pieces is None:
            yield from self._chunks
        else:
            for piece in self._pieces:
                yield self._store.file.read(piece.position, piece.length)

    def __bytes__(self) -> bytes:
        return b"".join(self)

    def __del__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        if self._chunks:
            self._store.dismiss(self, self._size)
        for piece in self._pieces or ():
            self._store.file.free(piece.position)
        self._chunks, self._pieces, self._size = [], None, 0

    # For the engine

    def begin(self, head: Result) -> None:
        self._clear()

    def write(self, data: bytes) -> None:
        """Raises TransferError."""
        if not data:
            return
        chunks, size = self._chunks, self._size + len(data)
        if (
            self._pieces is None
            and size <= _LARGEST_IN_MEMORY
            and self._store.admit(self, len(data))
        ):
            chunks.append(
                chunks.pop() + data if chunks and len(chunks[-1]) < _SMALL_CHUNK else data
            )
        else:
            self.move_to_disk()
            assert self._pieces is not None
            _spill(self._store.file, self._pieces, data)
        self._size = size

    def move_to_disk(self) -> None:
        """If that fails with a TransferError, it stays as it was."""
        if self._pieces is not None:
            return
        pieces: list[_BodyPiece] = []
        try:
            _spill(self._store.file, pieces, b"".join(self._chunks))
        except TransferError:
            for piece in pieces:
                self._store.file.free(piece.position)
            raise
        if self._chunks:
            self._store.dismiss(self, self._size)
        self._chunks, self._pieces = [], pieces


class BodyQueue:
    """The part of a body that has been read ahead of its client, as a queue on disk."""

    def __init__(self, store: Store, reader: ClientAccount) -> None:
        self._file = store.file
        self._reader = reader
        self._pieces: deque[_BodyPiece] = deque()

    def __bool__(self) -> bool:
        return bool(self._pieces)

    def write(self, data: bytes) -> None:
        """Raises TransferError."""
        before = len(self._pieces)
        try:
            _spill(self._file, self._pieces, data)
        finally:
            self._reader.read_ahead_bytes += (len(self._pieces) - before) * BLOCK

    def take(self) -> bytes:
        """Remove and give the first piece."""
        piece = self._pieces.popleft()
        data = self._file.read(piece.position, piece.length)
        self._free(piece)
        return data

    def clear(self) -> None:
        while self._pieces:
            self._free(self._pieces.pop())

    def _free(self, piece: _BodyPiece) -> None:
        self._file.free(piece.position)
        self._reader.read_ahead_bytes -= BLOCK


def _spill(file: SpillFile, pieces: MutableSequence[_BodyPiece], data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        if not pieces or pieces[-1].length == pieces[-1].capacity:
            capacity = BLOCK if pieces else min(BLOCK, len(rest))
            pieces.append(_BodyPiece(file.allocate(capacity), capacity))
        piece = pieces[-1]
        part = rest[: piece.capacity - piece.length]
        file.write(piece.position + piece.length, part)
        piece.length += len(part)
        rest = rest[len(part) :]
