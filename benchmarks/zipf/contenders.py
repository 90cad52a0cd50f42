"""Starting each contender. The commands are timed with their start-up, and the others without."""

import re
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import tools
from benchmarks.checkout import THIS
from benchmarks.processes import worker
from benchmarks.wide.clients import RECEIVED
from benchmarks.wide.contenders import Contender, Entrant, held_command, parse_manifest_line
from benchmarks.zipf import model
from benchmarks.zipf.model import AT_ONCE, PER_HOST

_WGET2_RESPONSE = re.compile(r"HTTP response (\d+) .*\[(https://.+)\]")


class ListJob(NamedTuple):
    web: model.SkewedWeb
    ca_file: str
    listing: Path  # the URLs, one on each line
    log: Path  # an empty file, in an otherwise empty folder


@contextmanager
def _python(client, job):
    arguments = {"web": job.web, "log_path": str(job.log), "ca_file": job.ca_file}
    with worker("zipf.clients:compete", client=client, **arguments) as process:
        process.ready()
        yield Entrant([process.pid], process.go, process.finished, lambda line: line.split(" ", 1))


def _command(command, parse, folder, paths, **popen):
    """`parse` notes in `paths` where in the folder each URL's body is."""
    return held_command(command, parse, partial(_wrong_files, folder, paths), **popen)


def _wrong_files(folder, paths):
    for url, name in paths.items():
        if not (path := folder / name).is_file() or path.read_bytes() != model.body_of(url):
            yield url


def _mhs_fetch(job, flags=()):
    """Its log is its manifest."""
    folder, paths = job.log.parent, {}
    command = [*THIS.command("mhs"), "fetch", "-q", "-i", job.listing, "-o", folder]
    command += ["-j", AT_ONCE, "--per-host", PER_HOST, "--cacert", job.ca_file, *flags]
    parse = partial(parse_manifest_line, paths)
    return _command(command, parse, folder, paths, stdout=subprocess.DEVNULL)


@contextmanager
def _storing(job):
    """The best of the peers, with the work that the commands have."""
    paths = {}

    def parse(line):
        url, outcome = line.split(" ", 1)
        if outcome == RECEIVED:
            paths[url] = model.file_of(url)
        return url, outcome

    with _python("storing", job) as entrant:
        wrong_files = partial(_wrong_files, job.log.parent, paths)
        yield entrant._replace(parse=parse, wrong_files=wrong_files)


@contextmanager
def _wget2(job):
    """It has no limit for a host, so it alone may send one more than 8 requests at once."""
    folder, paths = job.log.parent, {}
    command = ["stdbuf", "-oL", tools.find("wget2"), "--no-config", "-i", job.listing]
    command += ["-x", "-P", folder, f"--max-threads={AT_ONCE}", "--http2-request-window=1"]
    command += [f"--ca-certificate={job.ca_file}", "--compression=gzip", "--tries=1"]
    command += ["--no-ocsp", "--no-hsts", "--no-hpkp", "--no-tcp-fastopen", "--no-robots"]

    def parse(line):
        if not (response := _WGET2_RESPONSE.search(line)):
            return None
        status, url = response.groups()
        paths[url] = model.file_of(url)
        return url, RECEIVED if status == "200" else f"status {status}"

    with (
        job.log.open("a") as log,
        _command(command, parse, folder, paths, stdout=log, stderr=subprocess.DEVNULL) as entrant,
    ):
        yield entrant


CONTENDERS = {
    "fetch": Contender("mhs fetch", True, _mhs_fetch),
    "fetch1": Contender(
        "mhs fetch, one process", True, partial(_mhs_fetch, flags=["--processes", 1])
    ),
    "fixed": Contender("mhs fetch --no-adapt", True, partial(_mhs_fetch, flags=["--no-adapt"])),
    "embedded": Contender("fetch_all, embedded", True, partial(_python, "embedded")),
    "pyreqwest": Contender("pyreqwest", False, partial(_python, "pyreqwest")),
    "planned": Contender("pyreqwest, longest host first", False, partial(_python, "planned")),
    "storing": Contender("pyreqwest, longest host first, to files", False, _storing),
    "aiohttp": Contender("aiohttp with aiodns", False, partial(_python, "aiohttp")),
    "wget2": Contender("wget2, no limit for a host", False, _wget2),
    "scrapy": Contender("Scrapy", False, partial(_python, "scrapy")),
}
