"""The frames of stream mode, written and read. No I/O. See docs/stream.md.

KIND ID HEAD_LENGTH BODY_LENGTH [FIELD...] LF head body LF
"""

import json
from collections.abc import Callable

from mhs.cookies import Cookie, cookie_from_json, cookie_to_json
from mhs.errors import Cause
from mhs.result import Backlogged, Facts, Progress, RedirectResponse, Result
from mhs.text import one_line
from mhs.tuples import new_tuple

LARGEST_WHOLE_BODY = 256 * 1024
ALIVE = b"alive - 0 0\n\n"
ASK_FOR_FRAMES = "#frames redirect cookie cache cause memory"
GIVE_NAME = "#name "  # followed by the client's name
TAKEN = "#taken "  # followed by a position in the shared memory, or by "none"
ASK_FOR_TRACE = "#trace"
ASK_FOR_BACKLOGS = "#backlogs"
ASK_FOR_PORTS = "#ports"
LIMIT_TRANSFERS = "#parallel "  # followed by a number
UPLOAD = "#upload "  # followed by an id, an offset and a length; then that many bytes
LARGEST_UPLOAD_PIECE = 256 * 1024

_LARGEST_COPIED = 8 * 1024
_RESULT = b"result %b %d %d %d %b %b%b\n"
_FACTS = b"%d %d %d %d %d %d %d %b"
_FIRST_BUFFER = 1 << 20

# Given an id and a body, whether it has put that into shared memory.
Share = Callable[[bytes, bytes], bool]


def write_result(
    write: Callable[[bytes], None], id: bytes, result: Result, share: Share | None = None
) -> None:
    head, body = result.head, result.body
    is_short = len(body) <= _LARGEST_COPIED
    if not is_short and share and share(id, body):
        body, is_short = b"", True
    if result.error:
        outcome, message = result.error.encode(), b" " + result.message.encode()
    else:
        outcome, message = b"ok", b""
    facts = _FACTS % result.facts
    line = _RESULT % (id, len(head), len(body), result.status, outcome, facts, message)
    if is_short:
        write(b"".join((line, head, body, b"\n")))
    else:
        write(line + head)
        write(body)
        write(b"\n")


def done(id: bytes) -> bytes:
    """The result of a line that has succeeded without fetching anything."""
    return _RESULT % (id, 0, 0, 0, b"ok", _FACTS % Facts(), b"") + b"\n"


def head(id: bytes, result: Result) -> bytes:
    block, url = result.head, result.facts.final_url
    return b"head %b %d 0 %d %b\n%b\n" % (id, len(block), result.status, url, block)


def redirect(id: bytes, response: RedirectResponse) -> bytes:
    block, url = response.head, response.url.encode()
    return b"redirect %b %d 0 %d %b\n%b\n" % (id, len(block), response.status, url, block)


def cache(id: bytes, source: str) -> bytes:
    return b"cache %b 0 0 %b\n\n" % (id, source.encode())


def cause(id: bytes, finer: Cause) -> bytes:
    return b"cause %b 0 0 %b\n\n" % (id, finer.value.encode())


def memory(pid: int, descriptor: int, name: str) -> bytes:
    return b"memory - 0 0 %d %d %b\n\n" % (pid, descriptor, name.encode())


def shared(id: bytes, position: int, length: int) -> bytes:
    return b"shared %b 0 0 %d %d\n\n" % (id, position, length)


def chunk(id: bytes, data: bytes, share: Share | None = None) -> tuple[bytes, bytes, bytes]:
    if len(data) > _LARGEST_COPIED and share and share(id, data):
        data = b""
    return b"chunk %b 0 %d\n" % (id, len(data)), data, b"\n"


def room(id: bytes, count: int) -> bytes:
    return b"room %b 0 0 %d\n\n" % (id, count)


def progress(id: bytes, snapshot: Progress) -> bytes:
    state, received, total, rate = snapshot
    fields = (id, state.encode(), received, -1 if total is None else total, rate)
    return b"progress %b 0 0 %b %d %d %d\n\n" % fields


def cookie(stored: Cookie) -> bytes:
    body = json.dumps(cookie_to_json(stored)).encode()
    return b"cookie - 0 %d\n%b\n" % (len(body), body)


def read_cookie(body: bytes) -> Cookie:
    return cookie_from_json(json.loads(body))


def backlogs(hosts: list[Backlogged]) -> bytes:
    body = json.dumps([host._asdict() for host in hosts]).encode()
    return b"backlogs - 0 %d\n%b\n" % (len(body), body)


def read_backlogs(body: bytes) -> list[Backlogged]:
    return [Backlogged(**host) for host in json.loads(body)]


def notice(text: str) -> bytes:
    return b"notice - 0 0 %b\n\n" % one_line(text).encode()


def ports(numbers: dict[str, int]) -> bytes:
    body = json.dumps(numbers).encode()
    return b"ports - 0 %d\n%b\n" % (len(body), body)


def trace(text: str) -> bytes:
    body = text.encode()
    return b"trace - 0 %d\n%b\n" % (len(body), body)


def read_result(url: str, words: list[bytes], head: bytes, body: bytes) -> Result:
    facts = new_tuple(Facts, words[6:14])
    if words[5] == b"ok":
        return Result(url, int(words[4]), None, "", head, body, facts)
    message = b"".join(words[14:]).decode(errors="replace")
    return Result(url, int(words[4]), words[5].decode(), message, head, body, facts)


def read_head(url: str, words: list[bytes], head: bytes) -> Result:
    return Result(url, int(words[4]), None, "", head, b"", Facts(final_url=words[5]))


def read_redirect(words: list[bytes], head: bytes) -> RedirectResponse:
    return RedirectResponse(words[5].decode(), int(words[4]), head)


def read_progress(words: list[bytes]) -> Progress:
    received, total, rate = map(int, words[5:8])
    return Progress(words[4].decode(), received, None if total < 0 else total, rate)


class FrameReader:
    """Receive into `space()`, then call `take`. One buffer serves for good, and is never joined."""

    def __init__(self) -> None:
        self._buffer = bytearray(_FIRST_BUFFER)
        self._view = memoryview(self._buffer)
        self._end = 0

    def space(self) -> memoryview:
        if self._end == len(self._buffer):
            self._buffer = self._buffer + bytes(len(self._buffer))
            self._view = memoryview(self._buffer)
        return self._view[self._end :]

    def take(self, count: int) -> list[tuple[list[bytes], bytes, bytes]]:
        """The words, head and body of each frame that `count` more bytes have completed."""
        find, view = self._buffer.find, self._view
        end = self._end + count
        start = 0
        frames = []
        while (line_end := find(b"\n", start, end)) >= 0:
            words = view[start:line_end].tobytes().split(b" ", 14)
            head_start = line_end + 1
            head_end = head_start + int(words[2])
            body_end = head_end + int(words[3])
            if body_end >= end:
                break
            # Most frames lack a head or a body, and even an empty slice takes time to make.
            head = view[head_start:head_end].tobytes() if head_end > head_start else b""
            body = view[head_end:body_end].tobytes() if body_end > head_end else b""
            frames.append((words, head, body))
            start = body_end + 1
        self._end = end - start
        if start:
            view[: self._end] = view[start:end]
        return frames
