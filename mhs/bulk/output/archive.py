"""What the outputs that put many bodies into each file have in common."""

import io
from abc import ABC, abstractmethod
from typing import IO

from mhs.bulk.model import Record, WorkItem
from mhs.bulk.output.shards import ShardWriter
from mhs.result import Result


class ArchiveWriter(ABC):
    _shards: ShardWriter

    def put(self, item: WorkItem, result: Result, head: bytes, file: str, record: Record) -> None:
        with open(file, "rb") as body:
            self._put(item, result, head, body, record)

    def put_bytes(self, item: WorkItem, result: Result, body: bytes, record: Record) -> Record:
        self._put(item, result, result.head, io.BytesIO(body), record)
        return record

    def close(self) -> None:
        self._shards.close()

    @abstractmethod
    def _put(
        self, item: WorkItem, result: Result, head: bytes, body: IO[bytes], record: Record, /
    ) -> None:
        """Append the body to the current shard, and note its place in `record`."""
