"""Calls whose body waits in a bounded buffer for its reader. No I/O.

The back end appends and the reader takes, perhaps in another thread. The back end sends only as
many bytes as it has been granted, and the reader grants more as it takes them.
"""

from collections import deque
from typing import Any

from mhs.client.calls import Call, Calls, OnProgress
from mhs.errors import BROKEN_BODY, Cause, FetchError
from mhs.http import heads
from mhs.request import Options, with_defaults
from mhs.result import Progress, Result

_MOST_BUFFERED = 64 << 20  # reached only if a server doesn't keep to what it is granted
# A stream may be events or heartbeats. Its reader sees each piece, and can give up by itself.
_FOR_A_STREAM = Options(min_rate=0)


class BufferedCall(Call):
    """Its `events` are heads and bytes. As for a sink, a head voids what came before it."""

    window = 4 << 20

    def __init__(
        self,
        calls: Calls,
        url: str,
        options: Options,
        tag: Any,
        on_progress: OnProgress | None = None,
    ) -> None:
        super().__init__(calls, url, options, tag, None, on_progress)
        self.events: deque[Result | bytes] = deque()
        self.unseen_progress: deque[Progress] = deque(maxlen=1)
        self.finished = False
        self._started = False
        self._begun = False  # whether the present attempt's head is among the events
        # Each count has one writer at a time, so that threads need no lock.
        self._received = self._taken = self._granted = 0

    # For the reader

    def take(self) -> Result | bytes:
        event = self.events.popleft()
        if isinstance(event, bytes):
            self._taken += len(event)
        return event

    def proceed(self, calls: Calls) -> None:
        """Call inside the back end before each wait. The first time, it starts the call."""
        if not self._started:
            self._started = True
            calls.start(self)
        elif self.events and self._may_be_read():
            calls.notify()  # they came after the reader had looked
        elif self in calls.pending and 0 < self.window // 4 <= self._taken - self._granted:
            calls.backend.grant(self, self._taken - self._granted)
            self._granted = self._taken

    def _may_be_read(self) -> bool:
        return True

    # For the back end

    def begin(self, head: Result) -> None:
        self._begun = True
        self.unseen_progress.clear()  # it is about the time before this head
        self.events.append(head)
        self.calls.notify()

    def write(self, data: bytes) -> None:
        self._received += len(data)
        self.events.append(data)
        self.calls.notify()
        if self._received - self._taken > _MOST_BUFFERED:
            self.fail("storage", "the body isn't read, and the server can't pause it")

    def start_over(self) -> None:
        self._begun = False

    def progress(self, progress: Progress) -> None:
        self.unseen_progress.append(progress)
        self.calls.notify()

    def finish(self, result: Result) -> None:
        if self in self.calls.pending:
            self._take_end(result)
            result.body, result.tag = b"", self.tag
            self.result = result
            self.finished = True
            super().finish(result)

    def _take_end(self, result: Result) -> None:
        if result.error in (None, "http_status"):
            if not self._begun:
                self.events.append(result)  # all of the body came with the result
            if result.body:
                self.events.append(result.body)


class DownloadCalls:
    """The requests of one download, which may decide on them in any thread."""

    def __init__(self, calls: Calls, begun: BufferedCall | None = None) -> None:
        self._calls = calls
        self._running = [begun] if begun else []
        self._cancelled: list[BufferedCall] = []

    def start(self, url: str, options: Options) -> BufferedCall:
        # A stalled request has no other news than its progress, and must be noticed all the same.
        call = BufferedCall(self._calls, url, options, None, lambda _: None)
        self._running = [
            *(each for each in self._running if each.events or not each.finished),
            call,
        ]
        return call

    def cancel(self, call: BufferedCall) -> None:
        self._running = [each for each in self._running if each is not call]
        self._cancelled.append(call)

    def proceed(self, calls: Calls) -> None:
        """Call inside the back end before each wait. It starts and cancels them."""
        self._end_cancelled(calls)
        for call in self._running:
            call.proceed(calls)

    def close(self, calls: Calls) -> None:
        """Cancel them all, inside the back end."""
        self._cancelled += self._running
        self._end_cancelled(calls)

    def _end_cancelled(self, calls: Calls) -> None:
        while self._cancelled:
            if (call := self._cancelled.pop()) in calls.pending:
                call.fail("cancelled", "the response is no longer needed")


class StreamedCall(BufferedCall):
    """Its `events` are bytes alone. Once its `head` is set, it can't start over."""

    window = 1 << 20
    head: Result | None = None
    _held_back: Result | None = None  # a head that a retry may yet replace

    def __init__(self, calls: Calls, url: str, options: Options, tag: Any) -> None:
        super().__init__(calls, url, with_defaults(options, _FOR_A_STREAM), tag)

    @property
    def repeatable(self) -> bool:
        return self.head is None and super().repeatable

    @property
    def why_not_repeatable(self) -> str:
        return "the stream had begun" if self.head else super().why_not_repeatable

    def _may_be_read(self) -> bool:
        return self.head is not None

    def proceed_to_head(self, calls: Calls) -> None:
        """Like `proceed`, for a reader that has seen no head yet."""
        if self.head:
            calls.notify()
        else:
            self.proceed(calls)

    def begin(self, head: Result) -> None:
        if self.head:
            self.fail("truncated", "the body broke off, and a stream can't start over")
            return
        self.start_over()
        if head.status in heads.TRANSIENT_STATUSES and self.options.retries != 0:
            self._held_back = head
        else:
            self.head = head
            self.calls.notify()

    def write(self, data: bytes) -> None:
        if not self.finished:
            super().write(data)
            if not self.head and self._received - self._taken >= self.window // 2:
                self.head = self._held_back

    def start_over(self) -> None:
        self._held_back = None
        while self.events:  # the reader takes nothing before the head
            self.take()
        self.calls.notify()  # so that it grants those bytes again

    def _take_end(self, result: Result) -> None:
        has_body = result.error in (None, "http_status")
        if has_body and result.body:
            self.events.append(result.body)
        broke_off = result.error in (*BROKEN_BODY, "timeout", "deadline") and result.status
        if not self.head and (has_body or (broke_off and not heads.defect(result.head))):
            self.head = result

    def check_end(self) -> None:
        """Raise FetchError unless the whole body has come."""
        if self.result.cause not in (None, Cause.STATUS):
            raise FetchError(self.result)
