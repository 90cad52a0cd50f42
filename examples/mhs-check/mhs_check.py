"""A link checker: send URLs, one a line, and read `STATUS ERROR URL` for each as it finishes."""

from collections import deque
from dataclasses import dataclass

from mhs.frontend import Body, Connection, Frontend, Transport
from mhs.request import Options
from mhs.result import Result
from mhs.settings import port, seconds, setting
from mhs.text import one_line, redact


@dataclass(frozen=True)
class CheckSettings:
    port: int = setting("2010", port, "The port to listen on.")
    timeout: float = setting("10", seconds, "How long a link may take.")


class CheckFrontend(Frontend):
    Settings = CheckSettings

    def connect(self, transport: Transport) -> Connection:
        options = Options(timeout=self.settings.timeout, discard_body=True)
        return Checker(transport, options, self.server.limits.max_line)


class Checker(Connection):
    def __init__(self, transport: Transport, options: Options, max_line: int) -> None:
        super().__init__(transport)
        self.options = options
        self.max_line = max_line
        self.lines: deque[bytes] = deque()
        self.unfinished = b""
        self.running = 0
        self.ended = False
        transport.channel.limit_per_origin(16)

    def data_received(self, data: bytes) -> None:
        *lines, self.unfinished = (self.unfinished + data).split(b"\n")
        self.lines.extend(filter(bytes.strip, lines))
        if len(self.unfinished) > self.max_line:
            self.hang_up("the line is too long")
        self.advance()

    def eof_received(self) -> None:
        self.ended = True
        self.data_received(b"\n")

    def drained(self) -> None:
        self.advance()

    def advance(self) -> None:
        transport = self.transport
        while self.lines and not (
            transport.channel.full or transport.congested or transport.closing
        ):
            self.take(self.lines.popleft().decode(errors="replace").strip())
        transport.set_reading(not self.lines)
        if self.ended and not (self.lines or self.running):
            transport.close()

    def take(self, line: str) -> None:
        if " HTTP/" in line:  # a web page can make a browser post lines to any port
            self.hang_up("this is no HTTP server")
        elif self.transport.authorised:
            self.running += 1
            self.transport.channel.fetch(line, self.done, options=self.options)
        elif not self.transport.authorise(line):
            self.hang_up("the first line must be the token")

    def done(self, tag: None, result: Result, body: Body | None) -> None:
        self.running -= 1
        line = f"{result.status} {result.error or 'ok'} {one_line(redact(result.url))}\n"
        self.transport.write(line.encode())
        self.advance()

    def hang_up(self, reason: str) -> None:
        self.transport.write(f"{reason}\n".encode())
        self.transport.close()
