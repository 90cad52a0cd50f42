"""Bodies as records of WARC files, which are shards (storage/shards.py)."""

import io
from typing import IO, Any

from mhs.bulk.formats.base import FetchedPage, Format
from mhs.bulk.formats.warc_messages import hop_requests, request_head, response_head
from mhs.bulk.model import Settings, WorkItem, hop_request
from mhs.bulk.processors.base import Extracts
from mhs.bulk.storage.folder import FolderStorage
from mhs.errors import ConfigError
from mhs.http.hops import HopRequest
from mhs.request import NO_OPTIONS, with_defaults
from mhs.result import Result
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


class WarcFormat(Format):
    is_slow = True

    def __init__(self, settings: Settings, storage: FolderStorage) -> None:
        super().__init__(settings, storage)
        self._shards = storage.shard_writer(".warc.gz", self._write_info)
        self._writer = WARCWriter(self._shards, gzip=True)

    def put(self, page: FetchedPage, extracts: Extracts) -> None:
        item, result, body, record = page
        with body.open() as payload:
            entries = self._entries(item, result, body.head, payload, record.size or 0)
            with self._shards.appending(record):
                for entry in entries:
                    self._shards.list_from_here()
                    self._writer.write_record(entry)

    def close(self) -> None:
        self._shards.close()

    def _entries(
        self, item: WorkItem, result: Result, head: bytes, payload: IO[bytes], size: int
    ) -> list[Any]:
        """A page's records. The one that the manifest lists is last, so `repair` keeps them all."""
        url = result.final_url
        if not url.startswith("http"):
            kind = "application/octet-stream"
            return [self._writer.create_warc_record(url, "resource", payload, size, kind)]
        options = with_defaults(item.options or NO_OPTIONS, self.settings.options)
        redirects = result.redirects
        *earlier, last = hop_requests(hop_request(options), redirects, url)
        entries: list[Any] = []
        for request, redirect in zip(earlier, redirects, strict=True):
            bodiless = response_head(redirect.head, 0, decoded=True)
            entries += self._pair(redirect.url, request, bodiless, io.BytesIO(), 0)
            if redirect.headers.get("content-length") != "0":
                entries[-1].rec_headers.add_header("WARC-Truncated", "unspecified")
        head = response_head(head, size, decoded=options.decode is not False)
        return entries + self._pair(url, last, head, payload, size)

    def _pair(
        self, url: str, request: HopRequest, head: bytes, payload: IO[bytes], size: int
    ) -> list[Any]:
        """A request's record and its response's. Replay tells a POST from a GET by the first."""
        create, body = self._writer.create_warc_record, request.body or b""
        sent = _ExactHead(request_head(url, request))
        asked = create(url, "request", io.BytesIO(body), len(body), http_headers=sent)
        link = {
            "WARC-Concurrent-To": asked.rec_headers["WARC-Record-ID"],
            "WARC-Date": asked.rec_headers["WARC-Date"],
        }
        answered = create(
            url, "response", payload, size, warc_headers_dict=link, http_headers=_ExactHead(head)
        )
        return [asked, answered]

    def _write_info(self, name: str) -> None:
        about = {"software": f"mhs/{VERSION}", "format": "WARC File Format 1.0"}
        self._writer.write_record(self._writer.create_warcinfo_record(name, about))
