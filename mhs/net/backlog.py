"""Spreading long work over turns of the loop.

Such work is an iterator, usually a generator that yields after each short step. Work that begins in
a turn shares one slice of time, and work that is left over from earlier turns shares another. So a
turn stays short however many clients are busy, and short work doesn't queue behind long work.
"""

from collections import deque
from collections.abc import Iterator
from time import monotonic

from mhs.net.loop import TIME_SLICE, Loop

Steps = Iterator[None]

_MOST_SHARES = 20  # of one slice; shorter ones would be mostly overhead


class Backlog:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._waiting: deque[Steps] = deque()
        self._due = False
        self._turn = 0.0  # the loop's time in the turn that `_deadline` is for
        self._deadline = 0.0

    def deadline(self) -> float:
        """When the slice that is running ends."""
        if self._turn != self._loop.now:
            self._turn, self._deadline = self._loop.now, self._loop.deadline()
        return self._deadline

    def run(self, steps: Steps) -> None:
        """Take one step at once, more while the slice lasts, and the rest in later turns."""
        deadline = self.deadline()
        for _ in steps:
            if monotonic() >= deadline:
                self._waiting.append(steps)
                self._continue_soon()
                return

    def _continue_soon(self) -> None:
        if not self._due:
            self._due = True
            self._loop.call_later(0, self._continue)

    def _continue(self) -> None:
        self._due = False
        waiting, end = self._waiting, self._loop.deadline()
        share = TIME_SLICE / min(len(waiting) or 1, _MOST_SHARES)
        try:
            while waiting:
                self._turn, self._deadline = self._loop.now, min(end, monotonic() + share)
                self.run(waiting.popleft())
                if monotonic() >= end:
                    break
        finally:
            if waiting:
                self._continue_soon()
