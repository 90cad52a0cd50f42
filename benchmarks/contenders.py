"""The Python contenders. Each fetches every URL, has each whole body in hand, and checks it.

Each function imports what it needs and returns the work to be timed, which includes making the
client and its connections. The asyncio peers run on uvloop as a fixed set of tasks that share one
iterator, which is faster for them than a task for each URL.
"""

from contextlib import suppress
from select import EPOLLIN, EPOLLOUT

from benchmarks.pages import Pages

AT_ONCE = 100
URLS_IN_A_POST = 50_000
_EPOLL_EVENTS = (0, EPOLLIN, EPOLLOUT, EPOLLIN | EPOLLOUT, 0)  # by libcurl's POLL_ values


def compete(client, base, size, count, **where):
    pages = Pages(base, size, count)
    work = globals()[f"with_{client}"](pages.urls(), pages.check, **where)
    yield
    work()
    pages.check_complete()
    yield


def _fetch_all(client, urls, check):
    with client as client:
        for page in client.fetch_all(urls, concurrency=AT_ONCE):
            if not page.ok:
                raise SystemExit(f"{page.url}: {page.error}: {page.message}")
            check(page.url, page.status, page.body)


def with_connect(urls, check, port, **_):
    from mhs import connect

    return lambda: _fetch_all(connect("127.0.0.1", port), urls, check)


def with_spread(urls, check, port, **_):
    from mhs import connect

    return lambda: _fetch_all(connect("127.0.0.1", port, instances=2), urls, check)


def with_embedded(urls, check, ca_file, **_):
    import mhs.client.local
    from mhs import embedded

    mhs.net.loop.Loop().close()  # likewise, for selectors2
    settings = {"ca_file": ca_file} if ca_file else {}
    return lambda: _fetch_all(embedded(**settings), urls, check)


def with_engine(urls, check, **_):
    """The engine alone, with no client on top: a result's callback submits the next URL."""
    import itertools

    from mhs.config import Config
    from mhs.engine.channel import Channel
    from mhs.engine.engine import Engine
    from mhs.net.loop import Loop
    from mhs.request import NO_OPTIONS

    Loop().close()  # imports selectors2

    def fail(error):
        raise error

    def main():
        loop = Loop()
        engine = Engine(loop, Config())
        fetch = Channel(engine, fail).fetch
        stream = object()  # small pages never reach a stream, but with one they aren't held

        def done(tag, page, body):
            check(page.url, page.status, page.body)
            if url := next(urls, None):
                fetch(url, done, None, NO_OPTIONS, stream)

        for url in itertools.islice(urls, AT_ONCE):
            fetch(url, done, None, NO_OPTIONS, stream)
        while engine.account.pages:
            loop.run_once()
        engine.close()

    return main


def with_pycurl(urls, check, ca_file, **_):
    """The floor: a pool of handles on one multi, with no headers, results, limits or sessions."""
    import select

    import pycurl

    def main():
        multi, poll, watched = pycurl.CurlMulti(), select.epoll(), {}
        wanted = {}  # only the net change of a turn goes to epoll, as in mhs

        def start(curl):
            if url := next(urls, None):
                curl.url = url
                curl.setopt(pycurl.URL, url)
                multi.add_handle(curl)
            return bool(url)

        def new_handle():
            curl = pycurl.Curl()
            curl.chunks = []
            curl.setopt(pycurl.WRITEFUNCTION, curl.chunks.append)
            curl.setopt(pycurl.NOSIGNAL, 1)
            curl.setopt(pycurl.BUFFERSIZE, 128 * 1024)
            if ca_file:
                curl.setopt(pycurl.CAINFO, ca_file)
                curl.setopt(pycurl.PIPEWAIT, 1)
            return curl

        def apply_changes():
            for fd, what in wanted.items():
                events = _EPOLL_EVENTS[what]
                if watched.get(fd) == events:
                    continue
                if watched.pop(fd, 0):
                    with suppress(OSError):  # libcurl has closed it
                        poll.unregister(fd)
                if events:
                    poll.register(fd, events)
                    watched[fd] = events
            wanted.clear()

        multi.setopt(pycurl.M_SOCKETFUNCTION, lambda what, fd, *_: wanted.__setitem__(fd, what))
        multi.setopt(pycurl.M_MAXCONNECTS, AT_ONCE)
        multi.setopt(pycurl.M_MAX_TOTAL_CONNECTIONS, AT_ONCE)
        running = sum(start(new_handle()) for _ in range(AT_ONCE))
        while running:
            _, unfinished = multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)
            apply_changes()
            has_work = unfinished < running or multi.timeout() == 0
            for fd, _ in poll.poll(0 if has_work else 0.01):
                multi.socket_action(fd, 0)
            _, succeeded, failed = multi.info_read()
            if failed:
                raise SystemExit(f"{failed[0][0].url}: {failed[0][2]}")
            for curl in succeeded:
                multi.remove_handle(curl)
                check(curl.url, curl.getinfo(pycurl.RESPONSE_CODE), b"".join(curl.chunks))
                curl.chunks.clear()
                running -= not start(curl)

    return main


def with_aio(urls, check, port, **_):
    import uvloop

    from mhs import aio

    async def main():
        async with aio.connect("127.0.0.1", port) as client:
            async for page in client.fetch_all(urls, concurrency=AT_ONCE):
                if not page.ok:
                    raise SystemExit(f"{page.url}: {page.error}: {page.message}")
                check(page.url, page.status, page.body)

    return lambda: uvloop.run(main())


def with_http(urls, check, http_port, **_):
    import base64
    import http.client
    import itertools
    import json

    def lines(response):
        rest = b""
        while chunk := response.read1(1 << 20):
            *whole, rest = (rest + chunk).split(b"\n")
            yield from filter(None, whole)

    def main():
        connection = http.client.HTTPConnection("127.0.0.1", http_port)
        while batch := list(itertools.islice(urls, URLS_IN_A_POST)):
            headers = {"Content-Type": "application/json"}
            connection.request("POST", "/v1/fetch", json.dumps({"urls": batch}), headers)
            response = connection.getresponse()
            if response.status != 200:
                raise SystemExit(f"POST /v1/fetch: {response.status} {response.read()}")
            for line in lines(response):
                page = json.loads(line.decode())
                if not page["ok"]:
                    raise SystemExit(line.decode())
                text = page.get("body")
                body = base64.b64decode(page["body_base64"]) if text is None else text.encode()
                check(page["url"], page["status"], body)

    return main


def with_aiohttp(urls, check, ca_file, **_):
    import asyncio
    import ssl

    import aiohttp
    import uvloop

    async def pull(session):
        for url in urls:
            async with session.get(url) as response:
                check(url, response.status, await response.read())

    async def main():
        trust = ssl.create_default_context(cafile=ca_file) if ca_file else True
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=AT_ONCE, ssl=trust),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None),
        ) as session:
            await asyncio.gather(*(pull(session) for _ in range(AT_ONCE)))

    return lambda: uvloop.run(main())


def with_pyreqwest(urls, check, ca_file, **_):
    import asyncio
    from pathlib import Path

    import uvloop
    from pyreqwest.client import ClientBuilder

    async def pull(client):
        for url in urls:
            response = await client.get(url).build().send()
            check(url, response.status, (await response.bytes()).to_bytes())

    async def main():
        builder = ClientBuilder()
        if ca_file:
            builder = builder.add_root_certificate_pem(Path(ca_file).read_bytes()).http2(True)
        async with builder.build() as client:
            await asyncio.gather(*(pull(client) for _ in range(AT_ONCE)))

    return lambda: uvloop.run(main())
