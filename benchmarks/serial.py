"""The CPU time of the parts that more cores don't speed up: one client, and the broker.

nginx acts as the proxy and answers for every name itself. So a page can have a host of its own
without a lookup or a new connection, and only the host's limits add to its cost.
"""

from statistics import median

import psutil

from benchmarks.contenders import with_connect
from benchmarks.nginx import nginx
from benchmarks.pages import Pages, publish
from benchmarks.processes import worker
from benchmarks.report import Table
from benchmarks.server import mhs_server

PAGES = 30_000
ROUNDS = 3
SIZE = 1024
_HOST = "h{:09}.test"
# The number of hosts, if not one for each page, and the host limits.
WORK = {
    "One host, no limits": (1, {}),
    "One host, limits that are never reached": (1, {"per_host": 1000}),
    "A new host for each page, with limits": (None, {"per_host": 8}),
}


def fetch_pages(folder, count, hosts, port):
    first_host = _HOST.format(0)
    pages = Pages(f"http://{first_host}/{folder}", SIZE, count)
    urls = (
        url.replace(first_host, _HOST.format(number % hosts))
        for number, url in enumerate(pages.urls())
    )
    fetch_all = with_connect(urls, pages.check, port)
    yield
    fetch_all()
    pages.check_complete()
    yield


def _cpu(pids):
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)


def _round(work, origin, count, hosts, limits):
    """Seconds for each page in the client, the scheduler and the instances."""
    job = {"folder": publish(origin.root, SIZE), "count": count, "hosts": hosts or count}
    with (
        mhs_server(work, {"engine": {"proxy": origin.http} | limits}) as server,
        worker("serial:fetch_pages", port=server.port, **job) as client,
    ):
        client.ready()
        parts = [client.pid], [server.pid], list(server.instances().values())
        before = [_cpu(pids) for pids in parts]
        client.go()
        client.result()
        return [(_cpu(pids) - start) / count for pids, start in zip(parts, before, strict=True)]


def run(args, work):
    count, rounds = max(1, round(PAGES * args.scale)), args.rounds or ROUNDS
    costs = {name: [] for name in WORK}
    with nginx(work) as origin:
        for _ in range(rounds):
            for name, (hosts, limits) in WORK.items():
                costs[name].append(_round(work, origin, count, hosts, limits))
    caption = f"{count:,} pages of 1 KB through a server; medians of {rounds} interleaved rounds."
    columns = "Work", "Client", "Scheduler, with the broker", "Instance"
    table = Table("CPU a page in each process", *columns, caption=caption)
    for name, measured in costs.items():
        table.row(name, *(f"{median(part) * 1e6:.1f} µs" for part in zip(*measured, strict=True)))
    yield table
