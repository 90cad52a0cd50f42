"""One instance holds 10,000 transfers that drip, while a second client times a command on it."""

import resource
import socket
import time

import psutil

from benchmarks import bodies
from benchmarks.origin import DRIP_SECONDS, slow_origin
from benchmarks.processes import peak_memory, worker
from benchmarks.report import BenchmarkError, Table, megabytes, milliseconds, percentile
from benchmarks.server import mhs_server

TRANSFERS = 10_000
HOLD_SECONDS = 8
PROBE_SECONDS = 0.002
MOST_MEMORY = 200e6
MOST_DELAY = 0.020


def run(args, work):
    count = max(1, round(TRANSFERS * args.scale))
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < count + 1000:
        raise BenchmarkError(f"the hard limit on descriptors must be {count + 1000} or more")
    with (
        slow_origin() as origin,
        mhs_server(work, {"scheduler": {"instance_max": 1}}) as server,
        worker("transfers:hold", port=server.port, base=origin.bases[0], count=count) as holder,
    ):
        [(port, pid)] = server.instances().items()
        holder.ready()
        with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
            probe = _Probe(connection)
            holder.go()
            opening = probe.until(lambda: holder.finished() or origin.counts()["open"] == count)
            end = time.monotonic() + HOLD_SECONDS
            holding = probe.until(lambda: time.monotonic() > end)
            still_open, descriptors = origin.counts()["open"], psutil.Process(pid).num_fds()
            origin.release()
            finishing = probe.until(holder.finished)
        holder.result()
        if still_open != count or server.instances() != {port: pid}:
            raise BenchmarkError(f"only {still_open:,} transfers stayed open on the one instance")
        memory = peak_memory(pid)

    caption = (
        f"Each transfer receives a few bytes every {DRIP_SECONDS} s for {HOLD_SECONDS} s, and then "
        f"all finish at once. The instance held {descriptors:,} descriptors. Times are those of "
        "another client's `stacksize` command."
    )
    columns = "Transfers are", "Commands", "Median", "99th percentile", "Longest"
    table = Table(f"{count:,} open transfers on one instance", *columns, caption=caption)
    for phase, delays in ("opening", opening), ("open", holding), ("finishing", finishing):
        table.row(
            phase, f"{len(delays):,}", *(milliseconds(percentile(delays, p)) for p in (50, 99, 100))
        )
    what = f"at most {megabytes(MOST_MEMORY)} in the instance, at its peak"
    table.target(what, megabytes(memory), memory <= MOST_MEMORY)
    delay = max(percentile(delays, 99) for delays in (opening, holding, finishing))
    what = f"an answer within {MOST_DELAY * 1e3:.0f} ms at the 99th percentile, in the worst phase"
    table.target(what, milliseconds(delay), delay <= MOST_DELAY)
    yield table


class _Probe:
    """Times commands that are due at a steady pace.

    A command can't be sent while the one before is unanswered. Those that fall due meanwhile count
    with the wait that they would have had, or a long pause would be one bad sample among thousands.
    """

    def __init__(self, connection):
        self._connection = connection
        self._replies = connection.makefile("rb")
        self._read_reply()

    def until(self, done):
        delays, give_up = [], time.monotonic() + 60
        while not (delays and done()):
            if time.monotonic() > give_up:
                raise BenchmarkError("the transfers did not all open, or all finish, within 60 s")
            for _ in range(10):
                delay = self._command()
                while delay > 0:
                    delays.append(delay)
                    delay -= PROBE_SECONDS
                time.sleep(-delay)
        return delays

    def _command(self):
        started = time.perf_counter()
        self._connection.sendall(b"stacksize\n")
        reply = self._read_reply()
        if reply != [b"0\n"]:
            raise BenchmarkError(f"stacksize answered {reply}")
        return time.perf_counter() - started

    def _read_reply(self):
        lines = []
        while (line := self._replies.readline()) != b"-Ok-\n":
            if line in (b"", b"-Error-\n"):
                raise BenchmarkError(f"the instance refused the second client: {lines}")
            lines.append(line)
        return lines


def hold(port, base, count):
    import mhs

    yield
    urls = {f"{base}/hold/{number}": number for number in range(count)}
    with mhs.connect("127.0.0.1", port) as client:
        for page in client.fetch_all(list(urls), concurrency=count):
            if not page.ok or page.body != bodies.small(urls.pop(page.url)):
                raise SystemExit(f"a wrong result: {page!r} {page.message}")
    if urls:
        raise SystemExit(f"{len(urls)} URLs got no result")
    yield
