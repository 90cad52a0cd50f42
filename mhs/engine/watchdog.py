"""A transfer's clocks, on one timer.

`deadline` runs from submission. `timeout` runs only while an attempt's lookups and hops do, so time
in the queue doesn't count. `stall_timeout` runs while no byte moves, unless the client is the
cause. libcurl's own clocks can do none of this: they restart at each hop, and are seconds late to a
stall. A request's own `connect_timeout` stands in for `stall_timeout` until a hop is connected.
"""

from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from mhs.engine.body.pumps import Pumps
from mhs.engine.clock import Clock
from mhs.engine.curl.driver import CurlDriver
from mhs.engine.plan import STALL_CHECKS
from mhs.engine.transfer import Transfer
from mhs.errors import Cause
from mhs.http.hops import HopFailure
from mhs.net.loop import Loop


class _Movement(NamedTuple):
    """The last that was seen to move in a hop."""

    activity: int = 0
    at_age: float = 0.0


_NO_MOVEMENT = _Movement()
_CONNECTING = _Movement(activity=-1)  # so that the connection itself counts as movement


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

    def disarm(self, transfer: Transfer) -> None:
        if transfer.timer:
            transfer.timer.cancel()
            transfer.timer = None

    def arm(self, transfer: Transfer, movement: _Movement = _NO_MOVEMENT) -> None:
        self.disarm(transfer)
        plan, waits = transfer.plan, []
        if plan.deadline:
            waits.append(transfer.submitted + plan.deadline - monotonic())
        if plan.first_check and (age := self._age(transfer)) is not None:
            if plan.timeout:
                waits.append(plan.timeout - transfer.seconds_spent - age)
            if plan.stall_timeout:
                waits.append(plan.stall_timeout / STALL_CHECKS)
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
                failure = HopFailure("stalled", f"no data for {plan.stall_timeout:g} s")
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
        activity, pump = handle.activity(), self._pumps.of.get(handle)
        held_up = handle.paused or (pump and pump.decoding)
        return _Movement(activity, age) if held_up or activity != last.activity else last
