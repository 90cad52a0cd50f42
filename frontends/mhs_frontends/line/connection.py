"""One connection: reads lines only as fast as they can be acted on, in either mode."""

import re
from collections.abc import Iterator

from mhs import frames
from mhs.frontend import Connection, LimitSettings, Transport
from mhs_frontends.line.commands import Commands
from mhs_frontends.line.lines import KEPT, LineBuffer
from mhs_frontends.line.parser import HTTP, CommandParser
from mhs_frontends.line.stream import StreamMode, Task
from mhs_frontends.worker import SHORT_INPUT, InputWorker

# Short lines take many times their length once they are apart, so input is cut as it is needed.
_CUT_AT_ONCE = 8 * 1024
_URLS_IN_A_STEP = 32
_LINES_AHEAD = 1000
_BYTES_AHEAD = 256 * 1024
_ALIVE_EVERY = 1.0
_NEEDS_NO_ROOM = re.compile(rb'\s*\{\s*"cancel"\s*:|#credit |#taken ')


class LineConnection(Connection):
    def __init__(self, transport: Transport, limits: LimitSettings, ok_line: str) -> None:
        super().__init__(transport)
        self._limits = limits
        self._uncut = b""  # input that has yet to go into the buffer
        self._buffer = LineBuffer()
        self._parser = CommandParser(limits.max_line, limits.max_post)
        self._commands = Commands(transport, ok_line, self._advance_soon)
        self._stream: StreamMode | None = None
        self._unread = 0  # requests taken since the client fell behind with reading
        self._task: Task | None = None  # a request that is half taken
        self._worker = InputWorker(transport, self._advance)
        self._ended = False
        self._commands.greet()

    def data_received(self, data: bytes) -> None:
        self._uncut += data
        self._worker.run(if_time_is_left=len(data) > SHORT_INPUT)
        if self._worker.running:
            self.transport.set_reading(False)

    def eof_received(self) -> None:
        self._ended = True
        self._buffer.end()
        self.transport.call_later(_ALIVE_EVERY, self._probe)
        self._worker.run()

    def drained(self) -> None:
        self._unread = 0
        self._worker.run()

    def closed(self) -> None:
        # This object is part of a cycle, and an idle instance never runs the collector.
        self._commands.session.clear()
        self._parser.refuse_post("the connection has ended")
        self._buffer = LineBuffer()
        self._uncut, self._task = b"", None
        if self._stream:
            self._stream.close()
            self._stream = None

    def _probe(self) -> None:
        # Only writing shows whether a client that has stopped sending is still there.
        if self._stream and not self.transport.congested:
            self.transport.write(frames.ALIVE)
        self.transport.call_later(_ALIVE_EVERY, self._probe)

    def _advance_soon(self) -> None:
        if self._stream:
            self._stream.wants_room = False
        self._worker.run_soon()

    def _advance(self) -> Iterator[None]:
        """Act on the input until it runs out, or has to wait."""
        lines, transport = self._buffer.lines, self.transport
        while True:
            if self._uncut and not lines:
                self._cut()
            if not self._stream:
                yield from self._run_commands()
            if self._stream:
                yield from self._take_requests(self._stream)
            if lines or self._task or transport.closing:
                transport.set_reading(self._look_ahead())
                return
            if self._uncut:
                yield
                continue
            has_room = self._bound_input()
            if not lines:  # a dropped line leaves a stand-in
                break
        transport.set_reading(has_room)
        if self._stream and not has_room:
            self._stream.break_deadlock()
        if self._ended:
            self._close_if_done()

    def _run_commands(self) -> Iterator[None]:
        lines, commands, transport = self._buffer.lines, self._commands, self.transport
        while lines and not (commands.waiting or transport.congested or transport.closing):
            if commands.session.leftovers:  # a `get` might be refused for their sake
                self._worker.retry_later()
                return
            command = yield from self._parser.parse(lines.popleft())
            if command and command.name == HTTP:
                # A web page can make a browser send commands in the body of a request.
                transport.close()
            elif command:
                commands.run(command)
            if commands.stream is not None:
                transport.channel.limit_per_origin(commands.stream)
                self._stream = StreamMode(transport, self._limits, self._advance_soon)
                return
            if lines:
                yield

    def _take_requests(self, stream: StreamMode) -> Iterator[None]:
        lines, transport, channel = self._buffer.lines, self.transport, self.transport.channel
        taken = 0
        while True:
            if self._task:
                for lacks_room in self._task:
                    if lacks_room:
                        self._wait_for_room(stream)
                        return
                    yield
                self._task = None
                if lines:
                    yield
            # A client may send a whole list before it reads. But each refusal is output too.
            if not lines or self._unread >= self._limits.max_pages:
                return
            if channel.full and not _needs_no_room(lines[0]):
                self._wait_for_room(stream)
                return
            self._task = stream.take(lines.popleft())
            self._unread += transport.congested
            taken += 1
            if taken % _URLS_IN_A_STEP == 0:
                yield

    def _wait_for_room(self, stream: StreamMode) -> None:
        stream.wants_room = True
        self._worker.retry_later()

    def _look_ahead(self) -> bool:
        """Take credit and uploads from behind requests that have no room. False: read no more.

        Those wait for a running request to end, and that one may be waiting for this input.
        """
        stream, buffer = self._stream, self._buffer
        if not (stream and stream.wants_room and (stream.credits.left or stream.uploads.open)):
            return False
        while self._uncut and len(buffer.lines) < _LINES_AHEAD:
            self._cut()
        stream.credits.take_early(buffer.lines, stream.cancel, stream.uploads.open)
        size = len(buffer.unfinished) + sum(map(len, buffer.lines))
        if self._uncut or self._ended or len(buffer.lines) >= _LINES_AHEAD or size > _BYTES_AHEAD:
            stream.break_deadlock()
            return False
        return True

    def _cut(self) -> None:
        if self._stream:
            self._uncut = self._stream.uploads.cut(self._uncut, _CUT_AT_ONCE, self._buffer)
            return
        self._buffer.feed(self._uncut[:_CUT_AT_ONCE])
        self._uncut = self._uncut[_CUT_AT_ONCE:]

    def _bound_input(self) -> bool:
        """Drop an unfinished line that is too long. False: it has to wait for room."""
        unfinished, stream = self._buffer.unfinished, self._stream
        limit = stream.limit_for(bytes(unfinished[:KEPT])) if stream else self._parser.limit
        buffered = len(unfinished) + (stream.defaults_bytes if stream else self._parser.buffered)
        too_long = len(unfinished) > limit + 1
        if not self.transport.authorised and buffered > self._limits.max_line + 1:
            self.transport.close()
        elif too_long or not self.transport.channel.reserve(buffered):
            if stream and stream.jobs and not too_long:
                self._wait_for_room(stream)
                return False
            if unfinished:
                self._buffer.drop_unfinished()
            elif refused := self._parser.refuse_post("the server lacks room for this POST"):
                self._commands.run(refused)
        return True

    def _close_if_done(self) -> None:
        if self._stream and self._stream.jobs:
            self._stream.credits.lift_all()  # no more can come
            self._stream.uploads.fail_all()
            self._stream.wants_room = True
        elif not self._commands.waiting:
            if cut_off := self._parser.refuse_post("the POST ends in ' +'"):
                self._commands.run(cut_off)
            self.transport.close()


def _needs_no_room(line: object) -> bool:
    return isinstance(line, bytes) and bool(_NEEDS_NO_ROOM.match(line))
