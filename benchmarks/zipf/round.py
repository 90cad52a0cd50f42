"""One round of one contender, in a private network with a link and servers of its own."""

import os
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from benchmarks.processes import Meter, worker
from benchmarks.report import note
from benchmarks.wide.clients import RECEIVED
from benchmarks.wide.model import LIVE, host_number
from benchmarks.wide.round import profiler
from benchmarks.zipf import model, servers
from benchmarks.zipf.contenders import CONTENDERS, ListJob

POLL = 0.02


class ListScore(NamedTuple):
    seconds: float  # until every live page had a result, or the contender was stopped
    received: int
    lost: int  # live pages that failed, were wrong, or had no result when the contender ended
    unfinished: int  # live pages that had no result when the contender was stopped
    cpu: float
    memory: int
    handshakes: int
    resumed: int  # of the handshakes
    bytes: int  # of IP packets, both ways
    servers_cpu: float  # of the link, the origin and the name server


def play(name, web, patience, network, work, profile=None):
    """The score of contender `name`, which is stopped after `patience` seconds."""
    arguments = {"name": name, "web": web, "patience": patience, "work": tempfile.mkdtemp(dir=work)}
    os.sync()  # or else a contender would pay for the files of the one before
    with worker("zipf.round:inside", prefix=network, profile=profile, **arguments) as process:
        return ListScore(*process.result())


def inside(name, web, patience, work, profile):
    web, work = model.SkewedWeb(*web), Path(work)
    job = ListJob(web, str(work / "nginx/ca.pem"), work / "list.txt", work / "out/manifest.jsonl")
    urls = web.urls()
    job.listing.write_text("".join(f"{url}\n" for url in urls))
    job.log.parent.mkdir()
    job.log.touch()
    waiting = {url for url in urls if web.fate(host_number(url)) == LIVE}
    with ExitStack() as stack:
        link = stack.enter_context(worker("zipf.link:serve"))
        names = stack.enter_context(worker("zipf.servers:serve_names", web=web))
        origin = stack.enter_context(servers.origin(work / "nginx"))
        for server in link, names:
            server.ready()
            server.go()
        entrant = stack.enter_context(CONTENDERS[name].enter(job))
        if profile:
            stack.enter_context(profiler(entrant.pids[0], profile))
        with Meter(link.pid, names.pid, origin.pid) as others, Meter(*entrant.pids) as meter:
            outcomes = _follow(entrant, job.log, waiting, patience)
        link.go()
        counts = link.result()
    received = outcomes.pop(RECEIVED, 0)
    outcomes.update("a wrong file" for _ in entrant.wrong_files())
    for cause, count in outcomes.most_common(3):
        note(f"{name} lost {count:,}: {cause}")
    yield ListScore(
        received=received,
        lost=outcomes.total(),
        unfinished=len(waiting),
        resumed=servers.resumed_sessions(work / "nginx"),
        servers_cpu=others.usage.cpu,
        **meter.usage._asdict(),
        **counts,
    )


def _follow(entrant, log, waiting, patience):
    """Let the contender go, and count the outcomes of the URLs in `waiting`, which it empties."""
    outcomes, done, rest = Counter(), set(), ""
    deadline = time.monotonic() + patience
    with log.open() as file:
        entrant.go()
        while waiting and time.monotonic() < deadline:
            time.sleep(POLL)
            finished = entrant.finished()
            *lines, rest = (rest + file.read()).split("\n")
            for url, outcome in filter(None, map(entrant.parse, lines)):
                if url in waiting:
                    waiting.remove(url)
                    done.add(url)
                    outcomes[outcome] += 1
                elif url in done or outcome == RECEIVED:
                    outcomes["a second result, or a page from a dead name"] += 1
            if finished:
                outcomes.update("no result" for _ in waiting)
                waiting.clear()
    return outcomes
