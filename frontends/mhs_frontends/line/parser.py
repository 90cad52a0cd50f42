"""From lines to commands. No I/O.

Clients count reply lines, so each request must yield exactly one Command, however broken it is
and however many lines it spans. A broken one carries its `problem`.
"""

import re
from itertools import chain
from typing import NamedTuple

from mhs_frontends.entries import InSteps
from mhs_frontends.line.form import form_encoded
from mhs_frontends.line.lines import KEPT, MARK, Line, TooLong, TooLongEnd
from mhs_frontends.worker import SHORT_INPUT

_COMMAND = re.compile(rb"\s*(wait\s+success\b|[^\s:]*)[ \t]*:?[ \t]*", re.IGNORECASE)
_HTTP_FIRST = re.compile(rb"(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|TRACE|PRI) [/*]|\x16\x03")
_HTTP_LINE = re.compile(rb"[A-Za-z-]+ \S+ HTTP/\d(\.\d)?$|[Hh]ost: ")
_POSTING = ("get", "authget")

HTTP = "\x00http"  # the name of the Command for something that is HTTP


class LineCommand(NamedTuple):
    name: str
    argument: str = ""
    form: bytes | None = None  # the encoded fields of a POST
    problem: str = ""


class CommandParser:
    def __init__(self, max_line: int, max_post: int) -> None:
        self._max_line = max_line
        self._max_post = max_post
        self._first = True
        self._post: LineCommand | None = None  # the command whose fields are being read
        self._form = bytearray()
        self._skipping = False  # the rest of a request that has had its reply

    @property
    def limit(self) -> int:
        """The most bytes that the next line may have."""
        return self._max_post if self._post else self._max_line

    @property
    def buffered(self) -> int:
        return len(self._form)

    def parse(self, line: Line) -> InSteps[LineCommand | None]:
        """The command that this line completes, if any."""
        if isinstance(line, TooLong):
            return self._too_long(line.start)
        if isinstance(line, TooLongEnd):
            self._skipping &= line.end.removesuffix(b"\r").endswith(b" +")
            return None
        if len(line) - line.endswith(b"\r") > self.limit:
            command = self._too_long(line[:KEPT])
            yield from self.parse(TooLongEnd(line[-KEPT:]))
            return command
        line = line.removesuffix(b"\r")
        if not line.removeprefix(MARK).strip():
            return None
        if self._skipping:
            self._skipping = line.endswith(b" +")
            return None
        return (yield from self._field(self._post, line)) if self._post else self._command(line)

    def refuse_post(self, problem: str) -> LineCommand | None:
        """Give up the POST that is being read, if there is one. Its other lines are skipped."""
        post, self._post, self._form = self._post, None, bytearray()
        if post is None:
            return None
        self._skipping = True
        return LineCommand(post.name, problem=problem)

    def _too_long(self, start: bytes) -> LineCommand | None:
        if self._skipping:
            return None
        if self._post:
            return self.refuse_post(self._post_too_large())
        name = HTTP if self._is_http(start) else _split(start.removeprefix(MARK))[0]
        self._skipping = name in _POSTING
        return LineCommand(name, problem=f"the line exceeds max_line ({self._max_line})")

    def _post_too_large(self) -> str:
        return f"the POST exceeds max_post ({self._max_post}), or the server lacks room for it"

    def _is_http(self, line: bytes) -> bool:
        first, self._first = self._first, False
        return bool(_HTTP_LINE.match(line) or (first and _HTTP_FIRST.match(line)))

    def _command(self, line: bytes) -> LineCommand | None:
        if self._is_http(line):
            return LineCommand(HTTP)
        name, rest = _split(line.removeprefix(MARK))
        continues = name in _POSTING and (b" " + rest).endswith(b" +")
        try:
            command = LineCommand(name, (rest[:-2] if continues else rest).decode())
        except UnicodeDecodeError:
            command = LineCommand(name, problem="the line is not UTF-8")
        if continues:
            self._post = command
            return None
        return command

    def _field(self, post: LineCommand, line: bytes) -> InSteps[LineCommand | None]:
        continues = line.endswith(b" +")
        name, equals, value = (line[:-2] if continues else line).partition(b"=")
        try:
            line.decode()
        except UnicodeDecodeError:
            post = post._replace(problem="a POST field is not UTF-8")
        separator = b"&" if self._form else b""
        for piece in chain([separator], form_encoded(name), [b"="], form_encoded(value)):
            self._form += piece
            if len(self._form) > self._max_post:
                break
            if len(piece) > SHORT_INPUT:
                yield
        if not equals:
            post = post._replace(problem="a POST field must be name=value")
        if len(self._form) > self._max_post:
            refused = self.refuse_post(self._post_too_large())
            self._skipping = continues
            return refused
        if continues:
            self._post = post
            return None
        form, self._form, self._post = bytes(self._form), bytearray(), None
        return post._replace(form=form)


def _split(line: bytes) -> tuple[str, bytes]:
    match = _COMMAND.match(line)
    assert match
    name = b"".join(match[1][:64].lower().split()).decode(errors="replace")
    return name, line[match.end() :]
