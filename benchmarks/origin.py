"""The slow origin, which holds, stalls and breaks replies on purpose.

It shares the CPUs with the server under test, so it is a bare uvloop protocol that reads only the
request line. A path is /ROUTE/NUMBER, and each route is a `get_` method of `_Connection`.
"""

import asyncio
import json
import random
import re
import socket
import struct
import sys
import urllib.request
from collections import Counter
from contextlib import contextmanager

import uvloop

from benchmarks import bodies
from benchmarks.processes import worker

DRIP_BYTES, DRIP_SECONDS = 4, 2
MIRROR_SECONDS, MIRROR_STALL_SECONDS, MIRROR_STALL_SHARE = 0.005, 1, 0.05

_MANY_HEADERS = b"".join(b"X-Filler-%03d: %b\r\n" % (n, b"x" * 984) for n in range(100))
_LENGTH = re.compile(rb"\ncontent-length: *(\d+)", re.I).search

# The chance of each fault for a request to /faulty.
FAULTS = {
    "reset": 0.002,
    "reset_in_body": 0.002,
    "truncate": 0.002,
    "truncate_chunks": 0.002,
    "stall": 0.0002,
    "stall_in_body": 0.0002,
    "slow_body": 0.002,
    "refuse": 0.002,
    "retry_after": 0.00003,
}


class Origin:
    def __init__(self, bases):
        self.bases = bases  # one for each host

    def counts(self):
        """Requests by route and faults by kind, with `open` for replies held or stalled."""
        return self._ask("counts")

    def release(self):
        """Finish every held reply."""
        self._ask("release")

    def _ask(self, route):
        with urllib.request.urlopen(f"{self.bases[0]}/{route}/0", timeout=60) as response:
            return Counter(json.load(response))


@contextmanager
def slow_origin(hosts=1, first=1):
    """`first` is the last number of the first host's address."""
    with worker("origin:serve", hosts=hosts, first=first) as process:
        bases = process.ready()
        process.go()
        yield Origin(bases)


def serve(hosts, first):
    loop, state, bases = uvloop.new_event_loop(), _State(), []
    for host in (f"127.0.0.{first + number}" for number in range(hosts)):
        listen = loop.create_server(lambda: _Connection(state, loop), host, 0, backlog=65535)
        bases.append(f"http://{host}:{loop.run_until_complete(listen).sockets[0].getsockname()[1]}")
    yield bases
    loop.add_reader(sys.stdin, loop.stop)
    loop.run_forever()


class _State:
    def __init__(self):
        self.counts = Counter()
        self.held = set()
        self.posted = set()
        self.random = random.Random(0)


def _head(size, status=b"200 OK", more=b""):
    return b"HTTP/1.1 %b\r\nContent-Length: %d\r\n%b\r\n" % (status, size, more)


class _Connection(asyncio.Protocol):
    def __init__(self, state, loop):
        self._state = state
        self._loop = loop
        self._input = b""
        self._timer = None
        self._blocks = iter(())
        self._paused = False

    def connection_made(self, transport):
        self._transport = transport

    def connection_lost(self, error):
        self._state.held.discard(self)
        if self._timer:
            self._timer.cancel()

    def data_received(self, data):
        self._input += data
        head, is_whole, body = self._input.partition(b"\r\n\r\n")
        if not is_whole:
            return
        method, path, _ = head.split(b" ", 2)
        if method == b"POST" and (length := _LENGTH(head)) and len(body) < int(length[1]):
            return
        if path == b"/robots.txt":
            path = b"/robots/0"
        self._is_conditional = b"If-None-Match" in self._input
        self._input = b""
        _, route, number = path.decode().split("/")
        state = self._state
        state.counts[route] += 1
        if method == b"POST":
            state.counts["repeated_post" if path in state.posted else "post"] += 1
            state.posted.add(path)
        getattr(self, f"get_{route}")(int(number))

    def pause_writing(self):
        self._paused = True

    def resume_writing(self):
        self._paused = False
        self._pump()

    def _reply(self, body):
        self._transport.write(_head(len(body)) + body)

    def _later(self, seconds, function, *arguments):
        self._timer = self._loop.call_later(seconds, function, *arguments)

    def get_counts(self, _):
        self._reply(json.dumps({**self._state.counts, "open": len(self._state.held)}).encode())

    def get_hold(self, number):
        """Drips its page until /release is asked for."""
        self._rest = bodies.small(number)
        self._transport.write(_head(len(self._rest)))
        self._state.held.add(self)
        self._drip(self._state.random.uniform(0, DRIP_SECONDS))

    def _drip(self, pause=DRIP_SECONDS):
        if len(self._rest) > DRIP_BYTES:
            self._transport.write(self._rest[:DRIP_BYTES])
            self._rest = self._rest[DRIP_BYTES:]
            self._later(pause, self._drip)

    def send_rest(self):
        self._timer.cancel()
        self._transport.write(self._rest)

    def get_release(self, _):
        while self._state.held:
            self._state.held.pop().send_rest()
        self._reply(b"{}")

    def get_mirror(self, number):
        """Stalls by a draw that depends only on the mirror and the page."""
        host = self._transport.get_extra_info("sockname")[0]
        stalls = random.Random(f"{host} {number}").random() < MIRROR_STALL_SHARE
        seconds = MIRROR_SECONDS + MIRROR_STALL_SECONDS * stalls
        self._later(seconds, self._reply, bodies.small(number))

    def get_large(self, blocks):
        self._transport.write(_head(blocks * bodies.BLOCK))
        self._blocks = map(bodies.block, range(blocks))
        self._pump()

    def _pump(self):
        while not (self._paused or self._transport.is_closing()):
            block = next(self._blocks, None)
            if block is None:
                return
            self._transport.write(block)

    def get_page(self, number):
        self._reply(bodies.small(number))

    def get_robots(self, _):
        """Each time another robots.txt, of up to 40 rules. All forbid /private."""
        draw = self._state.random
        rules = (b"Disallow: /%x/\n" % draw.getrandbits(64) for _ in range(draw.randrange(40)))
        self._reply(b"User-agent: *\nDisallow: /private/\n" + b"".join(rules))

    get_private = get_page

    def get_chunks(self, size):
        """A body of that size, in chunks of one byte."""
        self._transport.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        self._transport.write(bodies.in_tiny_chunks(size))

    def get_brotli(self, blocks):
        self._send_encoded(b"br", bodies.brotli_bomb(blocks))

    def get_gzip(self, blocks):
        self._send_encoded(b"gzip", bodies.gzip_bomb(blocks))

    def _send_encoded(self, coding, body):
        self._transport.write(_head(len(body), more=b"Content-Encoding: %b\r\n" % coding) + body)

    def get_heads(self, number):
        """A small page under 100 kB of headers."""
        body = bodies.small(number)
        self._transport.write(_head(len(body), more=_MANY_HEADERS) + body)

    def get_broken(self, number):
        """Always cut short."""
        self._truncate(bodies.varied(number))

    def get_popular(self, number):
        """Like /faulty, but fresh for ten seconds, and with a validator."""
        more = b'Cache-Control: max-age=10\r\nETag: "%d"\r\n' % number
        if self._is_conditional:
            self._transport.write(b"HTTP/1.1 304 Not Modified\r\n%b\r\n" % more)
        else:
            self.get_faulty(number, more)

    def get_faulty(self, number, more=b""):
        """Mostly whole. Each request draws anew, so a retry will probably succeed."""
        body, draw = bodies.varied(number), self._state.random.random()
        for fault, chance in FAULTS.items():
            draw -= chance
            if draw < 0:
                self._state.counts[fault] += 1
                getattr(self, f"_{fault}")(body)
                return
        self._transport.write(_head(len(body), more=more) + body)

    def _reset(self, body):
        no_linger = struct.pack("ii", 1, 0)
        connection = self._transport.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
        self._transport.abort()

    def _reset_in_body(self, body):
        self._send_half(body)
        self._later(0.01, self._reset, body)

    def _truncate(self, body):
        self._send_half(body)
        self._transport.close()

    def _truncate_chunks(self, body):
        half = body[: len(body) // 2]
        head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
        self._transport.write(b"%b%x\r\n%b\r\n" % (head, len(half), half))
        self._transport.close()

    def _stall(self, body):
        """Says nothing more, until the client gives up."""
        self._state.held.add(self)

    def _stall_in_body(self, body):
        self._send_half(body)
        self._stall(body)

    def _send_half(self, body):
        self._transport.write(_head(len(body)) + body[: len(body) // 2])

    def _slow_body(self, body):
        self._send_half(body)
        self._later(0.3, self._transport.write, body[len(body) // 2 :])

    def _refuse(self, body):
        self._transport.write(_head(0, b"503 Service Unavailable"))

    def _retry_after(self, body):
        self._transport.write(_head(0, b"429 Too Many Requests", b"Retry-After: 1\r\n"))
