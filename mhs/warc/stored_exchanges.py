"""Finding the exchanges in WARC files, and reading their bodies later."""

import io
import os
from collections.abc import Iterator
from typing import NamedTuple

from mhs.errors import ConfigError, TransferError
from mhs.http import heads
from mhs.http.hops import HopFailure
from mhs.warc.notes import ExchangeNote
from mhs.warc.reader import DamagedRecord, RecordReader, fields_of, starts_like_warc, whole_records
from mhs.warc.redaction import BodyDigest, redacted_url

_EXTENSIONS = (".warc", ".warc.gz")
# With these, requests for one URL ask for different things, and often at the same time.
_SELECTING = ("accept", "accept-encoding", "range", "if-none-match", "if-modified-since")


class RecordPlace(NamedTuple):
    path: str
    offset: int
    record_id: str


class StoredRequest(NamedTuple):
    method: str = "GET"
    digest: bytes | None = b""  # of its body. None if that was cut short, so that any matches.
    selection: int = 0  # see `selection_of`


class StoredExchange(NamedTuple):
    url: str
    request: StoredRequest
    head: bytes
    size: int
    place: RecordPlace
    failure: HopFailure | None
    was_retried: bool


def selection_of(headers: dict[str, str]) -> int:
    """A number for what a request's headers, with names in lower case, select of its URL."""
    values = tuple(headers.get(name, "").strip() for name in _SELECTING)
    return hash(values) if any(values) else 0


def warc_files(path: str) -> list[str]:
    """The file at `path`, or those in that folder, the oldest first. Raises ConfigError."""
    try:
        files = [path]
        if os.path.isdir(path):
            names = sorted(name for name in os.listdir(path) if name.endswith(_EXTENSIONS))
            files = [os.path.join(path, name) for name in names]
        for name in files:
            with open(name, "rb") as file:
                if not starts_like_warc(file):
                    raise ConfigError(f"can't replay {name}: it is not a WARC file")
    except OSError as error:
        raise ConfigError(f"can't replay {error.filename}: {error.strerror}") from None
    if not files:
        raise ConfigError(f"can't replay {path}: that folder has no .warc or .warc.gz file")
    return files


def exchanges_in(file: io.BufferedReader) -> Iterator[StoredExchange]:
    """Those that a client has seen, up to any damage. The file then stands there."""
    return filter(None, whole_records(file, _Pairing(file.name).read))


class _Pairing:
    """Joins each answer to its request, which is the record before it."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._url = ""
        self._request = StoredRequest()

    def read(self, record: RecordReader) -> StoredExchange | None:
        fields = record.fields
        kind = fields.get("warc-type")
        url = redacted_url(fields.get("warc-target-uri", "").strip("<>"))
        if kind == "request":
            self._url, self._request = url, _read_request(record)
            return None
        request, self._url = self._request if url == self._url else StoredRequest(), ""
        try:
            note = ExchangeNote.from_fields(fields)
            received = note.head.encode("latin-1") if note.head else None
        except ValueError:
            raise DamagedRecord from None
        is_answer = kind == "response" or (kind == "resource" and url.startswith("ftp"))
        if not (is_answer or note.failure) or note.unseen == "internal":
            return None
        head = record.read_head() if kind == "response" else b""
        if kind == "response" and not heads.status(head):
            return None  # such as a crawler's record of a DNS answer
        failure = note.failure.as_failure() if note.failure else _flaw(head, fields)
        return StoredExchange(
            url,
            request,
            received or head,
            record.left,
            RecordPlace(self._path, record.offset, fields.get("warc-record-id", "")),
            failure,
            was_retried=note.unseen == "retried",
        )


def _read_request(record: RecordReader) -> StoredRequest:
    head, digest = record.read_head(), BodyDigest()
    while data := record.read():
        digest.update(data)
    return StoredRequest(
        head.partition(b" ")[0].decode("latin-1"),
        None if "warc-truncated" in record.fields else digest.digest(),
        selection_of(fields_of(head)),
    )


def _flaw(head: bytes, fields: dict[str, str]) -> HopFailure | None:
    """Why a record's payload can't be passed off as the page."""
    if b"\ntransfer-encoding:" in head.lower():
        message = "its record is in chunks, as another program than mhs writes them"
    elif "warc-truncated" in fields and heads.status(head) not in heads.REDIRECTS:
        return HopFailure("truncated", "only the start of the body was recorded", transient=False)
    else:
        return None
    return HopFailure("not_recorded", message)


class ReplayedBody:
    """An exchange's body, as the engine's StoredBody. If it broke off, it does so again."""

    def __init__(self, exchange: StoredExchange) -> None:
        self.size = exchange.size + bool(exchange.failure)  # so that the engine reads on
        self._exchange = exchange
        self._file: io.BufferedReader | None = None
        self._record: RecordReader | None = None

    def open(self) -> bool:
        """Always true, since asking anew would give the next answer. It is `read` that fails."""
        place = self._exchange.place
        try:
            self._file = open(place.path, "rb")  # noqa: SIM115
            self._file.seek(place.offset)
            record = RecordReader(self._file)
            if self._exchange.head:
                record.read_head()
        except (OSError, DamagedRecord):
            return True
        if record.fields.get("warc-record-id", "") == place.record_id:
            self._record = record
        return True

    def read(self, most: int) -> bytes:
        try:
            if not self._record:
                raise DamagedRecord
            data = self._record.read(most)
        except (OSError, DamagedRecord):
            message = f"{self._exchange.place.path} has changed since the replay began"
            raise TransferError("storage", message) from None
        if not data and self._exchange.failure:
            raise self._exchange.failure.as_error()
        return data

    def close(self) -> None:
        if self._file:
            self._file.close()
