"""A tunnel: a connection to an origin whose bytes a frontend passes on itself.

It is held to the host lists, the guard and the config's proxy, as a transfer is. Host limits and
the other rules count requests, which a tunnel doesn't show. For a named client's quotas it is one
request, and its bytes count in both directions.

libcurl opens the connection, so proxies and TLS work as for a transfer. It then hands the socket
over, so that an idle tunnel costs little.
"""

import contextlib
import resource
import socket
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Protocol, cast

from mhs.engine.channel import OwnedChannel
from mhs.engine.curl.connector import Connector, CurlSocket
from mhs.engine.engine import Engine
from mhs.engine.queue_records import ClientAndHost
from mhs.engine.reports import TunnelFacts
from mhs.engine.resolver import Resolution
from mhs.engine.routes import Route
from mhs.errors import RequestError, TransferError
from mhs.http import urls
from mhs.http.hops import Access, HopFailure
from mhs.http.proxies import parse_proxy
from mhs.net.sockets import BufferedSocket
from mhs.result import Facts, Result, failed

_READ_SIZE = 256 * 1024
_READ_SIZE_WITHOUT_MEMORY = 4096
_RETRY_LOOKUP_EVERY = 0.05
_PUBLIC_ONLY = Access(None, insecure=False, public_only=True)


class TunnelReceiver(Protocol):
    def opened(self) -> None:
        """The origin is connected."""

    def from_origin(self, data: bytes) -> None: ...

    def ended(self, result: Result) -> None:
        """It couldn't be opened, or the origin has closed it."""


class _OriginSocket(BufferedSocket):
    """Like any socket it is `congested` while it is behind, but here that means any unsent byte."""

    def __init__(self, tunnel: "OwnedTunnel", engine: Engine, sock: socket.socket) -> None:
        super().__init__(engine.loop, sock)
        self._tunnel = tunnel
        self._sends_eof = False
        self._is_read_due = False
        self._read_on()

    def on_data(self, data: bytes) -> None:
        self._tunnel.note_data(data)
        self._read_on()

    def set_reading(self, reading: bool) -> None:
        if reading and not self._reading:
            self._read_on()
        super().set_reading(reading)

    def _read_on(self) -> None:
        """libcurl's TLS may hold bytes back that the descriptor no longer tells of."""
        if isinstance(self.sock, CurlSocket) and not self._is_read_due:
            self._is_read_due = True
            self.loop.call_later(0, self._read_what_is_held)

    def _read_what_is_held(self) -> None:
        self._is_read_due = False
        if self._reading and not self.closed:
            self._read()

    def on_eof(self) -> None:
        self._tunnel.note_end(None)

    def on_closed(self) -> None:
        self._tunnel.note_end(HopFailure("reset", "the origin has reset the connection"))

    def write_eof(self) -> None:
        self._sends_eof = True
        self._flush_soon()

    def _flush(self) -> None:
        super()._flush()
        if self._sends_eof and not self._queued and not self.closed:
            self._sends_eof = False
            with contextlib.suppress(OSError):
                self.sock.shutdown(socket.SHUT_WR)
        if not self.closed:
            self._tunnel.note_unsent(self._queued)


class OwnedTunnel:
    """A tunnel as the server sees it. A frontend uses what `mhs.frontend.Tunnel` has."""

    def __init__(
        self,
        engine: Engine,
        channel: OwnedChannel,
        client: BufferedSocket,
        target: str,
        receiver: TunnelReceiver,
        call: Callable[..., None],
    ) -> None:
        """`call(callback, *args)` is the way into the frontend."""
        self.status = 0  # for the access log
        self.is_over = False
        self._engine = engine
        self._channel = channel
        self._client = client
        self._target = target
        self._is_url = "://" in target
        self._receiver = receiver
        self._call = call
        self._whose: ClientAndHost = channel.queue.identity, ""  # the host, once it is allowed
        self._began = monotonic()
        self._sent = self._received = self._unsent = 0
        self._addresses: list[tuple[Route, tuple[str, ...]]] = []
        self._connector: Connector | None = None
        self._socket: _OriginSocket | None = None
        self._named_client = channel.user.client
        self._waits_for_quota = self._client_is_behind = False
        engine.tunnels += 1
        engine.loop.call_soon(self._charge)

    # For the frontend

    def write(self, data: bytes) -> None:
        if self._socket:
            self._sent += len(data)
            self._socket.write(data)
            self._spend(len(data))

    def write_eof(self) -> None:
        if self._socket:
            self._socket.write_eof()

    def close(self, error: str | None = None, message: str = "") -> None:
        if not (self.is_over or error or self._socket):
            error = "cancelled"
        self._end(HopFailure(error, message) if error else None)

    # Opening

    def _charge(self) -> None:
        named = self._named_client
        if named and (refusal := named.bytes.refusal()):
            self.note_end(refusal)
        elif named and not named.requests.take():
            named.requests.wait(self._begin)
        else:
            self._begin(None)

    def _begin(self, over_quota: HopFailure | None) -> None:
        if over_quota:
            self.note_end(over_quota)
        if self.is_over:
            return
        engine = self._engine
        url = self._target if self._is_url else f"https://{self._target}/"
        most = engine.config.limits.max_tunnels
        if refusal := self._channel.refusal(url):
            self.note_end(HopFailure(refusal.error or "blocked", refusal.message))
        elif engine.config.engine.replay:
            message = f"a tunnel or WebSocket to {urls.origin_of(url).authority} can't be replayed"
            self.note_end(HopFailure("not_recorded", message))
        elif engine.tunnels > most:
            self.note_end(HopFailure("connect", f"this instance has reached max_tunnels ({most})"))
        elif 0 < resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 3 * engine.tunnels:
            # Each takes two, and a third of them is left to requests.
            message = "this instance has no descriptors for more tunnels; raise ulimit -n"
            self.note_end(HopFailure("connect", message))
        else:
            access = _PUBLIC_ONLY if self._channel.user.public_only else None
            origin = urls.origin_of(url)
            self._whose = self._whose[0], origin.host
            engine.stats.traffic_of(self._whose).sent += 1
            self._plan_lookups(engine.queue.routes.to(origin, access))

    def _plan_lookups(self, route: Route) -> None:
        """libcurl is given every address, since closing would wait for a lookup of its own."""
        try:
            names = [Route(parse_proxy(route.proxy).origin, "")] if route.proxy else []
        except RequestError:
            self.note_end(HopFailure("proxy", "the proxy's URL is malformed"))
            return
        if not route.proxy or route.proxy.lower().startswith(("socks4:", "socks5:")):
            names.append(route)
        self._look_up(route, [named for named in names if not named.fixed_address])

    def _look_up(self, route: Route, names: list[Route]) -> None:
        if self.is_over:
            return
        if not names:
            self._connect(route)
            return
        engine, name = self._engine, names[0].name
        resolver = engine.resolver
        needs_no_room = resolver.known(name) or resolver.is_under_way(name)
        if needs_no_room or resolver.has_room(resolver.source_for(name), 1):
            resolver.resolve(name, partial(self._resolved, route, names))
        elif monotonic() - self._began < engine.config.engine.connect_timeout:
            engine.loop.call_later(_RETRY_LOOKUP_EVERY, self._look_up, route, names)
        else:
            self.note_end(HopFailure("timeout", "too many other names are being looked up"))

    def _resolved(self, route: Route, names: list[Route], resolution: Resolution) -> None:
        if failure := resolution.failure:
            of_proxy = HopFailure("proxy", f"the proxy: {failure.message}")
            self.note_end(failure if names[0] is route else of_proxy)
        else:
            self._addresses.append((names[0], resolution.addresses))
            self._look_up(route, names[1:])

    def _connect(self, route: Route) -> None:
        engine, tls = self._engine, self._is_url and route.origin.scheme == "https"
        try:
            self._connector = Connector(
                engine.loop,
                engine.guard,
                engine.curl_options,
                route,
                self._addresses,
                tls,
                self._connected,
            )
        except TransferError as error:
            self.note_end(HopFailure.of(error))

    def _connected(self, outcome: socket.socket | CurlSocket | HopFailure) -> None:
        self._connector = None
        if isinstance(outcome, HopFailure):
            self.note_end(outcome)
            return
        self._socket = _OriginSocket(self, self._engine, cast(socket.socket, outcome))
        self.note_unsent(0)
        self._call(self._receiver.opened)

    # The flow of bytes. Each side is read only while the other has taken all that came before.

    def note_data(self, data: bytes) -> None:
        self._received += len(data)
        self._engine.stats.note_hop(self._whose, len(data))
        self._call(self._receiver.from_origin, data)
        self._spend(len(data))

    def _spend(self, size: int) -> None:
        """A tunnel may last for ever, so it pays as it goes, and ends with its client's quota."""
        if named := self._named_client:
            named.bytes.spend(size)
            if named.bytes.left <= 0 and not self.is_over:
                self._waits_for_quota = True
                named.bytes.wait(self._quota_answered)
                self._update_reading()

    def _quota_answered(self, refusal: HopFailure | None) -> None:
        self._waits_for_quota = False
        if refusal:
            self.note_end(refusal)
        else:
            self._update_reading()

    def note_unsent(self, size: int) -> None:
        """So many bytes wait for the origin."""
        self._channel.hold(0, size - self._unsent)
        self._unsent = size
        self._update_reading()

    def note_client_is_behind(self, is_behind: bool) -> None:
        self._client_is_behind = is_behind
        self._update_reading()

    def _update_reading(self) -> None:
        # A tunnel that is stuck holds its last read, and there may be thousands.
        size = _READ_SIZE if self._engine.account.room > 0 else _READ_SIZE_WITHOUT_MEMORY
        if self._socket:
            self._client.set_reading(not (self._unsent or self._waits_for_quota))
            self._socket.set_reading(not (self._client_is_behind or self._waits_for_quota))
            self._socket.read_size = self._client.read_size = size

    # The end

    def note_end(self, failure: HopFailure | None) -> None:
        if result := self._end(failure):
            self._call(self._receiver.ended, result)

    def _end(self, failure: HopFailure | None) -> Result | None:
        if self.is_over:
            return None
        self.is_over = True
        self._engine.tunnels -= 1
        if named := self._named_client:
            named.requests.forget(self._begin)
            named.bytes.forget(self._quota_answered)
        if self._connector:
            self._connector.cancel()
        if self._socket:
            self._socket.abort()
        self._connector = self._socket = None
        self._channel.hold(0, -self._unsent)
        result = failed(self._target, failure.name, failure.message) if failure else None
        result = result or Result(self._target, 0, None, "", b"", b"", Facts())
        result.status, result.facts = self.status, Facts(size=self._received, attempts=1)
        if result.error == "cancelled":
            self._engine.stats.note_cancel(self._whose)
        elif result.error:
            self._engine.stats.traffic_of(self._whose).note_problem(0, failure)
            self._engine.stats.note_failure(result, self._whose)
        else:
            self._engine.stats.succeeded += 1
        method = "GET" if self._is_url else "CONNECT"
        self._channel.report(method, result, TunnelFacts(self._began, self._sent))
        return result
