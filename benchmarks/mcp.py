"""An agent wants 20 slow pages. And how much of Python's manual is left in its Markdown?"""

import asyncio
import mimetypes
import statistics
import sys
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urljoin

from benchmarks import tools
from benchmarks.checkout import THIS
from benchmarks.processes import worker
from benchmarks.questions import answer_questions
from benchmarks.report import BenchmarkError, Table, note
from benchmarks.survival import KINDS, count_survivors

PAGES = 20
DELAY = 0.2
ROUNDS = 3
MOST_SECONDS = 1
LEAST_KEPT = 0.99

_EVERYTHING = 999_999  # the largest max_length that both servers take
_MHS = ["-m", "mhs.cli.main", "mcp", "--allow-private"]
_REFERENCE = ["-m", "mcp_server_fetch", "--allow-private-ips"]
_DISALLOWED = "/about.html"
_ROBOTS_TXT = f"User-agent: *\nDisallow: {_DISALLOWED}\n".encode()
_ONE_CALL = "mhs mcp, one `fetch_many`"


def run(args, work):
    sites = sorted(Path("/usr/share/doc").glob("python3*/html/index.html"))
    if not sites:
        raise BenchmarkError("Python's manual is not installed; on Debian: apt install python3-doc")
    yield _speed(sites[-1].parent, args.rounds or ROUNDS, work)
    yield answer_questions(sites[-1].parent, work)
    yield _survival(sites[-1].parent, args.scale)


def _speed(site, rounds, work):
    # The pages of middle size, so that neither stubs nor giants set the pace.
    by_size = sorted(site.glob("library/*.html"), key=lambda path: (path.stat().st_size, path))
    pages = by_size[(len(by_size) - PAGES) // 2 :][:PAGES]
    ways = {
        _ONE_CALL: (_MHS, _in_one_call),
        f"mhs mcp, {PAGES} `fetch` at once": (_MHS, _all_at_once),
        f"mcp-server-fetch, {PAGES} `fetch` at once": (_REFERENCE, _all_at_once),
    }
    seconds = {way: [] for way in ways}
    with worker("mcp:serve", root=str(site)) as origin:
        base = origin.ready()
        origin.go()
        urls = [f"{base}/{page.relative_to(site)}" for page in pages]
        for number in range(rounds):
            note(f"mcp: round {number + 1} of {rounds}")
            for way, (command, ask) in ways.items():
                taken, answers = asyncio.run(_time(command, ask, urls, work))
                _check(way, pages, answers)
                seconds[way].append(taken)
    caption = (
        f"{PAGES} whole pages of Python's manual, {sum(p.stat().st_size for p in pages) / 1e3:.0f} "
        f"kB in all, over stdio. Each answer of the origin takes {DELAY * 1e3:.0f} ms, robots.txt "
        f"included, which both obey. The median of {rounds} rounds, each with a fresh server whose "
        f"start-up is outside the clock. {tools.package_version('mcp-server-fetch')} converts in "
        "Python here, not in Node.js."
    )
    table = Table("Pages for an agent", "Asking", "Seconds", "Against one call", caption=caption)
    medians = {way: statistics.median(values) for way, values in seconds.items()}
    ours = medians[_ONE_CALL]
    for way, median in medians.items():
        table.row(way, f"{median:.2f}", f"{median / ours:.1f}×")
    table.target(f"one call takes under {MOST_SECONDS} s", f"{ours:.2f} s", ours < MOST_SECONDS)
    return table


async def _time(command, ask, urls, work):
    from mcp import Client, StdioServerParameters
    from mcp.client.stdio import stdio_client

    # If the reference server finds Node.js, it downloads packages with npm at its first page.
    environment = THIS.environment() | {"PATH": str(work)}
    server = StdioServerParameters(command=sys.executable, args=command, env=environment)
    with (work / "server.log").open("w") as log:
        async with Client(stdio_client(server, errlog=log)) as client:
            await client.list_tools()
            started = time.perf_counter()
            answers = await ask(client, urls)
            taken = time.perf_counter() - started
            refusal = await _fetch(client, urljoin(urls[0], _DISALLOWED))
    if "robots.txt" not in refusal:
        raise BenchmarkError(f"{command[1]} doesn't obey robots.txt")
    return taken, answers


async def _in_one_call(client, urls):
    result = await client.call_tool("fetch_many", {"urls": urls, "max_length": _EVERYTHING})
    return [part.text for part in result.content]


async def _fetch(client, url):
    result = await client.call_tool("fetch", {"url": url, "max_length": _EVERYTHING})
    return result.content[0].text


async def _all_at_once(client, urls):
    return await asyncio.gather(*(_fetch(client, url) for url in urls))


def _check(way, pages, answers):
    """Each answer is whole, and has most of the words of its page's main part."""
    import turbohtml

    for page, answer in zip(pages, answers, strict=True):
        text = turbohtml.parse(page.read_bytes()).select_one("[role=main]").text
        words = {word for word in text.split() if word.isalpha()}
        if "start_index" in answer or sum(word in answer for word in words) < 0.9 * len(words):
            raise BenchmarkError(f"{way}: a wrong answer for {page.name}: {answer[:300]!r}")


def serve(root, delay=DELAY):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            time.sleep(delay)
            is_page = self.path != "/robots.txt"
            body = Path(root + self.path).read_bytes() if is_page else _ROBOTS_TXT
            self.send_response(200)
            self.send_header("Content-Type", mimetypes.guess_type(self.path)[0])
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    sys.stdin.read()


def _survival(site, scale):
    from mhs.content.markdown import page_markdown

    pages = sorted(site.rglob("*.html"))[:: max(1, round(1 / scale))]
    had, kept, worst, cpu = Counter(), Counter(), dict.fromkeys(KINDS, 1.0), 0
    for page in pages:
        html, url = page.read_bytes(), f"http://docs.test/{page.relative_to(site)}"
        started = time.process_time()
        markdown = page_markdown(html, "text/html", url).markdown
        cpu += time.process_time() - started
        page_had, page_kept = count_survivors(html, url, markdown)
        had, kept = had + page_had, kept + page_kept
        for kind in page_had:
            worst[kind] = min(worst[kind], page_kept[kind] / page_had[kind])
    caption = (
        f"The main parts of {len(pages)} pages of Python's manual. Converting took "
        f"{cpu / len(pages) * 1e3:.1f} ms a page. markdown-it reads the Markdown back."
    )
    columns = "Kind", "In the HTML", "In the Markdown", "On the worst page"
    table = Table("What Markdown keeps", *columns, caption=caption)
    for kind in KINDS:
        table.row(kind, f"{had[kind]:,}", f"{kept[kind]:,}", f"{worst[kind]:.1%}")
    least = min(worst.values())
    what = f"each page keeps {LEAST_KEPT:.0%} of each kind"
    table.target(what, f"{least:.1%}", least >= LEAST_KEPT)
    return table
