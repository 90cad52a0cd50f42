"""Sites that are weak, slow or metered, for the section `guest`. Each counts what it is asked."""

import asyncio
import math
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress

SECONDS = 0.05  # that a page takes
LINKS_ON_A_PAGE = 20
WEAK_AT_ONCE = 4
API_REQUESTS, API_WINDOW = 15, 3


class Site:
    """Pages /0 to /N form a tree. This one is strong: it takes the same time under any load."""

    def __init__(self, pages):
        self.pages = pages
        self.open = 0
        self.loads = []  # the requests that were open at each arrival, with that one
        self.served = Counter()
        self.refusals = []  # the time of each
        self.first = self.last = None  # the times of the first request and of the last answer

    def page(self, number):
        first = number * LINKS_ON_A_PAGE + 1
        links = range(first, min(first + LINKS_ON_A_PAGE, self.pages))
        return f"<title>{number}</title>" + "".join(f'<a href="/{n}">page</a>' for n in links)

    def decide(self):
        """The status, the seconds to take, and further headers."""
        return 200, SECONDS, {}

    async def answer(self, path):
        if not path[1:].isdigit():
            return 404, {}, ""
        self.first = self.first or time.monotonic()
        self.open += 1
        self.loads.append(self.open)
        status, seconds, headers = self.decide()
        if seconds:
            await asyncio.sleep(seconds)
        self.open -= 1
        self.last = time.monotonic()
        if status != 200:
            self.refusals.append(self.last)
            return status, headers, "busy"
        self.served[path] += 1
        return status, headers, self.page(int(path[1:]))

    async def talk(self, reader, writer):
        with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while True:
                method, path, _ = (await reader.readuntil(b"\r\n\r\n")).decode().split(" ", 2)
                status, headers, body = await self.answer(path)
                headers = headers | {"Content-Type": "text/html", "Content-Length": len(body)}
                head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
                body = "" if method == "HEAD" else body
                writer.write(f"HTTP/1.1 {status} X\r\n{head}\r\n{body}".encode())
        writer.close()


class WeakSite(Site):
    def decide(self):
        return (503, 0, {}) if self.open > WEAK_AT_ONCE else (200, SECONDS, {})


class SlowingSite(Site):
    def decide(self):
        return 200, SECONDS * self.open, {}


class MeteredApi(Site):
    """A window begins with the first request after the last one has ended."""

    window_ends = used = 0

    def decide(self):
        now = time.monotonic()
        if now >= self.window_ends:
            self.window_ends, self.used = now + API_WINDOW, 0
        self.used += 1
        left, reset = max(0, API_REQUESTS - self.used), math.ceil(self.window_ends - now)
        headers = {"RateLimit": f'"default";r={left};t={reset}'}
        if self.used > API_REQUESTS:
            return 429, 0, headers | {"Retry-After": reset}
        return 200, 0.01, headers


@contextmanager
def serving(site):
    """Gives the site's URL, without a path."""
    loop = asyncio.new_event_loop()
    stop = asyncio.Event()
    server = loop.run_until_complete(asyncio.start_server(site.talk, "127.0.0.1", 0))

    async def serve():
        await stop.wait()
        server.close()
        talks = asyncio.all_tasks() - {asyncio.current_task()}
        for talk in talks:
            talk.cancel()
        await asyncio.gather(*talks)

    thread = threading.Thread(target=loop.run_until_complete, args=[serve()])
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()
        loop.close()
