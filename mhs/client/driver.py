"""Running a back end from blocking code, for any number of threads and with none of its own.

A thread that wants something leaves a command in the inbox. If nobody runs the back end, it becomes
the leader: it does everybody's commands and runs the loop, until its own command is over. Then it
wakes another to take its place. The others sleep, each until its own command is over.

So only one thread at a time touches the back end, and there is no mutex that Ctrl-C could leave
locked or the collector could wait for. Each shared step is one operation on a dict or a deque.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from time import monotonic
from typing import Any

from mhs.client.calls import Backend, Calls, closed_error
from mhs.client.cookies import SessionCookies
from mhs.client.handshake import find_target
from mhs.client.remote import Remote
from mhs.errors import Error
from mhs.net.loop import READ, Timer

# Shorter pauses of the loop are ordinary work between pages, and count as time like any other.
_NOTABLE_SUSPENSION = 0.05
_LONGEST_SLEEP = 0.5  # in case Ctrl-C has stopped a thread that was about to wake this one
_LEADER = "leader"
# Kept from the collector: closing them here would break them for the parent process.
_inherited: list[object] = []

Work = Callable[[Backend], object]


class _BackendTask:
    """Work to do in the back end, and perhaps calls to wait for afterwards."""

    __slots__ = ("alarm", "begun", "calls", "error", "over", "thread", "timeout", "timer", "work")

    def __init__(self, work: Work | None, calls: Calls | None, timeout: float | None) -> None:
        self.work = work  # None once it is done
        self.calls = calls
        self.timeout = timeout
        self.timer: Timer | None = None
        self.thread = threading.get_ident()
        self.alarm: threading.Lock | None = None  # its thread sleeps on this
        self.begun = self.over = False
        self.error: Error | None = None

    def wake(self) -> None:
        if self.alarm:
            try:
                self.alarm.release()
            except RuntimeError:  # it has been woken already
                return


class _WakeupPipe:
    """Wakes the leader. The pipe lasts as long as any thread may still write to it."""

    def __init__(self) -> None:
        self.reader, self._writer = self._ends = os.pipe()
        os.set_blocking(self.reader, False)
        os.set_blocking(self._writer, False)

    def ring(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._writer, b"!")

    def silence(self, fd: int, events: int) -> None:
        with suppress(BlockingIOError):
            os.read(fd, 256)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        for end in getattr(self, "_ends", ()):
            close(end)


class Driver:
    """Owns a back end, and opens a new one after a fork or an interruption.

    Ctrl-C can strike between any two lines of a back end, so one that was left by an unknown
    exception is never used again. It might give one request another's page.
    """

    latest: Backend  # the one opened last. It may have been dropped since.

    def __init__(self, open_backend: Callable[[SessionCookies], Backend]) -> None:
        self.cookies = SessionCookies()
        self._open_backend = open_backend
        self._closed = False
        self._start_afresh()
        self._open()

    def _start_afresh(self) -> None:
        self._backend: Backend | None = None
        self._bell: _WakeupPipe | None = None
        self._intact = True
        self._leader: dict[
            str, _BackendTask
        ] = {}  # a dict, since `setdefault` tests and sets at once
        self._leader_sleeps = False
        self._inbox: deque[_BackendTask] = deque()
        self._posted: deque[tuple[Calls, Callable[[], object]]] = deque()
        self._sleepers: dict[_BackendTask, None] = {}
        self._under_way: dict[_BackendTask, None] = {}  # begun, and not over
        self._with_news: list[_BackendTask] = []
        self._suspended_at = monotonic()
        self._pid = os.getpid()

    # For any thread

    def run(self, work: Work, calls: Calls | None = None, timeout: float | None = None) -> None:
        """Do `work` in the back end. Then wait until `calls` has news, or `timeout` passes."""
        self._disown_inherited()
        command, leader = _BackendTask(work, calls, timeout), self._leader.get(_LEADER)
        if leader and leader.thread == command.thread:
            raise Error("the client is in use: a callback or a signal handler needs another")
        self._inbox.append(command)
        self._attend(command)
        self._tidy()
        if command.error:
            raise command.error

    def post(self, calls: Calls, action: Callable[[], object]) -> None:
        """Have `action` done in the back end of `calls`, if that still runs. This never waits."""
        self._disown_inherited()
        self._posted.append((calls, action))
        self._ring()
        self._tidy()

    def close(self) -> None:
        self._closed = True
        self._disown_inherited()
        self._ring()
        self._tidy()

    def _disown_inherited(self) -> None:
        """After a fork, the back end's sockets and selector are the parent's as well."""
        if self._pid != os.getpid():
            _inherited.append((self._backend, self._bell))
            self._start_afresh()

    def _ring(self) -> None:
        bell = self._bell
        if self._leader_sleeps and bell:
            self._leader_sleeps = False
            bell.ring()

    def _tidy(self) -> None:
        """Do what nobody waits for, unless there is a leader. That one calls this in the end."""
        while (self._posted or (self._closed and self._backend)) and not self._leader:
            command = _BackendTask(None, None, None)
            command.over = True
            self._attend(command)

    def _attend(self, command: _BackendTask) -> None:
        # Not `finally`: Ctrl-C may strike inside the first `_leave`, too.
        try:
            while self._leader.setdefault(_LEADER, command) is not command:
                self._sleep(command)
                if command.over:
                    break
            else:
                self._lead(command)
            self._leave(command)
        except BaseException:
            self._leave(command)
            raise

    def _sleep(self, command: _BackendTask) -> None:
        if not command.alarm:
            alarm = threading.Lock()
            alarm.acquire()
            command.alarm = alarm
        self._sleepers[command] = None
        if not command.begun:
            self._ring()
        if self._leader and not command.over:
            command.alarm.acquire(timeout=_LONGEST_SLEEP)

    def _leave(self, command: _BackendTask) -> None:
        command.over = True
        self._sleepers.pop(command, None)
        if self._leader.get(_LEADER) is command:
            try:
                if not self._intact:
                    self._drop_backend()
            finally:
                del self._leader[_LEADER]
        if self._sleepers and not self._leader:
            # The latest to come is likely to stay longest.
            with suppress(KeyError):
                self._sleepers.popitem()[0].wake()

    # For the leader

    def _lead(self, command: _BackendTask) -> None:
        if not self._intact:
            self._drop_backend()
        self._intact = False
        self._do_commands()
        backend = self._backend
        if command.over or not backend or self._closed:
            self._end_those_with_news()
        else:
            suspended = monotonic() - self._suspended_at
            if suspended > _NOTABLE_SUSPENSION:
                backend.note_suspension(suspended)
            self._run_loop(backend, command)
        if self._closed:
            self._drop_backend()
        self._intact = True

    def _run_loop(self, backend: Backend, command: _BackendTask) -> None:
        loop = backend.loop
        loop.settle()
        self._end_those_with_news()
        while not (command.over or self._closed):
            wait = loop.next_wait()
            # Most interruptions come during this sleep, where they harm nobody else's calls.
            self._intact = self._leader_sleeps = True
            if self._inbox or self._posted or self._closed:
                wait = 0
            try:
                ready = loop.select(_LONGEST_SLEEP if wait is None else min(wait, _LONGEST_SLEEP))
            finally:
                self._suspended_at = monotonic()
            self._intact = self._leader_sleeps = False
            loop.dispatch(ready)
            if self._inbox or self._posted:
                self._do_commands()
                loop.settle()
            self._end_those_with_news()
        self._suspended_at = monotonic()

    def _do_commands(self) -> None:
        inbox, posted = self._inbox, self._posted
        for _ in range(len(inbox)):
            command = inbox[0]  # it stays there until an interruption can't lose it
            if not (command.begun or command.over):
                self._under_way[command] = None
                command.begun = True
                self._begin(command)
            inbox.popleft()
        while posted:
            calls, action = posted.popleft()
            if calls.backend is self._backend:
                action()
                calls.backend.loop.settle()

    def _begin(self, command: _BackendTask) -> None:
        calls = command.calls
        assert command.work
        try:
            if self._closed:
                raise closed_error()
            backend = self._backend or self._open()
            command.work(backend)
        except Error as error:
            command.error, calls = error, None
        command.work = None
        if calls is None:
            self._end(command)
        elif calls.has_news:
            self._with_news.append(command)
        else:

            def note_news() -> None:
                calls.on_news = None
                self._with_news.append(command)

            calls.on_news = note_news
            if command.timeout is not None:
                command.timer = backend.loop.call_later(command.timeout, calls.notify)

    def _end_those_with_news(self) -> None:
        """Only between turns, so that a thread wakes once for all the results of one."""
        for command in self._with_news:
            if command.timer:
                command.timer.cancel()
            self._end(command)
        self._with_news.clear()

    def _end(self, command: _BackendTask) -> None:
        command.over = True
        command.wake()
        self._sleepers.pop(command, None)
        self._under_way.pop(command, None)

    def _open(self) -> Backend:
        self._bell = bell = _WakeupPipe()
        self._backend = self.latest = backend = self._open_backend(self.cookies)
        backend.loop.watch(bell.reader, READ, bell.silence)
        return backend

    def _drop_backend(self) -> None:
        backend, self._backend, self._bell = self._backend, None, None
        for command in list(self._under_way):
            if not command.over:
                if self._closed:
                    command.error = closed_error()
                elif command.work:
                    command.error = Error("the client was interrupted")
                elif command.calls is not None:
                    command.calls.interrupt()
            self._end(command)
        if backend:
            backend.close()
        self._intact = True


def server_driver(
    host: str,
    port: int,
    token: str | None = None,
    instances: int = 1,
    name: str | None = None,
    verbose: bool = False,
) -> Driver:
    target = find_target(host, port, token, name)._replace(verbose=verbose)

    def open_backend(cookies: SessionCookies) -> Backend:
        remote = Remote(target, instances, cookies)
        try:
            while not (remote.established or remote.failure):
                remote.loop.run_once()
            if remote.failure:
                raise remote.failure
        except BaseException:
            remote.close()
            raise
        return remote

    return Driver(open_backend)


def embedded_driver(
    settings: Mapping[str, Any], config: str | os.PathLike[str] | None = None, verbose: bool = False
) -> Driver:
    from mhs.client.local import Local, local_config

    checked = local_config(config, settings)
    return Driver(lambda cookies: Local(checked, cookies, verbose))
