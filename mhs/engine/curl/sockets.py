"""Watching the transfers' sockets, and handing out those that are ready a batch at a time.

Thousands served at once would keep clients waiting. But in the loop's selector, every poll would
report again all those that still wait. So they have their own selector, which the loop watches.

Under gevent a selector has no descriptor to watch. The sockets are then in the loop's after all.
"""

from collections import deque
from collections.abc import Callable
from itertools import islice
from time import monotonic

from mhs.net.loop import READ, Loop, new_selector

_MOST_FAVOURED = 8


class Sockets:
    def __init__(
        self,
        loop: Loop,
        kind: str,
        on_ready: Callable[[], None],
        on_withdrawn: Callable[[int], None],
    ) -> None:
        """`on_ready` is called once in each turn in which a socket is ready.

        An event of a socket in `withdrawn` is not served, but goes to `on_withdrawn`.
        """
        self.withdrawn: set[int] = set()
        self._on_withdrawn = on_withdrawn
        self._loop = loop
        self._on_ready = on_ready
        self._ready: dict[int, int] = {}  # reported, and yet to be served
        self._told = False
        self.backlog = 0  # how many the latest poll left to be served
        self._favoured: deque[int] = deque(maxlen=_MOST_FAVOURED)
        self._selector = new_selector(kind)
        self._nested = self._selector.fileno() if hasattr(self._selector, "fileno") else None
        if self._nested is not None:
            loop.watch(self._nested, READ, lambda *_: on_ready())

    def watch(self, fd: int, events: int) -> None:
        if self._nested is not None:
            self._selector.register(fd, events)
        else:
            self._loop.watch(fd, events, self._note)

    def unwatch(self, fd: int) -> None:
        if self._nested is not None:
            self._selector.unregister(fd)
        elif self._loop.watcher(fd) == self._note:
            self._loop.unwatch(fd)

    def _note(self, fd: int, events: int) -> None:
        self._ready[fd] = events
        if not self._told:
            self._told = True
            self._loop.call_soon(self._on_ready)

    def serve(self, act: Callable[[int, int], object], most: int) -> None:
        """Call `act(fd, events)` for up to `most`, within a time slice. The rest keep their place.

        The events may be out of date.
        """
        ready, withdrawn, self._told = self._ready, self.withdrawn, False
        if self._nested is not None and len(ready) < most:
            for key, events in self._selector.select(0):
                ready[key[1]] = events
            self.backlog = len(ready)
        if self._favoured and len(ready) > len(self._favoured):
            # Ready or not: a poll would report all the others again.
            for fd in list(self._favoured):
                if fd in withdrawn:
                    self._favoured.remove(fd)
                else:
                    act(fd, ready.pop(fd, 0))
        deadline = self._loop.deadline()
        for fd in list(islice(ready, most)):
            if fd in withdrawn:
                del ready[fd]
                self._on_withdrawn(fd)
                continue
            act(fd, ready.pop(fd))
            if monotonic() > deadline:
                break
        if not ready:
            self.backlog = 0

    def favour(self, fd: int) -> None:
        """Serve it in every turn, however many others wait, until a few more are favoured."""
        if fd not in self._favoured:
            self._favoured.append(fd)

    def close(self) -> None:
        if self._nested is not None:
            self._loop.unwatch(self._nested)
            self._nested = None
        self._selector.close()
