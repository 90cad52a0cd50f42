"""Carrying out one order: starts its entries as the limits allow, and sends the results.

Results wait here, with their bodies in the engine's store, until the client has room for them.
Those of one turn leave as one chunk. The engine starts nothing for a congested client, and a
backlog is sent on before it can start again, so results never pile up beyond what was running.
"""

import json
from collections import deque
from time import monotonic
from typing import NamedTuple

from mhs import RequestError
from mhs.frontend import Body, Job
from mhs.result import Progress, Result, failed, memory_of
from mhs_frontends.entries import RaceEntry, read_entry, read_race, take_id
from mhs_frontends.http import results
from mhs_frontends.http.orders import Order
from mhs_frontends.http.reply import JSON, Reply

JSON_LINES = "application/x-ndjson"

_SLICE = 0.002  # seconds for starting entries in one turn of the loop
_LARGEST_WHOLE = 256 * 1024
_CHUNK = 64 * 1024
_RESULT_BYTES = 1024  # the memory that a result takes without its body
_TIMED_OUT = ("timeout", "deadline", "stalled")


class _Finished(NamedTuple):
    label: str
    result: Result
    body: Body | None
    held_bytes: int


class OrderRunner:
    """A job's tag is its label: the members that open each of its lines."""

    def __init__(self, reply: Reply, order: Order) -> None:
        self._reply = reply
        self._transport = reply.transport
        self._channel = reply.transport.channel
        self._order = order
        self._entries = deque(order.entries)
        order.entries.clear()
        self._started = 0
        self._running = 0
        self._finished: deque[_Finished] = deque()
        self._due = False
        self._over = False
        self._channel.limit_per_origin(order.per_origin)

    def run_all(self) -> None:
        # The header asks nginx, if it is in front, to pass each line on at once.
        self._reply.begin(200, JSON_LINES, [("X-Accel-Buffering", "no")])
        self._start_some()
        self._work_soon()

    def run_race(self) -> None:
        """Raises RequestError."""
        order = self._order
        race = read_race(list(self._entries), order.options, order.hedge)
        self._entries.clear()
        self._channel.first(race.mirrors, self._decided, "", race.options, race.hedge)
        self._running = 1

    def _work_soon(self) -> None:
        if not self._due:
            self._due = True
            self._transport.call_later(0, self.work)

    def drop(self) -> None:
        self._over = True
        self._entries.clear()
        self._finished.clear()

    def work(self) -> None:
        self._due = False
        if self._over:
            return
        while self._finished and not self._transport.congested:
            self._send_next()
        self._start_some()
        if self._transport.congested:
            return
        if self._entries and not self._channel.full:
            self._work_soon()
        elif not (self._running or self._entries or self._finished):
            self._over = True
            self._reply.end()

    def _start_some(self) -> None:
        entries, channel, options = self._entries, self._channel, self._order.options
        until = monotonic() + _SLICE
        while entries and not channel.full and monotonic() < until:
            entry, label = entries.popleft(), f'"index":{self._started}'
            self._started += 1
            self._running += 1
            if isinstance(entry, str):
                channel.fetch(entry, self._done, label, options)
            else:
                self._start_object(entry, label)

    def _start_object(self, entry: object, label: str) -> None:
        try:
            if (id := take_id(entry)) is not None:
                label += f',"id":{json.dumps(id)}'
            wanted, watched = read_entry(entry, self._order.options)
            job: Job
            if isinstance(wanted, RaceEntry):
                mirrors, options, hedge = wanted
                job = self._channel.first(mirrors, self._race_done, label, options, hedge)
            else:
                job = self._channel.fetch(wanted, self._done, label, self._order.options)
        except RequestError as error:
            url = entry.get("url") if isinstance(entry, dict) else None
            refused = failed(url if isinstance(url, str) else "", "bad_request", str(error))
            self._done(label, refused, None)
            return
        if watched:
            self._channel.watch(job, self._progress)

    def _progress(self, label: str, progress: Progress) -> None:
        if not self._transport.congested:
            state = json.dumps(progress._asdict(), separators=(",", ":"))
            self._reply.send(f'{{{label},"progress":{state}}}\n'.encode())

    def _done(self, label: str, result: Result, body: Body | None) -> None:
        self._running -= 1
        held = _RESULT_BYTES + (memory_of(result.redirects) if result.redirects else 0)
        self._channel.hold(1, held)
        self._finished.append(_Finished(label, result, body, held))
        if not self._due:
            self._work_soon()

    def _race_done(self, label: str, result: Result, body: Body | None) -> None:
        self._done(f'{label},"mirror":{result.mirror}', result, body)

    def _decided(self, _: str, result: Result, body: Body | None) -> None:
        self._reply.begin(200 if result.ok else 504 if result.error in _TIMED_OUT else 502, JSON)
        self._race_done(f'"index":{result.mirror}', result, body)

    def _send_next(self) -> None:
        """Send a chunk's worth of results, up to and including the first large one."""
        finished, base64 = self._finished, self._order.base64
        waiting, lines, size, large = len(finished), [], 0, None
        released = 0
        while finished and size < _CHUNK:
            label, result, body, held = finished.popleft()
            released += held
            if body is not None and len(body) > _LARGEST_WHOLE:
                large = results.line_in_pieces(label, result, body, base64)
                break
            line = results.whole_line(label, result, b"".join(body or ()), base64)
            lines.append(line)
            size += len(line)
        sent = waiting - len(finished)
        self._channel.hold(-sent, -released)
        if lines:
            self._reply.send(b"".join(lines))
        if large:
            self._reply.send_from(large)
