"""What keeps a crawl from going on for ever, as in a calendar that always has a next month."""

from collections import Counter

from mhs.bulk.scratch import scratch_database
from mhs.bulk.sources.crawl.frontier import FrontierEntry, Role
from mhs.bulk.sources.crawl.scope import CrawlSettings

DEFAULT_DEPTH = 100
MAX_QUERIES = 10_000  # for one path, unless --max-pages is the bound
_MAX_LENGTH = 2048  # characters of a URL
_MAX_REPEATS = 4  # of one name in a path. A wrong relative link adds another on each page.
_REQUISITE_DEPTH = 5  # past the deepest page: a stylesheet may import one that names a font


class CrawlBounds:
    def __init__(self, settings: CrawlSettings) -> None:
        self.depth = DEFAULT_DEPTH if settings.depth is None else settings.depth
        self._max_pages = settings.max_pages
        self._pages = 0
        self._queries = scratch_database("queries (path PRIMARY KEY, count) WITHOUT ROWID")

    def refusal(self, entry: FrontierEntry) -> str | None:
        """Why the URL must be left out. If it needn't, it counts against the bounds from now on."""
        url, is_page = entry.url, entry.role is not Role.REQUISITE
        if entry.role is not Role.START:
            if entry.depth > self.depth + (0 if is_page else _REQUISITE_DEPTH):
                return f"they are beyond --depth {self.depth}"
            if len(url) > _MAX_LENGTH:
                return f"they are longer than {_MAX_LENGTH:,} characters"
            if _repeats_a_name(url):
                return f"their path has one name more than {_MAX_REPEATS} times"
        if self._max_pages is None:
            if "?" in url and self._count_query(url) > MAX_QUERIES:
                return f"their path has had {MAX_QUERIES:,} queries; --max-pages lifts that bound"
        elif is_page and not entry.has_turn:
            if self._pages >= self._max_pages:
                return f"they are beyond --max-pages {self._max_pages}"
            self._pages += 1
        return None

    def close(self) -> None:
        self._queries.close()

    def _count_query(self, url: str) -> int:
        path = (url.partition("?")[0],)
        upsert = (
            "INSERT INTO queries VALUES (?, 1) ON CONFLICT (path) DO UPDATE SET count = count + 1"
        )
        self._queries.execute(upsert, path)
        rows = self._queries.execute("SELECT count FROM queries WHERE path = ?", path)
        return int(rows.fetchone()[0])


def _repeats_a_name(url: str) -> bool:
    names = url.partition("?")[0].split("/")[3:]
    return len(names) > _MAX_REPEATS and max(Counter(names).values()) > _MAX_REPEATS
