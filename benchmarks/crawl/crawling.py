"""`mhs crawl` beside wget2. Each contender gives its Usage, and its files by their site path."""

import filecmp
import gzip
import os
import subprocess
from itertools import count
from pathlib import Path
from statistics import median

import psutil

from benchmarks import tools
from benchmarks.crawl.common import MHS, figures, lines_of, site_path, timed
from benchmarks.nginx import nginx
from benchmarks.processes import Usage, worker
from benchmarks.report import BenchmarkError, Table, note
from benchmarks.wide.namespace import private_network

AT_ONCE = 16
_SHAPING = "qdisc add dev lo root tbf rate 100mbit burst 64kb latency 200ms"
_serial = count()


def mhs_crawl(start, folder):
    usage = timed([MHS, "crawl", start, "-o", folder, "--per-host", AT_ONCE, "-q"], (0, 1))
    stored = (line for line in lines_of(folder) if line["path"])
    return usage, {site_path(line["url"]): folder / line["path"] for line in stored}


def wget2_crawl(start, folder, *options):
    command = [tools.find("wget2"), "--no-config", "--quiet", "--recursive", "--level=0"]
    command += ["--no-parent", "--no-host-directories", *options, "-P", folder, start]
    usage = timed(command, (0, 8))
    files = (path for path in (folder / "docs").rglob("*") if path.is_file())
    return usage, {site_path(str(path)): path for path in files}


CRAWLERS = {
    "mhs crawl": mhs_crawl,
    "wget2": wget2_crawl,
    f"wget2, {AT_ONCE} threads": lambda *job: wget2_crawl(*job, f"--max-threads={AT_ONCE}"),
}


def compress_beside(site):
    """For nginx's gzip_static."""
    for file in [
        x for x in site.rglob("*") if x.suffix in (".html", ".css", ".js", ".txt", ".svg")
    ]:
        Path(f"{file}.gz").write_bytes(gzip.compress(file.read_bytes(), 6))


def bytes_on_loopback():
    return psutil.net_io_counters(pernic=True)["lo"].bytes_recv


def crawl_rounds(work, site, rounds, is_shaped):
    """Runs in a private network, whose loopback can be slowed down and carries nothing else."""
    work, site = Path(work), Path(site)
    if is_shaped:
        subprocess.run([tools.find("ip"), "link", "set", "lo", "mtu", "1500"], check=True)
        subprocess.run([tools.find("tc"), *_SHAPING.split()], check=True)
    figures, pages = {name: [] for name in CRAWLERS}, {}
    with nginx(work) as origin:
        (origin.root / "docs").symlink_to(site)
        yield
        for number in range(rounds):
            note(f"crawl: the Python docs, round {number + 1} of {rounds}")
            for name, crawl in CRAWLERS.items():
                os.sync()
                before = bytes_on_loopback()
                usage, files = crawl(f"{origin.http}/docs/index.html", work / f"out{next(_serial)}")
                figures[name].append((*usage, bytes_on_loopback() - before, len(files)))
                for path, copy in files.items():
                    if not filecmp.cmp(copy, site / path, shallow=False):
                        raise BenchmarkError(f"{name} left wrong bytes for {path}")
                found = {path for path in files if path.endswith(".html")}
                pages[name] = sorted(found.intersection(pages.get(name, found)))
    yield figures, pages


def crawling(work, site, rounds, is_shaped):
    work.mkdir()
    job = {"work": str(work), "site": str(site), "rounds": rounds, "is_shaped": is_shaped}
    with worker("crawl.crawling:crawl_rounds", private_network(work), **job) as inside:
        inside.ready()
        inside.go()
        rows, pages = inside.result()
    caption = f"Medians of {rounds} rounds, from nginx with gzip_static. {tools.version('wget2')}."
    columns = "Program", "Pages", "Files", "On the wire", "Time", "CPU", "Peak memory"
    link = "over 100 Mbit/s" if is_shaped else "on loopback"
    table = Table(f"Crawling the Python docs {link}", *columns, caption=caption)
    seconds, sent = {}, {}
    for name, each in rows.items():
        *usage, sent[name], files = map(median, zip(*each, strict=True))
        seconds[name] = usage[0]
        table.row(
            name, len(pages[name]), files, f"{sent[name] / 1e6:.1f} MB", *figures(Usage(*usage))
        )
    missed = len(set().union(*pages.values()).difference(pages["mhs crawl"]))
    table.target("every page that wget2 finds", f"{missed} missed", not missed)
    ratio = seconds.pop("mhs crawl") / min(seconds.values())
    most, aim = (1.5, 1) if is_shaped else (3, 2)
    table.target(f"within {most}× the faster wget2's time", f"{ratio:.2f}×", ratio <= most)
    table.aim(f"within {aim}× its time", f"{ratio:.2f}×", ratio <= aim)
    if is_shaped:
        ratio = sent.pop("mhs crawl") / min(sent.values())
        table.target("within 1.05× its bytes", f"{ratio:.2f}×", ratio <= 1.05)
    return table
