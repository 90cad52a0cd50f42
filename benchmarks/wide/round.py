"""One round of one contender. It has a private network and servers of its own, so that it inherits
no sockets in TIME_WAIT and no late answers from the round before.
"""

import math
import signal
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks import pages, tools
from benchmarks.nginx import nginx
from benchmarks.processes import Meter, spawn, worker
from benchmarks.report import BenchmarkError, note
from benchmarks.wide import model
from benchmarks.wide.clients import RECEIVED, WRONG
from benchmarks.wide.contenders import CONTENDERS, Job

POLL = 0.01


class Score(NamedTuple):
    rate: float  # live pages a second
    cpu: float  # seconds for each page received
    memory: int
    lost: int  # live pages that failed, were wrong, or had no result when the contender ended
    unfinished: int  # live pages that had no result when the contender was stopped
    queries: int
    most_outstanding: int  # queries whose answers the name server was delaying at one time
    dropped: int  # queries and answers that found a receive buffer full
    servers_cpu: float  # seconds of the origin and the name server, for each page received


def play(name, web, patience, network, work, profile=None):
    """The Score of contender `name`, which is stopped after `patience` seconds."""
    # The folder stays to the end: ext4 is slow to reuse inodes that were just freed.
    arguments = {"name": name, "web": web, "patience": patience, "work": tempfile.mkdtemp(dir=work)}
    with worker("wide.round:inside", prefix=network, profile=profile, **arguments) as process:
        return Score(*process.result())


def inside(name, web, patience, work, profile):
    try:
        score = _play(name, model.Web(*web), patience, Path(work), profile)
    except BenchmarkError as error:
        raise SystemExit(f"{name}: {error}") from None
    yield score


class _Tally:
    def __init__(self, web):
        self.waiting = web.live_hosts()
        self.live = len(self.waiting)
        self.received = 0
        self.losses = Counter()  # by cause
        self._seen = set()

    def add(self, url, outcome):
        number = model.host_number(url)
        if number in self._seen:
            self.losses["a second result"] += 1
        elif number in self.waiting and outcome == RECEIVED:
            self.received += 1
        elif number in self.waiting:
            self.losses[outcome.replace(f"h{number}.", "*.")] += 1
        elif outcome in (RECEIVED, WRONG):
            self.losses["a page from a name without an address"] += 1
        self._seen.add(number)
        self.waiting.discard(number)


def _play(name, web, patience, work, profile):
    log = work / "out/manifest.jsonl"
    log.parent.mkdir()
    log.touch()
    tally = _Tally(web)
    with ExitStack() as stack:
        name_server = stack.enter_context(worker("wide.name_server:serve", web=web))
        origin_pid, port, ca_file = stack.enter_context(_origin(web, work))
        name_server.ready()
        name_server.go()
        entrant = stack.enter_context(CONTENDERS[name].enter(Job(web, port, ca_file, work, log)))
        if profile:
            stack.enter_context(profiler(entrant.pids[0], profile))
        with Meter(name_server.pid, origin_pid) as servers, Meter(*entrant.pids) as meter:
            rate = _follow(entrant, log, tally, patience)
        if entrant.finished() and tally.waiting:
            tally.losses["no result"] += len(tally.waiting)
            tally.waiting.clear()
        name_server.go()
        counts = name_server.result() | {"dropped": _dropped_datagrams()}
    tally.losses.update("a wrong file" for _ in entrant.wrong_files())
    for cause, count in tally.losses.most_common(3):
        note(f"{name} lost {count:,}: {cause}")
    if not tally.received:
        raise BenchmarkError("no page was received")
    return Score(
        rate=rate,
        cpu=meter.usage.cpu / tally.received,
        memory=meter.usage.memory,
        lost=tally.losses.total(),
        unfinished=len(tally.waiting),
        servers_cpu=servers.usage.cpu / tally.received,
        **counts,
    )


def _follow(entrant, log, tally, patience):
    """Let the contender go, tally its log until every live page has a result, and give its rate.

    Names that never answer are not waited for. If too few pages come in for the clock to stop, the
    rate is that of those which did.
    """
    enough = math.ceil(tally.live * model.COUNTED_SHARE)
    rate, rest, finished, seconds = None, "", False, 0
    with log.open() as file:
        started = time.perf_counter()
        entrant.go()
        while tally.waiting and not finished and seconds < patience:
            time.sleep(POLL)
            finished = entrant.finished()
            *lines, rest = (rest + file.read()).split("\n")
            seconds = time.perf_counter() - started
            for line in lines:
                tally.add(*entrant.parse(line))
            if rate is None and tally.received >= enough:
                rate = enough / seconds
    return rate or tally.received / seconds


@contextmanager
def _origin(web, work):
    """Its process id, its port, and the certificate to trust."""
    if web.tls:
        # It has room for every connection, so that it never closes one to make room.
        with nginx(work, "0.0.0.0", f"*.{model.DOMAIN}", connections=10_000) as origin:
            pages.publish(origin.root, model.PAGE_SIZE)
            yield origin.pid, int(origin.https.rpartition(":")[2]), origin.ca_file
    else:
        with worker("wide.origin:serve") as origin:
            port = origin.ready()
            origin.go()
            yield origin.pid, port, None


@contextmanager
def profiler(pid, path):
    """py-spy on a process and its children. It writes one line for each stack, with its count."""
    command = [tools.find("py-spy"), "record", "--nonblocking", "--subprocesses", "--rate", 250]
    command += ["--format", "raw", "--output", path, "--pid", pid]
    with spawn(command, stdout=subprocess.DEVNULL) as spy:
        yield
        spy.send_signal(signal.SIGINT)
        spy.wait(30)


def _dropped_datagrams():
    lines = Path("/proc/net/snmp").read_text().splitlines()
    names, values = (line.split() for line in lines if line.startswith("Udp:"))
    return int(values[names.index("RcvbufErrors")])
