"""Every variant of the client behind the blocking client's methods, so that one suite tests all."""

import asyncio
import contextlib

import pytest

import mhs


class Awaited:
    """An asyncio client whose methods block."""

    def __init__(self, opening):
        self._loop = asyncio.new_event_loop()
        self._run = self._loop.run_until_complete
        try:
            self._client = self._run(opening.__aenter__())
        except BaseException:
            self._close_loop()
            raise

    def __getattr__(self, name):
        method = getattr(self._client, name)
        return lambda *args, **options: self._run(method(*args, **options))

    def fetch_all(self, *args, **options):
        return self._pages(self._client.fetch_all(*args, **options))

    def stream(self, *args, **options):
        return AwaitedReply(self, self._run(self._client.stream(*args, **options).__aenter__()))

    def queue(self, *args, **options):
        return AwaitedReply(self, self._client.queue(*args, **options))

    def _pages(self, pages):
        try:
            while page := self._run(anext(pages, None)):
                yield page
        finally:
            if not self._loop.is_closed():
                self._run(pages.aclose())
                self._run(asyncio.sleep(0))

    def _close_loop(self):
        self._run(self._loop.shutdown_default_executor())
        self._loop.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._run(self._client.close())
        self._close_loop()


class AwaitedReply:
    """A reply or a queue."""

    def __init__(self, client, reply):
        self._run, self._reply = client._run, reply

    def __getattr__(self, name):
        return getattr(self._reply, name)

    def _each(self, items):
        while (item := self._run(anext(items, None))) is not None:
            yield item

    def __iter__(self):
        return self._each(aiter(self._reply))

    def __len__(self):
        return len(self._reply)

    def iter_lines(self):
        return self._each(self._reply.iter_lines())

    def read(self):
        return self._run(self._reply.read())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._run(self._reply.close())
        self._run(asyncio.sleep(0))


@pytest.fixture(params=["connect", "embedded", "aio.connect", "aio.embedded"])
def client(request, server):
    make = {
        "connect": lambda: mhs.connect(server.host, server.user_port),
        "embedded": mhs.embedded,
        "aio.connect": lambda: Awaited(mhs.aio.connect(server.host, server.user_port)),
        "aio.embedded": lambda: Awaited(mhs.aio.embedded()),
    }
    with make[request.param]() as opened:
        yield opened


@pytest.fixture(params=["connect", "aio.connect"])
def connect(request):
    """connect(server, **options), with either front."""

    def open_client(server, **options):
        where = server if isinstance(server, tuple) else (server.host, server.user_port)
        if request.param == "connect":
            return stack.enter_context(mhs.connect(*where, **options))
        return stack.enter_context(Awaited(mhs.aio.connect(*where, **options)))

    with contextlib.ExitStack() as stack:
        yield open_client
