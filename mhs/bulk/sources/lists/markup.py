"""Lists in XML or HTML: sitemaps, feeds, and the bookmarks that browsers export."""

import re
from collections.abc import Iterator

from mhs.bulk.model import ListEntry
from mhs.bulk.sources.lists.list_file import BLANKS, ListFile
from mhs.bulk.sources.lists.options import ListOptions
from mhs.errors import ConfigError

_FETCHABLE = re.compile(r"(?:https?|ftps?)://", re.IGNORECASE)


def read_xml_sitemap(source: ListFile, options: ListOptions) -> Iterator[ListEntry]:
    from mhs.content.sitemap import SitemapError, read_xml

    if source.encoding == "utf-8":  # nothing has named another, so the XML declaration may
        found = read_xml(source.chunks(), note=options.note)
    else:
        chunks = (text.encode(errors="surrogateescape") for text in source.text_chunks())
        found = read_xml(chunks, "utf-8", options.note)
    any_read = False
    try:
        for line, entry in found:
            any_read = True
            yield ListEntry(line, entry.url, sitemap=entry.is_sitemap)
    except SitemapError as error:
        if source.damage:
            return  # which is the cause
        if not any_read:
            raise ConfigError(f"{source.name}: {error}") from None
        yield ListEntry(error.line, "", problem=f"{source.name}: {error}")


def read_bookmarks(source: ListFile, options: ListOptions) -> Iterator[ListEntry]:
    """The links to the web. Browsers also export bookmarklets and their own pages."""
    from turbohtml import Tokenizer, TokenType

    tokenizer = Tokenizer()
    skipped = first_skipped = 0
    for text in source.text_chunks():
        for token in tokenizer.feed(text):
            if token.type is not TokenType.START_TAG or token.tag != "a":
                continue
            url = (token.attr("href") or "").strip(BLANKS)
            if _FETCHABLE.match(url):
                yield ListEntry(token.line, url)
            elif url:
                skipped, first_skipped = skipped + 1, first_skipped or token.line
    if skipped:
        more = f" and {skipped - 1:,} more" if skipped > 1 else ""
        options.note(f"skipped the link on line {first_skipped}{more}: no http, https or ftp URL")
