"""Moving a long, large or compressed body out of its handle and into its sink, a portion at a time.

A short plain body never gets a pump. It stays in its handle until the hop ends.
"""

from collections import deque

from mhs import heads
from mhs.engine import codings
from mhs.engine.body import meter
from mhs.engine.body.decoder import Decoder
from mhs.engine.body.store import Body, Store
from mhs.engine.curl.handle import Handle
from mhs.engine.transfer import Transfer
from mhs.errors import TransferError
from mhs.hops import HopFailure
from mhs.result import Facts, Result

SMALLEST_PORTION = 16 * 1024
_SAMPLES_KEPT = 12


def head_so_far(handle: Handle) -> Result:
    transfer, head = handle.transfer, handle.head()
    facts = Facts(attempts=transfer.attempts, final_url=transfer.target.encode())
    return Result(transfer.url, heads.status(head), None, "", head, b"", facts)


def _error(failure: HopFailure) -> TransferError:
    return TransferError(failure.name, failure.message)


class BodyPump:
    """One hop's. Its methods raise TransferError."""

    def __init__(self, handle: Handle, store: Store) -> None:
        self.samples: deque[meter.Sample] = deque([(handle.began, 0)], maxlen=_SAMPLES_KEPT)
        self.received_all = False  # libcurl has finished, but the decoder hasn't
        self.unwanted = False  # the body is to be dropped
        self._handle = handle
        self._transfer: Transfer = handle.transfer
        self._store = store
        self._decoder: Decoder | None = None
        self._inspected = False
        self._flowing = False  # whether anything has been taken from the handle

    @property
    def decoding(self) -> bool:
        """Whether the decoder has work left over."""
        return bool(self._decoder and self._decoder.busy)

    @property
    def has_work(self) -> bool:
        """Whether another `pump` would move more, without news from libcurl."""
        return self.decoding or bool(self._decoder and self._flowing and self._handle.chunks)

    def sample(self) -> None:
        self.samples.append((self._handle.last_write_at, self._handle.received()))

    def inspect(self) -> None:
        """Decide by the head what is to become of the body."""
        if self._inspected:
            return
        handle, plan = self._handle, self._transfer.plan
        head = handle.head()
        if (handle.announced_length() or 0) > handle.most_on_the_wire():
            raise _error(handle.too_large())
        leads_on = plan.follow_redirects and bool(heads.location(heads.status(head), head))
        self.unwanted = plan.discard_body or leads_on
        urls = self._transfer.url, self._transfer.target
        if not leads_on and (names := codings.to_undo(plan.decode, head, urls)):
            self._decoder = Decoder(names)
        self._inspected = handle.size > 0

    def pump(self, portion: int) -> None:
        if not self._flowing and self._handle.size < SMALLEST_PORTION and not self.received_all:
            return
        self._flowing = True
        if self._decoder:
            self._decode(self._decoder, portion)
        else:
            self._check_size(self._handle.size)
        data = self._decoder.take() if self._decoder else b"".join(self._handle.take_chunks())
        if data and not self.unwanted:
            self._pass_on(data)

    def _decode(self, decoder: Decoder, portion: int) -> None:
        # Chunks that stay in the handle are what makes it pause.
        if self.received_all or not decoder.busy:
            decoder.feed(self._handle.take_chunks())
        decoder.work(portion)
        self._check_size(decoder.size)

    def _check_size(self, size: int) -> None:
        if size > self._transfer.plan.max_body:
            raise _error(self._handle.too_large())

    def _pass_on(self, data: bytes) -> None:
        transfer = self._transfer
        if transfer.sink is None:
            transfer.sink = Body(self._store)
        if transfer.streamed_attempt != transfer.attempts:
            transfer.streamed_attempt = transfer.attempts
            transfer.sink.begin(head_so_far(self._handle))
        if transfer.queue:  # or else its sink has cancelled it
            transfer.sink.write(data)

    def finish(self, status: int, portion: int) -> tuple[bytes, int] | None:
        """At the hop's end: the rest of the body, and its whole size. None if there is too much."""
        self.received_all = True
        self.inspect()
        decoder = self._decoder
        if decoder is None:
            self._check_size(self._handle.size)
            return b"".join(self._handle.chunks), self._handle.size
        self._decode(decoder, portion)
        if decoder.busy:
            return None
        if not decoder.whole:
            raise TransferError("truncated", "the compressed body breaks off before its end")
        return decoder.take(), decoder.size


def deliver_end(transfer: Transfer, result: Result, store: Store) -> Body | None:
    """Put the end of a body where its beginning went. Gives the body, if the engine holds it."""
    has_body = result.error in (None, "http_status")
    begun = transfer.streamed_attempt == transfer.attempts
    if not transfer.holds_body:
        if transfer.sink and has_body and not begun:  # it must void what an earlier attempt sent
            head = Result(result.url, result.status, None, "", result.head, b"", result.facts)
            transfer.sink.begin(head)
        return None
    body = transfer.sink if begun and isinstance(transfer.sink, Body) else Body(store)
    tail, result.body = result.body, b""
    try:
        if has_body:
            body.write(tail)
            return body
    except TransferError as error:
        result.error, result.message = error.name, str(error)
    return Body(store)
