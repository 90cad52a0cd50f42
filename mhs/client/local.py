"""The back end that is an engine in this process."""

import os
import socket
from collections.abc import Mapping
from typing import Any

from mhs.client.calls import Call, OnBacklogs
from mhs.client.cookies import SessionCookies
from mhs.client.upload import BodyFeed
from mhs.client.verbose import show_trace
from mhs.config import Config
from mhs.config.file import load_config
from mhs.cookies import Cookie
from mhs.engine.body.store import Body
from mhs.engine.channel import Channel
from mhs.engine.engine import Engine
from mhs.frames import LARGEST_WHOLE_BODY
from mhs.limits.link import MessageSocket
from mhs.net.loop import Loop
from mhs.result import Result


def local_config(path: str | os.PathLike[str] | None, settings: Mapping[str, Any]) -> Config:
    return load_config(path).overridden(settings).for_embedding()


class _Window:
    """A sink that pauses its call's transfer when the bytes that were granted have come."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._left = call.window

    def begin(self, head: Result) -> None:
        self._call.begin(head)

    def write(self, data: bytes) -> None:
        self.add(-len(data))
        self._call.write(data)

    def add(self, count: int) -> None:
        was_paused = self._left <= 0
        self._left += count
        if self._left <= 0:
            self._call.job.pause()
        elif was_paused:
            self._call.job.resume()


class _EngineOutlet:
    """Passes a streamed request body to the engine."""

    def __init__(self, feed: BodyFeed, channel: Channel) -> None:
        self.body = channel.upload(feed.source.length, self._on_room)
        self._feed = feed
        self._written = 0

    def _on_room(self) -> None:
        # The engine may stand still while the source is read, so what it has must be out by then.
        # It keeps a body's last byte until the end.
        if self._written - self.body.taken <= 1:
            self._feed.set_room(1)

    def write(self, data: bytes) -> None:
        self._written += len(data)
        self.body.write(data)

    def end(self) -> None:
        self.body.end()


class Local:
    def __init__(self, config: Config, cookies: SessionCookies, verbose: bool = False) -> None:
        self.loop = Loop(config.engine.selector)
        try:
            self._engine = Engine(self.loop, config)
        except BaseException:
            self.loop.close()
            raise
        self._channel = Channel(self._engine, _reraise)
        self._windows: dict[Call, _Window] = {}
        self._links: list[MessageSocket] = []
        if verbose:
            self._channel.trace(show_trace)
        cookies.rebuild()
        self._cookies = cookies
        cookies.copy_to(self._channel.set_cookies)
        self._channel.watch_cookies(cookies.jar.add)

    def submit(self, call: Call) -> None:
        channel, upload = self._channel, None
        if call.upload:
            outlet = call.upload.outlet = _EngineOutlet(call.upload, channel)
            upload = outlet.body
        if call.race:
            mirrors, hedge = call.race
            call.job = channel.first(mirrors, _done, call, call.options, hedge)
        elif call.window:
            sink = self._windows[call] = _Window(call)
            call.job = channel.fetch(
                call.url, self._window_done, call, call.options, None, sink, upload
            )
        else:
            call.job = channel.fetch(call.url, _done, call, call.options, None, call, upload)
        if call.on_progress:
            channel.watch(call.job, type(call).progress)

    def grant(self, call: Call, count: int) -> None:
        self._windows[call].add(count)

    def _window_done(self, call: Call, result: Result, body: Body | None) -> None:
        del self._windows[call]
        _done(call, result, body)

    def cancel(self, call: Call) -> None:
        self._windows.pop(call, None)
        job, call.job = call.job, None
        if job:
            job.cancel()

    def set_cookies(self, cookies: list[Cookie]) -> None:
        self._cookies.give(cookies)
        self._channel.set_cookies(cookies, switch_on=True)

    def limit_transfers(self, count: int) -> None:
        self._engine.queue.set_capacity(count)
        self._channel.limit_transfers(count)

    def watch_backlogs(self, on_backlogs: OnBacklogs) -> None:
        self._channel.watch_backlogs(on_backlogs)

    def share_limits(self, sock: socket.socket) -> None:
        broker = self._engine.queue.broker
        link = MessageSocket(
            self.loop,
            sock,
            lambda message: broker.receive(link.send, message),
            lambda: broker.detach(link.send),
        )
        broker.attach(link.send)
        self._links.append(link)

    def join_limits(self, sock: socket.socket) -> None:
        queue = self._engine.queue
        link = MessageSocket(self.loop, sock, queue.receive, on_gone=lambda: None)
        queue.leases.to_broker = link.send
        self._links.append(link)

    def note_suspension(self, seconds: float) -> None:
        self._engine.clock.note_suspension(seconds)

    def close(self) -> None:
        for link in self._links:
            link.sock.close()
        self._engine.close()
        self.loop.close()


def _done(call: Call, result: Result, body: Body | None) -> None:
    call.job = None  # or the two would keep each other alive
    if body is not None:
        if call.sink and len(body) > LARGEST_WHOLE_BODY:
            call.begin(result)
            for data in body:
                call.write(data)
        else:
            result.body = bytes(body)
    call.finish(result)


def _reraise(error: Exception) -> None:
    raise error
