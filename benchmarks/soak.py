"""1,000,000 requests from 50 clients, while the origin misbehaves and the server is disturbed.

The disturbances are tied to progress, not to time, so a run of any size meets them all. Replacing
an instance would hide its leaks. So the reloads, which replace them all, come early, and one
instance after that is spared: its memory and descriptors are judged as well as the whole server's.

Hostile neighbours visit the instances all the while, and a bystander times each instance.

An instance's descriptors are mostly kept-alive connections, whose number follows its share of the
load. A leak is therefore looked for at rest, where every descriptor can be accounted for.
"""

import itertools
import math
import signal
import time
from collections import Counter
from contextlib import ExitStack, suppress
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks import bodies, soak_waits
from benchmarks.nginx import nginx
from benchmarks.origin import FAULTS, slow_origin
from benchmarks.processes import IN_THIS_SESSION, wait_for, worker
from benchmarks.report import BenchmarkError, Table, megabytes, note
from benchmarks.server import mhs_server
from benchmarks.soak_client import UNIQUE_SHARE
from benchmarks.soak_neighbours import NEIGHBOURS

REQUESTS = 1_000_000
CLIENTS = 50
HOSTS = 20
STUCK_SECONDS = 60
CACHE_SIZE = 32 << 20
MOST_MEMORY_GROWTH = 0.1
MOST_DESCRIPTOR_GROWTH = 0.2
# The clients get the CPU time that the server leaves. On equal terms with dozens of busy processes,
# an instance would mostly be waiting for a CPU, and the bystander would measure that.
LOW_PRIORITY = {"prefix": ["nice", "-n", "19"], "popen": IN_THIS_SESSION}

CONFIG = {
    "scheduler": {"instance_min": 4, "instance_max": 4, "heartbeat": 1},
    "engine": {
        "retries": 6,
        "retry_delay": 0.02,
        "stall_timeout": 2,
        "per_host": 200,
        "egress": "public",
        "egress_allow": "127.0.0.0/8",
        "resolver": "ares",  # so that every name goes to the soak's own name server
        "dns_timeout": 1,
    },
}

# At what share of the requests each step comes.
PLAN = sorted(
    [(share, "reload") for share in (0.04, 0.12, 0.2)]
    + [(share, "bad_reload") for share in (0.08, 0.6)]
    + [(share, "kill") for share in (0.02, 0.125, 0.3, 0.4, 0.5, 0.62, 0.7, 0.85)]
    + [(share, "freeze") for share in (0.15, 0.35, 0.55, 0.75)]
    + [(share, "pause") for share in (0.25, 0.45, 0.8)]
    + [(0.28, "spare")]
)
STEPS = {
    "kill": "an instance killed",
    "freeze": "an instance frozen for good",
    "pause": "an instance frozen for 1 s",
    "reload": "a changed config reloaded",
    "bad_reload": "a bad config reloaded",
}
EARLY, LATE = (0.4, 0.6), (0.75, 0.95)  # the two stretches that are compared


class Sample(NamedTuple):
    memory: int
    descriptors: int


class _Disturber:
    """Each public method is one kind of step in the plan."""

    def __init__(self, server):
        self._server = server
        self._scheduler = psutil.Process(server.pid)
        self._limits = itertools.count(CONFIG["engine"]["per_host"] + 1)
        self.struck = set()
        self.outages = []  # each an instance's pid, and from when to when it was stopped
        self.frozen = []
        self.spared = None

    def reload(self):
        self._reload(per_host=next(self._limits))

    def bad_reload(self):
        self._reload(per_host="many")

    def _reload(self, **engine):
        self._server.configure({"engine": engine})
        self._scheduler.send_signal(signal.SIGHUP)

    def kill(self):
        self._strike().kill()

    def freeze(self):
        """For good: the scheduler has to notice, and to replace the instance."""
        self.frozen.append(self._strike())
        self.frozen[-1].suspend()

    def pause(self):
        """For less than the scheduler's patience, so the instance carries on."""
        victim = self._busiest()
        began = time.monotonic()
        victim.suspend()
        time.sleep(1)
        with suppress(psutil.NoSuchProcess):
            victim.resume()
        self.outages.append((victim.pid, began, time.monotonic()))

    def spare(self):
        instances = set(self._scheduler.children()) - self.struck
        self.spared = max(instances, key=psutil.Process.create_time)

    def _strike(self):
        victim = self._busiest()
        self.struck.add(victim)
        self.outages.append((victim.pid, time.monotonic(), math.inf))
        return victim

    def _busiest(self):
        def candidates():
            found = {}
            for instance in set(self._scheduler.children()) - self.struck - {self.spared}:
                with suppress(psutil.NoSuchProcess):
                    found[instance] = instance.num_fds()
            return found

        descriptors = wait_for(candidates, "an instance to disturb")
        return max(descriptors, key=descriptors.get)


def run(args, work):
    count = max(CLIENTS, round(REQUESTS * args.scale))
    with ExitStack() as stack:
        origin = stack.enter_context(slow_origin(HOSTS))
        # These have hosts of their own, which the first origin's Retry-After doesn't pause.
        hostile = stack.enter_context(slow_origin(first=HOSTS + 1))
        quiet = stack.enter_context(slow_origin(first=HOSTS + 2))
        fickle = stack.enter_context(nginx(work, requests=10))
        (fickle.root / "page").write_bytes(bodies.small(0))
        names = stack.enter_context(worker("soak_neighbours:name_server"))
        engine = CONFIG["engine"] | {"dns_servers": names.ready(), "ca_file": fickle.ca_file}
        names.go()
        if args.cache:
            engine |= {"cache_dir": work / "cache", "cache_size": CACHE_SIZE}
        server = stack.enter_context(
            mhs_server(work, CONFIG | {"engine": engine}, **IN_THIS_SESSION)
        )
        bases = {*origin.bases, *hostile.bases, *quiet.bases, fickle.https}

        def visitor(function, **job):
            function = f"soak_neighbours:{function}"
            return stack.enter_context(worker(function, admin_port=server.admin_port, **job))

        bystander = visitor("bystand", origin=quiet.bases[0])
        neighbours = {
            kind: visitor(
                "misbehave", **LOW_PRIORITY, kind=kind, origin=hostile.bases[0], nginx=fickle.https
            )
            for kind in NEIGHBOURS
        }
        visitors = [bystander, *neighbours.values()]
        job = {"port": server.port, "bases": origin.bases, "clients": CLIENTS, "count": count}
        job["cache"] = args.cache
        clients = [
            stack.enter_context(worker("soak_client:pull", **LOW_PRIORITY, index=index, **job))
            for index in range(CLIENTS)
        ]
        for client in clients + visitors:
            client.ready()
        fresh = max(_unpooled(psutil.Process(pid), bases) for pid in server.instances().values())
        started = time.monotonic()
        for client in clients + visitors:
            client.go()
        disturber = _Disturber(server)
        unique = count * UNIQUE_SHARE if args.cache else count
        steps, samples, results = _supervise(origin, server, disturber, clients, unique)
        seconds = time.monotonic() - started
        for each in visitors:
            each.go()  # which now tells it to stop
        records = bystander.result()
        reports = {kind: neighbour.result() for kind, neighbour in neighbours.items()}
        _, still_frozen = psutil.wait_procs(disturber.frozen, timeout=10)
        seen = origin.counts()
        yield _faults_table(count, seconds, steps, seen, still_frozen)
        yield _results_table(results, seen)
        if args.cache:
            yield _cache_table(results, work / "cache")
        struck = {instance.pid for instance in disturber.struck}
        yield soak_waits.neighbours_table(reports, server.log.read_text(), struck)
        yield soak_waits.waits_table(records, disturber.outages)
        table = _growth_table(samples)
        _judge_at_rest(table, origin, bases, disturber.spared, fresh)
        yield table


def _supervise(origin, server, disturber, clients, count):
    """Follow the plan and take samples, until every client has reported.

    `count` is how many requests must reach the origin's /faulty.
    """
    plan, running = list(PLAN), list(clients)
    steps, samples, results = Counter(), [], Counter()
    scheduler = psutil.Process(server.pid)
    started = moved = time.monotonic()
    progress = 0
    while running:
        time.sleep(0.2)
        seen = origin.counts()
        before, progress = progress, seen["faulty"] / count
        if progress > before:
            moved = time.monotonic()
        elif time.monotonic() - moved > STUCK_SECONDS:
            raise BenchmarkError(f"{len(running)} clients got nowhere for {STUCK_SECONDS} s")
        if int(progress * 10) > int(before * 10):
            note(f"soak: {progress:.0%} after {time.monotonic() - started:.0f} s")
        if plan and progress >= plan[0][0]:
            step = plan.pop(0)[1]
            getattr(disturber, step)()
            steps[step] += 1
        samples.append((progress, "the whole server", _sample(scheduler, *scheduler.children())))
        samples.append((progress, "the scheduler", _sample(scheduler)))
        if disturber.spared:
            samples.append((progress, "the spared instance", _sample(disturber.spared)))
        for client in [client for client in running if client.finished()]:
            results.update(client.result())
            running.remove(client)
    return steps, samples, results


def _sample(*processes):
    memory = descriptors = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            memory += process.memory_info().rss
            descriptors += process.num_fds()
    return Sample(memory, descriptors)


def _faults_table(count, seconds, steps, seen, still_frozen):
    caption = (
        f"{CLIENTS} client processes, {HOSTS} hosts, {CONFIG['scheduler']['instance_max']} "
        f"instances. It took {seconds:.0f} s: {count / seconds:,.0f} requests a second."
    )
    table = Table(f"Soak: {count:,} requests", "Fault", "Times", caption=caption)
    for fault in FAULTS:
        table.row(f"origin: {fault.replace('_', ' ')}", f"{seen[fault]:,}")
    for step, text in STEPS.items():
        table.row(text, steps[step])
    table.target("every frozen instance is removed", f"{len(still_frozen)} left", not still_frozen)
    return table


def _results_table(results, seen):
    table = Table("Soak: results", "Result", "Requests")
    table.row("right, byte for byte", f"{results['right']:,}")
    table.row("failed as it must: the page is always cut short", f"{results['broken']:,}")
    for verdict in sorted(verdict for verdict in results if verdict.startswith("post: ")):
        table.row(f"a POST that failed with `{verdict.split()[1]}`", f"{results[verdict]:,}")
    for what, number in (
        ("no result lost", results["lost"]),
        ("no result repeated", results["repeated"]),
        ("no result wrong", results["wrong"]),
        ("no GET of a sound page fails", results["failed"]),
        (f"none of {seen['post']:,} POSTs reaches the origin twice", seen["repeated_post"]),
    ):
        table.target(what, f"{number:,}", number == 0)
    return table


def _cache_table(results, folder):
    table = Table("Soak: the cache", "Answer", "Requests")
    for source in "hit", "revalidated", "shared", None:
        table.row(source or "from the origin", f"{results[f'cache: {source}']:,}")
    size = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # the server is still tidying
            size += path.stat().st_blocks * 512
    what = f"the folder stays within cache_size, {megabytes(CACHE_SIZE)}"
    table.target(what, megabytes(size), size <= CACHE_SIZE)
    return table


def _growth_table(samples):
    stretches = [f"{start:.0%} to {end:.0%}" for start, end in (EARLY, LATE)]
    columns = [
        f"{what} at {stretch}" for what in ("Memory", "Descriptors") for stretch in stretches
    ]
    caption = "Medians over two stretches of the run. Memory is the sum of resident sizes."
    table = Table("Soak: memory and descriptors", "Of", *columns, caption=caption)
    for subject in "the whole server", "the scheduler", "the spared instance":
        early, late = (_typical(samples, subject, *stretch) for stretch in (EARLY, LATE))
        cells = megabytes(early.memory), megabytes(late.memory)
        table.row(subject, *cells, f"{early.descriptors:,.0f}", f"{late.descriptors:,.0f}")
        _judge_growth(table, f"memory of {subject}", early.memory, late.memory, MOST_MEMORY_GROWTH)
        if subject != "the spared instance":
            counts = early.descriptors, late.descriptors
            _judge_growth(table, f"descriptors of {subject}", *counts, MOST_DESCRIPTOR_GROWTH)
    return table


def _judge_growth(table, what, early, late, most):
    growth = late / early - 1
    table.target(f"{what}: at most {most:+.0%}", f"{growth:+.1%}", growth <= most)


def _judge_at_rest(table, origin, bases, spared, fresh):
    with suppress(BenchmarkError):  # what is left after the wait is reported below
        wait_for(lambda: _unpooled(spared, bases) <= fresh and not origin.counts()["open"], "", 5)
    left, stalled = _unpooled(spared, bases), origin.counts()["open"]
    what = f"at rest, the spared instance has its first {fresh} descriptors, and live connections"
    table.target(what, f"{left} and {spared.num_fds() - left:,}", left <= fresh)
    table.target("at rest, no stalled connection is still open", stalled, not stalled)


def _unpooled(instance, bases):
    """How many of an instance's descriptors are not live connections to an origin."""
    addresses = {base.partition("://")[2] for base in bases}
    return instance.num_fds() - sum(
        connection.status == psutil.CONN_ESTABLISHED
        and f"{connection.raddr.ip}:{connection.raddr.port}" in addresses
        for connection in instance.net_connections("tcp4")
    )


def _typical(samples, subject, start, end):
    chosen = [sample for at, whose, sample in samples if whose == subject and start <= at <= end]
    if not chosen:
        raise BenchmarkError("the run was too short to judge memory; give a larger --scale")
    if not all(sample.memory for sample in chosen):
        raise BenchmarkError(f"{subject} ended, though nothing was done to it")
    return Sample(*map(median, zip(*chosen, strict=True)))
