"""The contract of an output format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from mhs.bulk.model import Settings, WorkItem
from mhs.bulk.processors.base import Extracts, Processor, ReceivedBody
from mhs.bulk.record import Record
from mhs.bulk.storage.folder import FolderStorage
from mhs.result import Result


class FetchedPage(NamedTuple):
    """A body that is whole and verified, with all that is known about it."""

    item: WorkItem
    result: Result
    body: ReceivedBody
    record: Record


class Format(ABC):
    takes_requisites: ClassVar[bool] = True  # whether a crawl stores styles, scripts and images
    is_slow: ClassVar[bool] = False  # then `put` is called in other threads, several at once
    is_archive: ClassVar[bool] = False  # whether a crawl also stores redirects and error pages
    largest_body: ClassVar[int] = 0  # bytes, past which the transfer is stopped. 0: no limit
    processors: Sequence[Processor] = ()  # whose extracts `put` needs

    def __init__(self, settings: Settings, storage: FolderStorage) -> None:
        self.settings = settings
        self.storage = storage

    @abstractmethod
    def put(self, page: FetchedPage, extracts: Extracts) -> bytes | None:
        """Keep the page, and note its place in its record.

        Bytes that it returns are written as the file at the record's `path`, in a batch.
        """

    def close(self) -> None:  # noqa: B027  (most formats have nothing to close)
        pass
