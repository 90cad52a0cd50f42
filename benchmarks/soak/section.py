"""10,000,000 requests over all frontends, while the origin misbehaves and the server is disturbed.

Clients, neighbours and the bystander are processes that do one round of work for each line on their
stdin, and then report on it. So all that has been done is known at any time, and the load stops
when no further lines are sent: for a rest, at which memory is measured, or after SIGINT.
"""

import re
import select
import signal
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from functools import partial

import psutil

from benchmarks import bodies
from benchmarks.nginx import nginx
from benchmarks.origin import FAULTS, slow_origin
from benchmarks.processes import IN_THIS_SESSION, wait_for, worker
from benchmarks.report import BenchmarkError, Table, megabytes, milliseconds, note
from benchmarks.server import mhs_server
from benchmarks.soak import memory
from benchmarks.soak.bystander import Waits
from benchmarks.soak.clients import KINDS
from benchmarks.soak.neighbours import NEIGHBOURS, Visits
from benchmarks.soak.strikes import PER_HOST, STEPS, Disturber

REQUESTS = 10_000_000
CLIENTS = [name for name, kind in KINDS.items() for _ in range(kind.processes)]
NAMES = 7  # of named clients, each of which uses several frontends
HOSTS = 20
INSTANCES = 4
HEARTBEAT = 1
CACHE_SIZE = 32 << 20
LONGEST_SESSION = 1000  # requests
STUCK_SECONDS = 200  # for one round
NOTE_EVERY = 30  # seconds
# The clients get the CPU time that the server leaves. On equal terms with dozens of busy processes,
# an instance would mostly be waiting for a CPU, and the bystander would measure that.
LOW_PRIORITY = {"prefix": ["nice", "-n", "19"], "popen": IN_THIS_SESSION}
FAULTY_VERDICTS = {
    "lost": "no result lost",
    "repeated": "no result repeated",
    "wrong": "no result wrong",
    "failed": "no GET of a sound page fails",
    "unexplained cut": "no connection is lost but after a strike",
}


def _token(index):
    return f"the-token-of-client-{index % NAMES}"


def _config(work, name_server, ca_file):
    quotas = {"quota_requests": f"{10 * REQUESTS}/d", "quota_bytes": "1000GB/d"}
    return {
        # Neighbours and the bystander have no token.
        "server": {"frontends": "line, http, proxy", "trusted_networks": "127.0.0.0/8"},
        "frontend:http": {"port": 0},
        "frontend:proxy": {"port": 0},
        "scheduler": {"instance_min": INSTANCES, "instance_max": INSTANCES, "heartbeat": HEARTBEAT},
        "engine": {
            "retries": 6,
            "retry_delay": 0.02,
            "stall_timeout": 2,
            "per_host": PER_HOST,
            "egress": "public",
            "egress_allow": "127.0.0.0/8",
            "resolver": "ares",  # so that every name goes to the soak's own name server
            "dns_servers": name_server,
            "dns_timeout": 1,
            "ca_file": ca_file,
            "robots": "yes",
            "cache_dir": work / "cache",
            "cache_size": CACHE_SIZE,
        },
        **{
            f"client:team-{index}": {"token": _token(index), "share": 1 + index % 3, **quotas}
            for index in range(NAMES)
        },
    }


def run(args, work):
    count = max(100 * len(CLIENTS), round(REQUESTS * args.scale))
    with ExitStack() as stack:
        origin = stack.enter_context(slow_origin(HOSTS))
        # These have hosts of their own, which the first origin's Retry-After doesn't pause.
        hostile = stack.enter_context(slow_origin(first=HOSTS + 1))
        quiet = stack.enter_context(slow_origin(first=HOSTS + 2))
        fickle = stack.enter_context(nginx(work, requests=10))
        (fickle.root / "page").write_bytes(bodies.small(0))
        names = stack.enter_context(worker("soak.neighbours:name_server"))
        config = _config(work, names.ready(), fickle.ca_file)
        names.go()
        server = stack.enter_context(mhs_server(work, config, **IN_THIS_SESSION))
        bases = {*origin.bases, *hostile.bases, *quiet.bases, fickle.https}
        soak = _Soak(server, origin, bases, count)

        def start(function, on_report, **job):
            process = stack.enter_context(worker(f"soak.{function}", **job))
            soak.on_report[process] = on_report
            return process

        job = {"admin_port": server.admin_port, "instances": INSTANCES, "origin": quiet.bases[0]}
        start("bystander:bystand", soak.waits.add, **job)
        for kind in NEIGHBOURS:
            job = {"kind": kind, "origin": hostile.bases[0], "nginx": fickle.https}
            job["log"] = str(server.log)
            start("neighbours:misbehave", partial(soak.visits.add, kind), **LOW_PRIORITY, **job)
        ports = {"line": server.port, "http": server.http_port, "proxy": server.proxy_port}
        length = soak.session_length
        for index, kind in enumerate(CLIENTS):
            job = {"kind": kind, "ports": ports, "token": _token(index), "bases": origin.bases}
            job |= {"first": index * length, "stride": len(CLIENTS) * length, "length": length}
            on_report = partial(soak.add_session, kind)
            soak.clients.add(start("clients:pull", on_report, **LOW_PRIORITY, **job))
        for process in soak.on_report:
            process.ready()
        stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, soak.interrupt))
        try:
            soak.play()
        except BenchmarkError:
            yield from soak.tables(work / "cache")
            raise
        yield from soak.tables(work / "cache")


class _Soak:
    def __init__(self, server, origin, bases, count):
        self._server, self._origin, self._bases, self._count = server, origin, bases, count
        self._scheduler = psutil.Process(server.pid)
        self._disturber = Disturber(server)
        self.session_length = min(LONGEST_SESSION, count // (len(CLIENTS) * 10))
        self.on_report = {}  # by worker
        self.clients = set()  # those workers that make the soak's own requests
        self.waits, self.visits = Waits(self._disturber), Visits()
        self._results = defaultdict(Counter)  # by kind of client
        self._rests = []
        self._begun = self._done = 0  # requests
        self._is_interrupted = False
        self._started = self._noted = self._ended = 0

    def interrupt(self, *_):
        self._is_interrupted = True

    def play(self):
        self._started = self._noted = time.monotonic()
        rests = 10 if self._count >= REQUESTS / 10 else 2
        for number in range(1, rests + 1):
            self._load_until(self._count * number // rests)
            if self._is_interrupted:
                return
            self._rest()

    def _load_until(self, goal):
        """Returns when that many requests are done, and every worker has finished its round."""
        busy = {}  # workers, and since when
        while True:
            for process in self.on_report.keys() - busy.keys():
                is_client = process in self.clients
                has_more = self._begun < goal and not self._is_interrupted
                if has_more or (not is_client and self.clients & busy.keys()):
                    self._begun += self.session_length * is_client
                    busy[process] = time.monotonic()
                    process.go()
            if not busy:
                return
            for process in select.select(busy, [], [], 1)[0]:
                del busy[process]
                self.on_report[process](process.result())
            now = self._ended = time.monotonic()
            if busy and now - min(busy.values()) > STUCK_SECONDS:
                raise BenchmarkError(f"a client's round has not ended in {STUCK_SECONDS} s")
            if not self._is_interrupted:
                self._disturber.follow_plan(100 * self._done / self._count)
            if now - self._noted > NOTE_EVERY:
                self._note("under load", memory.memory_of(self._scheduler, self._disturber.spared))

    def add_session(self, kind, report):
        self._done += self.session_length
        results = self._results[kind]
        results.update(report["counts"], requests=self.session_length)
        results["unexplained cut"] += sum(
            not self._disturber.explains_cut(when) for when in report["cuts"]
        )

    def _rest(self):
        def is_whole():
            pids = {child.pid for child in self._scheduler.children()}
            return len(pids) == INSTANCES and not pids & self._disturber.struck

        spared = self._disturber.spared
        wait_for(is_whole, "the scheduler to replace its lost instances")
        time.sleep(2.5 * HEARTBEAT)  # at which an instance tidies up
        sizes = memory.memory_of(self._scheduler, spared)
        unpooled = memory.unpooled(spared, self._bases) if sizes[-1] else 0
        self._rests.append(memory.Rest(self._done, sizes, self._scheduler.num_fds(), unpooled))
        self._note("AT REST", sizes)

    def _note(self, state, sizes):
        self._noted = time.monotonic()
        seconds, results = self._noted - self._started, sum(self._results.values(), Counter())
        note(
            f"soak: {self._done:,} in {seconds:.0f} s ({self._done / seconds:,.0f}/s), "
            f"{sum(results[verdict] for verdict in FAULTY_VERDICTS)} faulty, "
            f"p99 {milliseconds(self.waits.tail())}; {state}: {memory.in_words(sizes)}"
        )

    def tables(self, cache_folder):
        seen, results = self._origin.counts(), sum(self._results.values(), Counter())
        yield self._faults_table(seen)
        yield _results_table(self._results, results, seen)
        yield _cache_table(results, cache_folder)
        yield self.visits.table(self._disturber.struck)
        yield self.waits.table()
        yield memory.table(self._rests)

    def _faults_table(self, seen):
        seconds, disturber = self._ended - self._started, self._disturber
        caption = (
            f"{len(CLIENTS)} client processes under {NAMES} names, {INSTANCES} instances, "
            f"{HOSTS} busy hosts, and {seen['robots']:,} robots.txt files. It took "
            f"{seconds:.0f} s with its rests: {self._done / seconds:,.0f} requests a second."
        )
        table = Table(f"Soak: {self._done:,} requests", "Fault", "Times", caption=caption)
        for fault in FAULTS:
            table.row(f"origin: {fault.replace('_', ' ')}", f"{seen[fault]:,}")
        for step, text in STEPS.items():
            table.row(text, disturber.steps[step])
        table.target("it runs to its end", f"{self._done:,}", self._done >= self._count)
        _, frozen = psutil.wait_procs(disturber.frozen, timeout=10)
        table.target("every frozen instance is removed", f"{len(frozen)} left", not frozen)
        pids = re.findall(r"lost instance \d+ \(pid (\d+)\)", self._server.log.read_text())
        lost = set(map(int, pids)) - disturber.struck
        table.target("no instance is lost but those that the soak strikes", len(lost), not lost)
        table.target("no stalled connection is left open", seen["open"], not seen["open"])
        return table


def _results_table(by_kind, results, seen):
    table = Table("Soak: results", "Result", *KINDS, "All")
    texts = {
        "requests": "all",
        "right": "right, byte for byte",
        "broken": "failed as it must: the page is always cut short",
        "forbidden": "failed as it must: robots.txt forbids it",
    }
    for verdict in sorted(results):
        if verdict.startswith("post: "):
            texts[verdict] = f"a POST that failed with `{verdict.removeprefix('post: ')}`"
        elif verdict in FAULTY_VERDICTS and results[verdict]:
            texts[verdict] = f"**{verdict}**"
    for verdict, text in texts.items():
        counts = *(by_kind[kind][verdict] for kind in KINDS), results[verdict]
        table.row(text, *(f"{count:,}" for count in counts))
    for what, number in (
        *((what, results[verdict]) for verdict, what in FAULTY_VERDICTS.items()),
        (f"none of {seen['post']:,} POSTs reaches the origin twice", seen["repeated_post"]),
        ("no forbidden page is asked of the origin", seen["private"]),
    ):
        table.target(what, f"{number:,}", number == 0)
    return table


def _cache_table(results, folder):
    caption = "Of the requests in stream mode and over HTTP, whose results tell."
    table = Table("Soak: the cache", "Answer", "Requests", caption=caption)
    for source in "hit", "revalidated", "shared":
        table.row(source, f"{results[f'cache: {source}']:,}")
    size = 0
    with suppress(FileNotFoundError):  # the server is still tidying
        for path in folder.rglob("*"):
            with suppress(FileNotFoundError):
                size += path.stat().st_blocks * 512
    what = f"the folder stays within cache_size, {megabytes(CACHE_SIZE)}"
    table.target(what, megabytes(size), size <= CACHE_SIZE)
    return table
