"""Passing on the body of a rule's answer, where it is large or compressed: the cache's, say.

It gets what a pump does for a body from the network: decoding, `max_body`, a portion at a time, and
no more than its reader takes. A client's bodies go one after another, so each client has one file
open and one decoder at work, besides those of the transfers that it has paused.
"""

from collections import deque
from collections.abc import Callable
from functools import partial

from mhs.engine import codings
from mhs.engine.body.decoder import Decoder
from mhs.engine.body.pump import pass_on
from mhs.engine.body.store import Store
from mhs.engine.outcomes import result_without_hop
from mhs.engine.rules.base import Answer
from mhs.engine.rules.error_page import incomplete_error_page
from mhs.engine.transfer import ClientState, Transfer
from mhs.errors import TransferError
from mhs.http import heads
from mhs.http.hops import HopFailure, too_large
from mhs.net.loop import Loop, Timer
from mhs.net.round_robin import RoundRobin
from mhs.net.threads import Threads
from mhs.result import Progress, Result

_PORTION = 128 * 1024
_MOST_WAITING = 64  # of one client. Past this, it gets no further answers for now.
_MOST_PAUSED = 256  # likewise; each has a file open
_MEMORY_WAIT = 0.03


class Replay:
    def __init__(self, transfer: Transfer, answer: Answer, codings: list[bytes]) -> None:
        self.transfer = transfer
        self.answer = answer
        self.size = 0  # that has been passed on
        self.tail = b""  # the end, which goes with the result
        self.file = None if isinstance(answer.body, bytes) else answer.body
        self.is_open = self.file is None
        self.is_opening = False
        self._codings = codings
        self._decoder: Decoder | None = None
        self._claimed = 0
        self._whole = len(answer.body) if isinstance(answer.body, bytes) else answer.body.size
        self._read = 0

    def progress(self) -> Progress:
        return Progress("receiving", self._read, self._whole, 0)

    def has_memory(self) -> bool:
        """Claims what its decoder may come to need. Raises TransferError."""
        if self._codings and not self._decoder:
            decoder = Decoder(self._codings)
            decoder.never_start_over()
            if not self._claim(decoder.most_memory):
                return False
            self._decoder = decoder
        return True

    def _claim(self, size: int) -> bool:
        granted = self.transfer.client.account.claim_for_decoder(size - self._claimed)
        if granted:
            self._claimed = size
        return granted

    def step(self, store: Store) -> bool:
        """Pass on a portion. True at the end. Raises TransferError."""
        plan, decoder = self.transfer.plan, self._decoder
        data = b"" if decoder and decoder.busy else self._next_portion()
        if decoder:
            decoder.feed([data])
            decoder.work(_PORTION)
            data = decoder.take()
            self._claim(decoder.most_memory)  # which shrinks once the stream has told its window
        self.size += len(data)
        if (self.size if decoder else self._whole) > plan.max_body:
            raise too_large(plan.max_body).as_error()
        if self._read < self._whole or (decoder and decoder.busy):
            if not plan.discard_body:
                pass_on(self.transfer, self.answer.head, data, store, self.answer.source)
            return False
        if decoder and not decoder.whole:
            raise TransferError("truncated", "the compressed body breaks off before its end")
        self.tail = data
        return True

    def _next_portion(self) -> bytes:
        body = self.answer.body
        try:
            data = body[self._read :] if isinstance(body, bytes) else body.read(_PORTION)
        except OSError as error:
            raise TransferError("storage", f"can't read the cache: {error.strerror}") from None
        if not data and self._read < self._whole:
            raise TransferError("truncated", "the cache's file was cut short while it was read")
        self._read += len(data)
        return data

    def close(self) -> None:
        self._claim(0)
        if self.file and not self.is_opening:
            self.file.close()


class _ClientReplays:
    """One client's replays."""

    def __init__(self) -> None:
        self.waiting: deque[Replay] = deque()  # the first is at work
        self.paused: list[Replay] = []
        self.retry: Timer | None = None


class Replays:
    def __init__(
        self,
        loop: Loop,
        threads: Threads,
        store: Store,
        *,
        finish: Callable[[Transfer, Result], None],
        on_lost: Callable[[Transfer], None],
        on_room: Callable[[ClientState], None],
    ) -> None:
        """`on_lost` is told of a transfer whose stored body is gone or damaged."""
        self.of: dict[Transfer, Replay] = {}
        self._loop = loop
        self._threads = threads
        self._store = store
        self._finish = finish
        self._on_lost = on_lost
        self._on_room = on_room
        self._lines: dict[ClientState, _ClientReplays] = {}
        self._turns = RoundRobin(loop, self._serve)

    def deliver(self, transfer: Transfer, answer: Answer) -> None:
        """Finish the transfer: at once, if the body is at hand as it is wanted."""
        names, body = [], answer.body
        if quota := transfer.client.queue.byte_quota:
            quota.spend(len(body) if isinstance(body, bytes) else body.size)
        if body and heads.is_encoded(answer.head):
            urls = transfer.url, transfer.target
            names = codings.to_undo(transfer.plan.decode, answer.head, urls)
        if isinstance(body, bytes) and not names:
            max_body = transfer.plan.max_body
            failure = too_large(max_body) if len(body) > max_body else None
            self._end(transfer, answer, body, len(body), failure)
            return
        replay = self.of[transfer] = Replay(transfer, answer, names)
        self._lines.setdefault(transfer.client, _ClientReplays()).waiting.append(replay)
        self._give_turn(transfer.client)

    def is_behind(self, client: ClientState) -> bool:
        return client in self._lines and len(self._lines[client].waiting) >= _MOST_WAITING

    def resume(self, client: ClientState) -> None:
        """The client reads again, or has resumed a transfer."""
        if line := self._lines.get(client):
            # To the front, since the first in line may be waiting for their decoders' memory.
            line.waiting.extendleft(x for x in reversed(line.paused) if not x.transfer.paused)
            line.paused = [each for each in line.paused if each.transfer.paused]
            self._give_turn(client)

    def drop(self, transfer: Transfer) -> None:
        replay, client = self.of.pop(transfer), transfer.client
        line = self._lines[client]
        (line.paused if replay in line.paused else line.waiting).remove(replay)
        replay.close()
        if line.waiting:
            self._give_turn(client)
        elif not line.paused:
            del self._lines[client]
        self._on_room(client)

    def close(self) -> None:
        for replay in self.of.values():
            replay.close()

    def _give_turn(self, client: ClientState) -> None:
        self._turns.add(client, in_this_turn=True)

    def _serve(self, client: ClientState) -> None:
        line = self._lines.get(client)
        if not (line and line.waiting) or client.queue.paused:
            return
        replay = line.waiting[0]
        if replay.transfer.paused and not replay.transfer.holds_body:
            if len(line.paused) < _MOST_PAUSED:
                line.paused.append(line.waiting.popleft())
                self._give_turn(client)
                self._on_room(client)
        elif replay.is_open:
            self._step(client, replay)
        elif replay.file and not replay.is_opening:
            replay.is_opening = True
            self._threads.run(replay.file.open, partial(self._opened, replay))

    def _opened(self, replay: Replay, is_sound: bool) -> None:
        transfer = replay.transfer
        replay.is_opening, replay.is_open = False, is_sound
        if self.of.get(transfer) is not replay:
            replay.close()
        elif is_sound:
            self._give_turn(transfer.client)
        else:
            self.drop(transfer)
            self._on_lost(transfer)

    def _wait_for_memory(self, client: ClientState) -> None:
        line = self._lines[client]
        line.waiting.rotate(-1)  # the next may need none, or hold what this one lacks
        if not (line.retry and line.retry.pending):
            line.retry = self._loop.call_later(_MEMORY_WAIT, self._give_turn, client)

    def _step(self, client: ClientState, replay: Replay) -> None:
        transfer, failure = replay.transfer, None
        try:
            if not replay.has_memory():
                self._wait_for_memory(client)
                return
            self._give_turn(client)
            if not replay.step(self._store):
                return
        except TransferError as error:
            failure = HopFailure.of(error)
        except Exception as error:
            client.on_error(error)
            return
        if self.of.get(transfer) is replay:  # or else its sink has cancelled it
            self.drop(transfer)
            self._end(transfer, replay.answer, replay.tail, replay.size, failure)

    def _end(
        self, transfer: Transfer, answer: Answer, tail: bytes, size: int, failure: HopFailure | None
    ) -> None:
        if failure and (status := heads.status(answer.head)) >= heads.FIRST_ERROR_STATUS:
            failure = incomplete_error_page(status, failure)
        self._finish(transfer, result_without_hop(transfer, answer, tail, size, failure))
