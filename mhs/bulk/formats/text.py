"""What the formats that keep a page's Markdown have in common."""

from abc import abstractmethod

from mhs.bulk.formats.base import FetchedPage, Format
from mhs.bulk.model import Settings
from mhs.bulk.names import id_of
from mhs.bulk.processors.base import Extracts
from mhs.bulk.processors.markdown import LARGEST, ConvertToMarkdown
from mhs.bulk.record import Record
from mhs.bulk.storage.base import Storage
from mhs.content.markdown import CONVERTER_VERSION, MarkdownOptions

_LONGEST_TITLE = 500
_PLACE = ("path", "format", "offset", "length", "markdown_size", "file_size", "crc32")


class TextFormat(Format):
    """A record's size and checksums stay those of the body."""

    takes_requisites = False
    keeps_text = True
    largest_body = LARGEST

    def __init__(self, settings: Settings, storage: Storage) -> None:
        super().__init__(settings, storage)
        self.processors = (ConvertToMarkdown(settings.markdown),)

    @classmethod
    def has_same_options(cls, record: Record, settings: Settings) -> bool:
        return record.converter_options == _digest(settings.markdown)

    @classmethod
    def is_current(cls, record: Record) -> bool:
        return record.converter == CONVERTER_VERSION

    def put(self, page: FetchedPage, extracts: Extracts) -> bytes | None:
        assert extracts.text
        record, stored = page.record, page.item.stored
        record.title, record.text_hash = extracts.text.title[:_LONGEST_TITLE], extracts.text_hash
        record.converter = CONVERTER_VERSION
        record.converter_options = _digest(self.settings.markdown)
        if not (stored and stored.text_hash and stored.text_hash == record.text_hash):
            return self.put_text(page, extracts.text.markdown.encode(errors="replace"))
        for name in _PLACE:  # only the page's frame has changed, so the stored text stays
            setattr(record, name, getattr(stored, name))
        return None

    @abstractmethod
    def put_text(self, page: FetchedPage, markdown: bytes) -> bytes | None:
        """As `put`."""


def _digest(options: MarkdownOptions) -> str | None:
    return None if options == MarkdownOptions() else id_of(repr(tuple(options)))
