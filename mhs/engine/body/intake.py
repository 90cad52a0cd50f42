"""What a hop has received, and its pump has yet to take.

Usually that is the chunks in its handle, which pauses when they pile up. But a paused HTTP/2 stream
goes on arriving for as long as others read from its connection, and libcurl keeps up to 10 MB of it
in memory. So only a few streams may pause. The others overflow to disk.
"""

from mhs.engine.body.store import BodyQueue, Store
from mhs.engine.curl.handle import Handle
from mhs.errors import TransferError
from mhs.http.hops import HopFailure

_STREAM_WINDOW = 10 << 20


class ReceiveBuffer:
    def __init__(self, handle: Handle, store: Store) -> None:
        self._handle = handle
        self._store = store
        self._account = handle.transfer.client.account
        self._backlog: BodyQueue | None = None
        self._error: TransferError | None = None
        self._window_bytes = 0  # claimed from the account

    @property
    def has_backlog(self) -> bool:
        return bool(self._backlog)

    def overflow(self) -> bool:
        """Move the handle's chunks to disk, unless it may or must pause. For the write callback."""
        if not self._window_bytes and self._account.claim_from_first_half(_STREAM_WINDOW):
            self._window_bytes = _STREAM_WINDOW
        if self._window_bytes or not self._store.has_room_to_read_ahead(self._account):
            return False
        try:
            if self._backlog is None:
                self._backlog = BodyQueue(self._store, self._account)
            self._backlog.write(b"".join(self._handle.take_chunks()))
        except TransferError as error:
            self._error = error.with_traceback(None)
            self._handle.fail(HopFailure.of(error))
        return True

    def take(self, portion: int) -> list[bytes]:
        """The next bytes: about a portion from disk, or else all that the handle has."""
        if self._error:  # there is a gap in the bytes
            raise self._error
        chunks: list[bytes] = []
        while self._backlog and portion > 0:
            chunks.append(self._backlog.take())
            portion -= len(chunks[-1])
        chunks = chunks or self._handle.take_chunks()
        if recorder := self._handle.transfer.recorder:
            recorder.write(b"".join(chunks))
        if witness := self._handle.transfer.witness:
            witness.write(b"".join(chunks))
        return chunks

    def close(self) -> None:
        if self._backlog:
            self._backlog.clear()
        if self._window_bytes:
            self._account.add(0, -self._window_bytes)
