"""Runs each hostile load on a server of its own, while a bystander uses the same instance."""

import resource
from collections import Counter
from contextlib import ExitStack

import psutil

from benchmarks.neighbours.cases import CASES, Scene
from benchmarks.neighbours.wire import RIGHT, WRONG
from benchmarks.nginx import nginx
from benchmarks.origin import slow_origin
from benchmarks.processes import Meter, worker
from benchmarks.report import BenchmarkError, Table, megabytes, milliseconds, note, percentile
from benchmarks.server import WITH_HTTP, mhs_server
from mhs.config.file import load_config

MEMORY_CAP = 700_000_000
MEMORY_MARGIN = 150_000_000  # over max_memory
MOST_WAIT = 0.1


def run(args, work):
    caption = (
        "Each load has a new server with the default config, but for the keys named, and "
        f"{megabytes(MEMORY_CAP)} of address space for each process. The waits are those of "
        "another client of the same instance, for a small page from another origin."
    )
    columns = "Load", "Took", "Worst wait", "99th percentile", "Peak memory", "Its requests"
    table = Table("Hostile neighbours", *columns, caption=caption)
    with slow_origin() as quiet, nginx(work) as fast:
        for name in [name for name in args.cases or CASES if name in CASES]:
            _run_case(name, table, work, quiet, fast, args.scale)
    yield table


def _run_case(name, table, work, quiet, fast, scale):
    case = CASES[name]
    engine = {"ca_file": fast.ca_file} | case.config.get("engine", {})
    with ExitStack() as stack:
        origin = stack.enter_context(slow_origin(hosts=2))
        server = stack.enter_context(mhs_server(work, WITH_HTTP | case.config | {"engine": engine}))
        instances = server.instances()
        for pid in server.pid, *instances.values():
            resource.prlimit(pid, resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
        port, pid = next(iter(instances.items()))
        scene = Scene(server, port, psutil.Process(pid), origin, fast, scale, table)
        job = {"port": port, "base": quiet.bases[0]}
        bystander = stack.enter_context(worker("neighbours.bystander:watch", **job))
        bystander.ready()
        bystander.go()
        with Meter(server.pid) as meter:
            try:
                verdicts = case.run(scene)
            except (OSError, BenchmarkError) as error:
                note(f"neighbours: {name}: {error}\n{server.log.read_text()[-1500:]}")
                verdicts = Counter({WRONG: 1})
        bystander.go()
        seen = bystander.result()
        lives = "lost instance" not in server.log.read_text() and seen["verdict"] == RIGHT
        most_memory = load_config(server.config).limits.max_memory + MEMORY_MARGIN

    worst, memory = max(seen["waits"]), meter.peaks[pid]
    outcome = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.most_common())
    waits = milliseconds(worst), milliseconds(percentile(seen["waits"], 99))
    cells = f"{meter.usage.seconds:.1f} s", *waits, megabytes(memory), outcome
    table.row(f"`{name}`: {case.text}", *cells)
    note(f"neighbours: {name}: {' | '.join(cells)}")
    sound = not verdicts[WRONG] if case.may_refuse else verdicts.keys() == {RIGHT}
    wanted = "right bytes or a named refusal" if case.may_refuse else "right bytes"
    measured = outcome if lives else "the instance or the bystander failed"
    table.target(f"{name}: {wanted}, and the instance lives", measured, sound and lives)
    table.target(f"{name}: waits under {MOST_WAIT * 1e3:.0f} ms", waits[0], worst < MOST_WAIT)
    table.aim(f"{name}: within {megabytes(most_memory)}", megabytes(memory), memory <= most_memory)
