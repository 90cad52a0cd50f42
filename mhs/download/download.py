"""One file from one URL or from several mirrors, whole or in ranges, with its checksum verified.

A Download never waits. Its owner calls `work` until there is a `result`, and in between waits for
news of the requests, or for `hashing`. So one thread can run many, beside other calls. A request
has news at least four times a second.

The first response begins a Version. A mirror whose answer doesn't fit that goes on standby, and one
that fails is dropped. When no mirror is left to complete the version, those on standby begin anew.

The engine's own retry would fetch a response from its start again. If that would lose much, the
request is cancelled, and another asks for the rest.
"""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import TYPE_CHECKING

from mhs.download import WORTH_KEEPING, compression, fail_unless_page, may_continue
from mhs.download.mirrors import MirrorSet
from mhs.download.partial import ByteRange, PartialFile
from mhs.download.pieces import (
    EVERYTHING,
    BodyCall,
    Mirror,
    Piece,
    in_order_of_choice,
    span_for,
)
from mhs.download.running import Requester, RunningPieces
from mhs.download.space import DiskSpace
from mhs.download.version import (
    NO_END,
    Extent,
    Joining,
    Version,
    extent_of,
    head_of_whole,
    validator,
)
from mhs.errors import TransferError
from mhs.http import heads
from mhs.http.hops import too_large
from mhs.request import why_not_the_page
from mhs.result import Progress, Result, failed

if TYPE_CHECKING:
    from concurrent.futures import Future

# Given the bytes and seconds of a body that states no length: the failure, if that is too much.
Bound = Callable[[int, float], TransferError | None]

_WORTH_A_PROBE = 8 << 20  # bytes of a compressed body, once decoded
_SAVE_EVERY = 0.5  # seconds


class Download:
    """After a success other than 304, move `file.path` away. In any case, `close` it in the end."""

    def __init__(
        self,
        mirrors: Sequence[Mirror],
        file: PartialFile,
        requester: Requester,
        *,
        most_calls: int = 1,
        space: DiskSpace | None = None,
        bound: Bound | None = None,
        first_call: BodyCall | None = None,
    ) -> None:
        """What an earlier run has left of `file` is continued, unless there is a `first_call`.

        That is a plain request to the first mirror, which its owner has begun and not yet read.
        """
        self.file = file
        self.result: Result | None = None
        self.error: OSError | None = None  # why the file couldn't be written
        self.hashing: Future[dict[str, str]] | None = None
        self.digests: dict[str, str] = {}
        self.has_progress = False  # whether a request has reported. The owner resets it.
        self._mirrors = MirrorSet(mirrors, file, most_calls)
        self._running = RunningPieces(requester, file)
        self._pieces = self._running.pieces
        self._most_calls = most_calls
        self._space = space or DiskSpace()
        self._bound = bound
        self._source: tuple[Mirror, Result] | None = None  # the first response that was used
        self._ranges_joined = False  # whether a later response has added to the version
        self._saved_at = self._now = monotonic()
        file.in_order = most_calls == 1
        if first_call:
            self._running.add(Piece(mirrors[0], first_call, EVERYTHING, False))
        elif file.lasting:
            file.take_over(mirrors[0].key)
        self.resumed = file.held  # bytes from an earlier run
        self._starts_anew = not file.exists  # whether the next response begins a version

    @property
    def sources(self) -> list[str]:
        """The URLs of the mirrors whose responses went into the file, in order of joining."""
        return self._mirrors.sources()

    @property
    def missing(self) -> int:
        """The bytes that are yet to be written, as far as a length has been stated."""
        size = self.file.version.size
        if size == NO_END:
            size = max((piece.length or 0 for piece in self._pieces if piece.receiving), default=0)
        return max(0, size - self.file.held)

    def progress(self) -> Progress:
        first = self._pieces[0] if self._pieces else None
        if self._starts_anew or (first and first.compressed):
            return first.progress if first else Progress("queued", 0, None, 0)
        size = self.file.version.size
        total = size if size != NO_END else first.length if first else None
        rate = sum(piece.progress.rate for piece in self._pieces)
        return Progress("receiving", self.file.held, total, rate)

    def work(self) -> None:
        """Write what has come, and decide on the next requests."""
        if self.result or (self._pieces and not any(piece.has_news for piece in self._pieces)):
            return
        self._now = monotonic()
        try:
            for piece in list(self._pieces):
                if piece in self._pieces:
                    self._read(piece)
            if not self._starts_anew:
                self._running.cancel_the_needless()
            if self._is_whole():
                self._verify()
            if not (self.result or self._is_whole()):
                self._ask()
            if self._now - self._saved_at >= _SAVE_EVERY and not self.result:
                self._checkpoint()
        except OSError as error:
            self.error = error
            message = f"can't write the body: {error.strerror or error}"
            self._end(failed(self._mirrors.all[0].url, "storage", message), self._mirrors.all[0])

    def close(self) -> None:
        """Keep or remove the partial file."""
        if self.result and self.result.ok:
            self.file.discard()
        else:
            self.set_aside()

    def set_aside(self) -> None:
        """Like `close`, but also keeps a whole file, which its owner has failed to move."""
        self._stop()
        if self._is_worth_keeping() and self.file.held:
            self.file.set_aside()
        else:
            self.file.discard()

    def _checkpoint(self) -> None:
        """See to it that the rest still fits, and that a kill would lose little."""
        self._saved_at = self._now
        if self.file.path and not self._starts_anew:
            self._space.claim(self, self.file.path)
        if self._is_worth_keeping():
            self.file.save_soon()

    def _is_worth_keeping(self) -> bool:
        file, mirrors = self.file, self._mirrors
        return file.lasting and file.exists and any(map(mirrors.could_add, mirrors.all))

    # Asking

    def _ask(self) -> None:
        if len(self._pieces) >= self._most_calls:
            return
        alive = self._mirrors.alive()
        if not alive and not self._pieces:
            self._end(*self._mirrors.last_failure())
            return
        if not self._starts_anew:
            if (fitting := self._mirrors.fitting()) or self._pieces:
                while len(self._pieces) < self._most_calls and self._ask_for_a_range(fitting):
                    pass
                return
            if self._source:
                self._source[0].note_dead_end()
            self._start_anew()
        # Nothing can be shared out before the size is known.
        if all(piece.is_overdue(self._now) for piece in self._pieces):
            for mirror in in_order_of_choice(alive, self._pieces, self._now)[:1]:
                # The answer to a range shows whether the server takes them.
                splits = mirror.takes_ranges and self._most_calls > 1
                self._running.start(mirror, EVERYTHING if splits else None)

    def _ask_for_a_range(self, mirrors: list[Mirror]) -> bool:
        gaps = self.file.gaps()
        for mirror in in_order_of_choice(mirrors, self._pieces, self._now):
            if span := span_for(mirror, gaps, self._pieces, self._now):
                self._running.start(mirror, span, self.file.version.if_range(mirror.key))
                return True
        return False

    def _start_anew(self) -> None:
        """The file stays until a response replaces it, so a later run may still complete it."""
        self._starts_anew = True
        self._mirrors.end_standby()

    # Receiving

    def _read(self, piece: Piece) -> None:
        call = piece.call
        finished = call.finished  # first, since another thread may be adding events
        is_drained = not call.events  # "queued" also stands for a body that waits for its reader
        if call.unseen_progress:
            piece.note_progress(call.unseen_progress.pop(), self._now)
            self.has_progress = True
        while call.events and piece in self._pieces:
            event = call.take()
            if not isinstance(event, bytes):
                self._got_head(piece, event)
                continue
            piece.received += len(event)
            if piece.receiving and (data := piece.take(event)):
                self.file.write(piece.position, data)
                piece.position += len(data)
            self._keep_to_bound(piece)
        piece.sample(self._now)
        if piece not in self._pieces:
            return
        if finished:
            self._got_result(piece, call.result)
        elif piece.progress.state == "queued" and piece.answered_at is None and is_drained:
            self._forestall_retry(piece)
        else:
            self._keep_to_bound(piece)
        if piece in self._pieces:
            self._probe(piece)

    def _forestall_retry(self, piece: Piece) -> bool:
        """The engine is going to repeat the request. Cancel it, if another can do better."""
        mirror = piece.mirror
        if not piece.receiving or piece.position - piece.asked.start < WORTH_KEEPING:
            return False
        if piece.compressed and mirror.compresses:
            mirror.stop_compression()  # so that the next response, at least, can be continued
        elif not self._mirrors.could_add(mirror):
            return False
        self._running.cancel(piece)
        mirror.retries_used += self._most_calls == 1  # ranges at once each have their own
        return True

    def _got_head(self, piece: Piece, response: Result) -> None:
        """It may be a piece's second, when the engine has retried."""
        if self._forestall_retry(piece):
            return
        mirror, status = piece.mirror, response.status
        piece.note_head(response, self._now)
        if status == heads.RANGE_NOT_SATISFIABLE and piece.is_ranged:
            self._misfit(piece)  # the file is empty, or has shrunk
        elif status == heads.NOT_MODIFIED:
            if self._source and not self._starts_anew:
                self._misfit(piece)  # another mirror has said that the file has changed
        elif mirror.compresses and compression.may_be_packed_twice(response, mirror.options):
            self._running.cancel(piece)
            mirror.stop_compression()
        elif status < heads.FIRST_ERROR_STATUS and not why_not_the_page(
            response.head, mirror.options
        ):
            self._place(piece, response)

    def _place(self, piece: Piece, response: Result) -> None:
        """Find out which part of which version a response brings, and make ready for it."""
        mirror, extent = piece.mirror, extent_of(response)
        is_range = response.status == heads.PARTIAL_CONTENT
        if not (is_range or self._starts_anew) and self._is_last_hope(piece):
            # The file has changed, or ranges are ignored. This saves asking for the whole again.
            if self._source:
                self._source[0].note_dead_end()
            piece.asked = EVERYTHING
            self._start_anew()
        if is_range and not may_continue(mirror.options):
            extent, head = Extent(0, NO_END, NO_END), response.head  # the caller's own range
        elif not (extent and piece.is_answered_by(extent)):
            self._misfit(piece)
            return
        elif compression.is_decoded(response, mirror.options):
            head = compression.head_of_decoded(response)
        else:
            head = head_of_whole(response, extent.file_size)
        most = mirror.options.max_body
        if most and most < extent.file_size < NO_END:
            response.error, response.message = too_large(most)[:2]
            self._drop(mirror, response)
            return
        if mirror.overrun and extent.file_size == NO_END:
            self._drop(mirror, mirror.overrun)
            return
        # Only a range can continue a file, so after any other answer a retry starts it again.
        if self._starts_anew or (piece.asked == EVERYTHING and not self._mirrors.could_add(mirror)):
            self._begin_version(piece, response, head)
        elif self.file.version.admit(mirror.key, head, response, self._mirrors.joining):
            self._ranges_joined = True
        else:
            self._misfit(piece)
            return
        self._source = self._source or (mirror, response)
        mirror.latency, mirror.silent = self._now - piece.asked_at, False
        self._running.hand_over(piece, extent)
        self._checkpoint()

    def _is_last_hope(self, piece: Piece) -> bool:
        """Whether nothing else could complete the present version."""
        return self._pieces == [piece] and self._mirrors.fitting() in ([], [piece.mirror])

    def _begin_version(self, piece: Piece, response: Result, head: bytes) -> None:
        self._running.cancel_all(but=piece)
        self.file.begin(Version.begun_by(piece.mirror.key, head, response))
        self._starts_anew = self._ranges_joined = False
        self._source, self.resumed = None, 0
        offers_ranges = response.headers.get("accept-ranges") == "bytes"
        if response.status != heads.PARTIAL_CONTENT and self._most_calls > 1 and not offers_ranges:
            piece.mirror.takes_ranges = False

    def _misfit(self, piece: Piece) -> None:
        """The response is of no use for this version. The mirror's other calls still are."""
        mirror = piece.mirror
        self._running.cancel(piece)
        if self._starts_anew:
            if not piece.is_ranged:
                message = "the server sent only a range of the file"
                self._drop(mirror, piece.failure("truncated", message))
            mirror.takes_ranges = False
        else:
            mirror.on_standby = True

    def _got_result(self, piece: Piece, result: Result) -> None:
        mirror = piece.mirror
        self._running.remove(piece)
        self._running.attempts += max(0, result.attempts - 1)
        fail_unless_page(result, mirror.options)
        if result.ok and result.status == heads.NOT_MODIFIED:
            self.file.discard()
            self._end(result, mirror)
            return
        if result.ok and piece.receiving and piece.end == NO_END:
            self.file.version.size = piece.end = piece.position
        if piece.receiving and piece.position >= piece.end:
            if result.ok and self._source and self._source[0] is mirror:
                self._source = mirror, result  # unlike a head, it has redirects and timings
            return
        if result.ok:
            result.error, result.message = "truncated", "the response ended before its range did"
        if result.error == "deadline":
            result.message = f"the deadline of {mirror.options.deadline:g} s passed"
        elif mirror.compresses and compression.may_be_to_blame(result, mirror.options):
            mirror.stop_compression()
            if result.error == "decoding":  # so the bytes that it gave can't be trusted
                self.file.discard()
                self._start_anew()
            return
        elif piece.had_company:  # many servers refuse a client's further connections
            mirror.most_calls = max(1, min(mirror.most_calls - 1, len(self._running.of(mirror))))
            return
        self._drop(mirror, result)

    def _drop(self, mirror: Mirror, failure: Result) -> None:
        self._mirrors.drop(mirror, failure)
        for piece in self._running.of(mirror):
            self._running.cancel(piece)

    # Bodies of unknown length

    def _keep_to_bound(self, piece: Piece) -> None:
        """End a response that has gone on for too long."""
        so_far = piece.open_ended(self._now) if self._bound else None
        if not (self._bound and so_far and (error := self._bound(*so_far))):
            return
        mirror = piece.mirror
        mirror.overrun = piece.failure(error.name, str(error))
        self._running.cancel(piece)
        if piece.receiving and piece.compressed and mirror.compresses:
            mirror.stop_compression()  # without it, the server may well state a length
        else:
            self._drop(mirror, mirror.overrun)

    def _probe(self, piece: Piece) -> None:
        """Ask for one byte of the file behind a large compressed body, while that goes on.

        The answer tells the file's size, and whether the decoded bytes could be continued.
        """
        mirror = piece.mirror
        if piece.may_probe and piece.receiving and piece.position >= _WORTH_A_PROBE:
            piece.may_probe = False
            if mirror.compresses and self.file.lasting:
                piece.probe = self._running.call(mirror, ByteRange(0, 1))
        if not (piece.probe and piece.probe.events):
            return
        response = piece.probe.take()
        self._running.cancel_probe(piece)
        assert isinstance(response, Result)
        if response.status != heads.PARTIAL_CONTENT or not (extent := extent_of(response)):
            return
        head = head_of_whole(response, extent.file_size)
        if self.file.version.admit(mirror.key, head, response, self._mirrors.joining):
            piece.length = extent.file_size
            self._checkpoint()
        elif validator(head):  # only an uncompressed response can be continued
            self._running.cancel(piece)
            mirror.stop_compression()
            self._start_anew()

    # Ending

    def _is_whole(self) -> bool:
        return self.file.exists and not (self._starts_anew or self._pieces or self.file.gaps())

    def _verify(self) -> None:
        version, checksum = self.file.version, self.file.checksum
        if self.file.needs_hashing:
            hashing = self.hashing = self.hashing or self.file.start_hashing()
            if not hashing.done():
                return
            self.hashing = None
            self.digests = hashing.result()
        assert self._source
        mirror, result = self._source
        if self._ranges_joined or result.status == heads.PARTIAL_CONTENT:
            result.status, result.head = heads.status(version.head), version.head
        result.facts = result.facts._replace(size=version.size)
        algorithm, _, expected = (checksum or "").partition(":")
        if not checksum or self.digests[algorithm] == expected:
            self._end(result, mirror)
            return
        result.error = "checksum"
        result.message = f"expected the {algorithm} {expected}, but got {self.digests[algorithm]}"
        # With no validator, even one mirror's ranges may be of two versions.
        unproven = self._ranges_joined and not version.if_range(mirror.key)
        if version.is_mixed or unproven:
            self._mirrors.joining = Joining.NEVER  # only then is it plain whose bytes are wrong
        elif not self.resumed:
            self._drop(mirror, result)
        self.file.discard()
        self._start_anew()

    def _stop(self) -> None:
        self._running.cancel_all()
        self._space.release(self)

    def _end(self, result: Result, mirror: Mirror) -> None:
        self._stop()
        facts = result.facts._replace(
            attempts=self._running.attempts, mirror=self._mirrors.all.index(mirror)
        )
        if self._running.attempts > 1 or not int(facts.total):
            facts = facts._replace(total=(monotonic() - self._running.began) * 1e6)
        result.facts, result.tag, self.result = facts, mirror.tag, result
