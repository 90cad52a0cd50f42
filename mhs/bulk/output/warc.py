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

from mhs.bulk.model import Record, WorkItem, hop_request
from mhs.bulk.output.file_writer import write_all
from mhs.bulk.output.folder import OPEN, WORK
from mhs.bulk.output.warc_messages import hop_requests, request_head, response_head
from mhs.errors import ConfigError
from mhs.files import listing, new_token
from mhs.hops import HopRequest
from mhs.request import NO_OPTIONS, Options, with_defaults
from mhs.result import Result
from mhs.version import VERSION

_FILE_SIZE = 10**9  # the size that the WARC standard recommends
_LOCK_TIMEOUT = 2.0  # seconds for former writers to stop
_LOCK_POLL = 0.02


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


class _ExactHead:
    """In place of warcio's StatusAndHeaders, which escapes or refuses bytes that aren't ASCII."""

    def __init__(self, head: bytes) -> None:
        self.headers_buff = head

    def compute_headers_buffer(self, header_filter: object) -> None:
        pass


class Archive:
    """Markers outlast it: only the run knows which records have reached the manifest."""

    def __init__(self, folder: str, options: Options) -> None:
        """`options` are the run's, which an item's own override."""
        require_warcio()
        from warcio.warcwriter import WARCWriter

        self._folder = folder
        self._options = options
        self._writer = WARCWriter(self, gzip=True)
        self._lock = threading.Lock()
        self._closed = False
        self._name = ""
        self._descriptor = -1
        self._size = 0

    def put(self, item: WorkItem, result: Result, head: bytes, file: str, record: Record) -> None:
        with open(file, "rb") as payload:
            self._put(item, result, head, payload, record)

    def put_bytes(self, item: WorkItem, result: Result, body: bytes, record: Record) -> Record:
        self._put(item, result, result.head, io.BytesIO(body), record)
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

    def _put(
        self, item: WorkItem, result: Result, head: bytes, payload: IO[bytes], record: Record
    ) -> None:
        entries = self._entries(item, result, head, payload, record["size"])
        with self._lock:
            if not self._name or self._size >= _FILE_SIZE:
                self._begin_file()
            for entry in entries:
                offset = self._append(entry)
            record.update(path=self._name, offset=offset, length=self._size - offset)

    def _entries(
        self, item: WorkItem, result: Result, head: bytes, payload: IO[bytes], size: int
    ) -> list[Any]:
        """A page's records. The one that the manifest lists is last, so `repair` keeps them all."""
        url = result.final_url
        if not url.startswith("http"):
            kind = "application/octet-stream"
            return [self._writer.create_warc_record(url, "resource", payload, size, kind)]
        options = with_defaults(item.options or NO_OPTIONS, self._options)
        redirects = result.redirects
        *earlier, last = hop_requests(hop_request(options), redirects, url)
        entries: list[Any] = []
        for request, redirect in zip(earlier, redirects, strict=True):
            bodiless = response_head(redirect.head, 0, decoded=True)
            entries += self._pair(redirect.url, request, bodiless, io.BytesIO(), 0)
            if redirect.headers.get("content-length") != "0":
                entries[-1].rec_headers.add_header("WARC-Truncated", "unspecified")
        head = response_head(head, size, decoded=options.decode is not False)
        return entries + self._pair(url, last, head, payload, size)

    def _pair(
        self, url: str, request: HopRequest, head: bytes, payload: IO[bytes], size: int
    ) -> list[Any]:
        """A request's record and its response's. Replay tells a POST from a GET by the first."""
        create, body = self._writer.create_warc_record, request.body or b""
        sent = _ExactHead(request_head(url, request))
        asked = create(url, "request", io.BytesIO(body), len(body), http_headers=sent)
        link = {
            "WARC-Concurrent-To": asked.rec_headers["WARC-Record-ID"],
            "WARC-Date": asked.rec_headers["WARC-Date"],
        }
        answered = create(
            url, "response", payload, size, warc_headers_dict=link, http_headers=_ExactHead(head)
        )
        return [asked, answered]

    def _append(self, entry: Any) -> int:
        offset = self._size
        try:
            self._writer.write_record(entry)
        except Exception:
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
