"""The links and anchors of local files. This runs in a bounded worker, and imports little."""

import os

from mhs.bulk.found import Found
from mhs.bulk.processors.links import found_in
from mhs.content.links import page_links
from mhs.encoding import decode_file

HTML, MARKDOWN, CSS = "text/html", "text/markdown", "text/css"
_TYPES = {
    ".html": HTML,
    ".htm": HTML,
    ".xhtml": "application/xhtml+xml",
    ".css": CSS,
    ".md": MARKDOWN,
    ".markdown": MARKDOWN,
    ".mdown": MARKDOWN,
    ".mkd": MARKDOWN,
}


def type_of(path: str) -> str:
    """The media type of a file that has links. Empty for any other."""
    return _TYPES.get(os.path.splitext(path)[1].lower(), "")


def read_file(path: str, url: str, largest: int) -> Found:
    """`url` is what its links are resolved against."""
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > largest:
                return Found(problem="it is larger than --max-size")
            data = file.read()
    except OSError as error:
        return Found(problem=error.strerror or str(error))
    media_type = type_of(path)
    if media_type != MARKDOWN:
        page = page_links(data, media_type, url, anchors=True, lines=True)
    elif (text := decode_file(data)) is not None:
        from mhs.content.markdown_links import markdown_links

        page = markdown_links(text, url)
    else:
        return Found(problem="it is not text in UTF-8, UTF-16 or Windows-1252")
    return found_in(page, has_anchors=media_type != CSS)
