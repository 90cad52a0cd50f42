"""A 2 GB body passes through one instance, to a reader that stops for a while halfway."""

import io
import time
import zlib

from benchmarks import bodies
from benchmarks.origin import slow_origin
from benchmarks.processes import Meter, peak_memory, worker
from benchmarks.report import BenchmarkError, Table, megabytes
from benchmarks.server import mhs_server

BLOCKS = 2048
PAUSE_SECONDS = 2
MOST_MEMORY = 100e6


def run(args, work):
    blocks = max(1, round(BLOCKS * args.scale))
    size, checksum = blocks * bodies.BLOCK, 0
    for number in range(blocks):
        checksum = zlib.crc32(bodies.block(number), checksum)
    with (
        slow_origin() as origin,
        mhs_server(work, {"engine": {"max_body": 0}}) as server,
        worker("body:download", port=server.port, base=origin.bases[0], blocks=blocks) as reader,
    ):
        [pid] = server.instances().values()
        reader.ready()
        with Meter(server.pid, reader.pid) as meter:
            reader.go()
            received = reader.result()
        if received != [size, checksum]:
            raise BenchmarkError(f"size and CRC-32 are {received}, not {[size, checksum]}")
        if list(server.instances().values()) != [pid]:
            raise BenchmarkError("the instance was replaced on the way")
        memory, reader_memory = peak_memory(pid), peak_memory(reader.pid)

    caption = (
        f"`download` into a file object that takes a CRC-32, and that stops for {PAUSE_SECONDS} s "
        "halfway. The rate leaves out that pause."
    )
    columns = "Bytes", "Rate", "CPU, server and client", "Instance's peak", "Client's peak"
    table = Table(f"A body of {size / 2**30:.3g} GB", *columns, caption=caption)
    rate = size / (meter.usage.seconds - PAUSE_SECONDS)
    cells = f"{meter.usage.cpu:.1f} s", megabytes(memory), megabytes(reader_memory)
    table.row(f"{size:,}", f"{megabytes(rate)}/s", *cells)
    what = f"under {megabytes(MOST_MEMORY)} in the instance"
    table.target(what, megabytes(memory), memory < MOST_MEMORY)
    yield table


class _Sink(io.RawIOBase):
    def __init__(self, pause_at):
        self.size = self.checksum = 0
        self._pause_at = pause_at

    def writable(self):
        return True

    def write(self, data):
        if self.size <= self._pause_at < self.size + len(data):
            time.sleep(PAUSE_SECONDS)
        self.size += len(data)
        self.checksum = zlib.crc32(data, self.checksum)
        return len(data)


def download(port, base, blocks):
    import mhs

    sink = _Sink(pause_at=blocks * bodies.BLOCK // 2)
    yield
    with mhs.connect("127.0.0.1", port) as client:
        page = client.download(f"{base}/large/{blocks}", sink)
    if not page.ok:
        raise SystemExit(f"the download failed: {page.error}: {page.message}")
    yield sink.size, sink.checksum
