"""Moving a long, large or compressed body out of its handle and into its sink, a portion at a time.

A short body that comes at once gets no pump. It stays in its handle until the hop ends.
"""

from collections import deque

from mhs.engine import codings
from mhs.engine.account import NO_ROOM_FOR_HEAD, ORDINARY_HEAD
from mhs.engine.body import meter
from mhs.engine.body.decoder import Decoder, decode_whole
from mhs.engine.body.intake import ReceiveBuffer
from mhs.engine.body.store import Body, Store
from mhs.engine.curl.handle import Handle
from mhs.engine.transfer import Transfer
from mhs.errors import TransferError
from mhs.http import heads
from mhs.result import Facts, Result

_SAMPLE_EVERY = 0.25
_SAMPLES_KEPT = 12


def head_so_far(transfer: Transfer, head: bytes) -> Result:
    facts = Facts(attempts=transfer.attempts, final_url=transfer.target.encode())
    return Result(transfer.url, heads.status(head), None, "", head, b"", facts)


def pass_on(
    transfer: Transfer, head: bytes, data: bytes, store: Store, source: str | None = None
) -> None:
    """Give a transfer's sink a portion, after the head if it has yet to get that."""
    if transfer.sink is None:
        transfer.sink = Body(store)
    if transfer.streamed_attempt != transfer.attempts:
        transfer.streamed_attempt = transfer.attempts
        result = head_so_far(transfer, head)
        result.cache = source
        transfer.sink.begin(result)
    if data and transfer in transfer.client.transfers:  # or else its sink has cancelled it
        transfer.sink.write(data)


def decode_without_pump(handle: Handle, head: bytes, portion: int) -> bytes | None:
    """The page of a hop that has ended before it needed a pump. None: it needs one after all."""
    transfer, plan = handle.transfer, handle.transfer.plan
    if transfer.recorder or transfer.witness or heads.status(head) != heads.OK:
        return None
    names = codings.to_undo(plan.decode, head, (transfer.url, transfer.target))
    return decode_whole(names, b"".join(handle.chunks), min(portion, plan.max_body))


class BodyPump:
    """One hop's. Its methods raise TransferError."""

    def __init__(self, handle: Handle, store: Store) -> None:
        self.samples: deque[meter.Sample] = deque([(handle.began, 0)], maxlen=_SAMPLES_KEPT)
        self.received_all = False  # libcurl has finished, but the decoder hasn't
        self.unwanted = False  # the body is to be dropped
        self.short_of_memory = False  # its decoder waits for room
        self.decoder_bytes = 0  # claimed from the account
        self.intake = ReceiveBuffer(handle, store)
        self._handle = handle
        self._transfer: Transfer = handle.transfer
        self._account = handle.transfer.client.account
        self._store = store
        self._decoder: Decoder | None = None
        self._inspected = False
        self._head = b""  # once it has been inspected
        self._tried_whole = False  # whether the decoder has had a go since all was received
        self._head_lines = 0
        self._head_bytes = 0  # claimed from the account

    @property
    def decodes(self) -> bool:
        return self._decoder is not None

    @property
    def decoding(self) -> bool:
        """Whether the decoder has work left over."""
        return bool(self._decoder and self._decoder.busy)

    @property
    def has_work(self) -> bool:
        """Whether another `pump` would move more, without news from libcurl."""
        return self.decoding or self.intake.has_backlog or bool(self._handle.chunks)

    def sample(self) -> None:
        handle, samples = self._handle, self.samples
        if handle.size and (
            len(samples) == 1 or handle.last_write_at > samples[-1][0] + _SAMPLE_EVERY
        ):
            samples.append((handle.last_write_at, handle.received()))

    def inspect(self) -> bool:
        """Decide by the head what is to become of the body. False if the head is yet to come."""
        handle, plan = self._handle, self._transfer.plan
        if len(handle.lines) != self._head_lines and not self.received_all:
            self._count_head()
        if self._inspected or not handle.has_final_head:
            return self._inspected
        head = self._head = handle.head()
        recorder = self._transfer.recorder
        replaced = bool(recorder and not recorder.begin(head, handle.contact()))
        if (handle.announced_length() or 0) > handle.most_on_the_wire():
            raise handle.too_large().as_error()
        leads_on = plan.follow_redirects and bool(heads.location(heads.status(head), head))
        self.unwanted = plan.discard_body or leads_on or replaced
        urls = self._transfer.url, self._transfer.target
        if not (leads_on or replaced) and (names := codings.to_undo(plan.decode, head, urls)):
            self._decoder = Decoder(names)
        self._inspected = True
        return True

    def _count_head(self) -> None:
        self._head_lines = len(self._handle.lines)
        size = self._handle.bytes_kept_for_head()
        if size > 2 * ORDINARY_HEAD:
            if not self._account.claim(size - self._head_bytes):
                raise NO_ROOM_FOR_HEAD.as_error()
            self._head_bytes = size

    def pump(self, portion: int) -> None:
        """Pass on the head, if that is yet to be done, and about a portion of the body."""
        if self._decoder:
            self._decode(self._decoder, portion)
        else:
            self._check_size(self._handle.size)
        data = self._decoder.take() if self._decoder else b"".join(self.intake.take(portion))
        if not self.unwanted:
            pass_on(self._transfer, self._head, data, self._store)

    def _decode(self, decoder: Decoder, portion: int) -> None:
        """A decoder gets its first step on credit, since that is all that most pages need."""
        if self.short_of_memory:
            last_chance = self.received_all and not self._tried_whole
            if not (self._claim_for_decoder(decoder.most_memory) or last_chance):
                return
            self.short_of_memory = False
        # Chunks that stay in the handle are what makes it pause.
        if not decoder.busy:
            decoder.feed(self.intake.take(portion))
        decoder.work(portion)
        self._check_size(decoder.size)
        self._tried_whole = self.received_all
        if self.received_all and not self.has_work:
            return
        if not self._claim_for_decoder(max(self.decoder_bytes, decoder.memory)):
            decoder.start_over()
            self._claim_for_decoder(0)
            self.short_of_memory = True
        elif self.decoder_bytes >= decoder.most_memory:
            decoder.never_start_over()

    def _claim_for_decoder(self, size: int) -> bool:
        granted = self._account.claim_for_decoder(size - self.decoder_bytes)
        if granted:
            self.decoder_bytes = size
        return granted

    def close(self) -> None:
        self.intake.close()
        if self.decoder_bytes or self._head_bytes:
            self._claim_for_decoder(0)
            self._account.add(0, -self._head_bytes)

    def _check_size(self, size: int) -> None:
        if size > self._transfer.plan.max_body:
            raise self._handle.too_large().as_error()

    def finish(self, portion: int) -> tuple[bytes, int] | None:
        """At the hop's end: the rest of the body, and its whole size. None if there is too much."""
        self.received_all = True
        self.inspect()
        decoder = self._decoder
        if decoder is None:
            self._check_size(self._handle.size)
            if self.intake.has_backlog:
                return None
            return b"".join(self._handle.chunks), self._handle.size
        if portion:
            self._decode(decoder, portion)
        if self.has_work:
            return None
        if not decoder.whole:
            raise TransferError("truncated", "the compressed body breaks off before its end")
        return decoder.take(), decoder.size


def deliver_end(transfer: Transfer, result: Result, store: Store) -> Body | None:
    """Put the end of a body where its beginning went. Gives the body, if the engine holds it."""
    has_body = result.error in (None, "http_status")
    begun = transfer.streamed_attempt == transfer.attempts
    if not transfer.holds_body:
        if transfer.sink is not None and has_body and not begun:
            # The sink must void what an earlier attempt has sent.
            head = Result(result.url, result.status, None, "", result.head, b"", result.facts)
            transfer.sink.begin(head)
        return None
    body = transfer.sink if begun and isinstance(transfer.sink, Body) else Body(store)
    tail, result.body = result.body, b""
    try:
        if len(result.head) > ORDINARY_HEAD and not transfer.client.account.has_room(
            len(result.head)
        ):
            result.head = b""
            raise NO_ROOM_FOR_HEAD.as_error()
        if has_body:
            body.write(tail)
            return body
    except TransferError as error:
        result.error, result.message, result.finer_cause = error.name, str(error), error.cause
    return Body(store)
