"""Each body as a Markdown file. A record's size and checksums stay those of the body."""

from mhs.bulk.formats.base import FetchedPage, Format
from mhs.bulk.names import path_of
from mhs.bulk.processors.base import Extracts
from mhs.bulk.processors.markdown import LARGEST, convert_to_markdown


class MarkdownFormat(Format):
    takes_requisites = False
    largest_body = LARGEST
    processors = (convert_to_markdown,)

    def put(self, page: FetchedPage, extracts: Extracts) -> bytes:
        assert extracts.text
        data = extracts.text.markdown.encode(errors="replace")
        # The ending is added to every name, or else /a.txt and /a.txt.md would share one.
        page.record.path = path_of(page.item, self.storage.folds_case) + ".md"
        page.record.markdown_size = len(data)
        return data
