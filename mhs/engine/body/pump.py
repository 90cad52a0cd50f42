"""Moving the bodies of long or large transfers out of their handles, at their clients' pace."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import pycurl

from mhs import heads
from mhs.engine.body.decoder import Decoder, encodings
from mhs.engine.body.store import Body
from mhs.engine.curl.handle import Handle
from mhs.engine.transfer import Transfer
from mhs.errors import TransferError
from mhs.result import Result

if TYPE_CHECKING:
    from mhs.engine.engine import Engine

_LARGEST_PORTION = 256 * 1024
_SMALLEST_PORTION = 16 * 1024


class Flow:
    def __init__(self, engine: "Engine", end_hop: Callable[[Handle, int], None]) -> None:
        self._engine = engine
        self._end_hop = end_hop
        self.attention: list[Handle] = []
        # What a transfer may collect before it is passed on. It shrinks as transfers multiply.
        self.portion = _LARGEST_PORTION

    def attend(self) -> None:
        share = self._engine.store.max_memory // (4 * len(self._engine.active) + 1)
        self.portion = max(_SMALLEST_PORTION, min(_LARGEST_PORTION, share))
        handles, self.attention = self.attention, []
        for handle in handles:
            if not handle.flagged:  # its hop has ended since
                continue
            handle.flagged = False
            transfer = handle.transfer
            try:
                self._attend(transfer, handle)
            except TransferError as error:
                self._engine.abort(transfer, error.name, str(error))
            except Exception as error:
                transfer.channel._on_error(error)

    def _attend(self, transfer: Transfer, handle: Handle) -> None:
        plan, channel = transfer.plan, transfer.channel
        if handle.samples is None or self._engine.loop.now > handle.due:
            handle.sample()
        if not handle.flushed:
            self._inspect(transfer, handle)
        if transfer.stream and channel._share.paused and not handle.unwanted:
            channel._stalled[transfer] = None
            return
        decoder = handle.decoder
        if handle.flushed or handle.size >= _SMALLEST_PORTION:
            if decoder:
                self._work(handle, decoder)
            data = decoder.take() if decoder else b"".join(self._take_chunks(handle))
            if data and not handle.unwanted:
                self._pass_on(transfer, handle, data)
            if transfer.handle is not handle:  # its receiver has cancelled it
                return
        handle.mark = min(handle.flushed + self.portion, plan.max_body)
        if handle.ended:
            self._end_hop(handle, 0)
            self._engine.multi.touch()
        elif decoder and (decoder.busy or (handle.flushed and handle.chunks)):
            handle.flag()
            self._engine.multi.touch()
        elif handle.paused and (lead := handle.lead()) > 0:
            self._engine.loop.call_later(lead, _attend_again, transfer)
        elif handle.paused:
            self._unpause(handle)

    def _inspect(self, transfer: Transfer, handle: Handle) -> None:
        plan, head = transfer.plan, handle.header_block()
        if handle.curl.getinfo(pycurl.CONTENT_LENGTH_DOWNLOAD_T) > handle.most_on_the_wire():
            raise TransferError(*handle.too_large())
        leads_on = plan.follow and bool(heads.location(heads.status(head), head))
        handle.unwanted = plan.discard or leads_on
        if not leads_on and (names := encodings(head)):
            handle.decoder = Decoder(names)

    def _take_chunks(self, handle: Handle) -> list[bytes]:
        chunks, handle.chunks = handle.chunks, []
        handle.flushed = handle.size
        return chunks

    def _work(self, handle: Handle, decoder: Decoder) -> None:
        # Chunks that stay in the handle are what makes it pause.
        if handle.ended or not decoder.busy:
            decoder.feed(self._take_chunks(handle))
        decoder.work(self.portion)
        if decoder.size > handle.transfer.plan.max_body:
            raise TransferError(*handle.too_large())

    def decode(self, handle: Handle, status: int, head: bytes) -> bool:
        """At the end of a hop, decode the rest. False: it's too much, so the hop ends later."""
        if handle.failure or (handle.transfer.plan.follow and heads.location(status, head)):
            return True
        names = encodings(head)
        if not names:
            return True
        handle.ended = True
        try:
            decoder = handle.decoder = handle.decoder or Decoder(names)
            self._work(handle, decoder)
        except TransferError as error:
            handle.failure = (error.name, str(error))
            return True
        if decoder.busy:
            handle.flag()
            return False
        handle.chunks, handle.size = [decoder.take()], decoder.size
        if not decoder.whole and status != 206:
            handle.failure = ("truncated", "the compressed body breaks off before its end")
        return True

    def _pass_on(self, transfer: Transfer, handle: Handle, data: bytes) -> None:
        if transfer.stream is None:
            self._hold(transfer, data)
            return
        if transfer.streamed != transfer.attempts and (head := handle.head(transfer)):
            transfer.streamed = transfer.attempts
            transfer.stream.begin(transfer.tag, head)
        if transfer.handle:
            transfer.stream.chunk(transfer.tag, data)

    def _hold(self, transfer: Transfer, data: bytes) -> None:
        if transfer.body is None:
            transfer.body = Body(self._engine.store)
        transfer.body._append(data)

    def _unpause(self, handle: Handle) -> None:
        handle.paused = False
        self._engine.multi.touch()
        try:
            handle.curl.pause(pycurl.PAUSE_CONT)  # may deliver data before it returns
        except pycurl.error as error:
            raise TransferError(*handle.failure or handle.cause(*error.args)) from None

    def conclude(self, transfer: Transfer, result: Result) -> None:
        """Put the end of a body where its beginning went."""
        if transfer.stream:
            if transfer.streamed != transfer.attempts and result.error in (None, "http_status"):
                head = Result(result.url, result.status, None, "", result.head, b"", result.facts)
                transfer.stream.begin(transfer.tag, head)
            return
        tail, result.body = result.body, b""
        if result.error in (None, "http_status"):
            try:
                self._hold(transfer, tail)
                return
            except TransferError as error:
                result.error, result.message = error.name, str(error)
        transfer.body = Body(self._engine.store)


def _attend_again(transfer: Transfer) -> None:
    if transfer.handle and transfer.handle.paused:
        transfer.handle.flag()
        transfer.handle.engine.multi.touch()
