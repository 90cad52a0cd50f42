"""Each body as a file of its own, as it came."""

from mhs.bulk.formats.base import FetchedPage, Format
from mhs.bulk.model import WorkItem
from mhs.bulk.names import path_of
from mhs.bulk.processors.base import Extracts


class FileFormat(Format):
    def put(self, page: FetchedPage, extracts: Extracts) -> bytes | None:
        name = page.record.path = path_of(page.item, self.storage.folds_case)
        if not page.body.file:
            return page.body.data
        self.storage.take_over(page.body.file, name)
        return None

    def discard(self, item: WorkItem) -> None:
        self.storage.remove(path_of(item, self.storage.folds_case))
