"""Where finished bodies go: a tree of files here, or WARC files in warc.py."""

import hashlib
import os
from collections.abc import Callable
from typing import Protocol

from mhs.bulk.folder import WORK, folds_case
from mhs.bulk.model import Job, Record, failure, success
from mhs.bulk.names import path_of
from mhs.bulk.scribe import Scribe, move
from mhs.client.download.resume import ResumableFile
from mhs.files import new_token
from mhs.result import Result
from mhs.text import redact


class Store(Protocol):
    def put(self, job: Job, result: Result, head: bytes, file: str, record: Record) -> None:
        """Keep the body that is in `file`, and note its place in `record`."""

    def close(self) -> None: ...


class Tree:
    def __init__(self, folder: str) -> None:
        self.scribe = Scribe(f"{folder}/{WORK}/new-{new_token()}")
        self._folder = os.fsencode(f"{folder}/")
        self._folds_case = folds_case(folder)

    def put(self, job: Job, result: Result, head: bytes, file: str, record: Record) -> None:
        move(file, self._place(job, record))

    def put_soon(self, job: Job, body: bytes, record: Record) -> None:
        """The job and its record come back from `scribe` when the file is in place."""
        self.scribe.add(self._place(job, record), body, (job, record))

    def close(self) -> None:
        self.scribe.close()

    def _place(self, job: Job, record: Record) -> bytes:
        name = record["path"] = path_of(job, self._folds_case)
        return self._folder + name.encode()  # UTF-8 whatever the locale, as in the manifest


def record_of(job: Job, result: Result, size: int | None, sha256: str | None) -> Record:
    record = success(job.id, redact(job.url), result.status, None, size, sha256)
    final_url = result.final_url
    if final_url != job.target and final_url:
        record["final_url"] = final_url
    return record


def examine(job: Job, result: Result, body: bytes) -> Record:
    """The record of a body that is in memory, as yet without its place."""
    record = record_of(job, result, len(body), hashlib.sha256(body).hexdigest())
    return (job.checksum and _verify(job, record, lambda name: _digest(name, body))) or record


def keep_part(store: Store, job: Job, result: Result, part: ResumableFile) -> Record:
    """The record of a body that is on disk. Raises OSError, and may take long."""
    assert part.digests
    digests = part.digests.result(part.size)
    record = record_of(job, result, part.size, digests["sha256"])
    if part.total:
        record["status"] = 200  # the file is whole, not a range of one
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
