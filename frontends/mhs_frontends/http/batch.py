"""Carrying out one order: starts its entries as the limits allow, and sends the results.

Results wait here, with their bodies in the engine's store, until the client has room for them. All
work is done in `_work`, a few milliseconds at a time, so that neither a long list nor a large body
holds up other clients, and so that the results of one turn leave as one chunk.
"""

import json
from collections import deque
from collections.abc import Generator, Iterator
from time import monotonic

from mhs import RequestError
from mhs.frontend import Body, Job
from mhs.result import Progress, Result, failed
from mhs_frontends.http import orders, results
from mhs_frontends.http.orders import Order, Race
from mhs_frontends.http.reply import JSON, Reply

JSON_LINES = "application/x-ndjson"

_SLICE = 0.002  # seconds for sending in one turn, and as many for starting
_LARGEST_WHOLE = 256 * 1024
_CHUNK = 64 * 1024
_HELD_WEIGHT = 1024  # of a result without its body
_TIMED_OUT = ("timeout", "deadline", "stalled")


class Batch:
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
        self._finished: deque[tuple[str, Result, Body | None]] = deque()
        self._large: Generator[None, None, Iterator[bytes]] | None = None  # being judged
        self._due = False
        self._over = False
        self._channel.limit_per_origin(order.per_origin)

    def run_all(self) -> None:
        # The header asks nginx, if it is in front, to pass each line on at once.
        self._reply.begin(200, JSON_LINES, [("X-Accel-Buffering", "no")])
        self._start_some()
        self.wake()

    def run_race(self) -> None:
        """Raises RequestError."""
        order = self._order
        race = orders.read_race(list(self._entries), order.options, order.hedge)
        self._entries.clear()
        self._channel.first(race.mirrors, self._decided, "", race.options, race.hedge)
        self._running = 1

    def wake(self) -> None:
        if not self._due:
            self._due = True
            self._transport.call_later(0, self._work)

    def drop(self) -> None:
        self._over = True
        self._large = None
        self._entries.clear()
        self._finished.clear()

    def _work(self) -> None:
        self._due = False
        if self._over:
            return
        self._send_some()
        self._start_some()
        if self._transport.congested:
            return
        if self._finished or self._large or (self._entries and not self._channel.full):
            self.wake()
        elif not (self._running or self._entries):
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
            if (id := orders.take_id(entry)) is not None:
                label += f',"id":{json.dumps(id)}'
            wanted, watched = orders.read_entry(entry, self._order.options)
            job: Job
            if isinstance(wanted, Race):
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
        self._channel.hold(1, _HELD_WEIGHT)
        self._finished.append((label, result, body))
        if not self._due:
            self.wake()

    def _race_done(self, label: str, result: Result, body: Body | None) -> None:
        self._done(f'{label},"mirror":{result.mirror}', result, body)

    def _decided(self, _: str, result: Result, body: Body | None) -> None:
        self._reply.begin(200 if result.ok else 504 if result.error in _TIMED_OUT else 502, JSON)
        self._race_done(f'"index":{result.mirror}', result, body)

    def _send_some(self) -> None:
        until = monotonic() + _SLICE
        while not self._transport.congested and monotonic() < until:
            if self._large:
                self._judge(self._large)
            elif self._finished:
                self._send_chunk()
            else:
                return

    def _send_chunk(self) -> None:
        finished, base64 = self._finished, self._order.base64
        lines, size = [], 0
        while finished and size < _CHUNK:
            label, result, body = finished.popleft()
            if body is not None and len(body) > _LARGEST_WHOLE:
                self._large = results.plan_line(label, result, body, base64)
                break
            line = results.whole_line(label, result, b"".join(body or ()), base64)
            lines.append(line)
            size += len(line)
        self._channel.hold(-len(lines), -len(lines) * _HELD_WEIGHT)
        self._reply.send(b"".join(lines))

    def _judge(self, large: Generator[None, None, Iterator[bytes]]) -> None:
        try:
            next(large)
        except StopIteration as judged:
            self._large = None
            self._channel.hold(-1, -_HELD_WEIGHT)
            self._reply.send_from(judged.value)
