"""The back end that is a server: connects to its instances, and outlives their deaths.

A call lives in exactly one place: the backlog, or one connection. When a connection is lost, its
calls go back to the backlog if they are safe to repeat, and fail otherwise. So each gets exactly
one result.
"""

import socket
from dataclasses import replace
from time import monotonic
from zlib import crc32

from mhs.client.calls import Call, OnBacklogs
from mhs.client.connection import InstanceConnection
from mhs.client.cookies import SessionCookies
from mhs.client.handshake import Handshake, NotListening, OpenStream, Refused, ServerTarget, Silent
from mhs.cookies import Cookie
from mhs.errors import RequestError, ServerError
from mhs.net.loop import Loop, Timer

_MOST_LOSSES = 8  # for one call: it may be what kills the instances
_MOST_DIALS = 9  # about five seconds, if each fails at once
_FIRST_DELAY = 0.05
_LONGEST_DELAY = 1.0
_DEADLINE_GRACE = 1.0
_SHORTEST_DEADLINE = 0.001  # 0 would mean none
# A host's own instance gets its requests until it has this much more to do than the least busy.
_SLACK_CALLS, _SLACK_FACTOR = 4, 1.25
_SILENT_DIAL_COST = 3  # so a first connection to a port that says nothing gets three tries


class Remote:
    def __init__(self, target: ServerTarget, instances: int, cookies: SessionCookies) -> None:
        if not isinstance(instances, int) or instances < 1:
            raise RequestError("instances must be a whole number, 1 or more")
        self.loop = Loop()
        self.failure: ServerError | None = None  # why dialling has given up
        self.established = False
        cookies.rebuild()
        self._cookies = cookies
        self._target = target
        self._instances = instances
        self._connections: dict[int, InstanceConnection] = {}
        self._only: InstanceConnection | None = None  # if there is to be just one
        self._backlog: dict[Call, None] = {}
        self._dialling: Handshake | Timer | None = None
        self._failed_dials = 0
        self._spread_at = 0.0
        self._spread_delay = _FIRST_DELAY
        self._most_transfers = 0
        self._on_backlogs: OnBacklogs | None = None
        self._closed = False
        self._dial()

    def submit(self, call: Call) -> None:
        options, connection = call.options, self._only
        call.losses = 0
        if connection and connection.calls and not (options.deadline or call.race):
            connection.send(call, options)
            return
        if self.failure:
            failure, self.failure = self.failure, None
            raise failure
        for connection in [
            connection for connection in self._connections.values() if not connection.calls
        ]:
            connection.check()
        call.instance_port, call.submitted_at = 0, monotonic()
        if deadline := call.deadline:
            call.timer = self.loop.call_later(deadline + _DEADLINE_GRACE, self._overdue, call)
        self._place(call, first=True)

    def cancel(self, call: Call) -> None:
        if connection := self._connections.get(call.instance_port):
            connection.cancel(call.request_id)
        self._backlog.pop(call, None)
        if call.timer:
            call.timer.cancel()

    def grant(self, call: Call, count: int) -> None:
        if connection := self._connections.get(call.instance_port):
            connection.grant(call.request_id, count)

    def set_cookies(self, cookies: list[Cookie]) -> None:
        self._cookies.give(cookies)
        for connection in self._connections.values():
            connection.send_cookies(cookies, switch_on=True)

    def _got_cookie(self, source: InstanceConnection, cookie: Cookie) -> None:
        self._cookies.jar.add(cookie)
        for connection in self._connections.values():
            if connection is not source:
                connection.send_cookies([cookie])

    def limit_transfers(self, count: int) -> None:
        self._most_transfers = count
        for connection in self._connections.values():
            connection.limit_transfers(count)

    def watch_backlogs(self, on_backlogs: OnBacklogs) -> None:
        self._on_backlogs = on_backlogs
        for connection in self._connections.values():
            connection.watch_backlogs(on_backlogs)

    def share_limits(self, sock: socket.socket) -> None:
        sock.close()  # the server keeps them for all its clients

    join_limits = share_limits

    def note_suspension(self, seconds: float) -> None:
        pass

    def close(self) -> None:
        self._closed = True
        if self._dialling:
            self._dialling.cancel()
        for connection in list(self._connections.values()):
            connection.abort()
        self.loop.close()

    def _place(self, call: Call, first: bool = False) -> None:
        if not self._connections:
            self._backlog[call] = None
            self._dial()
            return
        if len(self._connections) < self._instances and self.loop.now > self._spread_at:
            self._dial()
        options = call.options
        if options.deadline and not first:
            left = call.submitted_at + options.deadline - monotonic()
            options = replace(options, deadline=max(_SHORTEST_DEADLINE, left))
        self._connection_for(call.url).send(call, options)

    def _connection_for(self, url: str) -> InstanceConnection:
        """A host keeps to one instance, which has connections to it open, unless that is busy.

        The instance that scores highest with the host is its own. So few hosts move when one comes
        or goes, and all clients agree.
        """
        connections = self._connections.values()
        # The URL may be malformed, and any even spread will do, so it isn't parsed.
        host = crc32(url.partition("://")[2].partition("/")[0].encode(errors="replace"))
        own = max(connections, key=lambda each: hash((host, each.port)))
        idlest = min(connections, key=lambda each: len(each.calls))
        return own if len(own.calls) < _SLACK_CALLS + _SLACK_FACTOR * len(idlest.calls) else idlest

    def _overdue(self, call: Call) -> None:
        # The server keeps deadlines, unless it is frozen. If it talks, the result is on its way.
        connection = self._connections.get(call.instance_port)
        if connection and self.loop.now - connection.heard_at < _DEADLINE_GRACE:
            call.timer = self.loop.call_later(_DEADLINE_GRACE, self._overdue, call)
        else:
            call.fail("deadline", f"the deadline of {call.deadline:g} s passed")

    def _dial(self) -> None:
        if not self._dialling:
            self._dialling = Handshake(self.loop, self._target, self._connections, self._dialled)

    def _redial(self) -> None:
        self._dialling = None
        self._dial()

    def _dialled(self, outcome: OpenStream | ServerError | None) -> None:
        self._dialling = None
        if isinstance(outcome, OpenStream):
            connection = InstanceConnection(
                self.loop, outcome.sock, outcome.port, self._lost, self._got_cookie
            )
            self._cookies.copy_to(connection.send_cookies)
            if self._most_transfers:
                connection.limit_transfers(self._most_transfers)
            if self._on_backlogs:
                connection.watch_backlogs(self._on_backlogs)
            self._connections[outcome.port] = connection
            self._only = connection if self._instances == 1 else None
            self.established = True
            self._failed_dials = 0
            backlog, self._backlog = self._backlog, {}
            for call in backlog:
                self._place(call)
        elif self._connections:
            # There is no other instance yet. One may be forked as the load grows.
            self._spread_at = self.loop.now + self._spread_delay
            self._spread_delay = min(_LONGEST_DELAY, 2 * self._spread_delay)
        elif outcome is None:
            self._dial()
        else:
            self._dial_failed(outcome)

    def _dial_failed(self, error: ServerError) -> None:
        silent = isinstance(error, Silent) and not self.established
        self._failed_dials += _SILENT_DIAL_COST if silent else 1
        hopeless = not self.established and isinstance(error, NotListening | Refused)
        if not hopeless and self._failed_dials < _MOST_DIALS:
            delay = min(_LONGEST_DELAY, _FIRST_DELAY * 2 ** (self._failed_dials - 1))
            self._dialling = self.loop.call_later(delay, self._redial)
            return
        self._failed_dials = 0
        self.failure = ServerError(str(error))
        for call in list(self._backlog):
            call.fail("instance_lost", str(error))

    def _lost(self, connection: InstanceConnection) -> None:
        del self._connections[connection.port]
        self._only = None
        for call in [] if self._closed else list(connection.calls.values()):
            call.instance_port = 0
            call.losses += 1
            if not call.repeatable:
                call.fail("instance_lost", f"the instance was lost; {call.why_not_repeatable}")
            elif call.losses >= _MOST_LOSSES:
                call.fail("instance_lost", f"{_MOST_LOSSES} instances were lost with this request")
            else:
                call.start_over()
                self._place(call)
        connection.calls.clear()
