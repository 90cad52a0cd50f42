"""A call's streamed request body, on its way from its source to the back end.

The back end says how much room there is. The front then reads a piece, outside the back end, so
that a slow source holds up no loop: in the caller's thread, or in a task of asyncio.
"""

from collections.abc import Callable
from typing import Protocol

from mhs.body_source import BodySource
from mhs.text import one_line

# Longer `bytes` are streamed. This is max_post's default, up to which a body is held whole.
LARGEST_HELD_BODY = 16 << 20


class BodyOutlet(Protocol):
    """A back end's way for one body. It is used only after that has given room."""

    def write(self, data: bytes) -> None: ...

    def end(self) -> None: ...


class BodyFeed:
    """Call its methods inside the back end, except for `read`."""

    outlet: BodyOutlet  # set by the back end

    def __init__(self, source: BodySource, fail: Callable[[str, str], None]) -> None:
        source.in_use = True
        self.source = source
        self.room = 0  # bytes. One piece may overdraw it.
        self.is_over = False
        self.on_change: Callable[[], object] | None = None  # it has room again, or is over
        self._fail: Callable[[str, str], None] | None = fail
        self._pieces = source.pieces()
        self._owes_a_piece = False  # from `read` until `pass_on`

    def set_room(self, room: int) -> None:
        had_none, self.room = self.room <= 0, room
        if room > 0 and had_none and self.on_change:
            self.source.is_spent = True
            self.on_change()

    def read(self) -> bytes | Exception | None:
        """The next piece, what the source has raised instead, or None at its end. It may block."""
        if self._owes_a_piece:  # as after Ctrl-C. What follows would pass for the whole body.
            return InterruptedError("a piece was lost")
        self._owes_a_piece = True
        try:
            return next(self._pieces, None)
        except Exception as error:
            return error

    def pass_on(self, piece: bytes | Exception | None) -> None:
        """Act on what `read` has given."""
        self._owes_a_piece = False
        if not self._fail:
            return
        if isinstance(piece, Exception):
            self.source.error = piece
            self._fail("upload", one_line(f"reading the request body raised {piece!r:.300}"))
        elif piece is None:
            self.outlet.end()
            self.stop()
        elif piece:
            self.room -= len(piece)
            self.outlet.write(piece)

    def stop(self) -> None:
        """Its call, or its source, has ended."""
        if self.is_over:
            return
        on_change, self.on_change, self._fail = self.on_change, None, None
        self.is_over, self.source.in_use = True, False
        vars(self).pop("outlet", None)  # a cycle, which would keep a large source in memory
        if on_change:
            on_change()
