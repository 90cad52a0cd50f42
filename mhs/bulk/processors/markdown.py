"""The processor that reads a page's text, as Markdown."""

import hashlib
from typing import NamedTuple

from mhs.bulk.processors.base import Extracts, ReceivedBody
from mhs.content.markdown import MarkdownOptions, page_markdown
from mhs.content.media import kind_of
from mhs.content.shells import NEEDS_SCRIPTS
from mhs.errors import TransferError

LARGEST = 64 << 20  # bytes of a body. It is converted in memory, which takes many times its size.


class ConvertToMarkdown(NamedTuple):
    options: MarkdownOptions

    def __call__(self, body: ReceivedBody, extracts: Extracts) -> None:
        data, content_type = body.read(LARGEST + 1), body.content_type
        if len(data) > LARGEST:
            raise TransferError("too_large", f"over {LARGEST >> 20} MiB is too much to convert")
        text = extracts.text = page_markdown(data, content_type, body.url, self.options)
        extracts.leads_to = text.refresh_url
        if text.needs_javascript:
            raise TransferError("needs_javascript", NEEDS_SCRIPTS)
        if kind_of(data, content_type) != "other":
            # A page's links to itself must not make it differ from its twin under another URL.
            plain = text.markdown.replace(f"]({body.url}#", "](#")
            extracts.text_hash = hashlib.sha256(plain.encode(errors="replace")).hexdigest()[:32]
