"""The text of a PDF, read by PDFium."""

import threading
from contextlib import closing
from typing import NamedTuple

from mhs.errors import ConversionError
from mhs.extras import install_command

_PDFIUM = threading.Lock()  # it can't be used by two threads at once, even for two documents


class PDFText(NamedTuple):
    title: str
    pages: list[str]


def read_pdf(body: bytes) -> PDFText:
    """Raises ConversionError if it gives no text."""
    try:
        import pypdfium2
    except ImportError:
        message = f"reading a PDF needs the extra `pdf`: {install_command('pypdfium2')}"
        raise ConversionError("missing_extra", message) from None

    try:
        with _PDFIUM, closing(pypdfium2.PdfDocument(body)) as document:
            pages = []
            for page in document:
                with closing(page), closing(page.get_textpage()) as text:
                    pages.append(text.get_text_bounded().replace("\r\n", "\n").strip())
            title = document.get_metadata_value("Title")
    except (pypdfium2.PdfiumError, UnicodeError) as error:
        if getattr(error, "err_code", None) == pypdfium2.raw.FPDF_ERR_PASSWORD:
            raise ConversionError("locked", "the PDF needs a password") from None
        raise ConversionError("broken", f"the PDF can't be read: {error}") from None
    if not any(pages):
        raise ConversionError("no_text", "the PDF has no text, so it may be a scan")
    return PDFText(title, pages)
