"""Transfers whose sink isn't read from: their client is behind, or has paused them.

Such a transfer is paused in libcurl, which slows its origin down. But meanwhile it keeps its slot
at the host, its buffers and its decoder. When those are needed, its body is spooled to disk
instead, so that its hop can end. The client later gets the same bytes, from the spool.
"""

from collections.abc import Callable
from time import monotonic

from mhs.engine.body.store import BodyQueue, Store
from mhs.engine.curl.handle import Handle
from mhs.engine.transfer import ClientState, Transfer
from mhs.http.hops import HopFailure
from mhs.net.loop import Loop, Timer
from mhs.result import Result
from mhs.sink import Sink

_LONGEST_STALL_WHILE_OTHERS_WAIT = 2.0
_REVIEW_EVERY = 0.5
_NO_SPOOL_LEFT = HopFailure(
    "storage", "others wait while this client doesn't read, and it has used its share of max_disk"
)


def is_read(transfer: Transfer) -> bool:
    return not (transfer.paused or transfer.client.queue.paused)


class _Spool:
    """A sink that stands in for a transfer's own."""

    def __init__(self, sink: Sink, backlog: BodyQueue) -> None:
        self.sink = sink
        self.backlog = backlog
        self.head: Result | None = None  # that the sink has yet to get
        self.result: Result | None = None  # once the hop has ended

    def begin(self, head: Result) -> None:
        self.backlog.clear()
        self.head = head

    def write(self, data: bytes) -> None:
        self.backlog.write(data)

    def pass_on(self) -> bool:
        """Give the sink the next piece. False if there is none."""
        if self.head:
            head, self.head = self.head, None
            self.sink.begin(head)
        elif self.backlog:
            self.sink.write(self.backlog.take())
        else:
            return False
        return True


class _Stall:
    __slots__ = ("claimed_bytes", "since")

    def __init__(self, claimed_bytes: int, since: float) -> None:
        self.claimed_bytes = claimed_bytes
        self.since = since


class _WaitingTransfers:
    """One client's transfers that wait for it."""

    def __init__(self) -> None:
        self.stalls: dict[Handle, _Stall] = {}
        self.spools: dict[Transfer, _Spool] = {}
        self.draining = False


class SlowReaders:
    def __init__(
        self,
        loop: Loop,
        store: Store,
        *,
        others_wait: Callable[[Handle], bool],
        attend: Callable[[Handle], None],
        finish: Callable[[Transfer, Result], None],
    ) -> None:
        self._loop = loop
        self._store = store
        self._others_wait = others_wait
        self._attend = attend
        self._finish = finish
        self._readers: dict[ClientState, _WaitingTransfers] = {}
        self._review_timer: Timer | None = None

    def may_write(self, handle: Handle) -> bool:
        """Whether the hop's sink takes data now. If not, the hop is attended to once it does."""
        transfer = handle.transfer
        spooling = isinstance(transfer.sink, _Spool)
        if transfer.holds_body or (is_read(transfer) and not spooling):
            self.end_stall(handle)
            return True
        client = transfer.client
        reader = self._readers.get(client) or self._readers.setdefault(client, _WaitingTransfers())
        stall = reader.stalls.get(handle)
        may_spool = self._store.has_room_to_read_ahead(client.account)
        overdue = bool(stall and self._is_overdue(handle, stall))
        if overdue and not may_spool:
            raise _NO_SPOOL_LEFT.as_error()
        cost = handle.bytes_kept_while_paused()
        too_dear = not (stall or client.account.has_room(cost))
        if may_spool and (spooling or overdue or too_dear):
            self._spool(transfer, reader)
            self.end_stall(handle)
            return True
        if not stall:
            client.account.add(0, cost)
            reader.stalls[handle] = _Stall(cost, self._loop.now)
            self._review_later()
        return False

    def is_stalled(self, handle: Handle) -> bool:
        reader = self._readers.get(handle.transfer.client)
        return reader is not None and handle in reader.stalls

    def _is_overdue(self, handle: Handle, stall: _Stall) -> bool:
        long = self._loop.now - stall.since > _LONGEST_STALL_WHILE_OTHERS_WAIT
        return long and self._others_wait(handle)

    def _spool(self, transfer: Transfer, reader: _WaitingTransfers) -> None:
        if transfer not in reader.spools:
            assert transfer.sink is not None
            backlog = BodyQueue(self._store, transfer.client.account)
            transfer.sink = reader.spools[transfer] = _Spool(transfer.sink, backlog)
        if is_read(transfer):
            self._drain_soon(transfer.client, reader)

    def end_stall(self, handle: Handle) -> None:
        client = handle.transfer.client
        reader = self._readers.get(client)
        if reader and (stall := reader.stalls.pop(handle, None)):
            client.account.add(0, -stall.claimed_bytes)
            self._forget_if_idle(client)

    def _review_later(self) -> None:
        self._review_timer = self._review_timer or self._loop.call_later(
            _REVIEW_EVERY, self._review
        )

    def _review(self) -> None:
        self._review_timer = None
        for reader in self._readers.values():
            for handle, stall in reader.stalls.items():
                self._review_later()
                if self._is_overdue(handle, stall):
                    self._attend(handle)

    def resume(self, client: ClientState) -> None:
        """The client reads again, or has resumed a transfer."""
        reader = self._readers.get(client)
        if reader:
            for handle, stall in reader.stalls.items():
                if is_read(handle.transfer):
                    stall.since = self._loop.now
                    self._attend(handle)
            self._drain_soon(client, reader)

    def keeps_back(self, transfer: Transfer, result: Result) -> bool:
        """Whether a result has to wait until its spool has been read. It is then finished here."""
        spool = transfer.sink
        if not isinstance(spool, _Spool):
            return False
        if (
            result.error not in (None, "http_status")
            or transfer.streamed_attempt != transfer.attempts
        ):
            self.drop_spool(transfer)
            return False
        spool.result = result
        self._drain_soon(transfer.client, self._readers[transfer.client])
        return True

    def drop_spool(self, transfer: Transfer) -> None:
        spool = transfer.sink
        if isinstance(spool, _Spool):
            spool.backlog.clear()
            transfer.sink = spool.sink
            del self._readers[transfer.client].spools[transfer]
            self._forget_if_idle(transfer.client)

    def _drain_soon(self, client: ClientState, reader: _WaitingTransfers) -> None:
        if reader.spools and not reader.draining:
            reader.draining = True
            self._loop.call_later(0, self._drain, client, reader)

    def _drain(self, client: ClientState, reader: _WaitingTransfers) -> None:
        reader.draining, deadline = False, self._loop.deadline()
        try:
            for transfer, spool in list(reader.spools.items()):
                while transfer.sink is spool and is_read(transfer):
                    if monotonic() > deadline:
                        reader.spools[transfer] = reader.spools.pop(transfer)  # to the back
                        self._drain_soon(client, reader)
                        return
                    self._drain_a_piece(transfer, spool)
                if client.queue.paused:
                    return
        except Exception as error:
            client.on_error(error)

    def _drain_a_piece(self, transfer: Transfer, spool: _Spool) -> None:
        if spool.pass_on():
            return
        self.drop_spool(transfer)
        if spool.result:
            self._finish(transfer, spool.result)
        else:
            self.resume(transfer.client)

    def _forget_if_idle(self, client: ClientState) -> None:
        reader = self._readers[client]
        if not (reader.stalls or reader.spools):
            del self._readers[client]
