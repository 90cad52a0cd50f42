"""One file from several mirrors, or in several ranges, with its checksum verified.

A MirroredFile never waits. Its owner takes turns at three things until there is a `result`:

    file.work()           write what has come, and decide on the next calls
    file.proceed(calls)   inside the back end: start and cancel them
    wait                  for news of `calls`, or for `file.hashing`

So one thread can run many, beside other calls. A call has news at least four times a second.

The first response begins a Version. A mirror whose answer doesn't fit that goes on standby, and one
that fails is dropped. When no mirror is left to complete the version, those on standby begin anew.
"""

from collections.abc import Callable, Iterable, Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any

from mhs.client.buffered import BufferedCall
from mhs.client.calls import Calls, split
from mhs.client.download.digests import InThread
from mhs.client.download.pieces import Mirror, Piece, in_order_of_choice, span_for
from mhs.client.download.resume import may_continue
from mhs.client.download.sparse import Span, SparseFile
from mhs.client.download.version import NO_END, Extent, Joining, Version, extent_of, head_of_whole
from mhs.http import heads
from mhs.request import Options, Request, with_defaults
from mhs.result import Progress, Result, failed
from mhs.text import redact

if TYPE_CHECKING:
    from concurrent.futures import Future

_EVERYTHING = Span(0, NO_END)
_MOST_SKIPPED = 256 << 10  # bytes that are already there. For more, a new request is cheaper.
_MOST_DEAD_ENDS = 2  # after which a mirror is asked for the whole file in one response
_SAVE_EVERY = 0.5  # seconds
_MOST_CAUSES = 10  # listed in a failure's message
_SHORTEST_DEADLINE = 0.001  # 0 would mean none


class MirroredFile:
    """After a success other than 304, move `path` away. In any case, `close` it in the end."""

    def __init__(
        self,
        mirrors: Sequence[str | Request],
        options: Options,
        folder: str,
        calls: Calls,
        in_thread: InThread,
        *,
        checksum: str | None = None,
        algorithms: Iterable[str] = (),
        most_calls: int = 1,
        keeps_partial: bool = True,
        call_tag: Any = None,
        may_start: Callable[[str], bool] = lambda url: True,
    ) -> None:
        """`folder` is for this file alone. What an earlier run has left there is continued.

        `checksum` is like `sha256:HEX`, and `algorithms` are further ones for `digests`.
        With `keeps_partial`, a failure or a kill leaves what a later run can continue.
        `may_start` is asked before each call. One that it allows ends in `calls` with `call_tag`,
        also if it is cancelled.
        """
        self.result: Result | None = None
        self.error: OSError | None = None  # why the file couldn't be written
        self.hashing: Future[dict[str, str]] | None = None
        self.digests: dict[str, str] = {}
        self._mirrors = [_mirror(*each, options, most_calls) for each in enumerate(mirrors)]
        self._calls, self._call_tag, self._may_start = calls, call_tag, may_start
        self._in_thread = in_thread
        self._checksum = checksum
        self._most_calls = most_calls
        self._keeps_partial = keeps_partial
        self._joining = Joining.SAME_SIZE if checksum else Joining.SAME_ETAG
        self._pieces: list[Piece] = []
        self._cancelled: list[BufferedCall] = []
        self._source: tuple[Mirror, Result] | None = None  # the first response that was used
        self._last_failure: Result | None = None
        self._ranges_joined = False  # whether a later response has added to the version
        self._attempts = 0
        self._began = self._saved_at = self._now = monotonic()
        algorithms = [*algorithms, checksum.partition(":")[0]] if checksum else algorithms
        self._file = SparseFile(folder, checksum, algorithms, in_thread)
        self._file.take_over(self._mirrors[0].key)
        self.resumed = self._file.held  # bytes from an earlier run
        self._starts_anew = not self._file.path  # whether the next response begins a version

    @property
    def path(self) -> str:
        return self._file.path

    @property
    def sources(self) -> list[str]:
        """The URLs of the mirrors whose responses went into the file, in order of joining."""
        urls = {mirror.key: mirror.url for mirror in self._mirrors}
        return [urls[key] for key in self._file.version.heads if key in urls]

    def progress(self) -> Progress:
        if self._starts_anew or not self.path:
            return Progress("connecting" if self._pieces else "queued", 0, None, 0)
        size = self._file.version.size
        rate = round(sum(piece.rate(self._now) or 0 for piece in self._pieces))
        return Progress("receiving", self._file.held, None if size == NO_END else size, rate)

    def proceed(self, calls: Calls) -> None:
        while self._cancelled:
            call = self._cancelled.pop()
            call.proceed(calls)  # it must have started, to have an end
            if not call.finished:
                call.fail("cancelled", "the range is no longer needed")
        for piece in self._pieces:
            piece.call.proceed(calls)

    def work(self) -> None:
        if self.result:
            return
        self._now = monotonic()
        try:
            for piece in list(self._pieces):
                self._read(piece)
            self._cancel_the_needless()
            if self._is_whole():
                self._verify()
            if not (self.result or self._is_whole()):
                self._ask()
        except OSError as error:
            self.error = error
            message = f"can't write the body: {error.strerror or error}"
            self._end(failed(self._mirrors[0].url, "storage", message), self._mirrors[0])
        if self._now - self._saved_at >= _SAVE_EVERY and not self.result:
            self._saved_at = self._now
            if self._is_worth_keeping():
                self._file.save_soon()

    def close(self) -> None:
        """Keep or remove the partial file. A last `proceed` ends the calls."""
        if self.result and self.result.ok:
            self._file.discard()
        else:
            self.set_aside()

    def set_aside(self) -> None:
        """Like `close`, but also keeps a whole file, which its owner has failed to move."""
        self._cancel_all()
        if self._is_worth_keeping():
            self._file.set_aside()
        else:
            self._file.discard()

    def _is_worth_keeping(self) -> bool:
        return (
            self._keeps_partial and self._file.held > 0 and any(map(self._could_add, self._mirrors))
        )

    def _could_add(self, mirror: Mirror) -> bool:
        return mirror.takes_ranges and self._file.version.may_ask(mirror.key, self._joining)

    # Asking

    def _ask(self) -> None:
        if len(self._pieces) >= self._most_calls:
            return
        alive = [mirror for mirror in self._mirrors if not mirror.failure]
        if not alive and not self._pieces:
            self._give_up()
            return
        if not self._starts_anew:
            fitting = [m for m in alive if not m.on_standby and self._could_add(m)]
            if fitting or self._pieces:
                while len(self._pieces) < self._most_calls and self._ask_for_a_range(fitting):
                    pass
                return
            if self._source:
                beginner, _ = self._source
                beginner.dead_ends += 1
                beginner.takes_ranges &= beginner.dead_ends < _MOST_DEAD_ENDS
            self._start_anew()
        # Nothing can be shared out before the size is known.
        if all(piece.is_overdue(self._now) for piece in self._pieces):
            for mirror in in_order_of_choice(alive, self._pieces, self._now):
                if self._may_start(mirror.url):
                    self._start(mirror, _EVERYTHING)
                    break

    def _ask_for_a_range(self, mirrors: list[Mirror]) -> bool:
        gaps = self._file.gaps()
        for mirror in in_order_of_choice(mirrors, self._pieces, self._now):
            span = span_for(mirror, gaps, self._pieces, self._now)
            if span and self._may_start(mirror.url):
                self._start(mirror, span)
                return True
        return False

    def _start_anew(self) -> None:
        """The file stays until a response replaces it, so a later run may still complete it."""
        self._starts_anew = True
        for mirror in self._mirrors:
            mirror.on_standby = False

    def _start(self, mirror: Mirror, span: Span) -> None:
        headers = {}
        if not self._starts_anew:
            last = "" if span.end >= self._file.version.size else span.end - 1
            headers["Range"] = f"bytes={span.start}-{last}"
            if validator := self._file.version.if_range(mirror.key):
                headers["If-Range"] = validator
        elif mirror.takes_ranges and self._most_calls > 1:
            headers["Range"] = "bytes=0-"  # the answer shows whether it takes ranges
        if headers:
            headers["Accept-Encoding"] = "identity"
        deadline = mirror.options.deadline
        if deadline:
            deadline = max(_SHORTEST_DEADLINE, self._began + deadline - self._now)
        options = with_defaults(Options(headers=headers or None, deadline=deadline), mirror.options)
        call = BufferedCall(self._calls, mirror.url, options, self._call_tag, self._wake_owner)
        piece = Piece(mirror, call, span, bool(headers), self._now)
        for other in self._pieces_of(mirror):
            piece.had_company = other.had_company = True
        self._pieces.append(piece)
        self._attempts += 1

    def _wake_owner(self, _: Progress) -> None:
        """A stalled piece has no other news, and must be noticed all the same."""
        self._calls.notify()

    def _pieces_of(self, mirror: Mirror) -> list[Piece]:
        return [piece for piece in self._pieces if piece.mirror is mirror]

    # Receiving

    def _read(self, piece: Piece) -> None:
        call = piece.call
        finished = call.finished  # first, since another thread may be adding events
        while call.events and piece in self._pieces:
            event = call.take()
            if not isinstance(event, bytes):
                self._got_head(piece, event)
            elif piece.receiving and (data := piece.take(event)):
                self._file.write(piece.position, data)
                piece.position += len(data)
        piece.sample(self._now)
        if finished and piece in self._pieces:
            self._got_result(piece, call.result)

    def _got_head(self, piece: Piece, response: Result) -> None:
        """It may be a piece's second, when the engine has retried."""
        mirror = piece.mirror
        piece.receiving = False
        if response.status == heads.RANGE_NOT_SATISFIABLE and piece.is_ranged:
            self._misfit(piece)  # the file is empty, or has shrunk
            return
        if response.status >= heads.FIRST_ERROR_STATUS:
            return
        extent = extent_of(response)
        if response.status == heads.PARTIAL_CONTENT and not may_continue(mirror.options):
            extent, head = Extent(0, NO_END, NO_END), response.head  # the caller's own range
        elif extent and piece.is_answered_by(extent):
            head = head_of_whole(response, extent.file_size)
        else:
            self._misfit(piece)
            return
        most = mirror.options.max_body
        if most and most < extent.file_size < NO_END:
            self._drop(mirror, failed(mirror.url, "too_large", f"the body is over {most} bytes"))
            return
        # Only a range can continue a file, so after any other answer a retry starts it again.
        if self._starts_anew or (piece.asked == _EVERYTHING and not self._could_add(mirror)):
            if response.status == heads.NOT_MODIFIED:
                self._file.discard()
                self._end(response, mirror)
                return
            self._begin_version(piece, response, head)
        elif self._file.version.admit(mirror.key, head, self._joining):
            self._ranges_joined = True
        else:
            self._misfit(piece)
            return
        self._source = self._source or (mirror, response)
        mirror.latency, mirror.silent = self._now - piece.asked_at, False
        self._hand_over(piece, extent)

    def _begin_version(self, piece: Piece, response: Result, head: bytes) -> None:
        for other in [other for other in self._pieces if other is not piece]:
            self._cancel(other)
        self._file.begin(Version.begun_by(piece.mirror.key, head))
        self._starts_anew = self._ranges_joined = False
        self._source, self.resumed = None, 0
        offers_ranges = response.headers.get("accept-ranges") == "bytes"
        if response.status != heads.PARTIAL_CONTENT and self._most_calls > 1 and not offers_ranges:
            piece.mirror.takes_ranges = False

    def _hand_over(self, piece: Piece, extent: Extent) -> None:
        """Give a response the missing bytes at its start, also if another piece had them."""
        position, end = self._file.gap_from(extent.start)
        end = min(end, extent.end)
        if position - extent.start > _MOST_SKIPPED or position >= end > 0:
            self._cancel(piece)
            return
        for other in self._pieces:
            if other.receiving and other.position > position:
                end = min(end, other.position)
            elif other.receiving:
                other.end = min(other.end, position)
        piece.position, piece.end = position, end
        piece.begin(extent.start, extent.end, self._now)

    def _misfit(self, piece: Piece) -> None:
        """The response is of no use for this version. The mirror's other calls still are."""
        mirror = piece.mirror
        self._cancel(piece)
        if self._starts_anew:
            if not piece.is_ranged:
                message = "the server sent only a range of the file"
                self._drop(mirror, failed(mirror.url, "truncated", message))
            mirror.takes_ranges = False
        else:
            mirror.on_standby = True

    def _got_result(self, piece: Piece, result: Result) -> None:
        mirror = piece.mirror
        self._remove(piece)
        if result.ok and piece.receiving and piece.end == NO_END:
            self._file.version.size = piece.end = piece.position
        if piece.receiving and piece.position >= piece.end:
            if result.ok and self._source and self._source[0] is mirror:
                self._source = mirror, result  # unlike a head, it has redirects and timings
            return
        if result.ok:
            result.error, result.message = "truncated", "the response ended before its range did"
        if result.error == "deadline":
            result.message = f"the deadline of {mirror.options.deadline:g} s passed"
        elif piece.had_company:  # many servers refuse a client's further connections
            mirror.most_calls = max(1, min(mirror.most_calls - 1, len(self._pieces_of(mirror))))
            return
        self._drop(mirror, result)

    def _drop(self, mirror: Mirror, failure: Result) -> None:
        mirror.failure = self._last_failure = failure
        for piece in self._pieces_of(mirror):
            self._cancel(piece)

    # Cancelling

    def _cancel_the_needless(self) -> None:
        for piece in [] if self._starts_anew else list(self._pieces):
            if piece.receiving:
                # One that is at its response's end may finish, which keeps its connection open.
                needless = piece.position >= piece.end and piece.next_byte < piece.response_end
            else:
                piece.position, end = self._file.gap_from(piece.asked.start)
                piece.end = min(end, piece.asked.end)
                overtaken = piece.position - piece.asked.start > _MOST_SKIPPED
                # A piece that has written those bytes itself is waiting for the engine's retry.
                needless = piece.position >= piece.end or (
                    overtaken and piece.next_byte == piece.asked.start
                )
            if needless:
                self._cancel(piece)

    def _cancel(self, piece: Piece) -> None:
        self._remove(piece)
        self._cancelled.append(piece.call)
        if piece.is_overdue(self._now):
            piece.mirror.silent = not any(p.receiving for p in self._pieces_of(piece.mirror))

    def _cancel_all(self) -> None:
        for piece in list(self._pieces):
            self._cancel(piece)

    def _remove(self, piece: Piece) -> None:
        self._pieces.remove(piece)
        if (rate := piece.final_rate(self._now)) is not None:
            piece.mirror.rate = rate

    # Ending

    def _is_whole(self) -> bool:
        return bool(self.path) and not (self._starts_anew or self._pieces or self._file.gaps())

    def _verify(self) -> None:
        version = self._file.version
        if not self.hashing:
            self.hashing = self._in_thread(self._file.digests.result, version.size)
        if not self.hashing.done():
            return
        hashing, self.hashing = self.hashing, None
        self.digests = hashing.result()
        assert self._source
        mirror, response = self._source
        status = heads.status(version.head) or response.status
        facts = response.facts._replace(size=version.size)
        result = Result(mirror.url, status, None, "", version.head, b"", facts)
        result.redirects = response.redirects
        algorithm, _, expected = (self._checksum or "").partition(":")
        if not self._checksum or self.digests[algorithm] == expected:
            self._end(result, mirror)
            return
        result.error = "checksum"
        result.message = f"expected the {algorithm} {expected}, but got {self.digests[algorithm]}"
        # With no validator, even one mirror's ranges may be of two versions.
        unproven = self._ranges_joined and not version.if_range(mirror.key)
        if version.is_mixed or unproven:
            self._joining = Joining.NEVER  # only then is it plain whose bytes are wrong
        elif not self.resumed:
            self._drop(mirror, result)
        self._file.discard()
        self._start_anew()

    def _give_up(self) -> None:
        result = self._last_failure
        assert result
        last = next(mirror for mirror in self._mirrors if mirror.failure is result)
        if len(self._mirrors) > 1:
            causes = [f"{redact(m.url)}: {m.failure.message}" for m in self._mirrors if m.failure]
            listed = "; ".join(causes[:_MOST_CAUSES])
            result.message = f"all {len(causes)} mirrors failed: {listed}"
        self._end(result, last)

    def _end(self, result: Result, mirror: Mirror) -> None:
        self._cancel_all()
        microseconds = (monotonic() - self._began) * 1e6
        result.facts = result.facts._replace(
            attempts=self._attempts, mirror=mirror.index, total=microseconds
        )
        result.tag, self.result = mirror.tag, result


def _mirror(index: int, request: str | Request, common: Options, most_calls: int) -> Mirror:
    url, options = split(request, common)
    tag = getattr(request, "tag", None)
    return Mirror(index, url, options, tag, most_calls, may_continue(options))
