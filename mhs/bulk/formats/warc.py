"""Bodies as records of WARC files, which are shards (storage/shards.py)."""

import io
import time
from typing import IO, Any, NamedTuple

from mhs.bulk.formats.base import FetchedPage, Format
from mhs.bulk.formats.warc_messages import (
    held_body,
    hop_requests,
    public_request,
    request_head,
    response_head,
)
from mhs.bulk.model import Settings, hop_request
from mhs.bulk.processors.base import Extracts
from mhs.bulk.storage.folder import FolderStorage
from mhs.errors import ConfigError
from mhs.http.hops import HopRequest
from mhs.request import NO_OPTIONS, with_defaults
from mhs.version import VERSION

try:
    from warcio.warcwriter import WARCWriter
except ImportError:
    raise ConfigError("--format warc needs warcio: pip install warcio") from None


class _ExactHead:
    """In place of warcio's StatusAndHeaders, which escapes or refuses bytes that aren't ASCII."""

    def __init__(self, head: bytes) -> None:
        self.headers_buff = head

    def compute_headers_buffer(self, header_filter: object) -> None:
        pass


class _Response(NamedTuple):
    url: str
    head: bytes
    payload: IO[bytes]
    size: int
    is_whole: bool


class _WarcFiles:
    """One series of WARC files."""

    def __init__(self, storage: FolderStorage, extension: str) -> None:
        self.shards = storage.shard_writer(extension, self._write_info)
        self.writer = WARCWriter(self.shards, gzip=True)

    def _write_info(self, name: str) -> None:
        about = {"software": f"mhs/{VERSION}", "format": "WARC File Format 1.0"}
        self.writer.write_record(self.writer.create_warcinfo_record(name, about))


class WarcFormat(Format):
    is_slow = True
    is_archive = True

    def __init__(self, settings: Settings, storage: FolderStorage) -> None:
        super().__init__(settings, storage)
        self._pages = _WarcFiles(storage, ".warc.gz")
        # Each rerun replaces these, which would otherwise mean copying the large files of pages.
        self._errors = _WarcFiles(storage, "-errors.warc.gz")
        self._create = self._pages.writer.create_warc_record

    def put(self, page: FetchedPage, extracts: Extracts) -> None:
        files = self._errors if page.record.error else self._pages
        with page.body.open() as payload:
            entries = self._entries(page, payload)
            with files.shards.appending(page.record):
                for entry in entries:
                    files.shards.list_from_here()
                    files.writer.write_record(entry)

    def close(self) -> None:
        self._pages.shards.close()
        self._errors.shards.close()

    def _entries(self, page: FetchedPage, payload: IO[bytes]) -> list[Any]:
        """A page's records. The one that the manifest lists is last."""
        item, result, body, record = page
        url, size = result.final_url, len(body.data) or record.size or 0
        began = body.ended_at - (result.timings.total - result.timings.queued)
        date = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(began))
        if not url.startswith("http"):
            kind, dated = "application/octet-stream", {"WARC-Date": date}
            return [self._create(url, "resource", payload, size, kind, warc_headers_dict=dated)]
        options = with_defaults(item.options or NO_OPTIONS, self.settings.options)
        responses = [
            _Response(
                each.url,
                response_head(each.head, 0, decoded=True),
                io.BytesIO(),
                0,
                is_whole=each.headers.get("content-length") == "0",
            )
            for each in result.redirects
        ]
        head = response_head(body.head, size, decoded=options.decode is not False)
        responses.append(_Response(url, head, payload, size, body.is_whole))
        first = public_request(hop_request(options), item.browser_headers)
        requests = hop_requests(first, result.redirects, url)
        pairs = zip(requests, responses, strict=True)
        return [entry for pair in pairs for entry in self._pair(*pair, date)]

    def _pair(self, request: HopRequest, response: _Response, date: str) -> list[Any]:
        """A request's record and its response's. Replay tells a POST from a GET by the first."""
        url, body = response.url, held_body(request)
        asked = self._create(
            url,
            "request",
            io.BytesIO(body),
            len(body),
            warc_headers_dict={"WARC-Date": date},
            http_headers=_ExactHead(request_head(url, request)),
        )
        about = {"WARC-Concurrent-To": asked.rec_headers["WARC-Record-ID"], "WARC-Date": date}
        if not response.is_whole:
            about["WARC-Truncated"] = "unspecified"
        answered = self._create(
            url,
            "response",
            response.payload,
            response.size,
            warc_headers_dict=about,
            http_headers=_ExactHead(response.head),
        )
        return [asked, answered]
