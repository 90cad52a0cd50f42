"""Sending small bodies to the bounded workers several at a time.

A trip to a worker costs about as much as checking an image there. A batch is what has gathered
while the workers were busy, so nothing waits for a batch to fill.
"""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from mhs.bulk.processors.base import Extracts, Processor, ReceivedBody, process, process_each
from mhs.content.workers import WorkerPool

_MOST_BODIES = 32  # in a batch
_BATCHES_PER_WORKER = 2  # so that the next one is there when a worker is done


class _Waiting(NamedTuple):
    processors: Sequence[Processor]
    body: ReceivedBody
    future: Future[Extracts]


class Batches:
    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool
        self._waiting: deque[_Waiting] = deque()
        self._out: dict[Future[list[Extracts]], list[_Waiting]] = {}

    def submit(self, processors: Sequence[Processor], body: ReceivedBody) -> Future[Extracts]:
        self._waiting.append(_Waiting(processors, body, Future()))
        return self._waiting[-1].future

    def advance(self) -> None:
        for ended in [future for future in self._out if future.done()]:
            batch = self._out.pop(ended)
            if not ended.exception():
                for each, extracts in zip(batch, ended.result(), strict=True):
                    each.future.set_result(extracts)
                continue
            for each in batch:  # one of them has passed a bound, and must fail alone
                alone = self._pool.submit(process, each.processors, each.body)
                alone.add_done_callback(partial(_pass_on, each.future))
        while self._waiting and len(self._out) < _BATCHES_PER_WORKER * self._pool.size:
            batch = [self._waiting.popleft() for _ in range(min(len(self._waiting), _MOST_BODIES))]
            jobs = [(each.processors, each.body) for each in batch]
            self._out[self._pool.submit(process_each, jobs)] = batch


def _pass_on(waiting: Future[Extracts], ended: Future[Extracts]) -> None:
    if ended.cancelled():
        return  # the run has ended
    if error := ended.exception():
        waiting.set_exception(error)
    else:
        waiting.set_result(ended.result())
