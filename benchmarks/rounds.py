"""One timed round of one contender against nginx.

Start-up is outside the clock for all: a Python contender has done its imports, a server has logged
that it is ready, and curl is waiting for its URLs on stdin. Every round has fresh processes, so
connecting and TLS handshakes are inside the clock for all.
"""

import re
import subprocess
from collections import Counter
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import psutil

from benchmarks import pages, tools
from benchmarks.contenders import AT_ONCE
from benchmarks.processes import Meter, await_exit, measure, spawn, wait_for, worker
from benchmarks.report import BenchmarkError
from benchmarks.server import mhs_server


class Job(NamedTuple):
    base: str
    size: int
    count: int
    ca_file: str | None


class Score(NamedTuple):
    rate: float  # pages a second
    cpu: float  # seconds for each page
    memory: int


def make_job(origin, size, count, tls=False):
    base = f"{origin.https if tls else origin.http}/{pages.publish(origin.root, size)}"
    count = max(1, round(count / pages.FILES)) * pages.FILES  # curl's globs need whole hundreds
    return Job(base, size, count, origin.ca_file if tls else None)


def _score(usage, count):
    return Score(count / usage.seconds, usage.cpu / count, usage.memory)


@contextmanager
def python_contender(client, config, job, work):
    """A worker that is ready to go, and the processes to meter.

    `config` is None for a client that needs no server, or else what differs from the default.
    """
    with ExitStack() as stack:
        pids, ports = [], {}
        if config is not None:
            if job.ca_file:
                config = config | {"engine": config.get("engine", {}) | {"ca_file": job.ca_file}}
            server = stack.enter_context(mhs_server(work, config))
            pids, ports = [server.pid], {"port": server.port, "http_port": server.http_port}
        arguments = {"client": client, **job._asdict(), **ports}
        contender = stack.enter_context(worker("contenders:compete", **arguments))
        contender.ready()
        yield contender, [contender.pid, *pids]


def python_round(client, config, job, work):
    with python_contender(client, config, job, work) as (contender, pids), Meter(*pids) as meter:
        contender.go()
        contender.result()
    return _score(meter.usage, job.count)


def curl_round(job, work):
    """curl has no caller to hand bodies to. It drops them, and reports each status and size."""
    command = [tools.find("curl"), "--disable", "--no-progress-meter", "--parallel"]
    command += [
        "--parallel-max",
        AT_ONCE,
        "--write-out",
        r"%{exitcode} %{http_code} %{size_download}\n",
    ]
    command += ["--cacert", job.ca_file] if job.ca_file else ["--parallel-immediate"]
    urls = f"{job.base}/[00-{pages.FILES - 1}]?[1-{job.count // pages.FILES}]"
    report = work / "curl.out"
    with (
        report.open("w") as output,
        spawn([*command, "--config", "-"], stdin=subprocess.PIPE, stdout=output) as curl,
    ):
        process = psutil.Process(curl.pid)
        wait_for(lambda: process.status() == psutil.STATUS_SLEEPING, "curl to read its stdin")
        with Meter(curl.pid) as meter:
            curl.stdin.write(f'url = "{urls}"\nout-null\n'.encode())
            curl.stdin.close()
            await_exit(curl)
    outcomes = Counter(report.read_text().splitlines())
    if outcomes != {f"0 200 {job.size}": job.count}:
        raise BenchmarkError(f"curl's results (exit code, status, size): {outcomes.most_common(5)}")
    return _score(meter.usage, job.count)


def wrk_round(job, work):
    """The origin's ceiling: one URL over HTTP/1.1, with the bodies ignored."""
    seconds = 3 if job.ca_file else 1  # its 100 handshakes take much of the first second
    report = work / "wrk.out"
    with report.open("w") as output:
        command = [tools.find("wrk"), "-t1", f"-c{AT_ONCE}", f"-d{seconds}s", f"{job.base}/00?0"]
        usage = measure(command, stdout=output)
    text = report.read_text()
    if "Non-2xx" in text or "Socket errors" in text:
        raise BenchmarkError(f"wrk met errors:\n{text}")
    count = int(re.search(r"(\d+) requests in", text)[1])
    rate = float(re.search(r"Requests/sec:\s*([\d.]+)", text)[1])
    return Score(rate, usage.cpu / count, usage.memory)
