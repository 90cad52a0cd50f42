"""Making WARC records, which warcio's WARCWriter then writes."""

import time
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

from warcio.recordbuilder import RecordBuilder

from mhs.version import VERSION

_builder = RecordBuilder()
_TYPES_WITHOUT_HEAD = {
    "resource": "application/octet-stream",
    "metadata": "application/warc-fields",
}


class RecordBlock(NamedTuple):
    """What a record holds."""

    kind: str  # request, response, resource (a file that came by FTP) or metadata
    head: bytes  # of a request or a response
    payload: IO[bytes]
    size: int  # of the payload
    is_whole: bool = True


class _ExactHead:
    """In place of warcio's StatusAndHeaders, which escapes or refuses bytes that aren't ASCII."""

    def __init__(self, head: bytes) -> None:
        self.headers_buff = head

    def compute_headers_buffer(self, header_filter: object) -> None:
        pass


def info_record(file_name: str) -> Any:
    about = {"software": f"mhs/{VERSION}", "format": "WARC File Format 1.0"}
    return _builder.create_warcinfo_record(file_name, about)


def make_record(url: str, block: RecordBlock, began: float, fields: Mapping[str, str] = {}) -> Any:
    about = {**fields, "WARC-Date": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(began))}
    if not block.is_whole:
        about["WARC-Truncated"] = "unspecified"
    return _builder.create_warc_record(
        url,
        block.kind,
        block.payload,
        block.size,
        _TYPES_WITHOUT_HEAD.get(block.kind, ""),
        warc_headers_dict=about,
        http_headers=_ExactHead(block.head) if block.head else None,
    )


def exchange_records(
    url: str,
    request: RecordBlock,
    answer: RecordBlock,
    began: float,
    fields: Mapping[str, str] = {},
) -> list[Any]:
    """A request's record and its answer's. A replay tells a POST from a GET by the first."""
    asked = make_record(url, request, began)
    link = {"WARC-Concurrent-To": asked.rec_headers["WARC-Record-ID"]}
    return [asked, make_record(url, answer, began, {**link, **fields})]
