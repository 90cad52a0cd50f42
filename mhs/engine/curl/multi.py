"""One CurlMulti on the loop, driven by socket_action.

libcurl's callbacks only take notes, since they may not call back into it and an exception in one
would abort unrelated transfers. The notes are acted on when the turn settles. libcurl's timer
is asked for then too, which is cheaper than being called back at each change of it.

libcurl withdraws a kept-alive socket after each request and announces it again for the next.
Passing that on would cost two system calls a page, so a withdrawn socket stays in the selector
until its next event. The catch: a number that was closed and opened again looks the same, though
the kernel has dropped it. So each registration carries the epoch, which moves on whenever libcurl
is about to open a descriptor, and a registration from an earlier epoch is made afresh.
"""

import os
import threading
from collections.abc import Callable, Sized
from time import monotonic

import pycurl

from mhs.engine.batches import batch_among
from mhs.engine.curl import options
from mhs.engine.curl.sockets import Sockets
from mhs.net.loop import Loop, Timer

_REMOVE = pycurl.POLL_REMOVE
IDLE_CONNECTIONS = 1024
_BEHIND_BY_BATCHES = 3
_SPARING_FOR = 1.0
_IDLE_CHECK = 2.0

Finished = Callable[[list[pycurl.Curl], list[tuple[pycurl.Curl, int, str]]], None]

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(after_in_parent=_count_fork)


class Multi:
    def __init__(
        self,
        loop: Loop,
        selector: str,
        capacity: int,
        batch: int,
        active: Sized,
        on_finished: Finished,
        on_settled: Callable[[], None],
    ) -> None:
        self.acted_at = 0.0  # handles added before this have been started
        self._epoch = 0
        self._loop = loop
        self._batch = batch
        self._active = active
        self._sparing_until = 0.0
        self._on_finished = on_finished
        self._on_settled = on_settled
        self._changes: dict[int, int] = {}
        self._registered: dict[int, int] = {}  # epoch and events
        self._sockets = Sockets(loop, selector, self._act_on_sockets, self._unregister)
        self._withdrawn = self._sockets.withdrawn
        self._timer: Timer | None = None
        self._idle_timer: Timer | None = None
        self._used_at = 0.0
        self._overran_in_turn = -1
        self._due = False
        self._forks = _forks
        self._kept = min(capacity, IDLE_CONNECTIONS)
        self._multi = multi = pycurl.CurlMulti()
        multi.setopt(pycurl.M_SOCKETFUNCTION, self._note_socket)
        multi.setopt(pycurl.M_MAXCONNECTS, self._kept)
        # The engine never runs more than `capacity`, so this only makes idle connections yield.
        # One that is closing still counts: hence the margin.
        self._most = capacity + capacity // 16 + 8
        multi.setopt(pycurl.M_MAX_TOTAL_CONNECTIONS, self._most)
        self.add = multi.add_handle
        self.remove = multi.remove_handle

    @property
    def running(self) -> int:
        return len(self._active)

    def note_new_descriptor(self) -> None:
        self._epoch += 1

    def _keep_connections(self) -> None:
        """Let as many connections be kept alive as have been in use at once."""
        if len(self._active) > self._kept:
            self._kept = len(self._active)
            self._multi.setopt(pycurl.M_MAXCONNECTS, self._kept)

    def spare_descriptors(self) -> None:
        """For a while, let each new connection close idle ones, which libcurl would keep."""
        now = monotonic()
        if now > self._sparing_until - _SPARING_FOR * 0.95:  # many hops may ask at once
            self._sparing_until = now + _SPARING_FOR
            self._loop.call_soon(self._close_idle_connections)

    def _check_idle(self) -> None:
        # While transfers begin, libcurl closes old connections by itself.
        if self._loop.now > self._used_at + _IDLE_CHECK / 2:
            self._close_idle_connections()
        self._idle_timer = None
        if self._loop.now < self._used_at + options.LONGEST_IDLE + 2 * _IDLE_CHECK:
            self._idle_timer = self._loop.call_later(_IDLE_CHECK, self._check_idle)
        else:
            self._kept = min(self._kept, IDLE_CONNECTIONS)
            self._multi.setopt(pycurl.M_MAXCONNECTS, self._kept)

    def _close_idle_connections(self) -> None:
        """Close those that are too old, or too many.

        libcurl only does that on its way to a new connection, so one is begun and refused.
        """
        self._act_if_due()
        decoy = pycurl.Curl()
        decoy.setopt(pycurl.URL, "http://127.0.0.1:1/")
        decoy.setopt(pycurl.PROXY, "")
        decoy.setopt(pycurl.NOSIGNAL, 1)
        decoy.setopt(pycurl.MAXAGE_CONN, options.LONGEST_IDLE)
        decoy.setopt(pycurl.OPENSOCKETFUNCTION, lambda *_: pycurl.SOCKET_BAD)
        self._multi.add_handle(decoy)
        self._act_on_timer()
        self._multi.remove_handle(decoy)
        decoy.close()
        self.touch()

    def _limit_connections(self) -> None:
        if monotonic() > self._sparing_until:
            self._sparing_until = 0.0
        most = max(1, len(self._active)) if self._sparing_until else self._most
        self._multi.setopt(pycurl.M_MAX_TOTAL_CONNECTIONS, most)

    def touch(self) -> None:
        """Call after `add`, `remove` or unpausing, which may all leave notes."""
        if not self._due:
            self._due = True
            self._loop.call_soon(self._settle)

    def _note_socket(self, what: int, fd: int, multi: object, data: object) -> None:
        self._changes[fd] = what
        # A forked child keeps our sockets open. Once closed here, they could never be taken out
        # of the selector again, and would wake it for ever.
        if self._forks != _forks and what == _REMOVE:
            self._unregister(fd)

    def _batch_size(self) -> int:
        return batch_among(len(self._active), self._batch, self._loop)

    def _act_on_sockets(self) -> None:
        self._mind_forks()
        # The selectors' READ and WRITE are libcurl's IN and OUT.
        self._sockets.serve(self._multi.socket_action, self._batch_size())
        self.touch()

    def add_favoured(self, curls: list[pycurl.Curl]) -> None:
        """Add handles whose sockets are not to wait behind others'.

        libcurl doesn't tell whose a socket is. But those that it now announces are theirs.
        """
        self._act_if_due()
        self._apply_changes()
        for curl in curls:
            self.add(curl)
        self._act_on_timer()
        announced = [fd for fd, what in self._changes.items() if what != _REMOVE]
        self._apply_changes()
        for fd in announced:
            self._sockets.favour(fd)
        self.touch()

    def is_behind(self) -> bool:
        """Whether far more sockets are ready than a turn serves."""
        return self._sockets.backlog > _BEHIND_BY_BATCHES * self._batch_size()

    def _mind_forks(self) -> None:
        if self._forks != _forks:
            for fd in list(self._withdrawn):
                self._unregister(fd)

    def _unregister(self, fd: int) -> None:
        self._withdrawn.discard(fd)
        if self._registered.pop(fd, 0):
            self._sockets.unwatch(fd)

    def _act_on_timer(self) -> None:
        self._mind_forks()
        if self._sparing_until:
            self._limit_connections()
        deadline = self._loop.deadline()
        self._multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)
        self.acted_at = monotonic()
        if self.acted_at > deadline:
            self._overran_in_turn = self._loop.turns

    def _act_if_due(self) -> None:
        if self._multi.timeout() == 0 and self._overran_in_turn != self._loop.turns:
            self._act_on_timer()

    def do_what_is_due(self) -> None:
        self._act_if_due()
        self.touch()

    def _expire(self) -> None:
        self._timer = None
        self.touch()

    def _settle(self) -> None:
        self._act_if_due()
        # Transfers finish in the timer's action too, so this comes after it.
        more = self.collect(self._batch_size())
        self._due = False
        if self._changes:
            self._apply_changes()
        self._apply_timeout(0 if more else self._multi.timeout())
        self._on_settled()

    def collect(self, most: int = 1 << 30) -> bool:
        """Pass on the transfers that have finished. True if there are more than `most`."""
        left, succeeded, failed = self._multi.info_read(most)
        if succeeded or failed:
            self.touch()
            self._keep_connections()
            self._used_at = self._loop.now
            self._idle_timer = self._idle_timer or self._loop.call_later(
                _IDLE_CHECK, self._check_idle
            )
            self._on_finished(succeeded, failed)
        return left > 0

    def _apply_changes(self) -> None:
        registered, withdrawn, epoch = self._registered, self._withdrawn, self._epoch << 2
        for fd, what in self._changes.items():
            if what == _REMOVE or not what:
                withdrawn.add(fd)
            elif registered.get(fd) == epoch | what:
                withdrawn.discard(fd)
            else:
                self._unregister(fd)
                self._sockets.watch(fd, what)
                registered[fd] = epoch | what
        self._changes.clear()

    def _apply_timeout(self, milliseconds: int) -> None:
        if milliseconds == 0:
            self.touch()
        elif milliseconds > 0:
            # A timer that fires early does no harm, so it is only ever brought forward.
            when = monotonic() + milliseconds / 1000
            if self._timer and when < self._timer.when:
                self._timer.cancel()
                self._timer = None
            self._timer = self._timer or self._loop.call_at(when, self._expire)

    def close(self, may_block: bool) -> None:
        for timer in filter(None, (self._timer, self._idle_timer)):
            timer.cancel()
        for fd in list(self._registered):
            self._unregister(fd)
        self._sockets.close()
        if may_block:
            # Closing waits for every lookup, and the system's resolver can't be interrupted.
            closer = threading.Thread(target=self._multi.close, daemon=True)
            closer.start()
            closer.join(0.05)
        else:
            self._multi.close()
