"""The Python contenders. Each checks every body, and logs a line for each URL: `URL OUTCOME`.

The peers have the settings under which they were found fastest.
"""

from benchmarks import pages
from benchmarks.wide import model

RECEIVED, WRONG = "received", "wrong"  # any other outcome is the message of a failure
MOST_IDLE = 15_000  # connections, to stay within the limit on descriptors


class Log:
    def __init__(self, file):
        self._file = file
        self._bodies = pages.bodies(model.PAGE_SIZE)

    def page(self, url, status, body):
        right = status == 200 and body == self._bodies[model.host_number(url) % pages.FILES]
        self._file.write(f"{url} {RECEIVED if right else WRONG}\n".encode())

    def failure(self, url, error):
        self._file.write(f"{url} {error!r}\n".encode())


def compete(client, web, origin_port, log_path, **where):
    web = model.Web(*web)
    with open(log_path, "ab", buffering=0) as file:
        work = globals()[f"with_{client}"](web.urls(origin_port), web, Log(file), **where)
        yield
        work()
    yield


def _fetch_all(client, urls, web, log):
    with client as client:
        for page in client.fetch_all(urls, concurrency=web.at_once):
            if page.ok:
                log.page(page.url, page.status, page.body)
            else:
                log.failure(page.url, f"{page.error}: {page.message}")


def with_connect(urls, web, log, port, **_):
    from mhs import connect

    return lambda: _fetch_all(connect("127.0.0.1", port), urls, web, log)


def with_embedded(urls, web, log, ca_file, **_):
    from mhs import embedded

    with embedded() as client:
        client.fetch("http://127.0.0.1:1/")  # refused at once, but the engine's imports are done
    settings = {"ca_file": ca_file} if ca_file else {}
    return lambda: _fetch_all(embedded(**settings), urls, web, log)


def tls_context(ca_file):
    import ssl

    context = ssl.create_default_context(cafile=ca_file)
    # OpenSSL's usual first choice. A system's config may prefer P-384, which costs far more.
    context.set_ecdh_curve("X25519")
    return context


def with_aiohttp(urls, web, log, ca_file, **_):
    import asyncio

    import aiohttp
    import uvloop

    async def pull(session):
        for url in urls:
            try:
                async with session.get(url) as response:
                    log.page(url, response.status, await response.read())
            except (aiohttp.ClientError, OSError) as error:
                log.failure(url, error)

    async def main():
        connector = aiohttp.TCPConnector(
            limit=0,
            ssl=tls_context(ca_file) if ca_file else True,
            happy_eyeballs_delay=None,
            resolver=aiohttp.AsyncResolver(socket_receive_buffer_size=4 << 20),
            use_dns_cache=False,
            force_close=True,
        )
        async with aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None),
        ) as session:
            await asyncio.gather(*(pull(session) for _ in range(web.at_once)))

    return lambda: uvloop.run(main())


def with_pyreqwest(urls, web, log, ca_file, **_):
    import asyncio
    from pathlib import Path

    import uvloop
    from pyreqwest import runtime
    from pyreqwest.client import ClientBuilder
    from pyreqwest.exceptions import PyreqwestError

    # Each lookup takes a thread, and there are only 512 by default.
    runtime.runtime_multithreaded_default(True)
    runtime.runtime_max_blocking_threads(web.at_once)

    async def pull(client):
        for url in urls:
            try:
                response = await client.get(url).build().send()
                log.page(url, response.status, (await response.bytes()).to_bytes())
            except PyreqwestError as error:
                log.failure(url, error)

    async def main():
        builder = ClientBuilder()
        if web.hosts > MOST_IDLE:  # otherwise it is faster to leave every connection open
            builder = builder.pool_max_idle_per_host(0)
        if ca_file:
            builder = builder.add_root_certificate_pem(Path(ca_file).read_bytes()).http2(True)
        async with builder.build() as client:
            await asyncio.gather(*(pull(client) for _ in range(web.at_once)))

    return lambda: uvloop.run(main())
