"""Moving the bodies of long or large transfers out of their handles, at their clients' pace."""

from typing import TYPE_CHECKING

import pycurl

from mhs.engine.handle import Handle
from mhs.engine.plan import REDIRECTS
from mhs.engine.store import Body
from mhs.engine.transfer import Transfer
from mhs.errors import TransferError
from mhs.result import Headers, Result

if TYPE_CHECKING:
    from mhs.engine.core import Engine

_LARGEST_PORTION = 256 * 1024
_SMALLEST_PORTION = 16 * 1024


class Flow:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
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
        head = None
        if not handle.flushed:
            head = handle.head(transfer)
            if handle.curl.getinfo(pycurl.CONTENT_LENGTH_DOWNLOAD_T) > plan.max_body:
                raise TransferError(*handle.too_large())
            handle.unwanted = plan.discard or bool(head and plan.follow and _leads_on(head))
        if transfer.stream and channel._share.paused and not handle.unwanted:
            channel._stalled[transfer] = None
            return
        if handle.flushed or handle.size >= _SMALLEST_PORTION:
            data = b"".join(handle.chunks)
            handle.chunks.clear()
            handle.flushed = handle.size
            if data and not handle.unwanted:
                self._pass_on(transfer, head, data)
            if transfer.handle is not handle:  # its receiver has cancelled it
                return
        handle.mark = min(handle.flushed + self.portion, plan.max_body)
        if handle.paused:
            self._unpause(handle)

    def _pass_on(self, transfer: Transfer, head: Result | None, data: bytes) -> None:
        if transfer.stream is None:
            self._hold(transfer, data)
            return
        if head:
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
        except pycurl.error:
            cause = handle.failure or ("too_large", "the body expands too fast to be paced")
            raise TransferError(*cause) from None

    def conclude(self, transfer: Transfer, result: Result) -> None:
        """Put the end of a body where its beginning went."""
        if transfer.stream:
            if transfer.streamed != transfer.attempts and result.error in (None, "http_status"):
                head = Result(result.url, result.status, None, "", result._head, b"", result._facts)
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


def _leads_on(head: Result) -> bool:
    return head.status in REDIRECTS and bool(Headers(head._head).get("location"))
