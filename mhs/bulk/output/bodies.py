"""Where finished bodies go: a tree of files here, or WARC files in warc.py."""

import hashlib
import os
from collections.abc import Callable
from typing import Protocol

from mhs.bulk.model import Record, WorkItem, failure, success
from mhs.bulk.output.file_writer import FileWriter, move
from mhs.bulk.output.folder import WORK, folds_case
from mhs.bulk.output.names import path_of
from mhs.client.download.resume import ResumableFile
from mhs.files import new_token
from mhs.result import Result
from mhs.text import redact


class OutputFormat(Protocol):
    def put(self, item: WorkItem, result: Result, head: bytes, file: str, record: Record) -> None:
        """Keep the body that is in `file`, and note its place in `record`."""

    def close(self) -> None: ...


class FileTree:
    def __init__(self, folder: str) -> None:
        self.writer = FileWriter(f"{folder}/{WORK}/new-{new_token()}")
        self._folder = os.fsencode(f"{folder}/")
        self._folds_case = folds_case(folder)

    def put(self, item: WorkItem, result: Result, head: bytes, file: str, record: Record) -> None:
        move(file, self._place(item, record))

    def put_soon(self, item: WorkItem, body: bytes, record: Record) -> None:
        """The item and its record come back from `writer` when the file is in place."""
        self.writer.add(self._place(item, record), body, (item, record))

    def close(self) -> None:
        self.writer.close()

    def _place(self, item: WorkItem, record: Record) -> bytes:
        name = record["path"] = path_of(item, self._folds_case)
        return self._folder + name.encode()  # UTF-8 whatever the locale, as in the manifest


def record_of(item: WorkItem, result: Result, size: int | None, sha256: str | None) -> Record:
    record = success(item.id, redact(item.url), result.status, None, size, sha256)
    final_url = result.final_url
    if final_url != item.target and final_url:
        record["final_url"] = final_url
    return record


def examine(item: WorkItem, result: Result, body: bytes) -> Record:
    """The record of a body that is in memory, as yet without its place."""
    record = record_of(item, result, len(body), hashlib.sha256(body).hexdigest())
    return (item.checksum and _verify(item, record, lambda name: _digest(name, body))) or record


def keep_part(output: OutputFormat, item: WorkItem, result: Result, part: ResumableFile) -> Record:
    """The record of a body that is on disk. Raises OSError, and may take long."""
    assert part.digests
    digests = part.digests.result(part.size)
    record = record_of(item, result, part.size, digests["sha256"])
    if part.total:
        record["status"] = 200  # the file is whole, not a range of one
    wrong = _verify(item, record, digests.__getitem__) if item.checksum else None
    if not wrong:
        output.put(item, result, part.head, part.path, record)
    part.discard()
    return wrong or record


def _digest(algorithm: str, body: bytes) -> str:
    return hashlib.new(algorithm, body, usedforsecurity=False).hexdigest()


def _verify(item: WorkItem, record: Record, digest: Callable[[str], str]) -> Record | None:
    """A failure if the body is not what the list expects. Otherwise notes it in `record`."""
    algorithm, _, expected = str(item.checksum).partition(":")
    found = digest(algorithm)
    if found != expected:
        message = f"expected the {algorithm} {expected}, but got {found}"
        return failure(item.id, record["url"], item.line, "checksum", message, record["status"])
    if algorithm != "sha256":
        record["checksum"] = item.checksum
    return None
