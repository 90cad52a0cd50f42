"""Where finished bodies go: a tree of files here, or WARC files in warc.py."""

import hashlib
import os
from collections.abc import Callable
from typing import Protocol

from mhs.bulk.folder import WORK, folds_case, new_token, write_all
from mhs.bulk.model import Job, Record, failure, success
from mhs.bulk.names import path_of
from mhs.bulk.parts import Part
from mhs.result import Result
from mhs.text import redact

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC


class Store(Protocol):
    quick: bool  # whether a small body can be kept without holding up the transfers

    def put(self, job: Job, result: Result, head: bytes, body: bytes | str, record: Record) -> None:
        """Keep `body`, which is bytes or the path of a file, and note its place in `record`."""

    def close(self) -> None: ...


class Tree:
    quick = True

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._folds_case = folds_case(folder)
        self._draft = f"{folder}/{WORK}/new-{new_token()}"

    def put(self, job: Job, result: Result, head: bytes, body: bytes | str, record: Record) -> None:
        if isinstance(body, bytes):
            descriptor = os.open(self._draft, _CREATE, 0o666)
            try:
                write_all(descriptor, body)
            finally:
                os.close(descriptor)
            body = self._draft
        name = record["path"] = path_of(job, self._folds_case)
        path = f"{self._folder}/{name}"
        try:
            os.rename(body, path)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.rename(body, path)

    def close(self) -> None:
        pass


def keep_bytes(store: Store, job: Job, result: Result, body: bytes) -> Record:
    """The record of a body that is in memory. Raises OSError."""
    sha256 = hashlib.sha256(body).hexdigest()
    record = success(job.id, redact(job.url), result.status, None, len(body), sha256)
    if job.checksum and (wrong := _verify(job, record, lambda name: _digest(name, body))):
        return wrong
    store.put(job, result, result._head, body, record)
    return record


def keep_part(store: Store, job: Job, result: Result, part: Part) -> Record:
    """The record of a body that is on disk. Raises OSError, and may take long."""
    assert part.digests
    digests = part.digests.result(part.size)
    status = 200 if part.total else result.status  # the file is whole, not a range of one
    record = success(job.id, redact(job.url), status, None, part.size, digests["sha256"])
    wrong = _verify(job, record, digests.__getitem__) if job.checksum else None
    if not wrong:
        store.put(job, result, part.head, part.path, record)
    part.discard()
    return wrong or record


def _digest(algorithm: str, body: bytes) -> str:
    return hashlib.new(algorithm, body, usedforsecurity=False).hexdigest()


def _verify(job: Job, record: Record, digest: Callable[[str], str]) -> Record | None:
    """A failure if the body is not what the list expects. Otherwise notes it in `record`."""
    algorithm, _, expected = str(job.checksum).partition(":")
    found = digest(algorithm)
    if found != expected:
        message = f"expected the {algorithm} {expected}, but got {found}"
        return failure(job.id, record["url"], job.line, "checksum", message, record["status"])
    if algorithm != "sha256":
        record["checksum"] = job.checksum
    return None
