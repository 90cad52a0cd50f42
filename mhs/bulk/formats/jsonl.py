"""A corpus: pages.jsonl, with a line for each live page.

While a run lasts, each text is appended to a shard, as a gzip member of its own. So processes
share no file, and a kill loses nothing. pages.jsonl is made from those when the run ends.
"""

import gzip
import json
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby

from mhs.bulk.formats.base import FetchedPage
from mhs.bulk.formats.text import TextFormat
from mhs.bulk.manifest import Manifest
from mhs.bulk.model import Settings
from mhs.bulk.names import MANIFEST, PAGES
from mhs.bulk.record import Record, from_line, to_line
from mhs.bulk.scratch import scratch_database
from mhs.bulk.storage.base import Storage

_QUICKEST = 1  # level of compression
# JSON allows these in a string, but many readers of lines break at them.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


class JsonLinesFormat(TextFormat):
    is_slow = True
    is_sharded = True

    def __init__(self, settings: Settings, storage: Storage) -> None:
        super().__init__(settings, storage)
        self._shards = storage.shard_writer(".texts.gz")

    def put_text(self, page: FetchedPage, markdown: bytes) -> None:
        packed = gzip.compress(markdown, _QUICKEST)
        with self._shards.appending(page.record):
            self._shards.write(packed)

    def close(self) -> None:
        self._shards.close()

    @classmethod
    def reason_to_omit(cls, record: Record) -> str | None:
        return None if record.text_hash else f"they have no text for {PAGES}"

    @classmethod
    def conclude(cls, manifest: Manifest, storage: Storage) -> None:
        if not storage.is_newer(PAGES, than=MANIFEST):
            storage.replace(PAGES, (_line(twins, storage) for twins in _pages(manifest)))


def _pages(manifest: Manifest) -> Iterator[list[Record]]:
    """The records of each page, of which the one with the shortest URL comes first.

    Two are the same page if they have the same body, or the same title and text. Rows of a list
    that differ in their columns stay apart.
    """
    tables = "likenesses (likeness PRIMARY KEY, page) WITHOUT ROWID", "records (page, url, line)"
    with closing(scratch_database(*tables)) as database:
        for number, record in enumerate(manifest.current()):
            if not (record.is_live and record.stored_as == "jsonl" and record.text_hash):
                continue
            likenesses = [
                hash((sign, json.dumps(record.columns)))
                for sign in (record.sha256, (record.title, record.text_hash))
            ]
            query = "SELECT min(page) FROM likenesses WHERE likeness IN (?, ?)"
            page = database.execute(query, likenesses).fetchone()[0] or number + 1
            query = "INSERT OR IGNORE INTO likenesses VALUES (?, ?)"
            database.executemany(query, [(likeness, page) for likeness in likenesses])
            row = page, record.url, to_line(record)
            database.execute("INSERT INTO records VALUES (?, ?, ?)", row)
        rows = database.execute("SELECT page, line FROM records ORDER BY page, length(url), url")
        for _, twins in groupby(rows, key=lambda row: row[0]):
            yield [from_line(line) for _, line in twins]


def _line(twins: list[Record], storage: Storage) -> bytes:
    # A URL that redirects is a worse name for the page than the one that it leads to.
    record = min(twins, key=lambda each: bool(each.final_url))
    with storage.open(record.path or "") as shard:
        shard.seek(record.shard_start)
        markdown = gzip.decompress(shard.read(record.length or 0)).decode()
    page: dict[str, object] = {
        "url": record.url,
        "title": record.title,
        "markdown": markdown,
        "id": record.id,
    }
    optional = {
        "final_url": record.final_url,
        "other_urls": [each.url for each in twins if each is not record],
        "last_modified": record.last_modified,
        "columns": record.columns,
    }
    page |= {key: value for key, value in optional.items() if value}
    text = json.dumps(page, ensure_ascii=False)
    for code, escape in _LINE_BREAKS.items():
        text = text.replace(chr(code), escape)
    return text.encode(errors="replace") + b"\n"
