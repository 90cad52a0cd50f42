"""A page costs no more, and memory is no higher, in a run that is ten times as long.

A machine's speed drifts over a minute by more than the difference in question. So the long run's
client is suspended now and then, and the short runs take place in those gaps.
"""

import time
from statistics import harmonic_mean, mean

import psutil

from benchmarks.nginx import nginx
from benchmarks.processes import Meter
from benchmarks.report import BenchmarkError, Table, megabytes
from benchmarks.rounds import Score, make_job, python_contender, python_round

URLS = 1_000_000
SLICE = 2.5  # how long the long run goes on between two short ones, in their durations
MOST_SLICES = 20
MOST_COST = 1.2
MOST_MEMORY = 1.1


def run(args, work):
    with nginx(work) as origin:
        short = make_job(origin, 1024, URLS * args.scale / 10)
        long = short._replace(count=short.count * 10)
        shorts, many = _interleave(short, long, work)
    rates, cpus, memories = zip(*shorts, strict=True)
    few = Score(harmonic_mean(rates), mean(cpus), mean(memories))

    caption = (
        "1 KB pages from nginx through one call of `fetch_all`, each run with a fresh server. The "
        "short runs take place while the long one is suspended; their figures are means. CPU and "
        "memory cover server and client."
    )
    columns = "URLs", "Runs", "Pages/s", "CPU a page", "Peak memory"
    table = Table(f"{long.count:,} URLs against {short.count:,}", *columns, caption=caption)
    for job, runs, score in (short, len(shorts), few), (long, 1, many):
        cells = f"{score.rate:,.0f}", f"{score.cpu * 1e6:.1f} µs", megabytes(score.memory)
        table.row(f"{job.count:,}", runs, *cells)
    for what, ratio, most in (
        ("CPU a page", many.cpu / few.cpu, MOST_COST),
        ("time a page", few.rate / many.rate, MOST_COST),
        ("peak memory", many.memory / few.memory, MOST_MEMORY),
    ):
        table.target(f"{what} at most {most - 1:.0%} higher", f"{ratio - 1:+.1%}", ratio <= most)
    yield table


def _interleave(short, long, work):
    shorts, seconds = [], 0
    with python_contender("connect", {}, long, work) as (contender, pids), Meter(*pids) as meter:
        client = psutil.Process(contender.pid)
        client.suspend()
        contender.go()
        while not contender.finished():
            if len(shorts) == MOST_SLICES:
                raise BenchmarkError("the long run has taken five times as long as it should")
            shorts.append(python_round("connect", {}, short, work))
            started = time.perf_counter()
            client.resume()
            contender.finished(within=SLICE * short.count / shorts[-1].rate)
            client.suspend()
            seconds += time.perf_counter() - started
        client.resume()
        contender.result()
    return shorts, Score(long.count / seconds, meter.usage.cpu / long.count, meter.usage.memory)
