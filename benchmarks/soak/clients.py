"""The soak's clients: one kind for each way into the server.

The library fails over by itself. The others do what the docs tell their users: when a connection
is lost, they send its unanswered GETs again.
"""

import asyncio
import base64
import http.client
import itertools
import json
import socket
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import httptools
import uvloop

import mhs
from benchmarks import bodies
from benchmarks.neighbours.wire import PATIENCE, Line
from benchmarks.soak.ledger import Ledger
from mhs import aio

AT_ONCE = 50
PROXY_CONNECTIONS = 10
ATTEMPTS = 7


def _requests(ledger):
    return (mhs.Request(task.url, method="POST") if task.is_post else task.url for task in ledger)


def _enter_result(ledger, page):
    ledger.enter(page.url, page.status, page.error, page.body, page.cache)


def _blocking(ledger, ports, token):
    with mhs.connect("127.0.0.1", ports["line"], token=token) as client:
        for page in client.fetch_all(_requests(ledger), concurrency=AT_ONCE):
            _enter_result(ledger, page)


async def _asynchronous(ledger, ports, token):
    async with aio.connect("127.0.0.1", ports["line"], token=token) as client:
        async for page in client.fetch_all(_requests(ledger), concurrency=AT_ONCE):
            _enter_result(ledger, page)


def _with_reconnecting(talk):
    """`talk` takes its requests from `tasks`, and raises if its connection is lost."""

    def session(ledger, ports, token):
        again = []
        for _ in range(ATTEMPTS):
            try:
                talk(ledger, itertools.chain(again, ledger), ports, token)
                return
            except (OSError, http.client.HTTPException):
                again = ledger.note_cut(ledger.open.values())

    return session


def _get_command(task):
    return f"get: {task.url} 0 +\nfield=value" if task.is_post else f"get: {task.url}"


@_with_reconnecting
def _commands(ledger, tasks, ports, token):
    """get, waitsuccess, show and kill. It also needs auth, and asks info why a page has failed."""
    with socket.create_connection(("127.0.0.1", ports["line"]), PATIENCE) as scheduler:
        port = int(scheduler.recv(100))
    with closing(Line(port)) as line:
        commands, shown, stacked = [f"auth: {token}"], None, set()
        while True:
            for task in itertools.islice(tasks, AT_ONCE - len(stacked)):
                commands.append(_get_command(task))
                stacked.add(task.url)
            line.send([*commands, "waitsuccess"])
            if shown:
                _enter_shown(ledger, shown, line)
            for _ in commands[bool(shown) :]:
                line.reply()
            [url] = line.reply()
            if url != "no":
                shown, commands = url, [f"show: {url}", f"kill: {url}"]
                stacked.discard(url)
            elif not stacked:
                return
            else:
                shown, commands = None, [f"kill: {url}" for url in stacked]
                while stacked:
                    _enter_failure(ledger, stacked.pop(), line)


def _enter_shown(ledger, url, line):
    body = b"".join(iter(line.readline, b"-Ok-\n"))
    task = ledger.open.get(url)
    if task and not bodies.varied(task.page).endswith(b"\n"):  # so `show` has added one
        body = body[:-1]
    ledger.enter(url, 200, None, body)


def _enter_failure(ledger, url, line):
    """Without an error it stays open, and so counts as lost."""
    for fact in line.ask(f"info: {url}") or ():
        if fact.startswith("error: "):
            ledger.enter(url, 0, fact.split(": ")[1], b"")


@_with_reconnecting
def _http(ledger, tasks, ports, token):
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {token}"}
    with closing(http.client.HTTPConnection("127.0.0.1", ports["http"], PATIENCE)) as connection:
        while batch := list(itertools.islice(tasks, AT_ONCE)):
            urls = [{"url": t.url, "method": "POST"} if t.is_post else t.url for t in batch]
            order = json.dumps({"urls": urls, "base64": True})
            connection.request("POST", "/v1/fetch", order, headers)
            for page in map(json.loads, connection.getresponse().read().splitlines()):
                body = base64.b64decode(page["body_base64"])
                url = batch[page["index"]].url
                ledger.enter(url, page["status"], page["error"], body, page["cache"])


class _ProxyConnection(asyncio.Protocol):
    """One request at a time. Its methods `on_...` are for the parser."""

    def connection_made(self, transport):
        self.transport, self._ended = transport, None
        self._parser = httptools.HttpResponseParser(self)

    def ask(self, request):
        """A future for whether the response came whole."""
        self.status, self.error, self.chunks = 0, None, []
        self._ended = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self._ended

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_header(self, name, value):
        if name.lower() == b"mhs-error":
            self.error = value.decode()

    def on_headers_complete(self):
        self.status = self._parser.get_status_code()

    def on_body(self, data):
        self.chunks.append(data)

    def on_message_complete(self):
        if not self._parser.should_keep_alive():
            self.transport.close()
        self._ended.set_result(True)

    def connection_lost(self, error):
        if self._ended and not self._ended.done():
            self._ended.set_result(False)


async def _through_proxy(ledger, ports, token):
    senders = (_proxy_requests(ledger, ports["proxy"], token) for _ in range(PROXY_CONNECTIONS))
    await asyncio.gather(*senders)


async def _proxy_requests(ledger, port, token):
    """The proxy leaves retries to its client."""
    loop, connection = asyncio.get_running_loop(), None
    for task in ledger:
        url = task.url.partition("#")[0]
        method, length = ("POST", "Content-Length: 0\r\n") if task.is_post else ("GET", "")
        request = (
            f"{method} {url} HTTP/1.1\r\nHost: {url.split('/')[2]}\r\n"
            f"Proxy-Authorization: Bearer {token}\r\n{length}\r\n"
        ).encode()
        for _ in range(1 if task.is_post else ATTEMPTS):
            if not connection or connection.transport.is_closing():
                _, connection = await loop.create_connection(_ProxyConnection, "127.0.0.1", port)
            if await connection.ask(request):
                error = connection.error or ("http_status" if connection.status >= 400 else None)
            elif connection.status:  # this is how the proxy passes on a body that breaks off
                error = "truncated"
            else:
                error = "cut off"
                ledger.note_cut([])
            if error in (None, "robots"):
                break
        ledger.enter(task.url, connection.status, error, b"".join(connection.chunks))
    if connection:
        connection.transport.close()


class Kind(NamedTuple):
    session: Callable
    processes: int


KINDS = {
    "stream mode, blocking client": Kind(_blocking, 4),
    "stream mode, asyncio client": Kind(lambda *job: asyncio.run(_asynchronous(*job)), 4),
    "the commands of 1999": Kind(_commands, 8),
    "HTTP": Kind(_http, 3),
    "proxy": Kind(lambda *job: uvloop.run(_through_proxy(*job)), 2),
}


def pull(kind, ports, token, bases, first, stride, length):
    """In a worker. For each line on stdin: a new session of `length` requests, and its report."""
    yield
    for start in itertools.count(first, stride):
        ledger = Ledger(bases, range(start, start + length))
        KINDS[kind].session(ledger, ports, token)
        yield ledger.report()
