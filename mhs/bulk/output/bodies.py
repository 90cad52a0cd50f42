"""Where finished bodies go: a tree of files here, or one of the formats beside this module."""

import hashlib
import os
from collections.abc import Callable
from typing import Protocol

from mhs.bulk.model import Record, WorkItem, failure_of, success
from mhs.bulk.output.file_writer import move
from mhs.bulk.output.folder import folds_case
from mhs.bulk.output.names import path_of
from mhs.bulk.output.validators import note_validators
from mhs.client.download.resume import ResumableFile
from mhs.result import Result
from mhs.text import redact


class OutputFormat(Protocol):
    def put(self, item: WorkItem, result: Result, head: bytes, file: str, record: Record) -> None:
        """Keep the body that is in `file`, and note its place in `record`."""

    def close(self) -> None: ...


class EncodingFormat(OutputFormat, Protocol):
    """A format that has work to do on every body. It is called from several threads."""

    def put_bytes(self, item: WorkItem, result: Result, body: bytes, record: Record) -> Record:
        """Like `put`, for a body that is in memory."""


class FileTree:
    def __init__(self, folder: str) -> None:
        self._folder = os.fsencode(f"{folder}/")
        self._folds_case = folds_case(folder)

    def put(self, item: WorkItem, result: Result, head: bytes, file: str, record: Record) -> None:
        move(file, self.place(item, record))

    def close(self) -> None:
        pass

    def place(self, item: WorkItem, record: Record, ending: str = "") -> bytes:
        """The full path of the item's file, whose name is noted in `record`."""
        name = record["path"] = path_of(item, self._folds_case) + ending
        return self._folder + name.encode()  # UTF-8 whatever the locale, as in the manifest


def record_of(item: WorkItem, result: Result, size: int | None, sha256: str | None) -> Record:
    record = success(item.id, redact(item.url), result.status, None, size, sha256)
    final_url = result.final_url
    if final_url != item.target and final_url:
        record["final_url"] = final_url
    if sha256:
        note_validators(result.head, record)
    if item.extra:
        record.update(item.extra)
    return record


def examine(item: WorkItem, result: Result, body: bytes) -> Record:
    """The record of a body that is in memory, as yet without its place."""
    record = record_of(item, result, len(body), hashlib.sha256(body).hexdigest())
    return (item.checksum and _verify(item, record, lambda name: _digest(name, body))) or record


def examine_part(item: WorkItem, result: Result, part: ResumableFile) -> Record:
    """The same for a body that is on disk. Raises OSError, and may take long."""
    assert part.digests
    record = examine_digests(item, result, part.size, part.digests.result(part.size))
    if part.total:
        record["status"] = 200  # the file is whole, not a range of one
    return record


def examine_digests(item: WorkItem, result: Result, size: int, digests: dict[str, str]) -> Record:
    """The same for a body whose hex digits are known, by algorithm."""
    record = record_of(item, result, size, digests["sha256"])
    return (item.checksum and _verify(item, record, digests.__getitem__)) or record


def _digest(algorithm: str, body: bytes) -> str:
    return hashlib.new(algorithm, body, usedforsecurity=False).hexdigest()


def _verify(item: WorkItem, record: Record, digest: Callable[[str], str]) -> Record | None:
    """A failure if the body is not what the list expects. Otherwise notes it in `record`."""
    algorithm, _, expected = str(item.checksum).partition(":")
    found = digest(algorithm)
    if found != expected:
        message = f"expected the {algorithm} {expected}, but got {found}"
        return failure_of(item, "checksum", message, record["status"])
    if algorithm != "sha256":
        record["checksum"] = item.checksum
    return None
