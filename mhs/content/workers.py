"""Worker processes that parse pages under bounds, so that no page can stall or end a program.

The parsers are C code. On a hostile page they may take quadratic time, fill memory or crash. The
kernel enforces the bounds, and a worker that has passed one is replaced. A worker ends when its
socket closes, however its parent ended.

The fetching processes have threads and sockets, so a worker is a new Python and not a fork.
"""

import pickle
import socket
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from mhs.errors import TransferError

T = TypeVar("T")

_FROZEN_AFTER = 10  # times the bound on CPU time, by the clock
# With the parent's path, so that nothing in the working directory passes for a module.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; import mhs.content.worker_process as w; w.main()"
)


class WorkBounds(NamedTuple):
    """For one page."""

    seconds: float = 30  # of CPU time, so that a busy machine fails no page
    memory: int = 512 << 20

    def exceeded(self) -> TransferError:
        limits = f"{self.seconds:g} s and {self.memory >> 20} MiB"
        return TransferError("conversion", f"the page couldn't be converted within {limits}")


class WorkerPool:
    """Starts up to `size` workers, each when all others are busy. A thread waits for each."""

    def __init__(self, size: int, bounds: WorkBounds) -> None:
        self.size = size
        self._bounds = bounds
        self._threads = ThreadPoolExecutor(size, "mhs-parse")
        self._workers: set[_Worker] = set()
        self._idle: list[_Worker] = []
        self._closed = False

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """Call `function` in a worker. Whatever goes wrong there comes as a TransferError."""
        return self._threads.submit(self._call, function, arguments)

    def close(self) -> None:
        """Calls that are under way fail at once."""
        self._closed = True
        for worker in list(self._workers):
            worker.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.close()

    def _call(self, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        worker = self._free_worker()
        try:
            value: T
            value, failure = worker.ask((function, arguments, *self._bounds))
        except (OSError, EOFError, pickle.UnpicklingError):
            self._workers.discard(worker)
            worker.close()
            raise self._bounds.exceeded() from None
        self._idle.append(worker)
        if failure:
            raise TransferError(*failure)
        return value

    def _free_worker(self) -> "_Worker":
        with suppress(IndexError):
            # One that was killed while idle must not cost a page.
            while not (worker := self._idle.pop()).is_alive:
                self._workers.discard(worker)
                worker.close()
            return worker
        try:
            worker = _Worker(self._bounds.seconds * _FROZEN_AFTER)
        except OSError as error:
            raise TransferError("conversion", f"can't start a worker: {error.strerror}") from None
        self._workers.add(worker)
        if self._closed:
            worker.kill()
        return worker


class _Worker:
    """The parent's end."""

    def __init__(self, patience: float) -> None:
        near, far = socket.socketpair()
        with near, far:  # `near` stays open for as long as its stream does
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *sys.path],
                stdin=far.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is the parent's business
            )
            near.settimeout(max(patience, 60))
            self._stream = near.makefile("rwb")

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, question: object) -> Any:
        self._stream.write(pickle.dumps(question))
        self._stream.flush()
        return pickle.load(self._stream)

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.wait()
        with suppress(OSError):
            self._stream.close()
