"""What a plain GET costs in this checkout, against another one.

A machine's speed drifts by more than the difference in question. So both sides stay warm and take
turns in short rounds, and each pair of rounds gives a ratio. A process can also be lucky in its
memory layout, so the processes are replaced every few pairs, and in the CPU that it gets, so both
engines are pinned to one CPU and all else to another. Only mhs's public API is used.
"""

import os
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

import psutil

from benchmarks.checkout import THIS, Checkout
from benchmarks.contenders import AT_ONCE
from benchmarks.nginx import nginx
from benchmarks.pages import Pages
from benchmarks.processes import worker
from benchmarks.report import BenchmarkError, Table, note
from benchmarks.rounds import make_job
from benchmarks.server import mhs_server

CONTENDERS = {"embedded": "mhs.embedded", "mhs": "mhs.connect"}
PAIRS = 128
PAIRS_IN_A_PROCESS = 16
PAGES = 1000
MOST_COST = 1.05


class Score(NamedTuple):
    rate: float
    cpu: float  # seconds for each page


def run(args, work):
    # `python -m` looks in its working directory first, which must have these benchmarks but no mhs.
    (work / "benchmarks").symlink_to(Path(__file__).resolve().parent)
    pairs = max(2, args.rounds or PAIRS)
    with nginx(work) as origin:
        _pin([origin.pid], min)
        job = make_job(origin, args.size, args.count or PAGES * args.scale)
        scores = {
            name: _play(name, Checkout(args.against.resolve()), job, pairs, work)
            for name in args.contenders or CONTENDERS
            if name in CONTENDERS
        }
    caption = (
        f"Pages of {job.size:,} bytes from nginx, {AT_ONCE} at once; medians of {pairs} pairs of "
        f"rounds of {job.count:,} pages. A ratio is this checkout's figure over the other's, "
        "within a pair."
    )
    columns = "Figure", "This", "Other", "Ratio", "Middle half of the ratios"
    table = Table(f"This checkout against {args.against}", *columns, caption=caption)
    for name, (ours, theirs) in scores.items():
        label = CONTENDERS[name]
        rates = ([score.rate for score in side] for side in (ours, theirs))
        _add_row(table, f"{label}, pages/s", *rates, "{:,.0f}")
        costs = ([score.cpu * 1e6 for score in side] for side in (ours, theirs))
        ratio = _add_row(table, f"{label}, CPU a page", *costs, "{:.1f} µs")
        what = f"{label}, CPU a page at most {MOST_COST - 1:.0%} higher"
        table.target(what, f"{ratio - 1:+.1%}", ratio <= MOST_COST)
    yield table


def _add_row(table, label, ours, theirs, form):
    """Returns the median ratio."""
    ratios = [our / their for our, their in zip(ours, theirs, strict=True)]
    low, middle, high = quantiles(ratios, method="inclusive")
    figures = (form.format(median(side)) for side in (ours, theirs))
    table.row(label, *figures, f"{middle:.3f}", f"{low:.3f} to {high:.3f}")
    return middle


def _play(name, other, job, pairs, work):
    """The Scores of this checkout, and those of the other."""
    scores = [], []
    for first in range(0, pairs, PAIRS_IN_A_PROCESS):
        note(f"paired: {name}, pair {first + 1} of {pairs}")
        with ExitStack() as stack:
            sides = [stack.enter_context(_side(name, each, job, work)) for each in (THIS, other)]
            for number in range(first, min(pairs, first + PAIRS_IN_A_PROCESS)):
                for side in (1, 0) if number % 2 else (0, 1):
                    scores[side].append(sides[side]())
    return scores


@contextmanager
def _side(name, checkout, job, work):
    """A function that plays one round."""
    with ExitStack() as stack:
        pids, port = [], None
        if name == "mhs":
            server = stack.enter_context(mhs_server(work, checkout=checkout))
            instances = psutil.Process(server.pid).children(recursive=True)
            pids, port = [server.pid, *(each.pid for each in instances)], server.port
        popen = {"cwd": work, "env": checkout.environment()}
        client = stack.enter_context(worker("paired:fetch", popen=popen, job=job[:3], port=port))
        imported = Path(client.ready())
        if imported != checkout.root / "mhs":
            raise BenchmarkError(f"mhs was imported from {imported}, not from {checkout.root}")
        _pin(pids, max)
        _pin([client.pid], min if pids else max)
        yield partial(_round, client, [client.pid, *pids], job.count)


def _pin(pids, choose):
    cpu = choose(os.sched_getaffinity(0))
    for pid in pids:
        for thread in psutil.Process(pid).threads():
            os.sched_setaffinity(thread.id, {cpu})


def _round(client, pids, count):
    cpu = _cpu_seconds(pids)
    client.go()
    seconds = client.result()
    return Score(count / seconds, (_cpu_seconds(pids) - cpu) / count)


def _cpu_seconds(pids):
    """From each process's CPU clock, since the 10 ms ticks of /proc are too coarse for a round."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)  # clock_getcpuclockid(3)


def fetch(job, port):
    """In a worker: yields where mhs is, and then the duration of each round."""
    import mhs

    def timed_round():
        pages.start_over()
        started = time.perf_counter()
        for page in client.fetch_all(pages.urls(), concurrency=AT_ONCE):
            pages.check(page.url, page.status, page.body)
        pages.check_complete()
        return time.perf_counter() - started

    pages = Pages(*job)
    with mhs.connect("127.0.0.1", port) if port else mhs.embedded() as client:
        timed_round()  # to warm up
        yield str(Path(mhs.__file__).parent)
        while True:
            yield timed_round()
