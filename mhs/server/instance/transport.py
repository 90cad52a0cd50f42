"""A client's socket in an instance: joins it to a frontend and to the engine.

Every call into the frontend passes through here or through the channel, and an exception in one
ends this connection only.
"""

import contextlib
import hmac
import logging
import socket
import struct
import traceback
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from time import monotonic
from typing import Any

from mhs.engine.channel import Channel, OwnedChannel
from mhs.engine.engine import Engine
from mhs.engine.queue_records import Identity
from mhs.engine.tunnel import OwnedTunnel, TunnelReceiver
from mhs.frontend import Connection, Frontend
from mhs.net.access import WRONG_TOKEN_DELAY, TokenHolder, holder_by_digest, holder_of
from mhs.net.backlog import Steps
from mhs.net.loop import Timer
from mhs.net.sockets import BufferedSocket
from mhs.server.instance.roster import Roster
from mhs.server.instance.status import OnSilence, OnStatus, StatusQuery
from mhs.server.views import status_for

log = logging.getLogger("mhs")

_TIME_FOR_TOKEN = 10.0
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPALIVE": 15, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}


class ClientSocket(BufferedSocket):
    def __init__(
        self,
        engine: Engine,
        sock: socket.socket,
        peer: str,
        on_gone: Callable[["ClientSocket"], None],
        status: StatusQuery,
        roster: Roster,
    ) -> None:
        super().__init__(engine.loop, sock)
        self.peer = peer
        self._channel = OwnedChannel(engine, self._fail)
        self._channel.queue.identity = Identity(address=peer)
        self.channel: Channel = self._channel
        self._channel.user.is_reserved_name = roster.has_name
        self.authorised = roster.trusts(peer)
        self.holder: TokenHolder | None = None  # of the token that it has sent last, if valid
        self._has_guessed = False
        self._roster = roster
        self._offer: tuple[bytes, bool] | None = None  # the last that `authorise` has accepted
        self._names_used: dict[str, str] = {}  # by token digest, while it has pages from them
        self._engine = engine
        self._config = engine.config
        self._tunnel: OwnedTunnel | None = None
        self._on_gone = on_gone
        self._status = status
        self._connection = Connection(self)
        self._timers: list[Timer] = []
        self._backlog = engine.backlog
        self._counted_output = 0
        self.opened_at = self.loop.now
        with contextlib.suppress(OSError):  # it may be gone already
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # Only keep-alive can tell a client that has vanished from one that has half-closed.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _KEEPALIVE.items():
                if hasattr(socket, name):
                    sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    def serve(self, frontend: Frontend, refusal: str) -> None:
        try:
            if refusal:
                self.write(frontend.refusal(refusal))
                self.close()
            else:
                self._connection = frontend.connect(self)
        except Exception as error:
            self._fail(error)

    def authorise(self, token: str, forwarded: bool = False) -> bool:
        """Check a token. Where the server has none, any will do.

        A `forwarded` caller has come through a proxy, so its address counts for nothing.
        """
        # Each HTTP request brings its token anew, and a proxy in front may mix users' requests.
        offered, last = token.encode(errors="replace"), self._offer
        if last and last[1] == forwarded and hmac.compare_digest(last[0], offered):
            return True
        settings = self._roster.settings
        holder = self.holder = holder_of(settings, token)
        # A named client whose token is mistyped or revoked must not go on free of its rules.
        needs_token = forwarded or bool(token and settings.clients)
        self.authorised = bool(holder) or (not needs_token and self._roster.trusts(self.peer))
        self._offer = (offered, forwarded) if self.authorised else None
        if self.authorised:
            if not self.busy:
                self._names_used.clear()
            if holder:
                self._names_used[holder.digest] = holder.name
            self._channel.set_user(self._roster.named_client(holder), forwarded)
        elif token:
            self._has_guessed = True
            self.hold_output(WRONG_TOKEN_DELAY)
        return self.authorised

    def review_tokens(self) -> None:
        """After a reload: end the session if its token is gone, or else apply its new settings."""
        settings = self._roster.settings
        for digest, name in self._names_used.items():
            owner = holder_by_digest(settings, digest)
            if owner is None or owner.name != name:
                whose = name or "the operator"
                log.info("closing a connection from %s: %s has lost that token", self.peer, whose)
                self.reset()
                return
        self._offer = None
        self.holder = self.holder and holder_by_digest(settings, self.holder.digest)
        self._channel.apply_user()

    @property
    def local_port(self) -> int:
        return 0 if self.sock.family == socket.AF_UNIX else int(self.sock.getsockname()[1])

    def open_tunnel(self, target: str, receiver: TunnelReceiver) -> OwnedTunnel:
        self._close_tunnel()
        self.set_reading(False)
        self._tunnel = OwnedTunnel(self._engine, self._channel, self, target, receiver, self._call)
        return self._tunnel

    def _close_tunnel(self) -> None:
        tunnel, self._tunnel = self._tunnel, None
        if tunnel:
            tunnel.close()

    def reset(self) -> None:
        with contextlib.suppress(OSError):
            self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.abort()

    def call_later(self, delay: float, callback: Callable[[], None]) -> Timer:
        timer = self.loop.call_later(delay, self._call, callback)
        self._timers.append(timer)
        if len(self._timers) % 64 == 0:
            self._timers = [t for t in self._timers if t.pending]
        return timer

    def spread(self, steps: Steps) -> None:
        self._backlog.run(self._while_open(steps))

    def _while_open(self, steps: Steps) -> Steps:
        try:
            for _ in () if self.closing else steps:
                yield
                if self.closing:
                    return
        except Exception as error:
            self._fail(error)

    def write_from(self, chunks: Iterable[bytes]) -> None:
        super().write_from(self._in_slices(chunks))

    def _in_slices(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        try:
            for chunk in chunks:
                yield chunk
                if chunk and monotonic() >= self._backlog.deadline():
                    yield b""
        except Exception as error:
            self._lazy.clear()
            self._fail(error)
            yield b""  # which ends the drawing

    def status(self, callback: OnStatus, on_silence: OnSilence | None = None) -> None:
        guarded = partial(self._call, on_silence) if on_silence else None
        self._status.ask(partial(self._show_status, callback), guarded)

    def _show_status(self, callback: OnStatus, status: dict[str, Any]) -> None:
        self._call(callback, status_for(self.holder, status))

    @property
    def owned_channel(self) -> OwnedChannel:
        return self._channel

    @property
    def busy(self) -> bool:
        """Whether closing now would lose something."""
        return bool(self._channel.has_pages or self._tunnel or self._queued or self._lazy)

    def yields_its_place(self, patience: float) -> bool:
        """Whether it may be closed for a new client. It has `patience` seconds for its token."""
        if not self.authorised:
            # Guesses that wait for their refusals must not keep out the right token.
            return self._has_guessed or self.loop.now - self.opened_at >= patience
        try:
            return not self.busy and self._connection.is_dispensable()
        except Exception as error:
            self._fail(error)
            return False

    def check(self) -> None:
        """Close the connection if it is dead, or has been idle for too long."""
        now, limit = self.loop.now, self._config.limits.idle_timeout
        if self._channel.has_transfers and not self.congested:
            self.active_at = now
        if self.sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self.abort()
        elif not self.authorised and now - self.opened_at > _TIME_FOR_TOKEN:
            log.info("closing a connection from %s: it sent no valid token", self.peer)
            self.abort()
        elif limit and now - self.active_at > limit:
            log.info("closing a connection from %s: idle for %g s", self.peer, limit)
            self.abort()

    def on_data(self, data: bytes) -> None:
        self._call(self._connection.data_received, data)

    def on_eof(self) -> None:
        self._call(self._connection.eof_received)

    def on_congestion(self) -> None:
        self._channel.set_paused(self.congested)
        if not self.congested:
            self._call(self._connection.drained)

    def on_closed(self) -> None:
        self._close_tunnel()
        self._channel.close()
        for timer in self._timers:
            timer.cancel()
        connection, self._connection = self._connection, Connection(self)
        try:
            connection.closed()
        except Exception as error:
            self._fail(error)
        self._on_gone(self)

    def _flush(self) -> None:
        super()._flush()
        unsent = 0 if self.closed else self._queued + self._behind
        if unsent != self._counted_output:
            self._channel.hold(0, unsent - self._counted_output)
            self._counted_output = unsent
        if self._tunnel:
            self._tunnel.note_client_is_behind(unsent > 0)

    def _call(self, callback: Callable[..., None], *args: object) -> None:
        if not self.closing:
            try:
                callback(*args)
            except Exception as error:
                self._fail(error)

    def _fail(self, error: Exception) -> None:
        # The exception's text is left out, since it may quote what the client sent.
        where = "".join(traceback.format_tb(error.__traceback__)).rstrip()
        name = type(error).__name__
        log.error(
            "closing a connection from %s: its frontend raised %s\n%s", self.peer, name, where
        )
        self.close()

    def close(self) -> None:
        super().close()
        self._close_tunnel()
        self._channel.close()
