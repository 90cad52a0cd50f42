"""Taking credentials out of a request's query and body. For its headers, see messages.py.

A replay does the same to each request before it looks it up, so any other password matches too.
"""

import hashlib
import re

LARGEST_REDACTED_BODY = 64 * 1024

# Only names that mean nothing else. A bare `key` or `token` often says which page is wanted.
_NAME = (
    rb"(?:(?:access|auth|id|private|refresh)[_-]?token|api[_-]?(?:key|token|secret)"
    rb"|client[_-]?(?:secret|assertion)|(?:(?:new|old|current|confirm|user)[_-]?)?pass(?:word|wd)(?:[_-]?confirm(?:ation)?)?"
    rb"|x-(?:amz|goog)-(?:credential|signature|security-token))"
)
# Forms nest their fields as user[password], with or without escapes.
_FIELD = rb"(?:" + _NAME + rb"|[\w%\[\]-]{1,100}(?:\[|%5B)" + _NAME + rb"(?:\]|%5D))"
_IN_FORM = re.compile(rb"((?:\A|&)" + _FIELD + rb"=)[^&]*", re.IGNORECASE)
_SECRET_PART = re.compile(rb'form-data;\s*name="?' + _FIELD + rb'(?:[";\r]|\Z)', re.IGNORECASE)
_FIRST_BOUNDARY = re.compile(rb"(--[ -~]{1,70})\r\n(?=content-)", re.IGNORECASE)
_IN_JSON = re.compile(rb'("' + _NAME + rb'"\s*:\s*")(?:[^"\\]|\\.)*', re.IGNORECASE)
_STAND_IN = rb"\1REDACTED"


def redacted_url(url: str) -> str:
    """`url` is as the engine has parsed it, and so has no login."""
    page, mark, query = url.partition("?")
    return page + mark + _IN_FORM.sub(_STAND_IN, query.encode()).decode()


def redacted_body(body: bytes) -> bytes:
    if len(body) > LARGEST_REDACTED_BODY:
        return body
    delimiter, parts = _parts_of(body)
    if delimiter:
        body = delimiter.join(map(_redacted_part, parts)).removeprefix(b"\r\n")
    return _IN_JSON.sub(_STAND_IN, _IN_FORM.sub(_STAND_IN, body))


def _parts_of(body: bytes) -> tuple[bytes, list[bytes]]:
    """The delimiter of a multipart form, and what stands between. Both empty for another body."""
    boundary = _FIRST_BOUNDARY.match(body)
    if not boundary:
        return b"", []
    delimiter = b"\r\n" + boundary[1]
    return delimiter, (b"\r\n" + body).split(delimiter)


def _redacted_part(part: bytes) -> bytes:
    head, empty_line, _ = part.partition(b"\r\n\r\n")
    return head + empty_line + b"REDACTED" if empty_line and _SECRET_PART.search(head) else part


def _comparable(body: bytes) -> bytes:
    """A multipart form's boundary is random, so it must not tell two requests apart."""
    body = redacted_body(body)
    delimiter, parts = _parts_of(body)
    return b"\r\n--boundary".join(parts) if delimiter else body


class BodyDigest:
    """Tells request bodies apart, in bounded memory, whatever credentials they hold."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        self._start: bytearray | None = bytearray()  # while the body is short enough to redact

    def update(self, data: bytes) -> None:
        self._hash.update(data)
        if self._start is not None and len(self._start) + len(data) <= LARGEST_REDACTED_BODY:
            self._start += data
        else:
            self._start = None

    def digest(self) -> bytes:
        """Empty for an empty body."""
        if self._start:
            return hashlib.sha256(_comparable(bytes(self._start))).digest()
        return self._hash.digest() if self._start is None else b""
