"""Work that would block the loop, and the way back to the loop from another thread."""

import contextlib
import socket
import threading
from collections import deque
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

from mhs.net.loop import READ, Loop

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")

_MOST_THREADS = 4


class Mailbox:
    """Any thread may `post` a callback, which the loop then calls."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._callbacks: deque[Callable[[], object]] = deque()
        self._closing = threading.Lock()
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)
        loop.watch(self._reader.fileno(), READ, self._deliver)

    def post(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)
        with self._closing, contextlib.suppress(OSError):
            self._writer.send(b"!")

    def _deliver(self, fd: int, events: int) -> None:
        with contextlib.suppress(BlockingIOError):
            self._reader.recv(4096)
        while self._callbacks:
            self._loop.call_soon(self._callbacks.popleft())

    def close(self) -> None:
        self._loop.unwatch(self._reader.fileno())
        with self._closing:
            self._writer.close()
        self._reader.close()


class Threads:
    """A few threads. Until they are used, they take no descriptor and no time."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._pool: ThreadPoolExecutor | None = None

    @cached_property
    def mailbox(self) -> Mailbox:
        return Mailbox(self._loop)

    def run(self, work: Callable[[], T], then: Callable[[T], None]) -> None:
        """Call `work` in a thread, and `then` on the loop. An exception is raised on the loop."""
        if self._pool is None:
            from concurrent.futures import ThreadPoolExecutor

            self._pool = ThreadPoolExecutor(_MOST_THREADS, "mhs-engine")
        post = self.mailbox.post
        future = self._pool.submit(work)
        future.add_done_callback(lambda done: post(partial(_pass_on, done.result, then)))

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)
        if "mailbox" in vars(self):
            self.mailbox.close()


def _pass_on(result: Callable[[], T], then: Callable[[T], None]) -> None:
    then(result())
