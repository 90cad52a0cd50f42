"""Three mirrors each stall 5% of requests for a second. What does a hedge save, and cost?"""

import asyncio
import time

from benchmarks import bodies
from benchmarks.origin import (
    MIRROR_SECONDS,
    MIRROR_STALL_SECONDS,
    MIRROR_STALL_SHARE,
    slow_origin,
)
from benchmarks.processes import worker
from benchmarks.report import Table, milliseconds, percentile
from benchmarks.server import mhs_server

PAGES = 2000
AT_ONCE = 20
HEDGE = 0.05
LEAST_CUT = 10
MOST_EXTRA = 0.15

_ALONE, _HEDGED = "one mirror", f"three mirrors, hedge={HEDGE}"
_WAYS = {_ALONE: (1, None), _HEDGED: (3, HEDGE), "three mirrors at once": (3, None)}


def run(args, work):
    count = max(1, round(PAGES * args.scale))
    caption = (
        f"{count:,} pages through `first`, {AT_ONCE} at once. A mirror answers in "
        f"{MIRROR_SECONDS * 1e3:.0f} ms, and stalls {MIRROR_STALL_SHARE:.0%} of requests for "
        f"{MIRROR_STALL_SECONDS} s. The mirrors count the requests."
    )
    columns = "Asking", "Median", "99th percentile", "Longest", "Requests"
    table = Table("Hedging", *columns, caption=caption)
    tail, requests = {}, {}
    with mhs_server(work) as server:
        for way, (mirrors, hedge) in _WAYS.items():
            with slow_origin(mirrors) as origin:
                job = {"port": server.port, "bases": origin.bases, "count": count, "hedge": hedge}
                with worker("hedging:race", **job) as racer:
                    racer.ready()
                    racer.go()
                    delays = racer.result()
                tail[way], requests[way] = percentile(delays, 99), origin.counts()["mirror"]
            cells = (milliseconds(percentile(delays, percent)) for percent in (50, 99, 100))
            table.row(way, *cells, f"{requests[way]:,}")
    cut, extra = tail[_ALONE] / tail[_HEDGED], requests[_HEDGED] / requests[_ALONE] - 1
    what = f"the hedge cuts the 99th percentile at least {LEAST_CUT}-fold"
    table.target(what, f"{cut:.1f}×", cut >= LEAST_CUT)
    table.target(f"for under {MOST_EXTRA:.0%} more requests", f"{extra:.1%}", extra < MOST_EXTRA)
    yield table


def race(port, bases, count, hedge):
    from mhs import aio

    numbers, delays = iter(range(count)), []

    async def pull(client):
        for number in numbers:
            started = time.perf_counter()
            page = await client.first([f"{base}/mirror/{number}" for base in bases], hedge=hedge)
            delays.append(time.perf_counter() - started)
            if not page.ok or page.body != bodies.small(number):
                raise SystemExit(f"a wrong result: {page!r} {page.message}")

    async def main():
        async with aio.connect("127.0.0.1", port) as client:
            await asyncio.gather(*(pull(client) for _ in range(AT_ONCE)))

    yield
    asyncio.run(main())
    yield delays
