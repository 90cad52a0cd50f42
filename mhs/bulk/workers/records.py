"""From a result to its record, with the checksum verified."""

import hashlib
from collections.abc import Callable

from mhs.bulk.model import WorkItem, failure_of, labelled
from mhs.bulk.record import Record, success
from mhs.bulk.validators import note_validators
from mhs.client.download.resume import ResumableFile
from mhs.result import Result
from mhs.text import redact


def record_of(item: WorkItem, result: Result, size: int | None, sha256: str | None) -> Record:
    record = success(item.id, redact(item.url), result.status, size, sha256)
    final_url = result.final_url
    if final_url != item.target and final_url:
        record.final_url = final_url
    if sha256:
        note_validators(result.head, record)
    return labelled(record, item)


def examine(item: WorkItem, result: Result, body: bytes) -> Record:
    """The record of a body that is in memory, as yet without its place."""
    record = record_of(item, result, len(body), hashlib.sha256(body).hexdigest())
    return (item.checksum and _verify(item, record, lambda name: _digest(name, body))) or record


def examine_part(item: WorkItem, result: Result, part: ResumableFile) -> Record:
    """The same for a body that is on disk. Raises OSError, and may take long."""
    assert part.digests
    record = examine_digests(item, result, part.size, part.digests.result(part.size))
    if part.total:
        record.status = 200  # the file is whole, not a range of one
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
        return failure_of(item, "checksum", message, record.status)
    if algorithm != "sha256":
        record.checksum = item.checksum
    return None
