"""Hits of 1 KB, against fetching the same pages from nginx with no cache."""

import os
import time
from contextlib import ExitStack, contextmanager
from statistics import median

from benchmarks.contenders import AT_ONCE
from benchmarks.nginx import nginx
from benchmarks.pages import Pages
from benchmarks.processes import worker
from benchmarks.report import Table, note
from benchmarks.rounds import make_job
from benchmarks.server import mhs_server

ROUNDS = 9
PAGES_IN_A_ROUND = 10_000
# A process keeps about 7,000 such entries decoded, so the larger set is always read from files.
FEW, MANY = 2_000, 10_000
LEAST_RATIO = {FEW: 1.5, MANY: 1.2}


def measure(args, work):
    rounds = args.rounds or ROUNDS
    caption = (
        f"{AT_ONCE} at once; medians of {rounds} interleaved rounds. A round goes through a set "
        f"of pages in order, until it has had {PAGES_IN_A_ROUND * args.scale:,.0f}. A process "
        "remembers the smaller set, and reads each page of the larger one from its file."
    )
    columns = "Client", "Pages in the set", "Fetches/s", "Hits/s", "Ratio"
    table = Table("Hits of 1 KB", *columns, caption=caption)
    with nginx(work) as origin:
        jobs = [make_job(origin, 1024, count * args.scale) for count in (FEW, MANY)]
        for path in origin.root.rglob("*"):
            os.utime(path, (0, 0))  # what hasn't changed for so long stays fresh for a day
        for client in ("mhs.embedded", "mhs.connect"):
            for job, count in zip(jobs, (FEW, MANY), strict=True):
                note(f"cache: hits through {client}, {job.count:,} pages")
                fetches, hits = _play(client, job, PAGES_IN_A_ROUND // count, rounds, work)
                ratio = median(hit / fetch for hit, fetch in zip(hits, fetches, strict=True))
                rates = (f"{median(side):,.0f}" for side in (fetches, hits))
                table.row(client, f"{job.count:,}", *rates, f"{ratio:.2f}")
                least = LEAST_RATIO[count]
                what = f"{client}, {job.count:,} pages, at least {least} times as fast"
                table.target(what, f"{ratio:.2f}×", ratio >= least)
    return table


def _play(client, job, passes, rounds, work):
    """The rates without the cache, and those with it."""
    rates = [], []
    cached = {"cache_dir": str(work / f"hits-{client}-{job.count}")}
    with ExitStack() as stack:
        sides = [stack.enter_context(_side(client, s, job, passes, work)) for s in ({}, cached)]
        for number in range(rounds):
            for side in (1, 0) if number % 2 else (0, 1):
                sides[side].go()
                rates[side].append(job.count * passes / sides[side].result())
    return rates


@contextmanager
def _side(client, settings, job, passes, work):
    with ExitStack() as stack:
        port = None
        if client == "mhs.connect":
            port = stack.enter_context(mhs_server(work, {"engine": settings})).port
        arguments = {"job": job[:3], "passes": passes, "settings": settings, "port": port}
        process = stack.enter_context(worker("cache.hits:fetch", **arguments))
        process.ready()
        yield process


def fetch(job, passes, settings, port):
    """In a worker: fills the cache, and then yields the duration of each round."""
    import mhs

    expected = "hit" if settings else None

    def unexpected_in_a_pass():
        pages.start_over()
        count = 0
        for page in client.fetch_all(pages.urls(), concurrency=AT_ONCE):
            pages.check(page.url, page.status, page.body)
            count += page.cache != expected
        pages.check_complete()
        return count

    pages = Pages(*job)
    with mhs.connect("127.0.0.1", port) if port else mhs.embedded(**settings) as client:
        # The cache drops what comes faster than it can write, so one pass may not fill it.
        if all(unexpected_in_a_pass() for _ in range(20)):
            raise SystemExit("the cache did not fill")
        time.sleep(1)  # for its last writes, which would slow the other side
        yield
        while True:
            started = time.perf_counter()
            if wrong := sum(unexpected_in_a_pass() for _ in range(passes)):
                raise SystemExit(f"for {wrong} pages, `cache` was not {expected!r}")
            yield time.perf_counter() - started
