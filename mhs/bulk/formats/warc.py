"""Bodies as records of WARC files, which are shards (storage/shards.py)."""

import io
from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

from cachetools import LRUCache
from warcio.warcwriter import WARCWriter

from mhs.bulk.formats.base import FetchedPage, Format
from mhs.bulk.model import Settings, hop_request
from mhs.bulk.processors.base import Extracts
from mhs.bulk.storage.base import Storage
from mhs.request import NO_OPTIONS, with_defaults
from mhs.warc.messages import hop_requests, public_request, request_head, response_head
from mhs.warc.records import RecordBlock, exchange_records, info_record, make_record

_MOST_RESOURCES_KNOWN = 100_000


class _WarcFiles:
    """One series of WARC files."""

    def __init__(self, storage: Storage, extension: str) -> None:
        self.shards = storage.shard_writer(extension, self._write_info)
        self.writer = WARCWriter(self.shards, gzip=True)

    def _write_info(self, name: str) -> None:
        self.writer.write_record(info_record(name))


class WarcFormat(Format):
    is_slow = True
    is_sharded = True
    is_archive = True

    def __init__(self, settings: Settings, storage: Storage) -> None:
        super().__init__(settings, storage)
        self._pages = _WarcFiles(storage, ".warc.gz")
        # Each rerun replaces these, which would otherwise mean copying the large files of pages.
        self._errors = _WarcFiles(storage, "-errors.warc.gz")
        self._resources_written = LRUCache[int, bool](_MOST_RESOURCES_KNOWN)

    def put(self, page: FetchedPage, extracts: Extracts) -> None:
        files = self._errors if page.record.error else self._pages
        with page.body.open() as payload:
            entries = self._entries(page, payload)
            with files.shards.appending(page.record):
                for entry in chain(self._entries_of_resources(page), entries):
                    files.shards.list_from_here()
                    files.writer.write_record(entry)

    def close(self) -> None:
        self._pages.shards.close()
        self._errors.shards.close()

    def _entries_of_resources(self, page: FetchedPage) -> Iterator[Any]:
        """What a browser has loaded for the page, less what an earlier page of this run has."""
        for options, result, ended_at in page.body.resources:
            url, size = result.final_url, len(result.body)
            sent = options.body if isinstance(options.body, bytes) else b""
            key = hash((options.method, url, sent, result.status, result.body))
            if key not in self._resources_written:
                head = request_head(url, public_request(hop_request(options), ()), len(sent))
                asked = RecordBlock("request", head, io.BytesIO(sent), len(sent))
                head = response_head(result.head, size, decoded=True)
                answer = RecordBlock("response", head, io.BytesIO(result.body), size)
                yield from exchange_records(url, asked, answer, ended_at)
                self._resources_written[key] = True

    def _entries(self, page: FetchedPage, payload: IO[bytes]) -> list[Any]:
        """A page's records. The one that the manifest lists is last."""
        item, result, body, record = page
        url, size = result.final_url, len(body.data) or record.size or 0
        began = body.ended_at - (result.timings.total - result.timings.queued)
        if not url.startswith("http"):
            return [make_record(url, RecordBlock("resource", b"", payload, size), began)]
        options = with_defaults(item.options or NO_OPTIONS, self.settings.options)
        responses = []
        for each in result.redirects:
            head = response_head(each.head, 0, decoded=True)
            is_whole = each.headers.get("content-length") == "0"
            responses.append((each.url, RecordBlock("response", head, io.BytesIO(), 0, is_whole)))
        head = response_head(body.head, size, decoded=options.decode is not False)
        responses.append((url, RecordBlock("response", head, payload, size, body.is_whole)))
        first = public_request(hop_request(options), item.browser_headers)
        requests = hop_requests(first, result.redirects, url)
        entries = []
        for request, (target, response) in zip(requests, responses, strict=True):
            sent = request.body if isinstance(request.body, bytes) else b""
            head = request_head(target, request, len(sent))
            asked = RecordBlock("request", head, io.BytesIO(sent), len(sent))
            entries += exchange_records(target, asked, response, began)
        return entries
