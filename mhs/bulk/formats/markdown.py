"""Each body as a Markdown file."""

from mhs.bulk.formats.base import FetchedPage
from mhs.bulk.formats.text import TextFormat
from mhs.bulk.names import path_of


class MarkdownFormat(TextFormat):
    def put_text(self, page: FetchedPage, markdown: bytes) -> bytes:
        # The ending is added to every name, or else /a.txt and /a.txt.md would share one.
        page.record.path = path_of(page.item, self.storage.folds_case) + ".md"
        page.record.markdown_size = len(markdown)
        return markdown
