"""The thread that turns exchanges into a recording's records."""

import atexit
import io
import logging
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, NamedTuple

from warcio.warcwriter import WARCWriter
from zlib_ng import zlib_ng

from mhs.http.hops import HopRequest
from mhs.text import one_line
from mhs.warc.messages import public_request, request_head, response_head
from mhs.warc.notes import ExchangeNote
from mhs.warc.reader import GZIP_FORMAT, PORTION
from mhs.warc.recording_file import RecordingFile, open_recording
from mhs.warc.records import RecordBlock, exchange_records, info_record
from mhs.warc.redaction import LARGEST_REDACTED_BODY, redacted_body, redacted_url
from mhs.warc.spool import SpooledBody

log = logging.getLogger("mhs")

_GZIP_LEVEL = 2  # warcio's own, 9, can't keep up with a download


class EndedExchange(NamedTuple):
    url: str
    request: HopRequest
    sent: SpooledBody
    head: bytes  # empty if no response came
    received: SpooledBody
    is_whole: bool
    began: float
    note: ExchangeNote


class RecordingWriter:
    def __init__(self, path: str) -> None:
        """Raises ConfigError."""
        self.error = ""  # why nothing more can be recorded
        self._path = path
        # An exchange, a function to call when its turn comes, or None to end.
        self._jobs: SimpleQueue[EndedExchange | Callable[[], None] | None] = SimpleQueue()
        self._thread = threading.Thread(
            target=self._work, args=(open_recording(path),), name="mhs-record", daemon=True
        )
        self._thread.start()
        atexit.register(self.close)

    @property
    def backlog(self) -> int:
        return self._jobs.qsize()

    def add(self, exchange: EndedExchange) -> None:
        self._jobs.put(exchange)

    def call_when_written(self, callback: Callable[[], None]) -> None:
        """It is called in the thread."""
        self._jobs.put(callback)

    def close(self) -> None:
        """Wait until all is written."""
        atexit.unregister(self.close)
        self._jobs.put(None)
        if self._thread is not threading.current_thread():  # where a collection may close a client
            self._thread.join()

    def _work(self, file: RecordingFile) -> None:
        self._append(file, None)
        while (job := self._jobs.get()) is not None:
            if isinstance(job, EndedExchange):
                self._append(file, job)
            else:
                job()
            del job  # which frees its bodies' space

    def _append(self, file: RecordingFile, exchange: EndedExchange | None) -> None:
        if self.error:
            return
        try:
            records = _records_of(exchange) if exchange else []
            with file.appending() as size:
                if not size:
                    records.insert(0, info_record(one_line(os.path.basename(self._path))))
                for record in records:
                    output = _RecordOutput(file, packed=self._path.lower().endswith(".gz"))
                    WARCWriter(output, gzip=False).write_record(record)
        except Exception as error:  # a thread that died would lose the rest without a word
            cause = error.strerror if isinstance(error, OSError) else repr(error)
            self.error = f"can't record to {self._path}: {cause}"
            log.error("%s", self.error)


class _RecordOutput:
    """A file for warcio to write one record to. It flushes at the record's end."""

    def __init__(self, file: RecordingFile, packed: bool) -> None:
        self._file = file
        self._packer = zlib_ng.compressobj(_GZIP_LEVEL, wbits=GZIP_FORMAT) if packed else None
        self._buffer = bytearray()

    def write(self, data: bytes) -> None:
        self._buffer += self._packer.compress(data) if self._packer else data
        if len(self._buffer) > PORTION:
            self._file.write(bytes(self._buffer))
            self._buffer.clear()

    def flush(self) -> None:
        self._file.write(bytes(self._buffer) + (self._packer.flush() if self._packer else b""))


def _records_of(exchange: EndedExchange) -> list[Any]:
    url, note, received = redacted_url(exchange.url), exchange.note, exchange.received
    sent, size = io.BufferedReader(exchange.sent), exchange.sent.size
    request = public_request(exchange.request, ())
    if size <= LARGEST_REDACTED_BODY:
        body = redacted_body(sent.read())
        asked = RecordBlock(
            "request", request_head(url, request, len(body)), io.BytesIO(body), len(body)
        )
    else:
        asked = RecordBlock("request", request_head(url, request, size), sent, size)
    asked = asked._replace(is_whole=not note.request_cut)
    payload = io.BufferedReader(received, min(PORTION, received.size + 1))
    if exchange.head:
        head = response_head(exchange.head, received.size, decoded=False)
        # Where a body was left unread, only the changed head is true of what a replay can give.
        if head != exchange.head and (exchange.is_whole or note.failure):
            note.head = exchange.head.decode("latin-1")
        answer = RecordBlock("response", head, payload, received.size, exchange.is_whole)
    elif note.failure:
        text = f"error: {note.failure.error}\r\n".encode()
        answer = RecordBlock("metadata", b"", io.BytesIO(text), len(text))
    else:
        answer = RecordBlock("resource", b"", payload, received.size)
    return exchange_records(url, asked, answer, exchange.began, note.as_fields())
