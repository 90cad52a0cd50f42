"""Starting each contender, and reading the log in which it reports each URL as it ends.

Start-up is outside the clock, as in `benchmarks.rounds`, for all but `mhs fetch`, which is timed as
a whole command.
"""

import json
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import pages, tools
from benchmarks.checkout import THIS
from benchmarks.processes import has_exited, spawn, wait_for, worker
from benchmarks.server import mhs_server
from benchmarks.wide import model
from benchmarks.wide.clients import RECEIVED, WRONG


class Job(NamedTuple):
    web: model.Web
    origin_port: int
    ca_file: str | None
    work: Path
    log: Path  # an empty file, in an otherwise empty folder


class Entrant(NamedTuple):
    """A contender that is ready to go."""

    pids: list
    go: Callable
    finished: Callable
    parse: Callable  # from a line of its log to (URL, outcome)
    wrong_files: Callable = list  # the URLs whose stored bodies are wrong, for after the clock


def _parse_line(line):
    return line.split(" ", 1)


@contextmanager
def _python(client, job):
    with ExitStack() as stack:
        pids, where = [], {"ca_file": job.ca_file}
        if client == "connect":
            config = {"engine": {"ca_file": job.ca_file}} if job.ca_file else {}
            server = stack.enter_context(mhs_server(job.work, config))
            pids, where = [server.pid], {"port": server.port}
        arguments = {"web": job.web, "origin_port": job.origin_port, "log_path": str(job.log)}
        process = stack.enter_context(
            worker("wide.clients:compete", client=client, **arguments, **where)
        )
        process.ready()
        yield Entrant([*pids, process.pid], process.go, process.finished, _parse_line)


@contextmanager
def _curl(job):
    """curl drops the bodies, and reports each status and size."""
    command = [tools.find("curl"), "--disable", "--silent", "--parallel", "--parallel-immediate"]
    command += ["--parallel-max", job.web.at_once, "--config", "-", "--write-out"]
    command.append(r"%{stderr}%{url} %{exitcode} %{http_code} %{size_download} %{errormsg}\n")
    command += ["--cacert", job.ca_file] if job.ca_file else []
    listing = "".join(f'url = "{url}"\nout-null\n' for url in job.web.urls(job.origin_port))

    def go():
        curl.stdin.write(listing.encode())
        curl.stdin.close()

    def parse(line):
        url, exit_code, status, size, message = line.split(" ", 4)
        if exit_code != "0":
            return url, message
        return url, RECEIVED if (int(status), int(size)) == (200, model.PAGE_SIZE) else WRONG

    with job.log.open("a") as log, spawn(command, stdin=subprocess.PIPE, stderr=log) as curl:
        process = psutil.Process(curl.pid)
        wait_for(lambda: process.status() == psutil.STATUS_SLEEPING, "curl to read its stdin")
        yield Entrant([curl.pid], go, partial(has_exited, curl), parse)


@contextmanager
def _mhs_fetch(job, processes=None):
    """Its log is its manifest."""
    listing, folder = job.work / "list.txt", job.log.parent
    listing.write_text("".join(f"{url}\n" for url in job.web.urls(job.origin_port)))
    command = [*THIS.command("mhs"), "fetch", "-q", "-i", listing, "-o", folder]
    command += ["-j", job.web.at_once, *(["--cacert", job.ca_file] if job.ca_file else [])]
    command += ["--processes", processes] if processes else []
    paths = {}

    def wrong_files():
        bodies = pages.bodies(model.PAGE_SIZE)
        for url, name in paths.items():
            path, body = folder / name, bodies[model.host_number(url) % pages.FILES]
            if not path.is_file() or path.read_bytes() != body:
                yield url

    parse = partial(parse_manifest_line, paths)
    with held_command(command, parse, wrong_files, stdout=subprocess.DEVNULL) as entrant:
        yield entrant


def parse_manifest_line(paths, line):
    """The URL and its outcome. Notes in `paths` where in the folder its body is."""
    record = json.loads(line)
    if record["state"] != "received":
        return record["url"], f"{record['error']}: {record['message']}"
    paths[record["url"]] = record["path"]
    return record["url"], RECEIVED


@contextmanager
def held_command(command, parse, wrong_files, **popen):
    """A shell holds the command back until the clock runs, and closing its stdin lets it go."""
    held = ["sh", "-c", 'read -r _; exec "$@"', "sh", *command]
    with spawn(held, stdin=subprocess.PIPE, **popen) as child:
        finished = partial(has_exited, child)
        yield Entrant([child.pid], child.stdin.close, finished, parse, wrong_files)


class Contender(NamedTuple):
    label: str
    is_mhs: bool
    enter: Callable


CONTENDERS = {
    "embedded": Contender("mhs.embedded", True, partial(_python, "embedded")),
    "mhs": Contender("mhs.connect", True, partial(_python, "connect")),
    "fetch": Contender("mhs fetch", True, _mhs_fetch),
    "fetch1": Contender("mhs fetch, one process", True, partial(_mhs_fetch, processes=1)),
    "fetch2": Contender("mhs fetch, two processes", True, partial(_mhs_fetch, processes=2)),
    "pyreqwest": Contender("pyreqwest", False, partial(_python, "pyreqwest")),
    "aiohttp": Contender("aiohttp with aiodns", False, partial(_python, "aiohttp")),
    "curl": Contender("curl -Z, bodies dropped", False, _curl),
}
