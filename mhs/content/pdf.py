"""The text of a PDF, read by PDFium."""

import threading
from contextlib import closing
from typing import NamedTuple

_PDFIUM = threading.Lock()  # it can't be used by two threads at once, even for two documents


class UnreadablePDF(Exception):
    """Its message is the reason, as a sentence."""


class PDFText(NamedTuple):
    title: str
    pages: list[str]


def read_pdf(body: bytes) -> PDFText:
    try:
        import pypdfium2
    except ImportError:
        raise UnreadablePDF("Reading it needs: pip install pypdfium2") from None

    try:
        with _PDFIUM, closing(pypdfium2.PdfDocument(body)) as document:
            pages = []
            for page in document:
                with closing(page), closing(page.get_textpage()) as text:
                    pages.append(text.get_text_bounded().replace("\r\n", "\n").strip())
            title = document.get_metadata_value("Title")
    except (pypdfium2.PdfiumError, UnicodeError) as error:
        raise UnreadablePDF(f"It can't be read: {error}") from None
    if not any(pages):
        raise UnreadablePDF("It has no text, so it may be a scan.")
    return PDFText(title, pages)
