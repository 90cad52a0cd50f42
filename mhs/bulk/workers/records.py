"""From a result to its record, with the checksum verified."""

import hashlib

from mhs.bulk.model import WorkItem, failure_of, labelled
from mhs.bulk.record import Record, success
from mhs.bulk.validators import note_validators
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


def examine(item: WorkItem, result: Result, body: bytes | dict[str, str]) -> Record:
    """The record of a body, as yet without its place. `body` is its bytes, or its hex digits by
    algorithm. The record is a failure if the body is not what the list expects."""
    size = len(body) if isinstance(body, bytes) else result.size
    record = record_of(item, result, size, _digest("sha256", body))
    if not item.checksum:
        return record
    algorithm, _, expected = item.checksum.partition(":")
    found = _digest(algorithm, body)
    if found != expected:
        message = f"expected the {algorithm} {expected}, but got {found}"
        return failure_of(item, "checksum", message, record.status)
    if algorithm != "sha256":
        record.checksum = item.checksum
    return record


def _digest(algorithm: str, body: bytes | dict[str, str]) -> str:
    if isinstance(body, dict):
        return body[algorithm]
    return hashlib.new(algorithm, body, usedforsecurity=False).hexdigest()
