"""Small pages, plain and intercepted; one large body in a tunnel; and thousands of idle tunnels."""

import random
import zlib
from functools import partial
from statistics import median

from benchmarks import pages, tools
from benchmarks.nginx import nginx
from benchmarks.processes import Meter, worker
from benchmarks.proxy import proxies
from benchmarks.report import BenchmarkError, Table, megabytes, note

CASES = "plain", "tunnel", "intercepted", "idle"
ROUNDS = 5
PAGE_SIZE = 1024
AT_ONCE = 100
SECONDS = 2
BODY_MEBIBYTES = 1024
TUNNELS = 5000
MOST_MEMORY = 200e6


def run(args, work):
    with nginx(work, connections=2 * TUNNELS) as origin:
        pages.publish(origin.root, PAGE_SIZE)
        measures = {"plain": _plain, "tunnel": _tunnel, "intercepted": _intercepted, "idle": _idle}
        for name in CASES:
            if name in (args.cases or CASES):
                note(f"proxy: {name}")
                yield measures[name](args, work, origin)


def _squid():
    return f"Squid {proxies.version_of(tools.find('squid'))}"


def _timed(proxy, function, **arguments):
    """The client's result, and what the proxy has used meanwhile."""
    with worker(f"proxy.load:{function}", port=proxy.port, **arguments) as client:
        client.ready()
        with Meter(proxy.pid) as meter:
            client.go()
            result = client.result()
    return result, meter.usage


def _interleaved(args, contenders, one_round):
    """For each contender, the medians of what `one_round(proxy)` gives, with a new proxy each."""
    figures = {name: [] for name in contenders}
    for _ in range(args.rounds or ROUNDS):
        for name, start in contenders.items():
            with start() as proxy:
                figures[name].append(one_round(proxy))
    return {name: [median(x) for x in zip(*rows, strict=True)] for name, rows in figures.items()}


def _compare(table, medians, least, aim):
    [(_, ours), (peer, theirs)] = medians.items()
    ratio = ours[0] / theirs[0]
    table.target(f"at least {least}× {peer}", f"{ratio:.2f}×", ratio >= least)
    table.aim(f"{aim}× {peer}", f"{ratio:.2f}×", ratio >= aim)
    return table


def _small_pages(args, title, base, contenders, least, aim):
    def one_round(proxy):
        job = {"base": f"{base}/{PAGE_SIZE}", "size": PAGE_SIZE, "ca_file": proxy.ca_file}
        count, usage = _timed(
            proxy, "small_pages", **job, at_once=AT_ONCE, seconds=SECONDS * args.scale
        )
        return count / usage.seconds, usage.cpu / count, usage.memory

    medians = _interleaved(args, contenders, one_round)
    table = Table(title, "Proxy", "Requests/s", "CPU a request", "Peak memory")
    for name, (rate, cpu, memory) in medians.items():
        table.row(name, f"{rate:,.0f}", f"{cpu * 1e6:,.0f} µs", megabytes(memory))
    return _compare(table, medians, least, aim)


def _plain(args, work, origin):
    contenders = {"mhs": proxies.mhs, _squid(): proxies.squid}
    contenders = {name: partial(start, work, origin) for name, start in contenders.items()}
    title = f"Plain HTTP, 1 KB, {AT_ONCE} at once"
    return _small_pages(args, title, origin.http, contenders, 0.8, 1.2)


def _intercepted(args, work, origin):
    peer = f"mitmproxy {proxies.version_of(proxies.mitmdump())}"
    contenders = {
        "mhs": partial(proxies.mhs, work, origin, intercept=True),
        peer: partial(proxies.mitmproxy, work, origin),
    }
    title = f"Intercepted HTTPS, 1 KB, {AT_ONCE} at once"
    return _small_pages(args, title, origin.https, contenders, 5, 10)


def _tunnel(args, work, origin):
    count, block, checksum = max(1, round(BODY_MEBIBYTES * args.scale)), 1 << 20, 0
    filling = random.Random(0).randbytes(block - 8)
    with (origin.root / "large").open("wb") as file:
        for number in range(count):
            piece = number.to_bytes(8, "big") + filling
            checksum = zlib.crc32(piece, checksum)
            file.write(piece)

    def one_round(proxy):
        job = {"url": f"{origin.http}/large", "size": count * block}
        result, usage = _timed(proxy, "large_body", **job)
        if result != checksum:
            raise BenchmarkError("the body that came through the tunnel is not the origin's")
        return count * block / usage.seconds, usage.cpu, usage.memory

    contenders = {"mhs": proxies.mhs, _squid(): proxies.squid}
    contenders = {name: partial(start, work, origin) for name, start in contenders.items()}
    medians = _interleaved(args, contenders, one_round)
    table = Table(f"A tunnel, one body of {count:,} MiB", "Proxy", "MB/s", "CPU", "Peak memory")
    for name, (rate, cpu, memory) in medians.items():
        table.row(name, f"{rate / 1e6:,.0f}", f"{cpu:.2f} s", megabytes(memory))
    return _compare(table, medians, 0.8, 1)


def _idle(args, work, origin):
    count, memory = max(1, round(TUNNELS * args.scale)), {}
    table = Table(f"{count:,} idle tunnels", "Proxy", "Peak memory")
    job = {"base": f"{origin.http}/{PAGE_SIZE}", "size": PAGE_SIZE, "count": count}
    for name, start in {"mhs": proxies.mhs, _squid(): proxies.squid}.items():
        with start(work, origin) as proxy:
            memory[name] = _timed(proxy, "idle_tunnels", **job)[1].memory
        table.row(name, megabytes(memory[name]))
    what = f"under {megabytes(MOST_MEMORY)}"
    table.target(what, megabytes(memory["mhs"]), memory["mhs"] < MOST_MEMORY)
    return table
