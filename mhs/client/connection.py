"""A connection in stream mode to one instance."""

import contextlib
import json
import mmap
import socket
import struct
from collections.abc import Callable, Iterable
from typing import Any

from mhs import frames
from mhs.client.calls import Call, OnBacklogs
from mhs.client.ring import open_ring
from mhs.client.verbose import show_trace
from mhs.cookies import Cookie, cookie_to_json
from mhs.errors import Cause
from mhs.net.loop import Loop
from mhs.net.sockets import BufferedSocket
from mhs.request import NO_OPTIONS, Options, Request, options_to_json
from mhs.result import RedirectResponse

_LONGEST_DEFAULTS = 2048


class InstanceConnection(BufferedSocket):
    """Requests carry no ids: both sides count them."""

    def __init__(
        self,
        loop: Loop,
        sock: socket.socket,
        port: int,
        on_lost: Callable[["InstanceConnection"], None],
        on_cookie: Callable[["InstanceConnection", Cookie], None],
    ) -> None:
        super().__init__(loop, sock)
        with contextlib.suppress(OSError):  # it may be gone already, or be a Unix socket
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            # Close with a reset, even if this process is killed. The server would take a plain
            # close for a half-close, and carry on with the transfers.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.port = port
        self.calls: dict[int, Call] = {}
        self.heard_at = loop.now
        self._on_lost = on_lost
        self._on_cookie = on_cookie
        self._on_backlogs: OnBacklogs | None = None
        self._reader = frames.FrameReader()
        self._count = 0
        self._defaults = NO_OPTIONS
        self._lines: list[str] = [frames.ASK_FOR_FRAMES]
        self._redirects: tuple[RedirectResponse, ...] = ()  # for the result that comes next
        self._cache: tuple[bytes, str] | None = None  # likewise: its id, and its source
        self._cause: Cause | None = None  # likewise
        self._ring: mmap.mmap | None = None
        self._shared: tuple[int, int] | None = None  # the next frame's body: position and length
        loop.call_soon(self._send_lines)

    def send(self, call: Call, options: Options) -> None:
        if not self._lines:
            self.loop.call_soon(self._send_lines)
        url = call.url
        plain = (
            not (call.race or call.sink or call.on_progress or call.upload)
            and url[:4] == "http"
            and url.isprintable()
        )
        if plain and (options is self._defaults or self._set_defaults(options)):
            self._lines.append(url)
        else:
            self._set_defaults(NO_OPTIONS)
            self._lines.append(json.dumps(_as_json(call, options)))
            if call.upload:
                call.upload.outlet = _ServerOutlet(self, self._count + 1)
        self._count = call.request_id = id = self._count + 1
        call.instance_port = self.port
        self.calls[id] = call
        if call.window:
            self.grant(id, call.window)

    def grant(self, id: int, count: int) -> None:
        self._send_line(f"#credit {id} {count}")

    def send_piece(self, id: int, offset: int, data: bytes) -> None:
        """Of a streamed request body. An empty one is its end."""
        self.write(f"{frames.UPLOAD}{id} {offset} {len(data)}\n".encode())
        self.write(data)

    def limit_transfers(self, count: int) -> None:
        self._send_line(f"{frames.LIMIT_TRANSFERS}{count}")

    def watch_backlogs(self, on_backlogs: OnBacklogs) -> None:
        self._on_backlogs = on_backlogs
        self._send_line(frames.ASK_FOR_BACKLOGS)

    def send_cookies(self, cookies: Iterable[Cookie], switch_on: bool = False) -> None:
        """One a line, to be within any limit. Each gets a result, which nobody waits for."""
        jars = [[cookie_to_json(each)] for each in cookies]
        for jar in jars or [[]]:
            self._count += 1
            self._send_line(json.dumps({"jar": jar, "cookies": switch_on}))

    def cancel(self, id: int) -> None:
        if self.calls.pop(id, None):
            self._send_line(f'{{"cancel":{id}}}')

    def _send_line(self, line: str) -> None:
        if not self._lines:
            self.loop.call_soon(self._send_lines)
        self._lines.append(line)

    def check(self) -> None:
        """Notice now if the instance has gone while the loop wasn't running."""
        # The results of cancelled calls may stand before the end.
        while not self.closed and self._receive():
            pass

    def _set_defaults(self, options: Options) -> bool:
        if options is not self._defaults:
            if options.body is not None:
                return False
            line = json.dumps({"defaults": options_to_json(options)})
            if len(line) > _LONGEST_DEFAULTS:
                return False
            self._lines.append(line)
            self._defaults = options
        return True

    def _send_lines(self) -> None:
        lines, self._lines = self._lines, []
        lines.append("")
        self.write("\n".join(lines).encode())

    def _read(self) -> None:
        self._receive()

    def _receive(self) -> bool:
        """False if nothing was there."""
        try:
            count = self.sock.recv_into(self._reader.space())
        except BlockingIOError:
            return False
        except OSError:
            count = 0
        if not count:
            self.abort()
            return False
        self.heard_at = self.loop.now
        calls, taken = self.calls, 0
        for words, head, body in self._reader.take(count):
            kind, id = words[0], words[1]
            if self._shared:
                position, length = self._shared
                body, taken = self._take_shared(position, length), position + length
                self._shared = None
            if kind == b"result":
                call = calls.pop(int(id), None)
                if call:
                    if call.timer:
                        call.timer.cancel()
                    result = frames.read_result(call.url, words, head, body)
                    result.redirects = self._redirects
                    if self._cache and self._cache[0] == id:
                        result.cache, self._cache = self._cache[1], None
                    result.finer_cause = self._cause
                    call.finish(result)
                self._redirects, self._cause = (), None
            elif kind == b"shared":
                self._shared = int(words[4]), int(words[5])
            elif kind == b"memory":
                self._ring = open_ring(int(words[4]), int(words[5]), words[6].decode())
                self._send_line(frames.TAKEN + ("0" if self._ring else "none"))
            elif kind == b"cache":
                self._cache = id, words[4].decode()
            elif kind == b"redirect":
                self._redirects += (frames.read_redirect(words, head),)
            elif kind == b"cookie":
                self._on_cookie(self, frames.read_cookie(body))
            elif kind == b"cause":
                self._cause = Cause(words[4].decode())
            elif kind == b"backlogs" and self._on_backlogs:
                self._on_backlogs(frames.read_backlogs(body))
            elif kind == b"trace":
                show_trace(body.decode(errors="replace"))
            elif id.isdigit() and (call := calls.get(int(id))):
                if kind == b"chunk":
                    call.write(body)
                elif kind == b"head":
                    call.begin(frames.read_head(call.url, words, head))
                elif kind == b"room" and call.upload:
                    call.upload.set_room(call.upload.room + int(words[4]))
                elif kind == b"progress":
                    call.progress(frames.read_progress(words))
        if taken:
            self._send_line(f"{frames.TAKEN}{taken}")
        return True

    def _take_shared(self, position: int, length: int) -> bytes:
        assert self._ring
        start = position % len(self._ring)
        return self._ring[start : start + length]

    def on_closed(self) -> None:
        self._on_lost(self)


class _ServerOutlet:
    """Passes a streamed request body to an instance."""

    def __init__(self, connection: InstanceConnection, id: int) -> None:
        self._connection = connection
        self._id = id
        self._offset = 0

    def write(self, data: bytes) -> None:
        self._connection.send_piece(self._id, self._offset, data)
        self._offset += len(data)

    def end(self) -> None:
        self.write(b"")


def _as_json(call: Call, options: Options) -> dict[str, Any]:
    fields = options_to_json(options)
    if call.on_progress:
        fields["progress"] = True
    if call.upload:
        length = call.upload.source.length
        fields["upload"] = True if length is None else length
    if call.race is None:
        return {"url": call.url, **fields}
    mirrors, hedge = call.race
    first = [{"url": m.url, **options_to_json(m)} if isinstance(m, Request) else m for m in mirrors]
    return {"first": first, "hedge": hedge, **fields}
