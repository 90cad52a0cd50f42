"""One URL's outcome, which is a line of the manifest. docs/manifest.md describes the keys."""

import json
from typing import Any, Final, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType

VERSION: Final = 1

# The errors of a body that came whole, but must not be in the output.
UNEXPECTED_CONTENT, OPTED_OUT = REJECTIONS = "unexpected_content", "opted_out"

_DELETED = (404, 410)


class RefreshFailure(Struct):
    error: str
    status: int | None
    message: str | None


class Record(Struct, omit_defaults=True, gc=False):
    """A field that has its default is left out of the line. UNSET is for those that may be null."""

    version: Literal[1]
    id: str | None  # None for a line of a list that never became a request
    url: str
    state: str
    status: int | None
    path: str | None
    size: int | None
    sha256: str | None
    error: str | None
    message: str | None = None
    line: int | UnsetType | None = UNSET
    final_url: str | None = None
    location: str | None = None
    served_by: list[str] | None = None
    checksum: str | None = None
    etag: str | None = None
    etag_encoding: str | None = None
    last_modified: str | None = None
    refresh_failure: RefreshFailure | None = None
    gone: bool = False  # where its status doesn't tell; see `is_gone`
    width: int | None = None  # in pixels. Only a body that passed the image check has these
    height: int | None = None
    render: str | None = None  # the --render under which it was stored, unless that was never
    rendered: bool = False  # whether a browser has run its scripts
    # Set by the format:
    format: str | None = None
    offset: int | None = None
    length: int | None = None
    preceding: int | None = None  # bytes before `offset` that belong to the same page
    markdown_size: int | None = None
    crc32: int | None = None  # of what is stored, where `sha256` is not of those bytes
    file_size: int | None = None  # of a file of its own, where that isn't the body
    title: str | None = None
    text_hash: str | None = None  # of its Markdown. None for a body that has no text
    converter: int | None = None  # the version that made that
    converter_options: str | None = None  # a digest, unless they were the defaults
    # Set by the source:
    columns: dict[str, Any] | None = None
    occurrence: int | None = None
    condition: str | None = None
    depth: int | None = None
    referrer: str | UnsetType | None = UNSET

    @property
    def stored_as(self) -> str:
        """The name of the body's format. The first four formats are told by their other keys."""
        if not self.path:
            return "none"
        if self.format:
            return self.format
        if self.offset is not None:
            return "webdataset" if self.path.endswith(".tar") else "warc"
        return "files" if self.markdown_size is None else "markdown"

    @property
    def is_gone(self) -> bool:
        """Whether its site has deleted the page, or no longer links to it."""
        answer = self.refresh_failure or self
        return self.gone or (answer.error == "http_status" and answer.status in _DELETED)

    @property
    def is_live(self) -> bool:
        """Whether a page is stored for it, which its site is believed to have still."""
        return bool(self.path) and not (self.error or self.location or self.is_gone)

    @property
    def size_on_disk(self) -> int | None:
        """That of its file, if the file is its own."""
        return next((n for n in (self.file_size, self.markdown_size) if n is not None), self.size)

    @property
    def shard_start(self) -> int:
        """Where the page begins in its shard. In WARC, versions 1.0 and 1.1 didn't note that."""
        if self.preceding is None and self.stored_as == "warc":
            return 0
        return (self.offset or 0) - (self.preceding or 0)

    @property
    def shard_end(self) -> int | None:
        """Where the body ends in a file that has many. None if the file is its own."""
        return None if self.offset is None else self.offset + (self.length or 0)

    def replace(self, **changes: Any) -> "Record":
        return msgspec.structs.replace(self, **changes)


def success(id: str, url: str, status: int, size: int | None, sha256: str | None) -> Record:
    return Record(VERSION, id, url, "received", status, None, size, sha256, None)


def failure(
    id: str | None, url: str, line: int | None, error: str, message: str, status: int | None = None
) -> Record:
    return Record(
        VERSION, id, url, "failed", status or None, None, None, None, error, message, line
    )


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Record).decode


def to_line(record: Record) -> bytes:
    """In ASCII. The quick encoder can't escape other characters, nor write half of one."""
    try:
        line = _encode(record)
        if line.isascii():
            return line + b"\n"
    except UnicodeEncodeError:
        pass
    return json.dumps(msgspec.to_builtins(record), separators=(",", ":")).encode() + b"\n"


def from_line(line: bytes) -> Record:
    """Raises ValidationError for JSON that is no record, and another ValueError for no JSON."""
    try:
        return _decode(line)
    except msgspec.DecodeError:  # which half a character causes too
        return msgspec.convert(json.loads(line.decode()), Record)
