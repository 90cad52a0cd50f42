"""One connection: reads lines only as fast as they can be acted on, in either mode."""

import re

from mhs import frames
from mhs.frontend import Connection, LimitSettings, Transport
from mhs_frontends.line.commands import Commands
from mhs_frontends.line.lines import KEPT, LineBuffer
from mhs_frontends.line.parser import HTTP, CommandParser
from mhs_frontends.line.stream import StreamMode

_COMMANDS_PER_TURN = 200
_REQUESTS_PER_TURN = 1000
_ALIVE_EVERY = 1.0
_CANCEL = re.compile(rb'\s*\{\s*"cancel"\s*:')


class LineConnection(Connection):
    def __init__(self, transport: Transport, limits: LimitSettings, ok_line: str) -> None:
        super().__init__(transport)
        self._limits = limits
        self._buffer = LineBuffer()
        self._parser = CommandParser(limits.max_line, limits.max_post)
        self._commands = Commands(transport, ok_line, self._advance_soon)
        self._stream: StreamMode | None = None
        self._unread = 0  # requests taken since the client fell behind with reading
        self._due = False
        self._ended = False
        self._commands.greet()

    def data_received(self, data: bytes) -> None:
        self._buffer.feed(data)
        self._advance()

    def eof_received(self) -> None:
        self._ended = True
        self._buffer.end()
        self.transport.call_later(_ALIVE_EVERY, self._probe)
        self._advance()

    def drained(self) -> None:
        self._unread = 0
        self._advance()

    def closed(self) -> None:
        # This object is part of a cycle, and an idle instance never runs the collector.
        self._commands.session.clear()
        self._parser.refuse_post("the connection has ended")
        self._buffer = LineBuffer()
        if self._stream:
            self._stream.jobs.clear()
            self._stream = None

    def _probe(self) -> None:
        # Only writing shows whether a client that has stopped sending is still there.
        if self._stream and not self.transport.congested:
            self.transport.write(frames.ALIVE)
        self.transport.call_later(_ALIVE_EVERY, self._probe)

    def _advance_soon(self) -> None:
        if self._stream:
            self._stream.wants_room = False
        if not self._due:
            self._due = True
            self.transport.call_later(0, self._advance)

    def _advance(self) -> None:
        self._due = False
        lines = self._buffer.lines
        if not self._stream:
            self._run_commands()
        if self._stream:
            self._take_requests(self._stream)
        has_room = not lines and self._bound_input()
        self.transport.set_reading(has_room and not lines)
        if self._ended and not lines:
            self._close_if_done()

    def _run_commands(self) -> None:
        lines, commands, transport = self._buffer.lines, self._commands, self.transport
        for _ in range(_COMMANDS_PER_TURN):
            if not lines or commands.waiting or transport.congested or transport.closing:
                return
            command = self._parser.parse(lines.popleft())
            if command and command.name == HTTP:
                # A web page can make a browser send commands in the body of a request.
                transport.close()
            elif command:
                commands.run(command)
            if commands.stream is not None:
                transport.channel.limit_per_origin(commands.stream)
                self._stream = StreamMode(transport, self._limits, self._advance_soon)
                return
        self._advance_soon()

    def _take_requests(self, stream: StreamMode) -> None:
        lines, transport, channel = self._buffer.lines, self.transport, self.transport.channel
        # A client may send a whole list before it reads. But each refusal is output too.
        for _ in range(_REQUESTS_PER_TURN):
            if not lines or self._unread >= self._limits.max_pages:
                return
            if channel.full and not _is_cancel(lines[0]):
                stream.wants_room = True
                return
            stream.take(lines.popleft())
            self._unread += transport.congested
        self._advance_soon()

    def _bound_input(self) -> bool:
        """Drop an unfinished line that is too long. False: it has to wait for room."""
        unfinished, stream = self._buffer.unfinished, self._stream
        limit = stream.limit_for(bytes(unfinished[:KEPT])) if stream else self._parser.limit
        buffered = len(unfinished) + self._parser.buffered
        too_long = len(unfinished) > limit + 1
        if not self.transport.authorised and buffered > self._limits.max_line + 1:
            self.transport.close()
        elif too_long or not self.transport.channel.reserve(buffered):
            if stream and stream.jobs and not too_long:
                stream.wants_room = True
                return False
            if unfinished:
                self._buffer.drop_unfinished()
            elif refused := self._parser.refuse_post("the server lacks room for this POST"):
                self._commands.run(refused)
            if self._buffer.lines:
                self._advance_soon()
        return True

    def _close_if_done(self) -> None:
        if self._stream and self._stream.jobs:
            self._stream.wants_room = True
        elif not self._commands.waiting:
            if cut_off := self._parser.refuse_post("the POST ends in ' +'"):
                self._commands.run(cut_off)
            self.transport.close()


def _is_cancel(line: object) -> bool:
    return isinstance(line, bytes) and bool(_CANCEL.match(line))
