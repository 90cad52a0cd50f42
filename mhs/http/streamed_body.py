"""A request body that passes through the engine in pieces, and is never held whole.

Its owner, such as a frontend, writes the pieces. A hop takes them, or else a rule drains them.
Every callback comes in a call of its own from the loop, and so never from inside libcurl.
"""

from collections import deque
from collections.abc import Callable
from typing import Protocol

WINDOW = 1024 * 1024  # bytes that may wait to be sent
_SMALL_WINDOW = 64 * 1024  # while memory is short
_MOST_KEPT = 128 * 1024  # of the start, for a server that turns the request away unread
_SMALL_PIECE = 4096  # these are joined, or their objects would outweigh their bytes


class Allowance(Protocol):
    """The memory account of the body's owner."""

    def add(self, pages: int, size: int) -> None: ...

    def claim_from_first_half(self, size: int) -> bool: ...


class StreamedBody:
    def __init__(
        self,
        length: int | None,
        on_room: Callable[[], None],
        account: Allowance,
        call_soon: Callable[[Callable[[], None]], None],
    ) -> None:
        self.length = length  # None if it is unknown
        self.taken = 0  # bytes that have gone out, and can't be had again
        self.closed = False  # its request has ended, or it has failed
        self._on_room: Callable[[], None] | None = on_room
        self._on_data: Callable[[], None] | None = None  # of a reader that waits
        self._on_failure: Callable[[str], None] | None = None
        self._watchers: list[Callable[[bytes], None]] = []
        self._account = account
        self._call_soon = call_soon
        self._pieces: deque[bytes | memoryview] = deque()
        self._kept: list[bytes] = []
        self._written = 0
        self._watched = 0
        self._counted = 0  # in the account
        self._window = 0  # until there is a reader, so that a queued request holds nothing
        self._ended = False
        self._news_is_due = False
        self._failure = ""

    # For its owner

    @property
    def room(self) -> int:
        """How many bytes it wants now. At 0, write no more until `on_room` is called."""
        if self.closed or self._ended:
            return 0
        return max(0, self._window - (self._written - self.taken))

    def write(self, data: bytes) -> None:
        """Add a piece. It never refuses, so watch `room`."""
        if self.closed or self._ended or not data:
            return
        if self.length is not None and self._written + len(data) > self.length:
            self.fail(f"the request body is longer than the {self.length} bytes announced")
            return
        self._written += len(data)
        if self._pieces and len(self._pieces[-1]) + len(data) <= _SMALL_PIECE:
            data = bytes(self._pieces.pop()) + data
        self._pieces.append(data)
        self._count()
        self._spread_news()

    def end(self) -> None:
        """All has been written. Only now does the request become whole for the origin."""
        if self.length is not None and self._written < self.length:
            self.fail(f"the request body ended after {self._written} of {self.length} bytes")
        else:
            self._ended = True
            self._spread_news()

    def fail(self, message: str) -> None:
        """Break the request off. Its result is the error `upload`, with this message."""
        if not (self.closed or self._ended or self._failure):
            self._failure = message or "the request body broke off"
            self._spread_news()

    # For rules

    @property
    def is_exhausted(self) -> bool:
        """Whether all of it has gone out."""
        return self._ended and not self._failure and self.taken == self._written

    def watch(self, on_piece: Callable[[bytes], None]) -> None:
        """Show `on_piece` each byte once, as it goes out. It must neither raise nor cancel."""
        self._watchers.append(on_piece)

    def drain(self, on_end: Callable[[], None]) -> None:
        """Read it to its end with no transfer, past its watchers.

        If it breaks off, the request fails by itself, and `on_end` isn't called.
        """

        def read() -> None:
            while piece := self.take(WINDOW, read):
                pass
            if piece is not None:
                on_end()

        self._on_data = read
        self._spread_news()

    # For the engine

    def attach(self, on_failure: Callable[[str], None]) -> bool:
        """Give it to a request. False if another has had it."""
        if self._on_failure or self.closed:
            return False
        self._on_failure = on_failure
        self._spread_news()
        return True

    def take(self, most: int, on_data: Callable[[], None]) -> bytes | None:
        """The next bytes, or none at the end. None: try again when `on_data` is called."""
        if not (self._window or self.closed):
            self._open_window()
        if self.room >= self._window // 2:
            self._spread_news()
        most = min(most, self._ready)
        if not most:
            if self.is_exhausted:
                return b""
            self._on_data = on_data
            return None
        piece = self._pieces.popleft()
        if len(piece) > most:
            view = memoryview(piece)
            self._pieces.appendleft(view[most:])
            piece = view[:most]
        data = bytes(piece)
        self._note_taken(data)
        return data

    def _open_window(self) -> None:
        """All of it counts from now on, since its owner may ask a client for that much."""
        self._window = _SMALL_WINDOW
        if self._account.claim_from_first_half(WINDOW):
            self._window = WINDOW
            self._counted += WINDOW
        self._count()

    @property
    def _ready(self) -> int:
        if self._failure or self.closed:
            return 0
        # The last byte waits for `end`: the source may yet fail, or turn out to be longer.
        held_back = self._written == self.length and not self._ended
        return max(0, self._written - self.taken - held_back)

    def _note_taken(self, data: bytes) -> None:
        self.taken += len(data)
        if self.taken > self._watched:
            for on_piece in self._watchers:
                on_piece(data[self._watched - self.taken :])
            self._watched = self.taken
        if self.taken <= _MOST_KEPT and len(self._kept) < _MOST_KEPT // _SMALL_PIECE:
            self._kept.append(data)
        else:
            self._kept.clear()
        self._count()

    @property
    def can_rewind(self) -> bool:
        return sum(map(len, self._kept)) == self.taken

    def rewind(self) -> bool:
        """Start again, if its start is still here. Only for a server that has read none of it."""
        if not self.can_rewind:
            return False
        self._pieces.extendleft(reversed(self._kept))
        self._kept.clear()
        self.taken = 0
        return True

    def close(self) -> None:
        self.closed = True
        self._pieces.clear()
        self._kept.clear()
        self._watchers.clear()
        self._on_room = self._on_data = self._on_failure = None
        self._count()

    def _count(self) -> None:
        waiting = max(self._window, self._written - self.taken)
        size = 0 if self.closed else waiting + sum(map(len, self._kept))
        self._account.add(0, size - self._counted)
        self._counted = size

    def _spread_news(self) -> None:
        if not self._news_is_due:
            self._news_is_due = True
            self._call_soon(self._tell)

    def _tell(self) -> None:
        self._news_is_due = False
        if self._failure:
            if on_failure := self._on_failure:
                self.close()
                on_failure(self._failure)
            return
        if self._on_data and (self._ready or self._ended or not self._window):
            on_data, self._on_data = self._on_data, None
            on_data()
        if self._on_room and self.room:
            self._on_room()
