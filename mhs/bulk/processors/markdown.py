"""The processor that reads a page's text, as Markdown."""

from mhs.bulk.processors.base import Extracts, ReceivedBody
from mhs.content.markdown import page_markdown
from mhs.errors import TransferError

LARGEST = 64 << 20  # bytes of a body. It is converted in memory, which takes many times its size.


def convert_to_markdown(body: ReceivedBody, extracts: Extracts) -> None:
    data = body.read(LARGEST + 1)
    if len(data) > LARGEST:
        raise TransferError("too_large", f"over {LARGEST >> 20} MiB is too much to convert")
    extracts.text = page_markdown(data, body.content_type, body.url)
