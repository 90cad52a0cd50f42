"""A transfer's clocks, on one timer.

`deadline` runs from submission. `timeout` runs only while an attempt's lookups and hops do, so time
in the queue doesn't count. `stall_timeout` runs while less than `min_rate` moves, unless the client
is the cause. libcurl's own clocks can do none of this: they restart at each hop, and are seconds
late to a stall. A request's own `connect_timeout` stands in for `stall_timeout` until a hop is
connected.

Most requests have no clock but a long `stall_timeout`, and a timer for each would slow them down.
Such a hop gets its timer from a periodic sweep, if it lasts until then.
"""

from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from mhs.engine.body.pumps import Pumps
from mhs.engine.clock import Clock
from mhs.engine.curl.driver import CurlDriver
from mhs.engine.curl.handle import Handle
from mhs.engine.plan import DEFAULT_MIN_RATE, STALL_CHECKS, SWEEP_EVERY
from mhs.engine.transfer import Transfer
from mhs.errors import Cause
from mhs.http import heads
from mhs.http.hops import HopFailure
from mhs.net.loop import Loop
from mhs.request import UNLESS_ARCHIVE


class _Movement(NamedTuple):
    """How far a hop had come when it last made enough progress."""

    stages: int = 0  # it has completed, such as a head. Each is progress, however small.
    size: int = 0  # of all that has moved, in both directions
    at_age: float = 0.0


_NO_MOVEMENT = _Movement()
_CONNECTING = _Movement(stages=-1)  # so that the connection itself counts as movement


def _min_rate(handle: Handle) -> float:
    transfer = handle.transfer
    plan, bandwidth = transfer.plan, transfer.request.bandwidth
    if plan.min_rate is not None:
        return plan.min_rate
    # Server-sent events trickle by design. That is of use only to a client that sees each one.
    is_read_live = not (transfer.holds_body or plan.discard_body or plan.decode == UNLESS_ARCHIVE)
    if is_read_live and heads.is_event_stream(handle.head()):
        return 0
    return min(DEFAULT_MIN_RATE, bandwidth / 2) if bandwidth else DEFAULT_MIN_RATE


class Watchdog:
    def __init__(
        self,
        loop: Loop,
        clock: Clock,
        driver: CurlDriver,
        pumps: Pumps,
        abort: Callable[[Transfer, HopFailure], None],
        awaited: Callable[[Transfer], str],
    ) -> None:
        """`awaited` says what a transfer that isn't running waits for."""
        self._awaited = awaited
        self._loop = loop
        self._clock = clock
        self._driver = driver
        self._pumps = pumps
        self._abort = abort
        self.is_sweeping = False

    def sweep_later(self) -> None:
        self.is_sweeping = True
        self._loop.call_later(SWEEP_EVERY, self._sweep)

    def _sweep(self) -> None:
        self.is_sweeping = False
        if self._driver.running:
            self.sweep_later()
        for transfer in self._driver.running:
            if transfer.plan.stall_timeout and not (transfer.timer and transfer.timer.pending):
                age = self._age(transfer) or 0.0
                self.arm(transfer, self._latest_movement(transfer, _NO_MOVEMENT, age))

    def disarm(self, transfer: Transfer) -> None:
        if transfer.timer:
            transfer.timer.cancel()
            transfer.timer = None

    def arm(self, transfer: Transfer, movement: _Movement = _NO_MOVEMENT) -> None:
        self.disarm(transfer)
        plan, waits = transfer.plan, []
        if plan.deadline:
            waits.append(transfer.submitted + plan.deadline - monotonic())
        if (age := self._age(transfer)) is not None:
            if plan.timeout:
                waits.append(plan.timeout - transfer.seconds_spent - age)
            if plan.stall_timeout:
                waits.append(plan.stall_timeout / STALL_CHECKS)
                if movement is not _CONNECTING:
                    waits.append(movement.at_age + plan.stall_timeout - age)
            if plan.connect_timeout and self._is_connecting(transfer):
                waits.append(plan.connect_timeout - age)
        if waits:
            transfer.timer = self._loop.call_later(min(waits), self._check, transfer, movement)

    def arm_at_start(self, transfer: Transfer) -> None:
        """Like `arm`, as a hop starts. Usually no time has been spent, which is quicker."""
        if transfer.timer or transfer.lookup or transfer.seconds_spent:
            self.arm(transfer)
        else:
            when = monotonic() + transfer.plan.first_check
            transfer.timer = self._loop.call_at(when, self._check, transfer, _NO_MOVEMENT)

    def _age(self, transfer: Transfer) -> float | None:
        """Seconds that the present hop has taken with its lookup, or None while it just waits."""
        handle, lookup = self._driver.running.get(transfer), transfer.lookup
        if handle:
            return transfer.lookup_seconds + handle.age()
        return self._clock.now() - lookup.began if lookup and not lookup.ended else None

    def _is_connecting(self, transfer: Transfer) -> bool:
        handle = self._driver.running.get(transfer)
        return not (handle and handle.is_connected)

    def _check(self, transfer: Transfer, movement: _Movement) -> None:
        # A page that has arrived in this very turn is collected first.
        timer = transfer.timer
        self._driver.collect()
        if transfer.timer is not timer:
            return
        plan, age, failure = transfer.plan, self._age(transfer), None
        if plan.deadline and monotonic() >= transfer.submitted + plan.deadline:
            failure = HopFailure("deadline", f"the deadline of {plan.deadline:g} s passed")
        elif age is not None and plan.timeout and transfer.seconds_spent + age >= plan.timeout:
            message = f"timed out after {plan.timeout:g} s"
            failure = HopFailure("timeout", message, cause=Cause.READ_TIMEOUT)
        elif age is not None and plan.connect_timeout is not None and self._is_connecting(transfer):
            movement = _CONNECTING
            if 0 < plan.connect_timeout <= age:
                failure = HopFailure("timeout", f"no connection within {plan.connect_timeout:g} s")
        elif age is not None and plan.stall_timeout:
            movement = self._latest_movement(transfer, movement, age)
            if age - movement.at_age >= plan.stall_timeout:
                failure = self._stalled(transfer, movement)
        if failure and transfer not in self._driver.running:
            message = f"{failure.message} while it waited for {self._awaited(transfer)}"
            failure = failure._replace(message=message)
        if failure:
            self._abort(transfer, failure)
        else:
            self.arm(transfer, movement)

    def _latest_movement(self, transfer: Transfer, last: _Movement, age: float) -> _Movement:
        handle = self._driver.running.get(transfer)
        if handle is None:
            return last
        pump, stages, size = self._pumps.of.get(handle), handle.stages(), handle.bytes_moved()
        held_up = handle.paused or (pump and (pump.decoding or pump.received_all))
        if sender := handle.sender:  # waiting for the client's own data is no stall
            held_up, stages = held_up or sender.is_waiting, stages + sender.waits
        moved = size - last.size
        enough = moved > 0 and moved >= _min_rate(handle) * transfer.plan.stall_timeout
        return _Movement(stages, size, age) if held_up or enough or stages != last.stages else last

    def _stalled(self, transfer: Transfer, last: _Movement) -> HopFailure:
        handle, seconds = self._driver.running.get(transfer), transfer.plan.stall_timeout
        if handle and (moved := handle.bytes_moved() - last.size) > 0:
            message = f"only {moved} bytes in {seconds:g} s, below min_rate ({_min_rate(handle):g})"
            return HopFailure("stalled", message)
        return HopFailure("stalled", f"no data for {seconds:g} s")
