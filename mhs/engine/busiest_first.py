"""The order of a batch job's origins, when it has more of them than slots.

If they took turns, each would come round again only after its connection had been closed, and the
longest would run on alone at the end. So slots go to origins in proportion to their open requests,
and far more readily to one whose connection is idle, or that has work enough for another. The job
steers this by how many it sends.
"""

import heapq
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

from mhs.engine.queue_records import OriginQueue

_WEIGHT_OF_AN_IDLE_CONNECTION = 16
# Or else a long origin that has begun gently would win no slot from short ones with connections.
_LONG_LINE, _WEIGHT_OF_A_LONG_LINE = 8, 16


class _Claim(NamedTuple):
    rank: float  # the lowest goes first
    arrival: int
    queue: OriginQueue


class BusiestFirst:
    """Takes the place of the deque of a client's ready queues. Equal ones take turns."""

    def __init__(self, queues: Iterable[OriginQueue]) -> None:
        self._claims: dict[OriginQueue, _Claim] = {}
        self._heap: list[_Claim] = []  # with claims that newer ones have replaced
        self._arrivals = count()
        for queue in queues:
            self.append(queue)

    def __len__(self) -> int:
        return len(self._claims)

    def append(self, queue: OriginQueue) -> None:
        weight = (queue.running + len(queue.waiting)) / (queue.running + 1)
        if queue.running < queue.connections:
            weight *= _WEIGHT_OF_AN_IDLE_CONNECTION
        if len(queue.waiting) >= _LONG_LINE:
            weight *= _WEIGHT_OF_A_LONG_LINE
        claim = self._claims[queue] = _Claim(-weight, next(self._arrivals), queue)
        heapq.heappush(self._heap, claim)
        if len(self._heap) > 2 * len(self._claims):
            self._heap = sorted(self._claims.values())

    appendleft = append

    def popleft(self) -> OriginQueue:
        while True:
            claim = heapq.heappop(self._heap)
            if self._claims.get(claim.queue) is claim:
                del self._claims[claim.queue]
                return claim.queue

    def note_release(self, queue: OriginQueue) -> None:
        """One of its transfers has just ended, and left a connection idle."""
        queue.connections = max(queue.connections, queue.running + 1)
        if queue in self._claims:
            self.append(queue)
