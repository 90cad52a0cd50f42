"""`mhs fetch` beside aria2c, wget2 and curl, and what a long list and a cluster cost.

Each contender is timed as a whole command, start-up included, and writes into a new folder. Every
file that it leaves is then compared with the origin's.
"""

import compileall
import filecmp
import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from statistics import median

from benchmarks import tools
from benchmarks.nginx import nginx
from benchmarks.processes import Meter, Usage, free_ports, measure, spawn, wait_for
from benchmarks.report import BenchmarkError, Table, megabytes, note

SMALL, SMALL_SIZE = 10_000, 1024
LARGE, LARGE_SIZE = 4, 256 << 20
LONG_LIST = 1_000_000
CLUSTER_LIST = 100_000
_serial = count()


def mhs(files, listing, folder, at_once):
    listing.write_text("".join(f"{url} {sha256}\n" for url, sha256 in files.items()))
    command = [Path(sys.executable).with_name("mhs"), "fetch", "-i", listing, "-o", folder]
    return [*command, "--parallel", at_once, "--per-host", at_once]


def aria2c(files, listing, folder, at_once):
    sums = {url: f"  checksum=sha-256={sha256}\n" * bool(sha256) for url, sha256 in files.items()}
    listing.write_text("".join(f"{url}\n{checksum}" for url, checksum in sums.items()))
    command = [tools.find("aria2c"), "--no-conf", "--quiet", "-i", listing, "-d", folder]
    return [*command, "-j", at_once]


def tuned_aria2c(*job):
    """The settings under which it was found fastest. Without control files it can't resume."""
    options = "--deferred-input --split=1 --file-allocation=none --disk-cache=0"
    return [*aria2c(*job), *options.split(), "--auto-save-interval=0"]


def wget2(files, listing, folder, at_once):
    listing.write_text("".join(f"{url}\n" for url in files))
    command = [tools.find("wget2"), "--no-config", "--quiet", "-i", listing, "-P", folder]
    return [*command, f"--max-threads={at_once}"]


def curl(files, listing, folder, at_once):
    listing.write_text("".join(f'url = "{url}"\n' for url in files))
    command = [tools.find("curl"), "--disable", "--silent", "--fail", "-Z", "--parallel-immediate"]
    command += ["--parallel-max", at_once, "--output-dir", folder, "--remote-name-all"]
    return [*command, "--config", listing]


CONTENDERS = {
    "mhs fetch": mhs,
    "aria2c": aria2c,
    "aria2c, tuned": tuned_aria2c,
    "wget2": wget2,
    "curl -Z": curl,
}


def publish(origin, name, number, size):
    """Files for nginx to serve. Gives their folder, and each one's SHA-256 by URL."""
    folder = origin.root / name
    folder.mkdir()
    sums = {}
    for index in range(number):
        block = random.Random(index).randbytes(min(size, 1 << 20))
        data = block * (size // len(block))
        (folder / f"{index}.bin").write_bytes(data)
        sums[f"{origin.http}/{name}/{index}.bin"] = hashlib.sha256(data).hexdigest()
    return folder, sums


def check(name, folder, originals):
    copies = list(folder.rglob("*.bin"))
    if sorted(copy.name for copy in copies) != sorted(os.listdir(originals)):
        raise BenchmarkError(f"{name} left {len(copies)} files, which are not those listed")
    for copy in copies:
        if not filecmp.cmp(copy, originals / copy.name, shallow=False):
            raise BenchmarkError(f"{name} left wrong bytes in {copy.name}")


def compare(work, originals, files, at_once, rounds, keep):
    """The median Usage of each contender over interleaved rounds.

    Many small files are kept to the end: ext4 is slow to reuse inodes that were just freed, which
    would tax whoever runs next.
    """
    usages = {name: [] for name in CONTENDERS}
    for number in range(rounds):
        note(f"fetch: {len(files):,} files, {at_once} at once, round {number + 1} of {rounds}")
        for name, command_for in CONTENDERS.items():
            folder = work / f"out{next(_serial)}"
            folder.mkdir()
            command = command_for(files, work / "list.txt", folder, at_once)
            os.sync()
            usages[name].append(measure(command))
            check(name, folder, originals)
            if not keep:
                shutil.rmtree(folder)
    return {name: Usage(*map(median, zip(*each, strict=True))) for name, each in usages.items()}


def table_of(title, caption, usages, rate):
    table = Table(title, "Program", "Time", "Rate", "CPU", "Peak memory", caption=caption)
    for name, usage in usages.items():
        figures = f"{usage.seconds:.2f} s", rate(usage.seconds), f"{usage.cpu:.2f} s"
        table.row(name, *figures, megabytes(usage.memory))
    return table


def speed(usages, *peers):
    return min(usages[peer].seconds for peer in peers) / usages["mhs fetch"].seconds


def small_files(work, originals, sums, at_once, rounds):
    usages = compare(work, originals, dict.fromkeys(sums, ""), at_once, rounds, keep=True)
    versions = ", ".join(map(tools.version, ("aria2c", "wget2", "curl")))
    table = table_of(
        f"{len(sums):,} files of 1 KB, {at_once} at once",
        f"Medians of {rounds} rounds. Only mhs makes checksums and a manifest. {versions}.",
        usages,
        lambda seconds: f"{len(sums) / seconds:,.0f} files/s",
    )
    ratio = speed(usages, "aria2c", "aria2c, tuned")
    table.target("2× the faster aria2c", f"{ratio:.2f}×", ratio >= 2)
    ratio = speed(usages, "wget2")
    table.target("level with wget2", f"{ratio:.2f}×", ratio >= 1)
    table.aim("1.3× wget2", f"{ratio:.2f}×", ratio >= 1.3)
    return table


def large_files(work, origin, scale, rounds):
    size = max(1, round(LARGE_SIZE * scale) >> 20) << 20
    originals, sums = publish(origin, "large", LARGE, size)
    usages = compare(work, originals, sums, LARGE, rounds, keep=False)
    shutil.rmtree(originals)
    table = table_of(
        f"{LARGE} files of {size >> 20} MiB, all at once",
        f"Medians of {rounds} rounds. mhs and aria2c verify a SHA-256; wget2 and curl make none.",
        usages,
        lambda seconds: f"{LARGE * size / seconds / 1e6:,.0f} MB/s",
    )
    ratio = speed(usages, "aria2c", "aria2c, tuned")
    table.target(
        "within 20% of the faster aria2c's time", f"{ratio:.2f}× its speed", 1 / ratio <= 1.2
    )
    ratio = 1 / speed(usages, "wget2")
    table.target("1.4× wget2's time", f"{ratio:.2f}×", ratio <= 1.4)
    return table


def long_list(origin, originals, sums, length):
    """That many distinct URLs, through links to the folder of small files."""
    files = {}
    for copy in range(max(1, round(length / len(sums)))):
        if not (origin.root / str(copy)).exists():
            (origin.root / str(copy)).symlink_to(originals)
        files |= {url.replace("/small/", f"/{copy}/"): sha256 for url, sha256 in sums.items()}
    return files


def check_manifest(folder, files):
    """Every URL must have one line, with the origin's checksum and a file of the right size."""
    missing = dict(files)
    with (folder / "manifest.jsonl").open() as manifest:
        for record in map(json.loads, manifest):
            if record["sha256"] != missing.pop(record["url"], "") or (
                os.path.getsize(f"{folder}/{record['path']}") != SMALL_SIZE
            ):
                raise BenchmarkError(f"a wrong line in the manifest: {record}")
    if missing:
        raise BenchmarkError(f"{len(missing)} URLs have no line in the manifest")


def cost_table(title, caption):
    return Table(title, "Process", "Time", "CPU for each URL", "Peak memory", caption=caption)


def add_cost(table, name, usage, urls):
    figures = f"{usage.seconds:.1f} s", f"{usage.cpu / urls * 1e6:.0f} µs", megabytes(usage.memory)
    table.row(name, *figures)


def million(work, files):
    note(f"fetch: a list of {len(files):,} URLs")
    folder = work / "million"
    command = mhs(dict.fromkeys(files, ""), work / "list.txt", folder, 16)
    first, again = measure(command), measure(command)
    check_manifest(folder, files)
    line = (folder / "manifest.jsonl").stat().st_size / len(files)
    table = cost_table(
        f"A list of {len(files):,} URLs",
        f"One host, 16 at once, a file of 1 KB for each. A manifest line takes {line:.0f} bytes.",
    )
    add_cost(table, "mhs fetch", first, len(files))
    add_cost(table, "again, with nothing left to do", again, len(files))
    memory = max(first.memory, again.memory)
    table.target("under 300 MB", megabytes(memory), memory < 300e6)
    seconds = again.seconds * LONG_LIST / len(files)
    table.target("resuming takes under 20 s for a million", f"{seconds:.1f} s", seconds < 20)
    return table


def cluster(work, files):
    note(f"fetch: {len(files):,} URLs through Dask")
    (port,) = free_ports(1)
    address, log, folder = f"tcp://127.0.0.1:{port}", work / "dask.log", work / "cluster"
    with ExitStack() as stack:
        output = stack.enter_context(log.open("w"))

        def start(kind, *options):
            command = [sys.executable, "-m", f"distributed.cli.dask_{kind}", *options]
            command += ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
            return stack.enter_context(spawn(command, stdout=output, stderr=subprocess.STDOUT))

        scheduler = start("scheduler", "--port", port)
        worker = start("worker", address, "--no-nanny", "--local-directory", work)
        wait_for(lambda: "Registered to" in log.read_text(), "the Dask worker")
        command = mhs(dict.fromkeys(files, ""), work / "list.txt", folder, 16)
        with Meter(scheduler.pid) as scheduling, Meter(worker.pid) as working:
            driver = measure([*command, "--dask", address])
    check_manifest(folder, files)
    table = cost_table(
        f"{len(files):,} URLs through Dask",
        f"One worker, on the same machine as all else. {tools.package_version('distributed')}.",
    )
    add_cost(table, "driver", driver, len(files))
    add_cost(table, "scheduler", scheduling.usage, len(files))
    add_cost(table, "worker", working.usage, len(files))
    return table


def run(args, work):
    rounds = args.rounds or 3
    # pip does this for an ordinary install, but not for an editable one.
    compileall.compile_dir(find_spec("mhs").submodule_search_locations[0], quiet=1)
    with nginx(work) as origin:
        originals, sums = publish(origin, "small", max(1, round(SMALL * args.scale)), SMALL_SIZE)
        for at_once in 16, 100:
            yield small_files(work, originals, sums, at_once, rounds)
        yield large_files(work, origin, args.scale, rounds)
        yield cluster(work, long_list(origin, originals, sums, CLUSTER_LIST * args.scale))
        yield million(work, long_list(origin, originals, sums, LONG_LIST * args.scale))
