"""Each adapter beside its library's stock transport: one program, 100 requests at once."""

import asyncio
import importlib
import statistics
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from benchmarks.contenders import AT_ONCE
from benchmarks.nginx import nginx
from benchmarks.pages import Pages
from benchmarks.processes import Meter, worker
from benchmarks.report import Table, note
from benchmarks.rounds import make_job
from benchmarks.server import mhs_server

SIZE = 1024
COUNT = 1000
COUNTS = {"httpx-async": 400}  # its stock transport is slow
ROUNDS = 3
WAYS = "stock", "embedded", "server"


def _in_threads(get, pages):
    def fetch(url):
        response = get(url)
        pages.check(url, response.status_code, response.content)

    with ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(fetch, pages.urls()))


def _httpx_transport(library, way, address, is_async):
    from mhs.adapters.httpx import AsyncTransport, Transport

    if way != "stock":
        return (AsyncTransport if is_async else Transport)(address)
    limits = library.Limits(max_connections=AT_ONCE, max_keepalive_connections=AT_ONCE)
    return (library.AsyncHTTPTransport if is_async else library.HTTPTransport)(limits=limits)


def _httpx(name, is_async):
    def prepare(way, address, pages):
        library = importlib.import_module(name)
        transport = _httpx_transport(library, way, address, is_async)
        if not is_async:
            client = library.Client(transport=transport, timeout=60)
            return lambda: _in_threads(client.get, pages)
        client = library.AsyncClient(transport=transport, timeout=60)

        async def fetch_from(urls):
            for url in urls:
                response = await client.get(url)
                pages.check(url, response.status_code, response.content)

        async def fetch_all():
            urls = pages.urls()
            async with client:
                await asyncio.gather(*(fetch_from(urls) for _ in range(AT_ONCE)))

        return lambda: asyncio.run(fetch_all())

    return prepare


def _requests(way, address, pages):
    import requests

    from mhs.adapters.requests import Adapter

    session = requests.Session()
    session.trust_env = False  # or most of the time goes to reading the environment
    stock = requests.adapters.HTTPAdapter(pool_maxsize=AT_ONCE)
    session.mount("http://", stock if way == "stock" else Adapter(address))
    return lambda: _in_threads(lambda url: session.get(url, timeout=60), pages)


def _scrapy(way, address, pages):
    import scrapy
    from scrapy.crawler import AsyncCrawlerProcess

    from mhs.adapters.scrapy import DownloadHandler

    class Spider(scrapy.Spider):
        name = "benchmark"
        start_urls = pages.urls()

        def parse(self, response):
            pages.check(response.url, response.status, response.body)

    settings = {
        "CONCURRENT_ITEMS": 1,  # or most of the time goes to 100 idle tasks for each response
        "CONCURRENT_REQUESTS": AT_ONCE,
        "CONCURRENT_REQUESTS_PER_DOMAIN": AT_ONCE,
        "LOG_LEVEL": "ERROR",
        "REMOTE_CONTROL_ENABLED": False,
        "TELNETCONSOLE_ENABLED": False,
    }
    if way != "stock":
        handlers = dict.fromkeys(["http", "https"], DownloadHandler)
        settings |= {"DOWNLOAD_HANDLERS": handlers, "MHS_SERVER": address}
    process = AsyncCrawlerProcess(settings)
    _import_components(process.settings)
    process.crawl(Spider)
    return process.start


def _import_components(settings):
    """Scrapy would import them inside the clock."""
    from scrapy.utils.misc import load_object

    for kind in "DOWNLOADER_MIDDLEWARES", "SPIDER_MIDDLEWARES", "EXTENSIONS":
        for path in settings[f"{kind}_BASE"]:
            load_object(path)
    for path in settings["DOWNLOAD_HANDLERS_BASE"].values():
        load_object(path)


PROGRAMS = {
    "httpx-threads": _httpx("httpx", is_async=False),
    "httpx-async": _httpx("httpx", is_async=True),
    "httpx2-threads": _httpx("httpx2", is_async=False),
    "httpx2-async": _httpx("httpx2", is_async=True),
    "requests": _requests,
    "scrapy": _scrapy,
}


def compete(program, way, address, base, count):
    """Runs in a worker. Each round has a new client, so connecting is inside the clock."""
    importlib.import_module("mhs.client.local")  # an adapter would do so at its first request
    while True:
        pages = Pages(base, SIZE, count)
        fetch_all = PROGRAMS[program](way, address, pages)
        yield "ready"
        fetch_all()
        pages.check_complete()
        yield "done"


def _rounds(program, rounds, job, server):
    """Yields a way, its pages a second and its CPU seconds a page. The ways take turns."""
    with ExitStack() as stack:
        workers = {}
        for way in WAYS:
            address = f"127.0.0.1:{server.port}" if way == "server" else None
            arguments = {"program": program, "way": way, "address": address}
            workers[way] = stack.enter_context(
                worker("adapters:compete", base=job.base, count=job.count, **arguments)
            )
        for number in range(rounds):
            for contender in workers.values():
                if number:
                    contender.go()
                contender.ready()
            for way, contender in workers.items():
                pids = [contender.pid, server.pid] if way == "server" else [contender.pid]
                with Meter(*pids) as meter:
                    contender.go()
                    contender.result()
                yield way, job.count / meter.usage.seconds, meter.usage.cpu / job.count


def run(args, work):
    programs = [name for name in PROGRAMS if name in (args.cases or PROGRAMS)]
    rates = {(program, way): [] for program in programs for way in WAYS}
    cpu = {key: [] for key in rates}
    rounds = args.rounds or ROUNDS
    with nginx(work) as origin, mhs_server(work) as server:
        for program in programs:
            note(f"adapters: {program}")
            job = make_job(origin, SIZE, COUNTS.get(program, COUNT) * args.scale)
            # Scrapy's reactor runs only once in a process.
            for in_one_process in [1] * rounds if program == "scrapy" else [rounds]:
                for way, rate, seconds in _rounds(program, in_one_process, job, server):
                    rates[program, way].append(rate)
                    cpu[program, way].append(seconds)
    table = Table(
        "Adapters",
        "Program",
        "Stock, pages/s",
        "Embedded",
        "Through a server",
        "CPU a page, µs",
        caption=f"Pages of 1 KB, {AT_ONCE} at once; medians of {rounds} rounds.",
    )
    for program in programs:
        stock, *ours = (statistics.median(rates[program, way]) for way in WAYS)
        cells = [f"{rate:,.0f} ({rate / stock:.2f}×)" for rate in ours]
        costs = " / ".join(f"{statistics.median(cpu[program, way]) * 1e6:,.0f}" for way in WAYS)
        table.row(program, f"{stock:,.0f}", *cells, costs)
        slower = min(ours) / stock
        table.target(f"{program} is faster on mhs, both ways", f"{slower:.2f}×", slower > 1)
    yield table
