"""Watching the transfers' sockets, and handing out those that are ready a batch at a time.

Thousands served at once would keep clients waiting. But in the loop's selector, every poll would
report again all those that still wait. So they have their own selector, which the loop watches.

Under gevent a selector has no descriptor to watch. The sockets are then in the loop's after all.
"""

from collections.abc import Callable, Iterable
from itertools import islice

from mhs.net.loop import READ, Loop, new_selector


class Sockets:
    def __init__(self, loop: Loop, kind: str, on_ready: Callable[[], None]) -> None:
        """`on_ready` is called once in each turn in which a socket is ready."""
        self._loop = loop
        self._on_ready = on_ready
        self._ready: dict[int, int] = {}  # reported, and yet to be served
        self._told = False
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

    def take(self, most: int) -> list[tuple[int, int]]:
        """Descriptors with their events, which may be out of date. The rest keep their place."""
        ready, self._told = self._ready, False
        if self._nested is not None and len(ready) < most:
            for key, events in self._selector.select(0):
                ready[key[1]] = events
        batch = list(islice(ready.items(), most))
        for fd, _ in batch:
            del ready[fd]
        return batch

    def put_back(self, unserved: Iterable[tuple[int, int]]) -> None:
        """They come first in the next batch."""
        self._ready = dict(unserved) | self._ready

    def close(self) -> None:
        if self._nested is not None:
            self._loop.unwatch(self._nested)
            self._nested = None
        self._selector.close()
