"""A transfer's three clocks, on one timer.

`deadline` runs from submission. `timeout` runs only while an attempt's hops do, so time in the
queue doesn't count. `stall_timeout` runs while no byte moves, unless the client is the cause.
libcurl's own clocks can do none of this: they restart at each hop, and are seconds late to a stall.
"""

from time import monotonic
from typing import TYPE_CHECKING

import pycurl

from mhs.engine.curl.handle import Handle
from mhs.engine.transfer import Transfer

if TYPE_CHECKING:
    from mhs.engine.engine import Engine

_STALL_CHECKS = 4  # in each stall_timeout


class Watchdog:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine

    def spent(self, handle: Handle) -> float:
        """Seconds that the engine has had for this hop."""
        return monotonic() - handle.begun - (self._engine.away - handle.away)

    def _time_left(self, transfer: Transfer, handle: Handle) -> float:
        earlier = transfer.detour[1] if transfer.detour else 0.0
        return transfer.plan.timeout - earlier - self.spent(handle)

    def disarm(self, transfer: Transfer) -> None:
        if transfer.timer:
            transfer.timer.cancel()
            transfer.timer = None

    def arm(self, transfer: Transfer) -> None:
        self.disarm(transfer)
        plan, handle = transfer.plan, transfer.handle
        waits = []
        if plan.deadline:
            waits.append(transfer.submitted + plan.deadline - monotonic())
        if handle and plan.timeout:
            waits.append(self._time_left(transfer, handle))
        if handle and plan.stall_timeout:
            waits.append(plan.stall_timeout / _STALL_CHECKS)
        if waits:
            transfer.timer = self._engine.loop.call_later(min(waits), self._check, transfer)

    def _check(self, transfer: Transfer) -> None:
        # A page that has arrived in this very turn is collected first.
        timer = transfer.timer
        self._engine.multi.collect()
        if transfer.timer is not timer:
            return
        plan, handle = transfer.plan, transfer.handle
        if plan.deadline and monotonic() >= transfer.submitted + plan.deadline:
            self._engine.abort(transfer, "deadline", f"the deadline of {plan.deadline:g} s passed")
        elif handle and plan.timeout and self._time_left(transfer, handle) <= 0:
            self._engine.abort(transfer, "timeout", f"timed out after {plan.timeout:g} s")
        elif handle and plan.stall_timeout and self._still_for(handle) >= plan.stall_timeout:
            self._engine.abort(transfer, "stalled", f"no data for {plan.stall_timeout:g} s")
        else:
            self.arm(transfer)

    def _still_for(self, handle: Handle) -> float:
        info, spent = handle.curl.getinfo, self.spent(handle)
        moved = len(handle.lines) + info(pycurl.SIZE_DOWNLOAD_T) + info(pycurl.SIZE_UPLOAD_T)
        before, since = handle.moved or (0, 0.0)
        if moved != before or handle.paused or (handle.decoder and handle.decoder.busy):
            since = spent
        handle.moved = (moved, since)
        return spent - since
