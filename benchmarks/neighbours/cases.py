"""The hostile loads. Each takes a Scene, and gives the verdicts of its requests in a Counter."""

import base64
import os
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import bodies
from benchmarks.neighbours.wire import RIGHT, WRONG, Line, Stream, post
from benchmarks.nginx import Nginx
from benchmarks.origin import Origin
from benchmarks.processes import wait_for
from benchmarks.report import BenchmarkError, Table, megabytes
from benchmarks.server import Server

PAGE = bodies.small(0)
HOST = "127.0.0.2"  # the hostile origin's. The bystander has another.
MOST_SLOT_WAIT = 5
MOST_IDLE_SECONDS = 75


class Scene(NamedTuple):
    server: Server
    port: int  # of the instance that the bystander uses
    instance: psutil.Process
    origin: Origin
    nginx: Nginx
    scale: float
    table: Table  # for a case's own targets

    def scaled(self, number):
        return max(1, round(number * self.scale))

    def url(self, route, number=0):
        return f"{self.origin.bases[1]}/{route}/{number}"


class Case(NamedTuple):
    text: str
    run: Callable[[Scene], Counter]
    config: dict
    may_refuse: bool  # whether a named failure is a right answer


CASES = {}


def case(text, config=None, may_refuse=False):
    def register(run):
        CASES[run.__name__] = Case(text, run, config or {}, may_refuse)
        return run

    return register


def _large(blocks):
    return b"".join(map(bodies.block, range(blocks)))


def _headers(count):
    return {f"X-{number}": "1" for number in range(count)}


def _http_verdicts(lines):
    def verdict(line):
        if line["error"]:
            return line["error"]
        return RIGHT if base64.b64decode(line["body_base64"]) == PAGE else WRONG

    return Counter(map(verdict, lines))


def _hold(line, urls):
    """`get` each URL and wait for them all. Gives those received, and the others' verdicts."""
    line.send_meanwhile([f"get: {url}" for url in urls])
    verdicts = Counter("-Error-" for _ in urls if line.reply() is None)
    wait_for(lambda: line.ask("more") == ["0"], "the pages", 120)
    states = dict(row.split(" ", 1) for row in line.ask("shortinfo"))
    verdicts.update(state for state in states.values() if state != "received")
    return [url for url, state in states.items() if state == "received"], verdicts


def _hold_and_check(line, scene, route, count):
    received, verdicts = _hold(line, [scene.url(route, number) for number in range(count)])
    line.send_meanwhile([f"raw: {url}" for url in received])
    for url in received:
        verdicts[RIGHT if line.raw() == bodies.small(int(url.rpartition("/")[2])) else WRONG] += 1
    return verdicts


# Time


@case("30 pages of 1 MB in chunks of 1 byte")
def chunks(scene):
    size = scene.scaled(1_000_000)
    return Stream(scene.port).fetch([scene.url("chunks", size)] * 30, bodies.repeated(size))


@case("`/v1/first`: 1,000 mirror objects, 6,000 shared headers", may_refuse=True)
def first(scene):
    order = {"urls": [{"url": scene.url("page")}] * scene.scaled(1000), "base64": True}
    return _http_verdicts(
        post(scene.server.http_port, "/v1/first", order | {"headers": _headers(6000)})
    )


@case("1,000 shared headers for a race of 1,000 mirror objects, and for 1,000 requests")
def defaults(scene):
    requests = [{"url": scene.url("page"), "headers": {"X-Own": "1"}}] * scene.scaled(1000)
    stream = Stream(scene.port)
    stream.send([{"defaults": {"headers": _headers(999)}}])
    return stream.fetch([{"first": requests}, *requests], PAGE)


@case("16 MB of JSON: 120,000 request objects")
def json(scene):
    entries = [{"url": scene.url("page"), "etag": "x" * 80}] * scene.scaled(120_000)
    order = {"urls": entries, "base64": True}
    return _http_verdicts(post(scene.server.http_port, "/v1/fetch", order))


@case("Requests of 16 MB: a body, a form, a URL and a header", may_refuse=True)
def huge(scene):
    size, nowhere = scene.scaled(16_000_000), "ftp://127.0.0.1/"  # which takes no body
    text = "x" * size
    entries = [
        {"url": nowhere, "body": "\n" * (size // 2)},
        {"url": nowhere, "body_base64": text},
        {"url": nowhere + text},
        {"url": scene.url("page"), "headers": {"X": text + "x" * 200_000}},
    ]
    verdicts = Stream(scene.port).fetch(entries, PAGE)
    for entry in entries:
        verdicts += _http_verdicts(post(scene.server.http_port, "/v1/fetch", {"urls": [entry]}))
    line = Line(scene.port)
    line.ask(f"get: {nowhere} +\na={text}")
    return verdicts + Counter(line.ask(f"status: {nowhere}"))


@case("50,000 held pages are listed, raced and dropped")
def stack(scene):
    count, verdicts = scene.scaled(50_000), Counter()
    for command in "mode: one", "bye":
        line = Line(scene.port)
        # In portions, or the origin would run out of descriptors.
        for start in range(0, count, 2500):
            numbers = range(start, min(count, start + 2500))
            received, failures = _hold(line, [scene.url("page", number) for number in numbers])
        verdicts += failures + Counter({RIGHT: len(received)})
        verdicts[WRONG] += len(line.ask("stack")) != count
        line.ask(command)
        line.close()
    return +verdicts


@case("50,000 queued pages are dropped", {f"host:{HOST}": {"per_host": 8}})
def leave(scene):
    line, count = Line(scene.port), scene.scaled(50_000)
    line.send_meanwhile([f"get: {scene.url('hold', number)}" for number in range(count)])
    verdicts = Counter(WRONG if line.reply() is None else RIGHT for _ in range(count))
    line.ask("bye")
    wait_for(lambda: not scene.origin.counts()["open"], "the transfers to be cancelled")
    return verdicts


@case("300 clients each send 1,000 commands at once")
def pipelines(scene):
    lines = [Line(scene.port) for _ in range(scene.scaled(300))]
    for line in lines:
        line.send(["get: no-url", "kill: no-url"] * 500)
    return Counter(WRONG if line.reply() is None else RIGHT for line in lines for _ in range(1000))


# Fairness


@case(
    "`per_host=8`; a client stops reading 8 large bodies",
    {"engine": {"per_host": 8}},
    may_refuse=True,
)
def stalled(scene):
    sleeper, other = Stream(scene.port), Stream(scene.port)
    sleeper.send([scene.url("large", 50)] * 8)
    wait_for(lambda: scene.origin.counts()["large"] >= 8, "the 8 transfers")
    time.sleep(0.5)
    began, verdicts = time.monotonic(), Counter()
    other.sock.settimeout(3 * MOST_SLOT_WAIT)
    with suppress(TimeoutError):
        verdicts += other.fetch([scene.url("page")], PAGE)
    waited = time.monotonic() - began
    what = f"stalled: another client gets a slot within {MOST_SLOT_WAIT} s"
    scene.table.target(what, f"{waited:.1f} s" if verdicts else "never", waited < MOST_SLOT_WAIT)
    return verdicts + sleeper.verdicts(8, _large(50))


@case(
    "`per_host_rate=5`; two instances queue 200 pages, one beside a long transfer",
    {"scheduler": {"instance_min": 2}, f"host:{HOST}": {"per_host_rate": 5}},
)
def rate(scene):
    streams = [Stream(port) for port in scene.server.instances()]
    streams[0].send([scene.url("hold")])
    wait_for(lambda: scene.origin.counts()["open"], "the long transfer")
    tallies = [Counter() for _ in streams]

    def read(stream, tally):
        with suppress(OSError):
            while True:
                tally.update(stream.verdicts(1, PAGE))

    for stream, tally in zip(streams, tallies, strict=True):
        stream.send([scene.url("page")] * 200)
        threading.Thread(target=read, args=(stream, tally), daemon=True).start()
    time.sleep(max(2, 8 * scene.scale))
    fewer, more = sorted(tally.total() for tally in tallies)
    scene.table.target("rate: they take turns", f"{fewer} and {more}", fewer >= 0.7 * more)
    return tallies[0] + tallies[1]


@case("`per_host=8`; the same pages from 10 clients and from 900", {"engine": {"per_host": 8}})
def crowd(scene):
    pages, verdicts, seconds = 900 * scene.scaled(40), Counter(), []
    for clients in 10, 900:
        streams = [Stream(scene.port) for _ in range(clients)]
        before = sum(scene.instance.cpu_times()[:2])
        for stream in streams:
            stream.send([scene.url("page")] * (pages // clients))
        # All are read at once, so that none counts as a stalled reader.
        for _ in range(pages // clients):
            for stream in streams:
                verdicts.update(stream.verdicts(1, PAGE))
        seconds.append(sum(scene.instance.cpu_times()[:2]) - before)
    ratio = seconds[1] / seconds[0]
    scene.table.target("crowd: at most twice the CPU", f"{ratio:.2f} times", ratio <= 2)
    return verdicts


# Memory, disk and descriptors


@case("100 brotli bodies of 20 MB, with a window of 16 MB")
def brotli(scene):
    urls = [scene.url("brotli", 20)] * scene.scaled(100)
    return Stream(scene.port).fetch(urls, bodies.repeated(20 * bodies.BLOCK))


@case("100 gzip bodies of 20 MB")
def gzip(scene):
    urls = [scene.url("gzip", 20)] * scene.scaled(100)
    return Stream(scene.port).fetch(urls, bodies.repeated(20 * bodies.BLOCK))


@case("10,000 `get`s with 100 kB of response headers", may_refuse=True)
def heads(scene):
    return _hold_and_check(Line(scene.port), scene, "heads", scene.scaled(10_000))


@case("2,600 hedged races of 1,000 mirrors")
def races(scene):
    count, stream = scene.scaled(2600), Stream(scene.port)
    race = {"first": [{"url": scene.url("hold")}] * 1000, "hedge": 600}
    stream.send_meanwhile([race] * count)
    verdicts = Counter()
    while verdicts.total() < count:
        # The origin holds its replies until the instance takes no more races.
        before, held = -1, 0
        while held != before or not held:
            time.sleep(0.3)
            before, held = held, scene.origin.counts()["open"]
            if not scene.instance.is_running():
                raise ConnectionError("the instance has ended")
        scene.origin.release()
        verdicts += stream.verdicts(held, PAGE)
    return verdicts


@case("100 HTTP/2 bodies of 20 MB, and a slow reader")
def http2(scene):
    body, count, stream = _large(20), scene.scaled(100), Stream(scene.port)
    (scene.nginx.root / "large").write_bytes(body)
    stream.send([f"{scene.nginx.https}/large"] * count)
    checksum, verdicts, slow_until = zlib.crc32(body), Counter(), time.monotonic() + 5
    while verdicts.total() < count:
        if ended := stream.frame():
            verdicts[ended.verdict(checksum)] += 1
        if time.monotonic() < slow_until:
            time.sleep(0.01)
    return verdicts


@case(
    "`max_memory=8MiB`, `max_disk=512MiB`; 20,000 held pages of 1 kB",
    {"limits": {"max_memory": "8MiB", "max_disk": "512MiB"}, f"host:{HOST}": {"per_host": 500}},
)
def small(scene):
    line, count, failures = Line(scene.port), scene.scaled(20_000), Counter()
    # In portions, since that many waiting requests would rightly be refused.
    for start in range(0, count, 2500):
        numbers = range(start, min(count, start + 2500))
        failures += _hold(line, [scene.url("page", number) for number in numbers])[1]
    return failures + _hold_and_check(line, scene, "page", count)


@case("A spilled page of 400 MB is freed while a small one stays")
def disk(scene):
    line, large = Line(scene.port), scene.url("large", max(150, scene.scaled(400)))
    small = scene.url("large", 1)
    for url in large, small:
        _, verdicts = _hold(line, [url])
    before = _disk_taken(scene.instance)
    line.ask(f"kill: {large}")
    with suppress(BenchmarkError):
        wait_for(lambda: _disk_taken(scene.instance) < before / 10, "", 5)
    after = _disk_taken(scene.instance)
    measured = f"{megabytes(before)}, then {megabytes(after)}"
    scene.table.target("disk: it comes back", measured, after < before / 10)
    line.send([f"raw: {small}"])
    return verdicts + Counter([RIGHT if line.raw() == _large(1) else WRONG])


def _disk_taken(process):
    """By the files that it has open and that have no name."""
    taken = 0
    for path in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(OSError):
            facts = os.stat(path)
            taken += 0 if facts.st_nlink else facts.st_blocks * 512
    return taken


@case("A burst of 8,000 transfers ends")
def burst(scene):
    count, stream, before = scene.scaled(8000), Stream(scene.port), scene.instance.num_fds()
    stream.send_meanwhile([scene.url("hold")] * count)
    wait_for(lambda: scene.origin.counts()["open"] == count, "all transfers to be open", 60)
    scene.origin.release()
    verdicts, ended = stream.verdicts(count, PAGE), time.monotonic()
    while (left := scene.instance.num_fds() - before) > 10:
        if time.monotonic() - ended > MOST_IDLE_SECONDS:
            break
        time.sleep(0.5)
    measured = f"{left:,} left after {time.monotonic() - ended:.0f} s"
    scene.table.target("burst: idle connections close", measured, left <= 10)
    return verdicts
