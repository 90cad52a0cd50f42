"""The Python contenders. Each checks every body, and logs a line for each URL: `URL OUTCOME`.

All keep to 100 requests at once, and to 8 for a host. They keep their connections alive, ask for
compression, and use HTTP/2 if that is part of their usual set-up.
"""

import asyncio
import os
from collections import defaultdict
from pathlib import Path

from benchmarks.wide.clients import RECEIVED, WRONG, Log, tls_context
from benchmarks.wide.model import host_number
from benchmarks.zipf import model
from benchmarks.zipf.model import AT_ONCE, PER_HOST


class ListLog(Log):
    def page(self, url, status, body):
        right = status == 200 and body == model.body_of(url)
        self._file.write(f"{url} {RECEIVED if right else WRONG}\n".encode())


class StoringLog(Log):
    """Keeps each page in a file beside the log, which appears only when it is whole.

    As for the commands, the bodies are checked after the clock has stopped.
    """

    def page(self, url, status, body):
        folder = os.path.dirname(self._file.name)
        draft, path = f"{folder}/draft", f"{folder}/{model.file_of(url)}"
        with open(draft, "wb", buffering=0) as file:
            file.write(body)
        try:
            os.rename(draft, path)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path))
            os.rename(draft, path)
        self._file.write(f"{url} {RECEIVED if status == 200 else WRONG}\n".encode())


def compete(client, web, log_path, ca_file):
    model.bodies()
    with open(log_path, "ab", buffering=0) as file:
        log = StoringLog(file) if client == "storing" else ListLog(file)
        work = globals()[f"with_{client}"](model.SkewedWeb(*web).urls(), log, ca_file)
        yield
        work()
    yield


def with_embedded(urls, log, ca_file):
    from mhs import embedded

    with embedded() as client:
        client.fetch("http://127.0.0.1:1/")  # refused at once, but the engine's imports are done

    def work():
        with embedded(ca_file=ca_file, per_host=PER_HOST) as client:
            for page in client.fetch_all(urls, concurrency=AT_ONCE):
                if page.ok:
                    log.page(page.url, page.status, page.body)
                else:
                    log.failure(page.url, f"{page.error}: {page.message}")

    return work


async def _with_semaphores(urls, get):
    """A task for each URL. It takes its host's slot first, so that it holds up no other host."""
    in_all = asyncio.Semaphore(AT_ONCE)
    of_host = defaultdict(lambda: asyncio.Semaphore(PER_HOST))

    async def limited(url):
        async with of_host[host_number(url)], in_all:
            await get(url)

    await asyncio.gather(*map(limited, urls))


async def _longest_host_first(urls, get):
    """What an expert might write who knows the list: workers that each stay with one host."""
    by_host = defaultdict(list)
    for url in urls:
        by_host[host_number(url)].append(url)
    turns = []
    for own in sorted(by_host.values(), key=len, reverse=True):
        workers = min(PER_HOST, 1 + len(own) * AT_ONCE // len(urls))
        turns += [iter(own)] * workers
    turns = iter(turns)

    async def work():
        for own in turns:
            for url in own:
                await get(url)

    await asyncio.gather(*(work() for _ in range(AT_ONCE)))


def with_pyreqwest(urls, log, ca_file, schedule=_with_semaphores):
    import uvloop
    from pyreqwest import runtime
    from pyreqwest.client import ClientBuilder
    from pyreqwest.exceptions import PyreqwestError

    runtime.runtime_multithreaded_default(True)

    async def main():
        async def get(url):
            try:
                response = await client.get(url).build().send()
                log.page(url, response.status, (await response.bytes()).to_bytes())
            except PyreqwestError as error:
                log.failure(url, error)

        builder = ClientBuilder().add_root_certificate_pem(Path(ca_file).read_bytes())
        async with builder.http2(True).gzip(True).build() as client:
            await schedule(urls, get)

    return lambda: uvloop.run(main())


def with_planned(urls, log, ca_file):
    return with_pyreqwest(urls, log, ca_file, _longest_host_first)


with_storing = with_planned


def with_aiohttp(urls, log, ca_file):
    import aiohttp
    import uvloop

    async def main():
        async def get(url):
            try:
                async with session.get(url) as response:
                    log.page(url, response.status, await response.read())
            except (aiohttp.ClientError, OSError) as error:
                log.failure(url, error)

        connector = aiohttp.TCPConnector(
            limit=0, ssl=tls_context(ca_file), resolver=aiohttp.AsyncResolver(), ttl_dns_cache=300
        )
        jar = aiohttp.DummyCookieJar()
        async with aiohttp.ClientSession(connector=connector, cookie_jar=jar) as session:
            await _with_semaphores(urls, get)

    return lambda: uvloop.run(main())


def with_scrapy(urls, log, ca_file):
    """With the settings that its manual advises for broad crawls. It checks no certificate."""
    import scrapy
    from scrapy.crawler import AsyncCrawlerProcess

    class Spider(scrapy.Spider):
        name = "benchmark"

        async def start(self):
            for url in urls:
                yield scrapy.Request(url, errback=self.failed, dont_filter=True)

        def parse(self, response):
            log.page(response.url, response.status, response.body)

        def failed(self, failure):
            log.failure(failure.request.url, failure.value)

    process = AsyncCrawlerProcess(
        {
            "CONCURRENT_ITEMS": 1,
            "CONCURRENT_REQUESTS": AT_ONCE,
            "CONCURRENT_REQUESTS_PER_DOMAIN": PER_HOST,
            "COOKIES_ENABLED": False,
            "DOWNLOAD_DELAY": 0,
            "LOG_LEVEL": "ERROR",
            "REACTOR_THREADPOOL_MAXSIZE": AT_ONCE,
            "REMOTE_CONTROL_ENABLED": False,
            "RETRY_ENABLED": False,
            "TELNETCONSOLE_ENABLED": False,
        }
    )
    process.crawl(Spider)
    return process.start
