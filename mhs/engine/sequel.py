"""What follows a hop that was no plain success: a redirect, a retry, another go, or nothing."""

from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING

import pycurl

from mhs import heads, urls
from mhs.engine.curl.handle import Handle
from mhs.engine.plan import is_passing, retry_delay
from mhs.engine.routes import Route
from mhs.engine.transfer import Transfer
from mhs.errors import TransferError
from mhs.hops import redirected, with_verbatim_url
from mhs.net.descriptors import lacks_descriptors

if TYPE_CHECKING:
    from mhs.engine.engine import Engine

_SHORTAGE_DELAY = 0.1


class Sequel:
    def __init__(self, engine: "Engine", release: Callable[[Transfer, Handle], None]) -> None:
        self._engine = engine
        self._settings = engine.config.engine
        self._release = release

    def arrange(self, handle: Handle, code: int, status: int, head: bytes) -> bool:
        """Release the hop and arrange the next one. False, and neither, if there is to be none."""
        transfer, route = handle.transfer, handle.route
        assert route
        error, message = handle.failure or ("http_status", "")
        if code and self._is_our_fault(handle, error, head):
            self._release(transfer, handle)
            self._engine.multi.spare_descriptors()
            self._after(transfer, _SHORTAGE_DELAY, self._requeue, route.origin)
            return True
        if code and error == "dns":
            route.cleared = False
            route.lookup_failure = (monotonic(), message)
        location = heads.location(status, head)
        if location and transfer.plan.follow and not handle.failure:
            try:
                self._redirect(transfer, handle, route, status, location)
            except TransferError as refusal:
                handle.failure = (refusal.name, str(refusal))
                return False
            return True
        pause = self._obey_retry_after(handle, route) if status in (429, 503) else 0
        return is_passing(error, status) and self._retry_later(transfer, handle, pause)

    def _is_our_fault(self, handle: Handle, error: str, head: bytes) -> bool:
        """Whether a hop failed for a reason that lies on this side, and can simply be redone."""
        if error == "starved":
            return True
        if head or not handle.may_repeat:
            return False
        if error == "timeout":  # libcurl's only clock is the one for connecting
            return self._engine.away - handle.away > self._settings.connect_timeout / 2
        return error in ("dns", "connect", "certificate", "internal") and lacks_descriptors()

    def _redirect(
        self, transfer: Transfer, handle: Handle, route: Route, status: int, location: str
    ) -> None:
        hops, spent = transfer.detour or (0, 0.0)
        most = self._settings.max_redirects
        if hops >= most:
            raise TransferError("too_many_redirects", f"more than max_redirects ({most}) redirects")
        try:
            target, origin, credentials = urls.parse_fully(location, transfer.target)
        except TransferError as error:
            raise TransferError(error.name, f"bad redirect: {error}") from None
        shape = redirected(transfer.shape, status, route.origin, origin)
        transfer.detour = (hops + 1, spent + self._engine.watchdog.spent(handle))
        self._release(transfer, handle)
        transfer.target = target
        transfer.shape = with_verbatim_url(shape._replace(auth=credentials or shape.auth), target)
        self._requeue(transfer, origin)

    def _obey_retry_after(self, handle: Handle, route: Route) -> float:
        pause: float = min(handle.curl.getinfo(pycurl.RETRY_AFTER), self._settings.max_retry_after)
        if pause > 0:
            self._engine.queue.hosts.pause(route.origin.host, pause)
        return pause

    def _retry_later(self, transfer: Transfer, handle: Handle, pause: float) -> bool:
        plan = transfer.plan
        if transfer.attempts > plan.retries:
            return False
        delay = max(pause, retry_delay(self._settings.retry_delay, transfer.attempts))
        if plan.deadline and monotonic() + delay >= transfer.submitted + plan.deadline:
            return False
        self._release(transfer, handle)
        transfer.body = transfer.detour = None
        self._after(transfer, delay, self._retry)
        return True

    def _after(
        self, transfer: Transfer, delay: float, step: Callable[..., None], *args: object
    ) -> None:
        self._engine.watchdog.disarm(transfer)
        transfer.timer = self._engine.loop.call_later(delay, step, transfer, *args)

    def _requeue(self, transfer: Transfer, origin: urls.Origin) -> None:
        transfer.queued_at = monotonic()
        self._engine.queue.add(transfer, transfer.channel._share, origin, first=True)
        self._engine.watchdog.arm(transfer)

    def _retry(self, transfer: Transfer) -> None:
        self._engine.stats.retries += 1
        transfer.attempts += 1
        transfer.queued_at = monotonic()
        self._engine.submit(transfer)
