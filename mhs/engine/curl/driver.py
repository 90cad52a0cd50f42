"""The engine's door to libcurl: starts hops, pools the handles, and tells when a hop ends.

Progress is read from libcurl only when someone asks for it, and transfer rates are sampled only for
hops that have a BodyPump.
"""

from collections.abc import Callable
from functools import partial

import pycurl

from mhs.config import Config
from mhs.engine.clock import Clock
from mhs.engine.curl.handle import Handle
from mhs.engine.curl.multi import Multi
from mhs.engine.curl.opener import SocketOpener, blocked
from mhs.engine.curl.options import common_options
from mhs.engine.curl.shared import SharedCurlState
from mhs.engine.guard import Guard
from mhs.engine.routes import Route
from mhs.engine.transfer import Transfer
from mhs.http.hops import HopFailure
from mhs.net.loop import Loop

_POOLED = 1024


class CurlDriver:
    def __init__(
        self,
        loop: Loop,
        clock: Clock,
        config: Config,
        guard: Guard,
        capacity: int,
        batch: int,
        *,
        on_ended: Callable[[Handle], None],
        on_handshake: Callable[[Route], None],
        on_settled: Callable[[], None],
    ) -> None:
        """`on_ended` must `release` the handle, then or later. `on_settled` follows all work."""
        settings, options = config.engine, common_options(config.engine)
        self.running: dict[Transfer, Handle] = {}
        self._loop = loop
        self._guard = guard
        self._on_ended = on_ended
        self._multi = multi = Multi(
            loop, settings.selector, capacity, batch, self.running, self._collect, on_settled
        )
        self.shared = SharedCurlState(
            loop,
            clock,
            multi,
            SocketOpener(guard),
            options,
            config.limits.max_header,
            settings.connect_timeout,
            on_handshake,
        )
        self._in_libcurl: dict[pycurl.Curl, Handle] = {}
        self._pool: list[Handle] = []
        self._favoured: dict[Handle, Transfer] = {}  # yet to be added to libcurl
        self._used_proxy = False
        self.touch = multi.touch
        self.is_behind = multi.is_behind
        self.collect = multi.collect
        self.spare_descriptors = multi.spare_descriptors

    def start(self, transfer: Transfer, route: Route, now: float, favoured: bool) -> None:
        """Call `touch` after a run of these. A `favoured` hop is served ahead of a backlog."""
        # A client's own proxy or `insecure` gets a new handle, which is never pooled. So no
        # proxy's login, and no lax setting, can pass from one request to another.
        handle = self._pool.pop() if self._pool and not route.access else Handle(self.shared, route)
        self.running[transfer] = handle
        try:
            handle.begin(transfer, route, now)
            if route.proxy and (refusal := self._judge_behind_proxy(route)):
                self._fail_soon(handle, refusal)
                return
            if favoured:
                self._favour(transfer, handle)
                return
            self._multi.add(handle.curl)
        except pycurl.error as error:
            self._fail_soon(handle, HopFailure("internal", str(error)))
        else:
            self._in_libcurl[handle.curl] = handle

    def _favour(self, transfer: Transfer, handle: Handle) -> None:
        if not self._favoured:
            self._loop.call_soon(self._add_favoured)
        self._favoured[handle] = transfer

    def _add_favoured(self) -> None:
        favoured, self._favoured = self._favoured, {}
        # Any may have been cancelled meanwhile.
        live = {h.curl: h for h, transfer in favoured.items() if self.running.get(transfer) is h}
        self._in_libcurl |= live
        self._multi.add_favoured(list(live))

    def _judge_behind_proxy(self, route: Route) -> HopFailure | None:
        # Where the proxy resolves names, only an address in the URL itself can be judged here.
        self._used_proxy = True
        for address in filter(None, (route.fixed_address, *route.addresses)):
            if reason := self._guard.refusal(address, route.origin.port, route.public_only):
                return blocked(reason)
        return None

    def _fail_soon(self, handle: Handle, failure: HopFailure) -> None:
        def end(transfer: Transfer) -> None:
            if self.running.get(transfer) is handle:
                self._on_ended(handle)

        handle.reusable = False
        handle.fail(failure)
        self._loop.call_soon(partial(end, handle.transfer))

    def _collect(
        self, succeeded: list[pycurl.Curl], failed: list[tuple[pycurl.Curl, int, str]]
    ) -> None:
        in_libcurl, on_ended = self._in_libcurl, self._on_ended
        # One result's callback may cancel a transfer further down these lists.
        for curl in succeeded:
            handle = in_libcurl.get(curl)
            if handle:
                on_ended(handle)
        for curl, code, message in failed:
            handle = in_libcurl.get(curl)
            if handle:
                handle.note_error(code, message)
                on_ended(handle)

    def release(self, handle: Handle) -> None:
        """Take a hop away from libcurl. Call `touch` too, unless libcurl has just ended it."""
        curl = handle.curl
        del self.running[handle.transfer]
        if self._in_libcurl.pop(curl, None):
            self._multi.remove(curl)
        handle.end()
        if handle.reusable and len(self._pool) < _POOLED:
            self._pool.append(handle)
        else:
            curl.close()

    def close(self) -> None:
        for handle in (*self.running.values(), *self._pool):
            handle.curl.close()
        # libcurl looks up a proxy's own name, and closing waits for that.
        self._multi.close(may_block=self._used_proxy)
        self.running.clear()
        self._in_libcurl.clear()
        self._pool.clear()
        self.shared.opener.close()
