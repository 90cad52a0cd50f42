"""The Python contenders. Each fetches every URL, has each whole body in hand, and checks it.

Each function imports what it needs and returns the work to be timed, which includes making the
client and its connections. The asyncio peers run on uvloop as a fixed set of tasks that share one
iterator, which is faster for them than a task for each URL.
"""

from benchmarks.pages import Pages

AT_ONCE = 100
URLS_IN_A_POST = 50_000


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
