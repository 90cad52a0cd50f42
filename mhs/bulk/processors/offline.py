"""The processor that makes a page, a stylesheet or a script fit to be opened from a disk."""

from mhs.bulk.processors.base import Extracts, OfflineCopy, ReceivedBody
from mhs.content.charset import WINDOW, find_charset
from mhs.content.media import kind_of, media_type
from mhs.content.offline import offline_page, offline_stylesheet
from mhs.result import Headers

_VAGUE_TYPES = ("", "text/plain", "application/octet-stream")


def make_offline_copy(body: ReceivedBody, extracts: Extracts) -> None:
    content_type, start = body.content_type, body.read(WINDOW)
    kind, named = kind_of(start, content_type), media_type(content_type)
    if kind == "html":
        refresh = Headers(body.head).get("refresh", "")
        page = offline_page(
            body.read(), content_type, body.url, refresh, body.is_rendered, extracts.parsed
        )
        extracts.copy = OfflineCopy(page, "text/html")
    elif kind == "css" or (named in _VAGUE_TYPES and body.url.partition("?")[0].endswith(".css")):
        sheet = offline_stylesheet(body.read(), content_type or "text/css", body.url)
        extracts.copy = OfflineCopy(sheet, "text/css")
    elif named.endswith(("javascript", "ecmascript")):
        # A script is read in the charset of its page, which is now UTF-8.
        codec = find_charset(content_type, start).codec
        if not codec.startswith("utf"):
            extracts.copy = OfflineCopy(body.read().decode(codec, "replace").encode(), named)
