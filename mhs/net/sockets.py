"""Sockets on the loop: a listener, and a connection with a bounded queue of output."""

import contextlib
import errno
import itertools
import socket
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from mhs.net.loop import READ, WRITE, Loop, Timer

HIGH_WATER = 512 * 1024
_READ_SIZE = 64 * 1024
_VECTOR = 512  # buffers in one sendmsg; the usual IOV_MAX is 1024
_LINGER = 2.0
_ACCEPT_PAUSE = 0.1


class BufferedSocket:
    """A non-blocking stream socket. Subclasses override the `on_` methods.

    Writes are queued and leave in one sendmsg when the turn settles. The queue is a deque of
    chunks, since one growing bytearray would be copied over and over. Its bound is the writer's
    to keep: `congested` is true from HIGH_WATER until the queue is nearly empty.
    """

    read_size = _READ_SIZE

    def __init__(self, loop: Loop, sock: socket.socket) -> None:
        sock.setblocking(False)
        self.loop = loop
        self.sock = sock
        self.congested = False
        self.closing = False  # nothing more will be delivered or accepted
        self.closed = False
        self.active_at = loop.now
        self._out: deque[bytes | memoryview] = deque()
        self._queued = 0
        self._lazy: deque[Iterator[bytes]] = deque()  # output that is made as the queue drains
        self._behind = 0  # bytes that were written after that output, and wait for it
        self._flush_due = False
        self._blocked = False
        self._held: Timer | None = None  # runs while no output may leave
        self._reading = True
        self._eof = False
        self._events = 0
        self._linger: Timer | None = None
        self._update()

    def on_data(self, data: bytes) -> None:
        """Bytes have arrived."""

    def on_eof(self) -> None:
        """The peer sends no more. It may still be reading."""
        self.close()

    def on_congestion(self) -> None:
        """`congested` has changed."""

    def on_closed(self) -> None:
        """The socket is closed, whoever caused it."""

    def write(self, data: bytes) -> None:
        if self.closing or not data:
            return
        if self._lazy:
            self._behind += len(data)
            self._lazy.append(self._in_its_turn(data))
            return
        self._out.append(data)
        self._queued += len(data)
        if not self._flush_due:
            self._flush_soon()
        if self._queued > HIGH_WATER and not self.congested:
            # Often the kernel has room, and nobody needs to be slowed down.
            with contextlib.suppress(OSError):  # the flush that is due meets it again
                if not self._held:
                    self._send()
            if self._queued > HIGH_WATER:
                self._set_congested(True)

    def _in_its_turn(self, data: bytes) -> Iterator[bytes]:
        self._behind -= len(data)
        yield data

    def write_from(self, chunks: Iterable[bytes]) -> None:
        """Like `write` for each chunk, but they are drawn only as fast as the peer reads.

        An empty chunk gives the loop a turn.
        """
        if not self.closing:
            self._lazy.append(iter(chunks))
            self._flush_soon()
            self._set_congested(True)

    def hold_output(self, seconds: float) -> None:
        """Send nothing, and don't hang up, for so much longer."""
        until = (self._held.when if self._held else self.loop.now) + seconds
        if self._held:
            self._held.cancel()
        self._held = self.loop.call_at(until, self._release_output)
        self._blocked = False
        self._update()

    def _release_output(self) -> None:
        self._held = None
        self._flush()

    def set_reading(self, reading: bool) -> None:
        if reading != self._reading:
            self._reading = reading
            self._update()

    def close(self) -> None:
        """Close once all output has been sent."""
        if not self.closing:
            self.closing = True
            self._flush_soon()

    def abort(self) -> None:
        if self.closed:
            return
        self.closed = self.closing = True
        if self._linger:
            self._linger.cancel()
        self.loop.unwatch(self.sock.fileno())
        self.sock.close()
        self._out.clear()
        self._lazy.clear()
        self.on_closed()

    def _set_congested(self, congested: bool) -> None:
        if congested != self.congested:
            self.congested = congested
            self.on_congestion()

    def _flush_soon(self) -> None:
        if not self._flush_due:
            self._flush_due = True
            self.loop.call_soon(self._flush)

    def _update(self) -> None:
        if self.closed:
            return
        listening = (self._reading or self.closing) and not self._eof
        events = (READ if listening else 0) | (WRITE if self._blocked else 0)
        if events != self._events:
            self._events = events
            if events:
                self.loop.watch(self.sock.fileno(), events, self._ready)
            else:
                self.loop.unwatch(self.sock.fileno())

    def _ready(self, fd: int, events: int) -> None:
        if events & WRITE:
            self._flush()
        if not self.closed and events & self._events & READ:
            self._read()

    def _read(self) -> None:
        try:
            data = self.sock.recv(self.read_size)
        except BlockingIOError:
            return
        except OSError:
            self.abort()
            return
        if not data:
            self._eof = True
            self._update()
            if self._linger:
                self.abort()
            elif not self.closing:
                self.on_eof()
        elif not self.closing:
            self.active_at = self.loop.now
            self.on_data(data)

    def _send(self) -> None:
        out = self._out
        whole = len(out) <= _VECTOR
        sent = self.sock.sendmsg(out if whole else itertools.islice(out, _VECTOR))
        self.active_at = self.loop.now
        self._queued -= sent
        if not self._queued:
            out.clear()
            return
        while sent >= len(out[0]):
            sent -= len(out.popleft())
        if sent:
            out[0] = memoryview(out[0])[sent:]

    def _draw(self) -> None:
        while self._lazy and self._queued < HIGH_WATER:
            chunk = next(self._lazy[0], None)
            if chunk is None:
                self._lazy.popleft()
            elif chunk:
                self._out.append(chunk)
                self._queued += len(chunk)
            else:
                break

    def _flush(self) -> None:
        self._flush_due = False
        if self.closed or self._held:
            return
        self._draw()
        try:
            if self._queued:
                self._send()
        except BlockingIOError:
            pass
        except OSError:
            self.abort()
            return
        self._blocked = bool(self._queued or self._lazy)
        self._update()
        if self.closing:
            if not self._blocked:
                self._finish()
        elif self.congested and not self._lazy and self._queued < HIGH_WATER // 4:
            self._set_congested(False)

    def _finish(self) -> None:
        # Closing with unread input sends a reset, which can destroy the last reply on its way.
        # So say that we are done, and give the peer a moment to say the same.
        if self._eof:
            self.abort()
        elif not self._linger:
            self._linger = self.loop.call_later(_LINGER, self.abort)
            try:
                self.sock.shutdown(socket.SHUT_WR)
            except OSError:
                self.abort()


class Listener:
    """Accepts connections on a socket that other processes may share."""

    def __init__(
        self, loop: Loop, sock: socket.socket, on_accept: Callable[[socket.socket, Any], None]
    ) -> None:
        sock.setblocking(False)
        self.sock = sock
        self._loop = loop
        self.on_accept = on_accept
        self._retry: Timer | None = None
        self.resume()

    def resume(self) -> None:
        self._loop.watch(self.sock.fileno(), READ, self._ready)

    def pause(self) -> None:
        """Leave new connections waiting in the kernel."""
        if self._retry:
            self._retry.cancel()
        self._loop.unwatch(self.sock.fileno())

    def close(self) -> None:
        self.pause()
        self.sock.close()

    def _ready(self, fd: int, events: int) -> None:
        # One a turn: on a shared port, the process with the shortest turns gets the most.
        if self._loop.watcher(fd) == self._ready:
            self.accept()

    def accept(self) -> bool:
        try:
            sock, address = self.sock.accept()
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM):
                self.pause()
                self._retry = self._loop.call_later(_ACCEPT_PAUSE, self.resume)
            return False
        self.on_accept(sock, address)
        return True
