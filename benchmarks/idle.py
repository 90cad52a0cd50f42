"""The CPU that a server uses with nothing to do, after it has done some work."""

import time

from benchmarks.nginx import nginx
from benchmarks.processes import Meter, worker
from benchmarks.report import Table, megabytes
from benchmarks.rounds import make_job
from benchmarks.server import WITH_HTTP, mhs_server

SECONDS = 12
MOST_SHARE = 0.01


def run(args, work):
    with nginx(work) as origin, mhs_server(work, WITH_HTTP) as server:
        job = make_job(origin, 1024, 1000)._asdict()
        with worker("contenders:compete", client="connect", port=server.port, **job) as client:
            client.ready()
            client.go()
            client.result()
        instances = len(server.instances())
        with Meter(server.pid) as meter:
            time.sleep(max(3, SECONDS * args.scale))

    seconds, cpu, memory = meter.usage
    caption = (
        "The scheduler and its instances, with the line and HTTP frontends, right after 1,000 "
        "pages. The kernel reports CPU time in steps of 10 ms."
    )
    columns = "Instances", "Watched for", "CPU time", "Peak memory"
    table = Table("An idle server", *columns, caption=caption)
    table.row(instances, f"{seconds:.0f} s", f"{cpu * 1e3:.0f} ms", megabytes(memory))
    share = cpu / seconds
    table.target(f"under {MOST_SHARE:.0%} of a core", f"{share:.2%}", share < MOST_SHARE)
    yield table
