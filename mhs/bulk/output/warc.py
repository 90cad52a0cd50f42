"""Bodies as records of WARC files.

Each fetcher appends to a file of its own, so Dask workers share none. A marker in .mhs/open/ says
that a file's end may be torn. `repair` cuts such a file back to the last record that the manifest
lists; whatever came after that is fetched again.

A Dask worker can outlive its driver, or wake up after it was given up, and would write on behind
the cut. So a writer locks its file, and one that stays locked is replaced by a copy.
"""

import fcntl
import io
import os
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any

from mhs.bulk.model import Record, WorkItem
from mhs.bulk.output.file_writer import write_all
from mhs.bulk.output.folder import OPEN, WORK
from mhs.errors import ConfigError
from mhs.files import listing, new_token
from mhs.result import Headers, Result
from mhs.version import VERSION

_FILE_SIZE = 10**9  # the size that the WARC standard recommends
_LOCK_TIMEOUT = 2.0  # seconds for former writers to stop
_LOCK_POLL = 0.02
# The body is stored decoded and in one piece, so these no longer describe it.
_OUTDATED = frozenset({"content-encoding", "transfer-encoding"})


def require_warcio() -> None:
    from importlib.util import find_spec

    if not find_spec("warcio"):
        raise ConfigError("--format warc needs warcio: pip install warcio")


def repair(folder: str, ends: Mapping[str, int]) -> None:
    deadline = time.monotonic() + _LOCK_TIMEOUT
    for name in listing(f"{folder}/{OPEN}"):
        with suppress(FileNotFoundError):
            if name not in ends:
                os.unlink(f"{folder}/{name}")
            else:
                _cut(folder, name, ends[name], deadline)
        os.unlink(f"{folder}/{OPEN}/{name}")


def _cut(folder: str, name: str, size: int, deadline: float) -> None:
    path, draft = f"{folder}/{name}", f"{folder}/{WORK}/new-{name}"
    with open(path, "r+b") as file:
        if _lock(file, deadline):
            if os.path.getsize(path) > size:
                file.truncate(size)
            return
        with open(draft, "wb") as copy:
            while block := file.read(min(1 << 20, size - copy.tell())):
                copy.write(block)
            copy.flush()
            os.fsync(copy.fileno())
        os.replace(draft, path)


def _lock(file: IO[bytes], deadline: float) -> bool:
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(_LOCK_POLL)


class Archive:
    """Markers outlast it: only the run knows which records have reached the manifest."""

    def __init__(self, folder: str) -> None:
        require_warcio()
        from warcio.warcwriter import WARCWriter

        self._folder = folder
        self._writer = WARCWriter(self, gzip=True)
        self._lock = threading.Lock()
        self._closed = False
        self._name = ""
        self._descriptor = -1
        self._size = 0

    def put(self, item: WorkItem, result: Result, head: bytes, file: str, record: Record) -> None:
        with open(file, "rb") as payload:
            self._put(result.final_url, head, payload, record)

    def put_bytes(self, result: Result, body: bytes, record: Record) -> Record:
        self._put(result.final_url, result.head, io.BytesIO(body), record)
        return record

    def close(self) -> None:
        self._closed = True
        with self._lock:
            self._end_file()

    # warcio writes through these two.
    def write(self, data: bytes) -> None:
        if self._closed:
            raise OSError("the run has ended")
        write_all(self._descriptor, data)
        self._size += len(data)

    def flush(self) -> None:
        pass

    def _put(self, url: str, head: bytes, payload: IO[bytes], record: Record) -> None:
        entry = self._entry(url, head, record["status"], payload, record["size"])
        with self._lock:
            if not self._name or self._size >= _FILE_SIZE:
                self._begin_file()
            offset = self._append(entry)
            record.update(path=self._name, offset=offset, length=self._size - offset)

    def _entry(self, url: str, head: bytes, status: int, payload: IO[bytes], size: int) -> Any:
        from warcio.statusandheaders import StatusAndHeaders

        if not url.startswith("http"):
            return self._writer.create_warc_record(
                url, "resource", payload, size, "application/octet-stream"
            )
        pairs = [
            (f"X-Archive-Orig-{name}" if name.lower() in _OUTDATED else name, value)
            for name, value in Headers(head).pairs
            if name.isascii() and name.lower() != "content-length"
        ]
        status_line = head.partition(b"\n")[0].decode("ascii", "ignore")
        reason = "".join(status_line.split(None, 2)[2:]).strip()
        # WARC readers know no HTTP/2 status line.
        protocol = "HTTP/1.0" if status_line.startswith("HTTP/1.0") else "HTTP/1.1"
        pairs.append(("Content-Length", str(size)))
        headers = StatusAndHeaders(f"{status} {reason}", pairs, protocol)
        return self._writer.create_warc_record(url, "response", payload, size, http_headers=headers)

    def _append(self, entry: Any) -> int:
        offset = self._size
        try:
            self._writer.write_record(entry)
        except OSError:
            self._end_file()  # its end is torn
            raise
        return offset

    def _begin_file(self) -> None:
        self._end_file()
        name = f"mhs-{time.strftime('%Y%m%d%H%M%S', time.gmtime())}-{new_token()}.warc.gz"
        os.makedirs(f"{self._folder}/{OPEN}", exist_ok=True)
        os.close(os.open(f"{self._folder}/{OPEN}/{name}", os.O_WRONLY | os.O_CREAT, 0o666))
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        self._descriptor = os.open(f"{self._folder}/{name}", flags, 0o666)
        self._name, self._size = name, 0
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        about = {"software": f"mhs/{VERSION}", "format": "WARC File Format 1.0"}
        self._append(self._writer.create_warcinfo_record(name, about))

    def _end_file(self) -> None:
        if self._name:
            self._name = ""
            os.close(self._descriptor)
