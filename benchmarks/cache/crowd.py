"""Many clients on several instances ask for one slow page at once."""

import asyncio
import threading
import time
from collections import Counter
from contextlib import AsyncExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil

from benchmarks import bodies
from benchmarks.processes import wait_for
from benchmarks.report import BenchmarkError, Table
from benchmarks.server import mhs_server
from mhs import aio

CLIENTS, INSTANCES = 200, 4
SECONDS = 1
PAGE = bodies.small(0)
_LIFETIMES = {"/fresh": "max-age=60", "/plain": None}


def measure(args, work):
    caption = (
        f"{CLIENTS} clients on {INSTANCES} instances, each with its own connection. The origin "
        f"takes {SECONDS} s to answer, and counts its requests."
    )
    columns = "Page", "Clients on each instance", "Shared", "Last answer", "Origin's requests"
    table = Table("A crowd on one page", *columns, caption=caption)
    config = {
        "scheduler": {"instance_min": INSTANCES, "instance_max": INSTANCES},
        "engine": {"cache_dir": work / "crowd-cache"},
    }
    with _slow_origin() as origin, mhs_server(work, config) as server:
        wait_for(lambda: len(server.instances()) == INSTANCES, "all instances")
        for path, lifetime in _LIFETIMES.items():
            url = f"http://127.0.0.1:{origin.server_port}{path}"
            spread, pages, seconds = asyncio.run(_ask_together(server, url))
            if any(not page.ok or page.body != PAGE for page in pages):
                raise BenchmarkError(f"wrong results: {Counter(page.error for page in pages)}")
            if not all(spread):
                raise BenchmarkError(f"an instance had no client: {spread}")
            label, requests = lifetime or "no lifetime", origin.paths.count(path)
            shared = sum(page.cache == "shared" for page in pages)
            table.row(label, ", ".join(map(str, spread)), shared, f"{seconds:.2f} s", requests)
            table.target(f"the origin sees one request ({label})", requests, requests == 1)
    return table


async def _ask_together(server, url):
    async with AsyncExitStack() as stack:
        clients = [
            await stack.enter_async_context(aio.connect("127.0.0.1", server.port))
            for _ in range(CLIENTS)
        ]
        ports = Counter(
            each.raddr.port for each in psutil.Process().net_connections() if each.raddr
        )
        spread = [ports[port] for port in server.instances()]
        started = time.perf_counter()
        pages = await asyncio.gather(*(client.fetch(url) for client in clients))
        return spread, pages, time.perf_counter() - started


class _SlowPage(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        time.sleep(SECONDS)
        self.send_response(200)
        self.send_header("Content-Length", len(PAGE))
        if lifetime := _LIFETIMES[self.path]:
            self.send_header("Cache-Control", lifetime)
        self.end_headers()
        self.wfile.write(PAGE)

    def log_message(self, *_):
        pass


class _Origin(ThreadingHTTPServer):
    request_queue_size = CLIENTS


@contextmanager
def _slow_origin():
    with _Origin(("127.0.0.1", 0), _SlowPage) as origin:
        origin.paths = []
        threading.Thread(target=origin.serve_forever, daemon=True).start()
        try:
            yield origin
        finally:
            origin.shutdown()
