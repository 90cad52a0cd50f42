"""The back end that is a server: keeps links to its instances, and outlives their deaths.

A call lives in exactly one place: the backlog, or one link. When a link is lost, its calls go back
to the backlog if they are safe to repeat, and fail otherwise. So each gets exactly one result.
"""

import socket
from dataclasses import replace
from time import monotonic

from mhs.client.calls import Call
from mhs.client.handshake import Handshake, NotListening, Refused, Silent, Target
from mhs.client.link import Link
from mhs.errors import RequestError, ServerError
from mhs.net.loop import Loop, Timer

_MOST_LOSSES = 8  # for one call: it may be what kills the instances
_MOST_DIALS = 9  # about five seconds, if each fails at once
_FIRST_DELAY = 0.05
_LONGEST_DELAY = 1.0
_DEADLINE_GRACE = 1.0


class Remote:
    def __init__(self, target: Target, instances: int) -> None:
        if not isinstance(instances, int) or instances < 1:
            raise RequestError("instances must be a whole number, 1 or more")
        self.loop = Loop()
        self.failure: ServerError | None = None  # why there is no link, once dialling has given up
        self.established = False
        self._target = target
        self._instances = instances
        self._links: dict[int, Link] = {}
        self._only: Link | None = None  # the link, if there is to be just one
        self._backlog: dict[Call, None] = {}
        self._dialling: Handshake | Timer | None = None
        self._failed_dials = 0
        self._spread_at = 0.0
        self._spread_delay = _FIRST_DELAY
        self._closed = False
        self._dial()

    def submit(self, call: Call) -> None:
        options, link = call.options, self._only
        # call.job is its link, its id there, how often it has been lost, and when it was submitted.
        if link and link.calls and not (options.deadline or call.race):
            call.job = (link, link.send(call, options), 0, 0.0)
            return
        if self.failure:
            failure, self.failure = self.failure, None
            raise failure
        for link in [link for link in self._links.values() if not link.calls]:
            link.check()
        call.job = (None, 0, 0, monotonic())
        if deadline := call.deadline:
            call.timer = self.loop.call_later(deadline + _DEADLINE_GRACE, self._overdue, call)
        self._place(call, first=True)

    def cancel(self, call: Call) -> None:
        link, id = call.job[:2]
        if link:
            link.cancel(id)
        self._backlog.pop(call, None)
        if call.timer:
            call.timer.cancel()

    def excuse(self, seconds: float) -> None:
        pass

    def close(self) -> None:
        self._closed = True
        if self._dialling:
            self._dialling.cancel()
        for link in list(self._links.values()):
            link.abort()
        self.loop.close()

    def _place(self, call: Call, first: bool = False) -> None:
        if not self._links:
            self._backlog[call] = None
            self._dial()
            return
        if len(self._links) < self._instances and self.loop.now > self._spread_at:
            self._dial()
        _, _, losses, begun = call.job
        options = call.options
        if options.deadline and not first:
            options = replace(options, deadline=max(0.001, begun + options.deadline - monotonic()))
        link = min(self._links.values(), key=lambda link: len(link.calls))
        call.job = (link, link.send(call, options), losses, begun)

    def _overdue(self, call: Call) -> None:
        # The server keeps deadlines, unless it is frozen. If it talks, the result is on its way.
        link = call.job[0]
        if link and self.loop.now - link.heard_at < _DEADLINE_GRACE:
            call.timer = self.loop.call_later(_DEADLINE_GRACE, self._overdue, call)
        else:
            call.fail("deadline", f"the deadline of {call.deadline:g} s passed")

    def _dial(self) -> None:
        if not self._dialling:
            self._dialling = Handshake(self.loop, self._target, self._links, self._dialled)

    def _redial(self) -> None:
        self._dialling = None
        self._dial()

    def _dialled(self, outcome: tuple[socket.socket, int] | ServerError | None) -> None:
        self._dialling = None
        if isinstance(outcome, tuple):
            link = self._links[outcome[1]] = Link(self.loop, *outcome, self._lost)
            self._only = link if self._instances == 1 else None
            self.established = True
            self._failed_dials = 0
            backlog, self._backlog = self._backlog, {}
            for call in backlog:
                self._place(call)
        elif self._links:
            # There is no other instance yet. One may be forked as the load grows.
            self._spread_at = self.loop.now + self._spread_delay
            self._spread_delay = min(_LONGEST_DELAY, 2 * self._spread_delay)
        elif outcome is None:
            self._dial()
        else:
            self._dial_failed(outcome)

    def _dial_failed(self, error: ServerError) -> None:
        # A first connection to a port that says nothing gets three tries.
        self._failed_dials += 3 if isinstance(error, Silent) and not self.established else 1
        hopeless = not self.established and isinstance(error, NotListening | Refused)
        if not hopeless and self._failed_dials < _MOST_DIALS:
            delay = min(_LONGEST_DELAY, _FIRST_DELAY * 2 ** (self._failed_dials - 1))
            self._dialling = self.loop.call_later(delay, self._redial)
            return
        self._failed_dials = 0
        self.failure = ServerError(str(error))
        for call in list(self._backlog):
            call.fail("instance_lost", str(error))

    def _lost(self, link: Link) -> None:
        del self._links[link.port]
        self._only = None
        for call in [] if self._closed else list(link.calls.values()):
            _, _, losses, begun = call.job
            call.job = (None, 0, losses + 1, begun)
            if not call.repeatable:
                problem = "the request may have been sent, and is not safe to repeat"
                call.fail("instance_lost", f"the instance was lost; {problem}")
            elif losses + 1 >= _MOST_LOSSES:
                call.fail("instance_lost", f"{_MOST_LOSSES} instances were lost with this request")
            else:
                call.start_over()
                self._place(call)
        link.calls.clear()
