"""A page costs no more, and memory is no higher, in a run that is ten times as long."""

from statistics import median

from benchmarks.nginx import nginx
from benchmarks.report import Table, megabytes
from benchmarks.rounds import Score, make_job, python_round

URLS = 1_000_000
MOST_COST = 1.2
MOST_MEMORY = 1.1


def run(args, work):
    with nginx(work) as origin:
        short = make_job(origin, 1024, URLS * args.scale / 10)
        long = short._replace(count=short.count * 10)
        scores = {short: [], long: []}
        for job in [short, *[long, short] * (args.rounds or 1)]:
            scores[job].append(python_round("connect", {}, job, work))

    caption = (
        "1 KB pages from nginx through `mhs.connect`, each run with a fresh server. Short runs "
        "come before and after each long one; medians. CPU and memory cover server and client."
    )
    columns = "URLs", "Runs", "Pages/s", "CPU a page", "Peak memory"
    table = Table(f"{long.count:,} URLs against {short.count:,}", *columns, caption=caption)
    few, many = (Score(*map(median, zip(*each, strict=True))) for each in scores.values())
    for job, score in (short, few), (long, many):
        cells = f"{score.rate:,.0f}", f"{score.cpu * 1e6:.1f} µs", megabytes(score.memory)
        table.row(f"{job.count:,}", len(scores[job]), *cells)
    for what, ratio, most in (
        ("CPU a page", many.cpu / few.cpu, MOST_COST),
        ("time a page", few.rate / many.rate, MOST_COST),
        ("peak memory", many.memory / few.memory, MOST_MEMORY),
    ):
        table.target(f"{what} at most {most - 1:.0%} higher", f"{ratio - 1:+.1%}", ratio <= most)
    yield table
