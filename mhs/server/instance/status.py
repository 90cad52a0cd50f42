"""Asking the scheduler for the server's status, and noticing when it doesn't answer."""

from collections.abc import Callable
from typing import Any

from mhs.net.loop import Loop, Timer

# The scheduler itself waits a quarter of a second for the instances' reports.
_LONGEST_WAIT = 1.0

OnStatus = Callable[[dict[str, Any]], None]
OnSilence = Callable[[], None]


class StatusQuery:
    """One question is open at a time, and all who ask meanwhile share its answer."""

    def __init__(self, loop: Loop, send_question: Callable[[], None]) -> None:
        self._loop = loop
        self._send_question = send_question
        self._waiters: list[tuple[OnStatus, OnSilence | None]] = []
        self._timer: Timer | None = None  # set while a question is open

    def ask(self, on_status: OnStatus, on_silence: OnSilence | None) -> None:
        """One of the two is called, later. Without `on_silence`, the wait has no limit."""
        self._waiters.append((on_status, on_silence))
        if self._timer is None:
            self._send_question()
            self._timer = self._loop.call_later(_LONGEST_WAIT, self._give_up)
        elif not self._timer.pending:  # the answer is overdue already
            self._timer = self._loop.call_later(0, self._give_up)

    def answer(self, status: dict[str, Any]) -> None:
        if self._timer:
            self._timer.cancel()
        waiters, self._waiters, self._timer = self._waiters, [], None
        for on_status, _ in waiters:
            on_status(status)

    def _give_up(self) -> None:
        waiters = self._waiters
        self._waiters = [(on_status, None) for on_status, on_silence in waiters if not on_silence]
        for _, on_silence in waiters:
            if on_silence:
                on_silence()
