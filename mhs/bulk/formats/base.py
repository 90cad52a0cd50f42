"""The contract of an output format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from mhs.bulk.manifest import Manifest
from mhs.bulk.model import Settings, WorkItem
from mhs.bulk.processors.base import Extracts, Processor, ReceivedBody
from mhs.bulk.record import Record
from mhs.bulk.storage.base import Storage
from mhs.result import Result


class FetchedPage(NamedTuple):
    """A body that is whole and verified, with all that is known about it."""

    item: WorkItem
    result: Result
    body: ReceivedBody
    record: Record


class Format(ABC):
    takes_requisites: ClassVar[bool] = True  # whether a crawl stores styles, scripts and images
    keeps_text: ClassVar[bool] = False  # whether the flags for Markdown apply
    is_slow: ClassVar[bool] = False  # then `put` is called in other threads, several at once
    is_sharded: ClassVar[bool] = False  # whether it keeps all bodies in shards
    is_archive: ClassVar[bool] = False  # whether a crawl also stores redirects and error pages
    largest_body: ClassVar[int] = 0  # bytes, past which the transfer is stopped. 0: no limit
    processors: Sequence[Processor] = ()  # whose extracts `put` needs

    def __init__(self, settings: Settings, storage: Storage) -> None:
        self.settings = settings
        self.storage = storage

    @abstractmethod
    def put(self, page: FetchedPage, extracts: Extracts) -> bytes | None:
        """Keep the page, and note its place in its record.

        Bytes that it returns are written as the file at the record's `path`, in a batch.
        """

    def discard(self, item: WorkItem) -> None:  # noqa: B027  (repair.py sees to shards)
        """Remove the item's stored copy, which has been rejected."""

    @classmethod
    def has_same_options(cls, record: Record, settings: Settings) -> bool:
        """Whether the body was stored as these settings ask. If not, any run fetches it anew."""
        return True

    @classmethod
    def is_current(cls, record: Record) -> bool:
        """Whether this version would store the same. If not, a refresh fetches the body anew."""
        return True

    @classmethod
    def reason_to_omit(cls, record: Record) -> str | None:
        """Why a body that was received is not in the output, as in "they have no text"."""
        return None

    @classmethod  # noqa: B027  (most formats have nothing to do)
    def prepare(cls, manifest: Manifest, storage: Storage) -> None:
        """Clear up after a `conclude` that was cut short. One process does, as a run begins."""

    @classmethod  # noqa: B027  (most formats have nothing to add)
    def conclude(cls, manifest: Manifest, storage: Storage) -> None:
        """Make what is derived from all pages together. One process does, as a run ends."""

    def close(self) -> None:  # noqa: B027  (most formats have nothing to close)
        pass
