"""One file from three mirrors of different speeds, beside aria2c.

Each mirror has an address and an ETag of its own. Its speed is shared by all its connections, so a
second one gains nothing, and the ideal time is the size divided by the sum of the speeds.
Each contender is timed as a whole command, start-up included, and verifies a SHA-256.
"""

import compileall
import hashlib
import json
import random
import re
import shutil
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from benchmarks import tools
from benchmarks.processes import measure
from benchmarks.report import BenchmarkError, Table, note

MIB = 1 << 20
SIZE = 48 * MIB
SPEEDS = 0.2, 2, 4  # MiB a second
TARGET, AIM = 0.15, 0.05  # over the ideal time
NAME = "file.bin"
_PORTION = 16 << 10
_CATCH_UP = 0.01  # seconds of oversleeping that a mirror may make up for


def mhs_fetch(urls, sha256, folder):
    listing = folder.with_name("list.jsonl")
    listing.write_text(json.dumps({"first": urls, "sha256": sha256}) + "\n")
    command = [Path(sys.executable).with_name("mhs"), "fetch", "-i", listing, "-o", folder]
    return [*command, "--split", len(urls), "--per-host", 1]


def aria2c(urls, sha256, folder):
    command = [tools.find("aria2c"), "--no-conf", "--quiet", "-d", folder]
    return [*command, f"--checksum=sha-256={sha256}", *urls]


def tuned_aria2c(urls, *job):
    """By default it leaves the last 20 MiB or more of a range to the mirror that has them."""
    options = "--min-split-size=1M --max-connection-per-server=1 --file-allocation=none"
    return [*aria2c(urls, *job), *options.split(), f"--split={len(urls)}"]


OURS = {"mhs fetch --split 3": mhs_fetch}
CONTENDERS = OURS | {"aria2c": aria2c, "aria2c, tuned": tuned_aria2c}


class Mirror(ThreadingHTTPServer):
    def __init__(self, address, body, speed):
        super().__init__((address, 0), Handler)
        self.url = f"http://{address}:{self.server_address[1]}/{NAME}"
        self.body = memoryview(body)
        self.sent = self.requests = 0
        self._speed = speed
        self._free_at = 0
        self._lock = threading.Lock()

    def take_turn(self, size):
        """Wait for as long as that many bytes take."""
        with self._lock:
            start = max(self._free_at, time.monotonic() - _CATCH_UP)
            self._free_at = until = start + size / self._speed
            self.sent += size
        time.sleep(max(0, until - time.monotonic()))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # a client hangs up on a range that it no longer needs
            super().handle()

    def do_GET(self):
        mirror, size = self.server, len(self.server.body)
        mirror.requests += 1
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, end = (int(asked[1]), min(int(asked[2] or size) + 1, size)) if asked else (0, size)
        self.send_response(206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{size}")
        self.send_header("Content-Length", str(end - start))
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("ETag", f'"{mirror.server_address[0]}"')
        self.end_headers()
        for position in range(start, end, _PORTION):
            portion = mirror.body[position : min(end, position + _PORTION)]
            mirror.take_turn(len(portion))
            self.wfile.write(portion)

    def log_message(self, *_):
        pass


@contextmanager
def mirrors_of(body):
    with ExitStack() as stack:
        mirrors = []
        for number, speed in enumerate(SPEEDS, 1):
            mirror = stack.enter_context(Mirror(f"127.0.0.{number}", body, speed * MIB))
            threading.Thread(target=mirror.serve_forever, args=[0.05]).start()
            stack.callback(mirror.shutdown)
            mirrors.append(mirror)
        yield mirrors


def one_round(name, body, folder):
    """The seconds, the bytes that the mirrors sent, and the requests that they got."""
    folder.mkdir()
    with mirrors_of(body) as mirrors:
        urls = [mirror.url for mirror in mirrors]
        usage = measure(CONTENDERS[name](urls, hashlib.sha256(body).hexdigest(), folder))
    if [copy.read_bytes() for copy in folder.rglob("*.bin")] != [body]:
        raise BenchmarkError(f"{name} did not leave one file with the right bytes")
    shutil.rmtree(folder)
    return usage.seconds, sum(m.sent for m in mirrors), sum(m.requests for m in mirrors)


def run(args, work):
    rounds = args.rounds or 3
    # pip does this for an ordinary install, but not for an editable one.
    compileall.compile_dir(find_spec("mhs").submodule_search_locations[0], quiet=1)
    body = random.Random(0).randbytes(max(1, round(SIZE * args.scale)))
    ideal = len(body) / (sum(SPEEDS) * MIB)
    scores = {name: [] for name in CONTENDERS}
    for number in range(rounds):
        note(f"mirrors: round {number + 1} of {rounds}")
        for name in CONTENDERS:
            scores[name].append(one_round(name, body, work / "out"))
    table = Table(
        f"{len(body) / MIB:.0f} MiB from mirrors of {', '.join(map(str, SPEEDS))} MiB/s",
        *("Program", "Time", "Over the ideal", "Sent by the mirrors", "Requests"),
        caption=f"Medians of {rounds} rounds, with one connection to each mirror and the slowest "
        f"listed first. The ideal is {ideal:.2f} s. {tools.version('aria2c')}.",
    )
    for name, each in scores.items():
        seconds, sent, requests = map(median, zip(*each, strict=True))
        over = seconds / ideal - 1
        table.row(name, f"{seconds:.2f} s", f"{over:.1%}", f"{sent / MIB:.1f} MiB", f"{requests:g}")
        if name in OURS:
            table.target(f"{name} within {TARGET:.0%} of the ideal", f"{over:.1%}", over <= TARGET)
            table.aim(f"{name} within {AIM:.0%}", f"{over:.1%}", over <= AIM)
    yield table
