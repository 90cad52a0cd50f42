"""Stream mode: requests in, one a line; frames out, as things happen. See docs/stream.md."""

import re
from collections.abc import Callable, Generator, Iterator
from typing import Any

from mhs import RequestError, frames
from mhs.cookies import Cookie, check_cookie, cookie_from_json
from mhs.errors import Cause
from mhs.frontend import Body, Job, LimitSettings, Transport
from mhs.request import NO_OPTIONS, Options
from mhs.result import Progress, Result, failed
from mhs.text import one_line
from mhs_frontends.entries import (
    InSteps,
    RaceEntry,
    is_id,
    read_entry,
    read_options,
    take_flag,
    take_id,
)
from mhs_frontends.json_reader import BadJson, TooManyValues, read_json
from mhs_frontends.line.credit import Credits
from mhs_frontends.line.lines import KEPT, MARK, Line, TooLong
from mhs_frontends.line.ring import Ring
from mhs_frontends.line.uploads import Uploads
from mhs_frontends.worker import SHORT_INPUT

# Of a line that can't be parsed, at least the id can often be read.
_LEADING_ID = re.compile(rb'\s*\{\s*"id"\s*:\s*(?:"([!#-\[\]-~]{1,64})"|(\d{1,18})\s*[,}])')
_ASK_FOR_FRAMES = b"#frames "
_OPTIONAL_FRAMES = {b"redirect", b"cache", b"cause", b"memory", b"cookie"}
_ASK_FOR_TRACE = frames.ASK_FOR_TRACE.encode()
_TAKEN = re.compile(frames.TAKEN.encode() + rb"(?:(\d{1,19})|none)\s*").fullmatch
_ASK_FOR_BACKLOGS = frames.ASK_FOR_BACKLOGS.encode()
_ASK_FOR_PORTS = frames.ASK_FOR_PORTS.encode()
_LIMIT_TRANSFERS = re.compile(frames.LIMIT_TRANSFERS.encode() + rb"(\d{1,9})\s*").fullmatch
_GIVE_NAME = frames.GIVE_NAME.encode()
_MOST_COOKIES = 100  # in one line, which is taken in one step
_MOST_VALUES = 100_000
_ROOM_FOR_OPTIONS = 4096  # bytes of a line, besides its URL, headers and body

# The steps of taking one line. A true one means that it has to wait for room.
Task = Iterator[bool | None]


class StreamMode:
    def __init__(
        self, transport: Transport, limits: LimitSettings, on_room: Callable[[], None]
    ) -> None:
        """`on_room` is called after a result, if `wants_room` has been set."""
        self.jobs: dict[bytes, Job] = {}
        self.credits = Credits(self.jobs)
        self.uploads = Uploads(transport)
        self.wants_room = False
        self.defaults_bytes = 0  # of memory; they count as input until the next ones
        self._line_bytes = 0  # what the line that is being taken has come to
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
        self._asked_for_ports = False
        self._wanted_frames: set[bytes] = set()
        self._ring = Ring(transport.write)
        self._share: frames.Share | None = None
        self._defaults: Options | None = NO_OPTIONS  # None after bad ones

    def limit_for(self, start: bytes) -> int:
        """The most bytes that a line with this start may have."""
        return self._max_json if _opening(start) == b"{" else self._max_line

    def take(self, line: Line) -> Task | None:
        """A plain URL is taken at once. For any other request, the caller must run the task."""
        if not isinstance(line, bytes):
            if isinstance(line, TooLong):
                self._too_long(line.start)
            return None
        if len(line) > self._max_line and len(line) - line.endswith(b"\r") > self.limit_for(line):
            self._too_long(line[:KEPT])
            return None
        if line[:1] != b"h":
            line = line.removeprefix(MARK).lstrip()
            if line[:1] == b"{":
                return self._take_object(line)
            if line.startswith(_ASK_FOR_FRAMES):
                self._wanted_frames = wanted = _OPTIONAL_FRAMES.intersection(line.split())
                self._share = self._ring.share if b"memory" in wanted else None
                self._transport.channel.watch_cookies(self._cookie if b"cookie" in wanted else None)
            elif taken := _TAKEN(line):
                if taken[1]:
                    self._ring.note_taken(int(taken[1]))
                else:
                    self._ring.close()
            elif line.rstrip() == _ASK_FOR_TRACE:
                write = self._write
                self._transport.channel.trace(lambda text: write(frames.trace(text)))
            elif line.rstrip() == _ASK_FOR_BACKLOGS:
                send = self._write
                self._transport.channel.watch_backlogs(lambda hosts: send(frames.backlogs(hosts)))
            elif line.rstrip() == _ASK_FOR_PORTS:
                self._ask_for_ports()
            elif limit := _LIMIT_TRANSFERS(line):
                self._transport.channel.limit_transfers(int(limit[1]))
            elif line.startswith(_GIVE_NAME):
                self._transport.channel.set_name(line[len(_GIVE_NAME) :].decode(errors="replace"))
            else:
                self.credits.take(line)
            if line[:1] in b"#":  # also true of an empty line
                return None
        self._count += 1
        id = b"%d" % self._count
        try:
            url = line.rstrip().decode()
        except UnicodeDecodeError:
            self._refuse(id, "the line is not UTF-8")
            return None
        if self._defaults is None or id in self.jobs:
            return self._start(id, {"url": url})
        self.jobs[id] = self._fetch(url, self._done, id, self._defaults, self)
        return None

    def break_deadlock(self) -> None:
        """No more input can be read until a request ends, and all may be waiting for some."""
        waiting = self.credits.left.keys() | self.uploads.open.keys()
        if len(waiting) == len(self.jobs) and not self.credits.lift_oldest():
            self.uploads.break_deadlock()

    def _ask_for_ports(self) -> None:
        if not self._asked_for_ports:  # once, so that a flood of these can't pile up
            self._asked_for_ports = True
            self._transport.status(lambda status: self._write(frames.ports(status["ports"])))

    def close(self) -> None:
        self.jobs.clear()
        self.uploads.open.clear()
        self._ring.close()

    def _next_id(self, line: bytes) -> bytes:
        self._count += 1
        match = _LEADING_ID.match(line)
        return (match[1] or match[2]) if match else b"%d" % self._count

    def _too_long(self, line: bytes) -> None:
        problem = "the line exceeds max_line or max_post, or the server lacks room for it"
        if _opening(line) != b"#":
            self._refuse(self._next_id(line), problem, "too_large")

    def _take_object(self, line: bytes) -> Task:
        fields = yield from self._parse(line)
        if fields is not None:
            if fields.keys() == {"cancel"}:
                self.cancel(fields["cancel"])
            elif fields.keys() == {"defaults"}:
                yield from self._set_defaults(fields["defaults"])
            elif "jar" in fields:
                self._set_cookies(fields)
            else:
                yield from self._take_entry(fields)
        self._reserve(0)

    def _reserve(self, line_bytes: int) -> bool:
        self._line_bytes = line_bytes
        return self._transport.channel.reserve(self.defaults_bytes + line_bytes)

    def _parse(self, line: bytes) -> Generator[bool | None, None, dict[str, Any] | None]:
        """None if the line has been refused."""
        reading = read_json(line, _MOST_VALUES)
        try:
            while True:
                size = max(len(line), next(reading))
                while not self._reserve(size):
                    if not self.jobs:  # so none of its own will make room
                        raise TooManyValues("takes more memory than the server has room for")
                    yield True
                if len(line) > SHORT_INPUT:
                    yield None
        except StopIteration as end:
            fields: dict[str, Any] = end.value
            return fields
        except TooManyValues as error:
            self._refuse(self._next_id(line), f"the line {error}", "too_large")
        except BadJson:
            self._refuse(self._next_id(line), "the line is not JSON in UTF-8")
        return None

    def _take_entry(self, fields: dict[str, Any]) -> InSteps[None]:
        self._count += 1
        try:
            own_id = take_id(fields)
        except RequestError as error:
            self._refuse(b"%d" % self._count, str(error))
            return
        yield from self._start(str(self._count if own_id is None else own_id).encode(), fields)

    def _set_cookies(self, fields: dict[str, Any]) -> None:
        self._count += 1
        id = b"%d" % self._count
        try:
            cookies, switch_on = fields.pop("jar"), take_flag(fields, "cookies")
            if fields or not isinstance(cookies, list) or len(cookies) > _MOST_COOKIES:
                raise RequestError(
                    f'jar is a list of up to {_MOST_COOKIES} cookies, with only "cookies" beside it'
                )
            checked = [check_cookie(cookie_from_json(cookie)) for cookie in cookies]
        except RequestError as error:
            self._refuse(id, str(error))
            return
        self._transport.channel.set_cookies(checked, switch_on)
        self._write(frames.done(id))

    def _cookie(self, cookie: Cookie) -> None:
        self._write(frames.cookie(cookie))

    def _set_defaults(self, value: object) -> InSteps[None]:
        try:
            self._defaults = yield from read_options(value)
        except RequestError as error:
            # Carrying on without them could send what the client never meant to.
            self._defaults = None
            self._write(frames.notice(f"bad defaults: {error}"))
        self.defaults_bytes = self._line_bytes if self._defaults else 0

    def cancel(self, value: object) -> None:
        if is_id(value) and (id := str(value).encode()) in self.jobs:
            self.jobs.pop(id).cancel()
            self.credits.left.pop(id, None)
            self.uploads.open.pop(id, None)
            self._refuse(id, "cancelled by the client", "cancelled")

    def _start(self, id: bytes, fields: dict[str, Any]) -> InSteps[None]:
        channel, defaults = self._transport.channel, self._defaults
        job: Job
        try:
            if defaults is None:
                raise RequestError("the last defaults were bad; send new ones")
            if id in self.jobs:
                raise RequestError("a request with this id is still running")
            announced = fields.pop("upload", None)
            wanted, progress = yield from read_entry(fields, defaults)
            if isinstance(wanted, RaceEntry):
                if announced is not None:
                    raise RequestError("an upload is sent only once, so mirrors can't race with it")
                job = channel.first(wanted.mirrors, self._done, id, wanted.options, wanted.hedge)
            else:
                upload = None if announced is None else self.uploads.begin(id, announced)
                job = channel.fetch(wanted, self._done, id, defaults, self, upload=upload)
        except RequestError as error:
            self._refuse(id, str(error))
            return
        self.jobs[id] = job
        if progress:
            channel.watch(job, self._progress)

    def _refuse(self, id: bytes, message: str, error: str = "bad_request") -> None:
        if error == "too_large":
            self._tell_cause(id, Cause.REQUEST)
        frames.write_result(self._write, id, failed("", error, one_line(message)))

    def _tell_cause(self, id: bytes, cause: Cause) -> None:
        if b"cause" in self._wanted_frames:
            self._write(frames.cause(id, cause))

    def begin(self, id: bytes, head: Result) -> None:
        self._write(frames.head(id, head))

    def chunk(self, id: bytes, data: bytes) -> None:
        for part in frames.chunk(id, data, self._share):
            self._write(part)
        if id in self.credits.left:
            self.credits.add(id, -len(data))

    def _progress(self, id: bytes, progress: Progress) -> None:
        self._write(frames.progress(id, progress))

    def _done(self, id: bytes, result: Result, body: Body | None) -> None:
        del self.jobs[id]
        if self.credits.left:
            self.credits.left.pop(id, None)
        if self.uploads.open:
            self.uploads.open.pop(id, None)
        if body is not None:
            if len(body) <= frames.LARGEST_WHOLE_BODY:
                result.body = bytes(body)
            else:
                self._transport.write_from(_in_chunks(id, result, body))
        if result.redirects and b"redirect" in self._wanted_frames:
            for response in result.redirects:
                self._write(frames.redirect(id, response))
        if result.cache and b"cache" in self._wanted_frames:
            self._write(frames.cache(id, result.cache))
        if result.finer_cause:
            self._tell_cause(id, result.finer_cause)
        frames.write_result(self._write, id, result, self._share)
        if self.wants_room:
            self._on_room()


def _opening(line: bytes) -> bytes:
    return line[:KEPT].removeprefix(MARK).lstrip()[:1]


def _in_chunks(id: bytes, result: Result, body: Body) -> Iterator[bytes]:
    yield frames.head(id, result)
    for data in body:
        yield from frames.chunk(id, data)
