"""Carrying out one order: starts its entries as the limits allow, and sends the results.

Results wait here, with their bodies in the engine's store, until the client has room for them.
Those of one turn leave as one chunk. The engine starts nothing for a congested client, and a
backlog is sent on before it can start again, so results never pile up beyond what was running.
"""

import json
from collections import deque
from typing import NamedTuple

from mhs import RequestError
from mhs.frontend import Body, Job
from mhs.result import Progress, Result, failed, memory_of
from mhs_frontends.entries import InSteps, RaceEntry, read_entry, read_race, take_id
from mhs_frontends.http import results
from mhs_frontends.http.orders import FetchOrder, read_order
from mhs_frontends.http.reply import JSON, HttpReply, Refusal
from mhs_frontends.worker import SHORT_INPUT, InputWorker

JSON_LINES = "application/x-ndjson"

_URL_BYTES_IN_A_STEP = 4096
_SHORT_URL = 100  # any URL costs about as much time as this many more of its bytes
_LARGEST_WHOLE = 256 * 1024
_CHUNK = 64 * 1024
_TIMED_OUT = ("timeout", "deadline", "stalled")


class _Finished(NamedTuple):
    label: str
    result: Result
    body: Body | None
    held_bytes: int


class OrderRunner:
    """A job's tag is its label: the members that open each of its lines."""

    _order: FetchOrder  # once it has been read

    def __init__(self, reply: HttpReply, body: bytearray, *, race: bool) -> None:
        self._reply = reply
        self._transport = reply.transport
        self._channel = reply.transport.channel
        self._unread: bytearray | None = body
        self._is_race = race
        self._entries: list[object] = []  # the next one last
        self._started = 0
        self._running = 0
        self._finished: deque[_Finished] = deque()
        self._over = False
        self._worker = InputWorker(reply.transport, self._work)

    def work(self) -> None:
        self._worker.run(if_time_is_left=len(self._unread or b"") > SHORT_INPUT)

    def drop(self) -> None:
        self._over = True
        self._unread = None
        self._entries.clear()
        self._finished.clear()
        self._worker.stop()

    def _work(self) -> InSteps[None]:
        if self._unread is not None:
            body, self._unread = self._unread, None
            try:
                yield from self._begin(body)
            except RequestError as error:
                self._refuse(Refusal(400, str(error)))
            except Refusal as refusal:
                self._refuse(refusal)
        while not (self._over or self._transport.congested):
            if self._finished:
                self._send_next()
            elif self._entries and not self._channel.full:
                yield from self._start_some()
            else:
                if self._entries:
                    self._worker.retry_later()
                elif not self._running:
                    self.drop()
                    self._reply.end()
                return
            if self._finished or self._entries:
                yield

    def _refuse(self, refusal: Refusal) -> None:
        self.drop()
        self._reply.refuse(refusal)

    def _begin(self, body: bytearray) -> InSteps[None]:
        channel = self._channel
        self._order = order = yield from read_order(body, channel.reserve, race=self._is_race)
        channel.limit_per_origin(order.per_origin)
        if self._is_race:
            race = yield from read_race(order.entries, order.options, order.hedge)
            channel.first(race.mirrors, self._decided, "", race.options, race.hedge)
            self._running = 1
        else:
            self._entries = order.entries
            self._entries.reverse()
            # The header asks nginx, if it is in front, to pass each line on at once.
            self._reply.begin(200, JSON_LINES, [("X-Accel-Buffering", "no")])

    def _start_some(self) -> InSteps[None]:
        """Start some plain URLs, up to and including the first other entry."""
        entries, channel, options = self._entries, self._channel, self._order.options
        size = 0
        while entries and size < _URL_BYTES_IN_A_STEP and not channel.full:
            entry, label = entries.pop(), f'"index":{self._started}'
            self._started += 1
            self._running += 1
            if not isinstance(entry, str):
                yield from self._start_object(entry, label)
                return
            channel.fetch(entry, self._done, label, options)
            size += _SHORT_URL + len(entry)

    def _start_object(self, entry: object, label: str) -> InSteps[None]:
        try:
            if (id := take_id(entry)) is not None:
                label += f',"id":{json.dumps(id)}'
            wanted, watched = yield from read_entry(entry, self._order.options)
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
        held = len(result.head) + 2 * len(result.url)
        if result.redirects:
            held += memory_of(result.redirects)
        self._channel.hold(1, held)
        self._finished.append(_Finished(label, result, body, held))
        if not self._worker.due:
            self._worker.run_soon()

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
