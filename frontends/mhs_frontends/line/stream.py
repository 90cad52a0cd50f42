"""Stream mode: requests in, one a line; frames out, as things happen. See docs/stream.md."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from mhs import RequestError, frames
from mhs.frontend import Body, Job, LimitSettings, Transport
from mhs.request import NO_OPTIONS, Options, options_from_json
from mhs.result import Progress, Result, failed
from mhs.text import one_line
from mhs_frontends.entries import RaceEntry, count_values, is_id, read_entry, take_id
from mhs_frontends.line.lines import KEPT, MARK, Line, TooLong

# Of a line that can't be parsed, at least the id can often be read.
_LEADING_ID = re.compile(rb'\s*\{\s*"id"\s*:\s*(?:"([!#-\[\]-~]{1,64})"|(\d{1,18})\s*[,}])')
_ASK_FOR_FRAMES = b"#frames "
_MOST_VALUES = 100_000
_ROOM_FOR_OPTIONS = 4096  # bytes of a line, besides its URL, headers and body


class StreamMode:
    def __init__(
        self, transport: Transport, limits: LimitSettings, on_room: Callable[[], None]
    ) -> None:
        """`on_room` is called after a result, if `wants_room` has been set."""
        self.jobs: dict[bytes, Job] = {}
        self.wants_room = False
        self._transport = transport
        self._write = transport.write
        self._fetch = transport.channel.fetch
        self._max_line = limits.max_line
        # Room for a URL, headers, and a body that JSON or base64 has made longer.
        self._max_json = (
            _ROOM_FOR_OPTIONS + limits.max_line + 2 * (limits.max_header + limits.max_post)
        )
        self._on_room = on_room
        self._count = 0
        self._wants_redirects = False
        self._defaults: Options | None = NO_OPTIONS  # None after bad ones

    def limit_for(self, start: bytes) -> int:
        """The most bytes that a line with this start may have."""
        return self._max_json if _opening(start) == b"{" else self._max_line

    def take(self, line: Line) -> None:
        if not isinstance(line, bytes):
            if isinstance(line, TooLong):
                self._too_long(line.start)
            return
        if len(line) > self._max_line and len(line.removesuffix(b"\r")) > self.limit_for(line):
            self._too_long(line[:KEPT])
            return
        if line[:1] != b"h":
            line = line.removeprefix(MARK).lstrip()
            if line[:1] == b"{":
                self._take_object(line)
            elif line.startswith(_ASK_FOR_FRAMES):
                self._wants_redirects = b"redirect" in line.split()
            if line[:1] in b"{#":  # also true of an empty line
                return
        self._count += 1
        id = b"%d" % self._count
        try:
            url = line.rstrip().decode()
        except UnicodeDecodeError:
            self._refuse(id, "the line is not UTF-8")
            return
        if self._defaults is None or id in self.jobs:
            self._start(id, {"url": url})
        else:
            self.jobs[id] = self._fetch(url, self._done, id, self._defaults, self)

    def _next_id(self, line: bytes) -> bytes:
        self._count += 1
        match = _LEADING_ID.match(line)
        return (match[1] or match[2]) if match else b"%d" % self._count

    def _too_long(self, line: bytes) -> None:
        problem = "the line exceeds max_line or max_post, or the server lacks room for it"
        if _opening(line) != b"#":
            self._refuse(self._next_id(line), problem, "too_large")

    def _take_object(self, line: bytes) -> None:
        if len(line) > _MOST_VALUES and count_values(line, _MOST_VALUES) > _MOST_VALUES:
            problem = f"the line has more than {_MOST_VALUES} JSON values"
            self._refuse(self._next_id(line), problem, "too_large")
            return
        try:
            fields = json.loads(line.decode())
        except (ValueError, RecursionError):
            self._refuse(self._next_id(line), "the line is not JSON in UTF-8")
            return
        if fields.keys() == {"cancel"}:
            self._cancel(fields["cancel"])
        elif fields.keys() == {"defaults"}:
            self._set_defaults(fields["defaults"])
        else:
            self._take_entry(fields)

    def _take_entry(self, fields: dict[str, Any]) -> None:
        self._count += 1
        try:
            own_id = take_id(fields)
        except RequestError as error:
            self._refuse(b"%d" % self._count, str(error))
            return
        self._start(str(self._count if own_id is None else own_id).encode(), fields)

    def _set_defaults(self, value: object) -> None:
        try:
            self._defaults = options_from_json(value)
        except RequestError as error:
            # Carrying on without them could send what the client never meant to.
            self._defaults = None
            self._write(frames.notice(f"bad defaults: {error}"))

    def _cancel(self, value: object) -> None:
        if is_id(value) and (id := str(value).encode()) in self.jobs:
            self.jobs.pop(id).cancel()
            self._refuse(id, "cancelled by the client", "cancelled")

    def _start(self, id: bytes, fields: dict[str, Any]) -> None:
        channel, defaults = self._transport.channel, self._defaults
        job: Job
        try:
            if defaults is None:
                raise RequestError("the last defaults were bad; send new ones")
            if id in self.jobs:
                raise RequestError("a request with this id is still running")
            wanted, progress = read_entry(fields, defaults)
            if isinstance(wanted, RaceEntry):
                job = channel.first(wanted.mirrors, self._done, id, wanted.options, wanted.hedge)
            else:
                job = channel.fetch(wanted, self._done, id, defaults, self)
        except RequestError as error:
            self._refuse(id, str(error))
            return
        self.jobs[id] = job
        if progress:
            channel.watch(job, self._progress)

    def _refuse(self, id: bytes, message: str, error: str = "bad_request") -> None:
        frames.write_result(self._write, id, failed("", error, one_line(message)))

    def begin(self, id: bytes, head: Result) -> None:
        self._write(frames.head(id, head))

    def chunk(self, id: bytes, data: bytes) -> None:
        for part in frames.chunk(id, data):
            self._write(part)

    def _progress(self, id: bytes, progress: Progress) -> None:
        self._write(frames.progress(id, progress))

    def _done(self, id: bytes, result: Result, body: Body | None) -> None:
        del self.jobs[id]
        if body is not None:
            if len(body) <= frames.LARGEST_WHOLE_BODY:
                result.body = bytes(body)
            else:
                self._transport.write_from(_in_chunks(id, result, body))
        if result.redirects and self._wants_redirects:
            for response in result.redirects:
                self._write(frames.redirect(id, response))
        frames.write_result(self._write, id, result)
        if self.wants_room:
            self._on_room()


def _opening(line: bytes) -> bytes:
    return line[:KEPT].removeprefix(MARK).lstrip()[:1]


def _in_chunks(id: bytes, result: Result, body: Body) -> Iterator[bytes]:
    yield frames.head(id, result)
    for data in body:
        yield from frames.chunk(id, data)
