"""The event loop: a selector, timers and signals. It knows nothing of HTTP.

One turn waits for descriptors, calls their owners, fires the timers that are due, and then
settles: it runs what was put off with `call_soon`. Owners use that to do once per turn what would
be costly once per event, such as sending a batch of replies.
"""

import collections
import collections.abc
import contextlib
import functools
import heapq
import itertools
import selectors
import signal
import socket
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any

READ = selectors.EVENT_READ
WRITE = selectors.EVENT_WRITE

TIME_SLICE = 0.002
# Work that keeps asking for more must not keep the loop from its descriptors.
_SETTLE_ROUNDS = 6
_LONGEST_WAIT = 3600.0

Watcher = Callable[[int, int], None]


def new_selector(kind: str) -> Any:
    if kind == "stdlib":
        return selectors.DefaultSelector()
    # selectors2 imports collections.Mapping, which Python 3.10 removed.
    names = vars(collections)
    lent = "Mapping" not in names
    names.setdefault("Mapping", collections.abc.Mapping)
    try:
        import selectors2
    finally:
        if lent:
            del names["Mapping"]
    return selectors2.DefaultSelector()


@functools.cache
def _keep_freed_memory() -> None:
    # glibc hands freed memory back to the kernel at once, and each large body then pays for page
    # faults. Freeing one large block, never touched, makes it keep up to twice that size.
    bytes(8 << 20)


class Timer:
    __slots__ = ("_args", "_callback", "_on_cancel", "when")

    def __init__(
        self,
        when: float,
        callback: Callable[..., object],
        args: tuple[Any, ...],
        on_cancel: Callable[[], None],
    ) -> None:
        self.when = when
        self._callback: Callable[..., object] | None = callback
        self._args = args
        self._on_cancel = on_cancel

    @property
    def pending(self) -> bool:
        return self._callback is not None

    def cancel(self) -> None:
        if self._callback is not None:
            self._callback, self._args = None, ()
            self._on_cancel()

    def fire(self) -> bool:
        """For the loop. False if it has been cancelled."""
        callback, args = self._callback, self._args
        if callback is None:
            return False
        self._callback, self._args = None, ()
        callback(*args)
        return True


class Loop:
    def __init__(self, selector: str = "selectors2") -> None:
        self.time_slice = TIME_SLICE
        _keep_freed_memory()
        self.now = monotonic()  # as of the latest wake-up or settling
        self.turns = 0
        self._selector = new_selector(selector)
        self._watchers: dict[int, Watcher] = {}
        self._timers: list[tuple[float, int, Timer]] = []
        self._order = itertools.count()
        self._cancelled = 0
        self._soon: list[Callable[[], object]] = []
        self._wakeup: tuple[socket.socket, ...] = ()
        self._stopped = False

    def fileno(self) -> int:
        """A descriptor that is readable when a turn has work, to nest this loop in another."""
        return int(self._selector.fileno())

    def watch(self, fd: int, events: int, watcher: Watcher) -> None:
        """Call `watcher(fd, events)` when `fd` is ready. It may be called once too often."""
        if self._watchers.get(fd) == watcher:
            self._selector.modify(fd, events, watcher)
            return
        self.unwatch(fd)  # the entry of an earlier owner of this number
        self._selector.register(fd, events, watcher)
        self._watchers[fd] = watcher

    def unwatch(self, fd: int) -> None:
        if self._watchers.pop(fd, None) is not None:
            self._selector.unregister(fd)

    def watcher(self, fd: int) -> Watcher | None:
        return self._watchers.get(fd)

    def deadline(self) -> float:
        """When a piece of work that begins now should stop, and leave the rest to a later turn."""
        return monotonic() + self.time_slice

    def call_soon(self, callback: Callable[[], object]) -> None:
        self._soon.append(callback)

    def call_at(self, when: float, callback: Callable[..., object], *args: object) -> Timer:
        timer = Timer(when, callback, args, self._note_cancellation)
        heapq.heappush(self._timers, (when, next(self._order), timer))
        return timer

    def _note_cancellation(self) -> None:
        self._cancelled += 1

    def call_later(self, delay: float, callback: Callable[..., object], *args: object) -> Timer:
        return self.call_at(monotonic() + delay, callback, *args)

    def on_signals(self, numbers: Iterable[int], callback: Callable[[int], None]) -> None:
        """Call `callback(number)` from the loop. The handler itself only wakes it."""
        reader, writer = self._wakeup = socket.socketpair()
        reader.setblocking(False)
        writer.setblocking(False)

        def deliver(fd: int, events: int) -> None:
            caught = b""
            with contextlib.suppress(BlockingIOError):
                caught = reader.recv(256)
            for number in caught:
                callback(number)

        self.watch(reader.fileno(), READ, deliver)
        signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        for number in numbers:
            signal.signal(number, lambda *_: None)

    def next_wait(self) -> float | None:
        """How long the loop may sleep; None when only a descriptor can wake it."""
        if self._soon:
            return 0.0
        timers = self._timers
        if self._cancelled > 256 + len(timers) // 2:
            timers[:] = [entry for entry in timers if entry[2].pending]
            heapq.heapify(timers)
            self._cancelled = 0
        while timers and not timers[0][2].pending:
            heapq.heappop(timers)
            self._cancelled -= 1
        return min(max(0.0, timers[0][0] - monotonic()), _LONGEST_WAIT) if timers else None

    def run_once(self, longest: float | None = None) -> None:
        wait = self.next_wait()
        if longest is not None and (wait is None or longest < wait):
            wait = longest
        self.dispatch(self._selector.select(wait))

    def select(self, wait: float) -> Any:
        """The first half of a turn: sleep until a descriptor is ready. It changes nothing."""
        return self._selector.select(wait)

    def dispatch(self, ready: Any) -> None:
        """The second half of a turn, given what `select` returned."""
        self.now = now = monotonic()
        self.turns += 1
        for key, events in ready:
            key[3](key[1], events)  # its data and fd, without the cost of the names
        timers = self._timers
        while timers and timers[0][0] <= now:
            if not heapq.heappop(timers)[2].fire():
                self._cancelled -= 1
        self.settle()

    def settle(self) -> None:
        self.now = monotonic()
        for _ in range(_SETTLE_ROUNDS):
            if not self._soon:
                return
            batch, self._soon = iter(self._soon), []
            try:
                for callback in batch:
                    callback()
            except BaseException:
                self._soon[:0] = batch
                raise

    def run(self) -> None:
        while not self._stopped:
            self.run_once()

    def stop(self) -> None:
        self._stopped = True

    def close(self) -> None:
        if self._wakeup:
            signal.set_wakeup_fd(-1)
        for end in self._wakeup:
            end.close()
        self._watchers.clear()
        self._timers.clear()
        self._soon.clear()
        self._selector.close()
