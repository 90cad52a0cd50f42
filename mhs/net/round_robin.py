"""Letting clients take turns at short steps of work, for a slice of time in each turn of a loop."""

import math
from collections import OrderedDict
from collections.abc import Callable
from time import monotonic
from typing import Generic, TypeVar

from mhs.net.loop import Loop

T = TypeVar("T")


class RoundRobin(Generic[T]):
    def __init__(self, loop: Loop, serve: Callable[[T], None], batch: float = math.inf) -> None:
        """`serve` does one step, and adds the client again if it has more. At most a `batch` of
        steps is done in one turn of the loop."""
        self._loop = loop
        self._serve = serve
        self._batch = batch
        self._waiting: OrderedDict[T, None] = OrderedDict()
        self._due = False

    def add(self, client: T, in_this_turn: bool = False) -> None:
        """Put it last, unless it waits already."""
        self._waiting[client] = None
        if not self._due:
            self._due = True
            if in_this_turn:
                self._loop.call_soon(self._run)
            else:
                self._loop.call_later(0, self._run)

    def _run(self) -> None:
        waiting, deadline, steps = self._waiting, self._loop.deadline(), 0
        try:
            while waiting and steps < self._batch and monotonic() < deadline:
                steps += 1
                self._serve(waiting.popitem(last=False)[0])
        finally:  # an embedded client's callback may raise
            self._due = bool(waiting)
            if waiting:
                self._loop.call_later(0, self._run)
