"""Making a page's references absolute, as a browser does.

A crawl meets the same references on page after page, so each is resolved once for a whole folder.
"""

import re
from functools import lru_cache
from urllib.parse import quote

from mhs.content.charset import Charset

_LONGEST_CACHED = 512  # characters of a folder's URL and a reference together
_NOT_ADDRESSES = ("javascript:", "data:", "blob:", "about:")
_NOT_ASCII = re.compile(r"[^\0-\x7f]+")
_PLAIN_IN_A_QUERY = "@[\\]^`{|}"  # which the second byte of a character may be

_is_plain_fragment = re.compile(r"[!#-;=?-_a-~]*").fullmatch  # needs no percent-encoding


class BaseURL:
    """Makes one page's references absolute."""

    def __init__(self, url: str, charset: Charset | None = None) -> None:
        """A query is sent in the page's `charset`, where a path is always in UTF-8."""
        codec = (charset.codec, *charset.similar)[-1] if charset else "utf-8"
        self._codec = None if codec.startswith("utf") else codec
        self.url = url
        self._folder = _join(url, "./")
        self._resolved: dict[str, str] = {}  # by reference, without fragments

    def resolve(self, reference: str) -> str:
        """The absolute URL, or "" if the reference is malformed."""
        address, mark, fragment = reference.partition("#")
        if self._codec and not address.isascii():
            path, question_mark, query = address.partition("?")
            address = path + question_mark + _NOT_ASCII.sub(self._escaped, query)
        if fragment and not _is_plain_fragment(fragment):
            return _join(self.url, address + mark + fragment)
        url = self._resolved.get(address)
        if url is None:
            url = self._resolved[address] = self._resolve_address(address)
        return url and url + mark + fragment

    def _escaped(self, text: re.Match[str]) -> str:
        return quote(text[0], _PLAIN_IN_A_QUERY, self._codec, "xmlcharrefreplace")

    def _resolve_address(self, address: str) -> str:
        # "", "?query" and "http:?query" keep the page's own name. The rest need only its folder.
        keeps_name = address.partition("?")[0].strip()[-1:] in ("", ":")
        if keeps_name or len(self._folder) + len(address) > _LONGEST_CACHED:
            return _join(self.url, address)
        return _join_cached(self._folder or self.url, address)


def _join(base: str, reference: str) -> str:
    import ada_url

    try:
        return ada_url.join_url(base, reference)
    except ValueError:
        return ""


_join_cached = lru_cache(maxsize=8192)(_join)


def is_address(url: str) -> bool:
    """Whether it leads somewhere, as a script or inline data doesn't."""
    return bool(url) and not url.startswith(_NOT_ADDRESSES)
