"""Named clients: their shares of a limited host, and what 200 of them cost the server."""

import itertools
import selectors
import socket
import statistics
from collections import Counter
from contextlib import ExitStack, closing

from benchmarks import bodies
from benchmarks.origin import slow_origin
from benchmarks.processes import Meter
from benchmarks.report import BenchmarkError, Table
from benchmarks.server import mhs_server

CLIENTS = 200
PAGES = 10_000  # in a round
PAGES_FOR_SHARES = 600
MOST_UNFAIRNESS = 0.15
MOST_EXTRA_CPU = 0.05
QUOTAS = {"quota_requests": "1000000/d", "quota_bytes": "100GB/d"}


class _Session:
    """A connection in stream mode, which checks each page that it gets."""

    def __init__(self, port, name, base):
        self.name, self._base, self._begun = name, base, {}
        self.sock = socket.create_connection(("127.0.0.1", port), timeout=60)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.sock.sendall(f"auth: token-{name}\nstream\n".encode() if name else b"stream\n")
        self._input, self._numbers = b"", itertools.count(1)
        while not self._input.endswith(b"stream 1\n-Ok-\n"):
            self._receive()
        self._input = b""

    def _receive(self):
        if not (data := self.sock.recv(1 << 20)):
            raise BenchmarkError(f"the server has closed a session: {self._input[-200:]}")
        self._input += data

    def ask(self, count):
        numbers = itertools.islice(self._numbers, count)
        self.sock.sendall("".join(f"{self._base}/page/{n}\n" for n in numbers).encode())

    def take_pages(self):
        """How many have come."""
        self._receive()
        count = 0
        while (start := self._input.find(b"\n") + 1) > 0:
            kind, number, head, size, *_ = self._input[:start].split()
            end = start + int(head) + int(size)
            if len(self._input) <= end:
                break
            # A page that is slow to come arrives in several frames.
            body = self._begun.pop(number, b"") + self._input[end - int(size) : end]
            if kind != b"result":
                self._begun[number] = body
            elif body != bodies.small(int(number)):
                raise BenchmarkError(f"a wrong result: {self._input[:start]}")
            self._input, count = self._input[end + 1 :], count + (kind == b"result")
        return count

    def close(self):
        self.sock.close()


def _fetch(sessions, window, pages):
    """Keep `window` requests open in each session. Counts the first `pages` results, by name."""
    served, open_requests = Counter(), window * len(sessions)
    total = 0
    with selectors.DefaultSelector() as selector:
        for session in sessions:
            selector.register(session.sock, selectors.EVENT_READ, session)
            session.ask(window)
        while open_requests:
            if not (events := selector.select(60)):
                raise BenchmarkError("no result came for a minute")
            for key, _ in events:
                count = key.data.take_pages()
                if total < pages:
                    total += count
                    served[key.data.name] += count
                    key.data.ask(count)
                else:
                    open_requests -= count
    return served


def _start(stack, work, base, clients, engine, instances, names):
    """A server with these {name: settings}, and a session for each of `names`."""
    sections = {f"client:{name}": {"token": f"token-{name}"} | own for name, own in clients.items()}
    scheduler = {"instance_min": instances, "instance_max": instances}
    server = stack.enter_context(
        mhs_server(work, {"scheduler": scheduler, "engine": engine, **sections})
    )
    places = zip(itertools.cycle(server.instances()), names)
    return server, [stack.enter_context(closing(_Session(*place, base))) for place in places]


def _shares(work, base):
    caption = (
        "Clients A, B and C with 1, 1 and 8 connections, spread over two instances. Each "
        f"keeps 20 requests open. The figures count the first {PAGES_FOR_SHARES} pages."
    )
    table = Table("Shares of a limited host", "Limit", "A's share", "A", "B", "C", caption=caption)
    worst = 0
    for (key, limit), share in itertools.product([("per_host", 2), ("per_host_rate", 200)], (1, 2)):
        with ExitStack() as stack:
            clients = {"A": {"share": share}, "B": {}, "C": {}}
            _, sessions = _start(stack, work, base, clients, {key: limit}, 2, "AB" + 8 * "C")
            served = _fetch(sessions, 20, PAGES_FOR_SHARES)
        table.row(f"{key} = {limit}", share, *(served[name] for name in "ABC"))
        each = served["A"] / share, served["B"], served["C"]
        worst = max(worst, 1 - min(each) / max(each))
    table.target(f"within {MOST_UNFAIRNESS:.0%}", f"{worst:.0%}", worst < MOST_UNFAIRNESS)
    return table


def _cpu_of_a_page(work, base, engine, pages, rounds):
    """Microseconds in the scheduler and the instance in each round: unnamed, and named."""
    named = {f"client{number}": QUOTAS for number in range(CLIENTS)}
    window, figures = 2, ([], [])
    with ExitStack() as stack:
        teams = [
            _start(stack, work, base, {}, engine, 1, [""] * CLIENTS),
            _start(stack, work, base, named, engine, 1, named),
        ]
        for _, sessions in teams:
            _fetch(sessions, window, pages // 10)
        pair = list(zip(teams, figures, strict=True))
        for _ in range(rounds):
            pair.reverse()  # so that neither is always first
            for (server, sessions), own in pair:
                with Meter(server.pid) as meter:
                    served = _fetch(sessions, window, pages).total() + window * CLIENTS
                own.append(meter.usage.cpu / served * 1e6)
    return figures


def _cost(args, work, base):
    caption = (
        f"{CLIENTS} connections to one instance, each with two requests for 1 KB open. Each named "
        "client has both quotas. The CPU is the scheduler's and the instance's, for a page."
    )
    table = Table(f"{CLIENTS} clients", "Host", "Unnamed", "Named", "Ratio", caption=caption)
    pages = int(PAGES * args.scale)
    for host, engine in ("no limit", {}), ("per_host = 50", {"per_host": 50}):
        unnamed, named = _cpu_of_a_page(
            work, base, engine, pages, args.rounds or (5 if engine else 21)
        )
        ratio = statistics.median(b / a for a, b in zip(unnamed, named, strict=True))
        medians = (f"{statistics.median(each):.0f} µs" for each in (unnamed, named))
        table.row(host, *medians, f"{ratio:.2f}")
        goal = f"under {MOST_EXTRA_CPU:.0%} more CPU, {host}"
        (table.aim if engine else table.target)(
            goal, f"{ratio - 1:+.1%}", ratio < 1 + MOST_EXTRA_CPU
        )
    return table


def run(args, work):
    with slow_origin() as origin:
        yield _shares(work, origin.bases[0])
        yield _cost(args, work, origin.bases[0])
