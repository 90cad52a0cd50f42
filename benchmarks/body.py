"""A 2 GB body passes through one instance, to a reader that stops for a while halfway.

Then a file of 1 GB is uploaded, through an instance and through an embedded engine.
"""

import http.server
import io
import threading
import time
import zlib

from benchmarks import bodies
from benchmarks.origin import slow_origin
from benchmarks.processes import Meter, peak_memory, worker
from benchmarks.report import BenchmarkError, Table, megabytes
from benchmarks.server import mhs_server

BLOCKS = 2048
UPLOAD_BLOCKS = 1024
PAUSE_SECONDS = 2
MOST_MEMORY = 100e6


def run(args, work):
    yield _download_table(args, work)
    yield _upload_table(args, work)


def _download_table(args, work):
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
    return table


def _upload_table(args, work):
    path, checksum = work / "upload", 0
    with path.open("wb") as file:
        for block in map(bodies.block, range(max(1, round(UPLOAD_BLOCKS * args.scale)))):
            file.write(block)
            checksum = zlib.crc32(block, checksum)
    size = path.stat().st_size
    caption = "`fetch` with an open file as `body`, to an origin that takes a CRC-32."
    columns = "Client", "Rate", "CPU, server and client", "Instance's peak", "Client's peak"
    table = Table(f"An upload of {size / 2**30:.3g} GB", *columns, caption=caption)
    peaks = []
    with worker("body:take_uploads") as origin, mhs_server(work, {}) as server:
        url = origin.ready()
        origin.go()
        [pid] = server.instances().values()
        for name, port in ("through a server", server.port), ("embedded", 0):
            with worker("body:upload", port=port, url=url, path=str(path)) as sender:
                sender.ready()
                with Meter(server.pid, sender.pid) as meter:
                    sender.go()
                    received = sender.result()
                if received != [size, checksum]:
                    raise BenchmarkError(f"size and CRC-32 are {received}, not {[size, checksum]}")
                memory, own_memory = peak_memory(pid), peak_memory(sender.pid)
            peaks += memory, own_memory
            cost = f"{megabytes(size / meter.usage.seconds)}/s", f"{meter.usage.cpu:.1f} s"
            table.row(name, *cost, megabytes(memory) if port else "", megabytes(own_memory))
    path.unlink()
    what = f"under {megabytes(MOST_MEMORY)} in each process"
    table.target(what, megabytes(max(peaks)), max(peaks) < MOST_MEMORY)
    return table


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


def upload(port, url, path):
    import mhs

    yield
    client = mhs.connect("127.0.0.1", port) if port else mhs.embedded()
    with client, open(path, "rb") as file:
        page = client.fetch(url, method="PUT", body=file)
    if not page.ok:
        raise SystemExit(f"the upload failed: {page.error}: {page.message}")
    yield [int(word) for word in page.text.split()]


class _UploadHandler(http.server.BaseHTTPRequestHandler):
    def do_PUT(self):
        length, size, checksum = int(self.headers["Content-Length"]), 0, 0
        while data := self.rfile.read(min(bodies.BLOCK, length - size)):
            size, checksum = size + len(data), zlib.crc32(data, checksum)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n%d %d" % (size, checksum))


def take_uploads():
    """An origin that answers each PUT with its body's size and CRC-32."""
    server = http.server.HTTPServer(("127.0.0.1", 0), _UploadHandler)
    yield f"http://127.0.0.1:{server.server_port}/"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield
