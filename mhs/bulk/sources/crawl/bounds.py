"""What keeps a crawl from going on for ever, as in a calendar that always has a next month."""

import re
from collections import Counter
from collections.abc import Sequence

from mhs.bulk.found import FoundLink
from mhs.bulk.scratch import scratch_database
from mhs.bulk.sources.crawl.frontier import FrontierEntry, Role
from mhs.bulk.sources.crawl.scope import CrawlSettings
from mhs.bulk.tokens import pattern_of, token_places

DEFAULT_DEPTH = 100
MAX_QUERIES = 10_000  # for one path, unless --max-pages is the bound
_MAX_LENGTH = 2048  # characters of a URL
_MAX_REPEATS = 4  # of one name in a path. A wrong relative link adds another on each page.
_REQUISITE_DEPTH = 5  # past the deepest page: a stylesheet may import one that names a font
_MAX_SUSPECTS = 500  # URLs, unless --max-pages is the bound
_MAX_ABOVE = 100  # folders in which to look for the same links
_MAX_FROM_COPIES = 1000  # URLs, likewise
_FEW_WITH_TOKENS = 100  # URLs. Any site has a few names that look random.
_MAX_SHAPES = 32  # of URLs with tokens, which each such link is compared with
_SESSION_ID = re.compile(
    r"[;?&](?:jsessionid|phpsessid|aspsessionid\w*|cfid|cftoken|oscsid|zenid)=[^;?&/]*"
    r"|/\([afs]\([\w()-]+\)\)",  # ASP.NET's, as a folder
    re.IGNORECASE,
)
_has_parameters = re.compile(r"[?;(]").search
_LIFTED = "; --max-pages lifts that bound"


class CrawlBounds:
    def __init__(self, settings: CrawlSettings) -> None:
        self.depth = DEFAULT_DEPTH if settings.depth is None else settings.depth
        self._max_pages = settings.max_pages
        self._pages = 0
        self._suspects = 0
        self._token_places: set[tuple[int, ...]] = set()  # in the URLs of copies
        self._with_tokens = self._from_copies = 0
        self._database = scratch_database(
            "variants (pattern PRIMARY KEY, count) WITHOUT ROWID",
            "subfolders (folder, names, PRIMARY KEY (folder, names)) WITHOUT ROWID",
            "copies (url PRIMARY KEY, pattern) WITHOUT ROWID",
        )
        self._database.execute("CREATE INDEX by_pattern ON copies (pattern)")

    def wants_text(self, url: str) -> bool:
        """Whether to compare the page's text with others'. That costs as much as parsing it."""
        if self._max_pages is not None or not token_places(url):
            return False
        self._with_tokens += 1
        return self._with_tokens > _FEW_WITH_TOKENS

    def note_text(self, entry: FrontierEntry, digest: str) -> None:
        """A page with a token in its URL is a copy if an earlier one had the same text."""
        if self._count(digest) == 1:
            return
        redirected = [entry.referrer] if entry.redirects and entry.referrer else []
        for url in entry.url, *redirected:
            if places := token_places(url):
                row = url, pattern_of(url, places)
                self._database.execute("INSERT OR IGNORE INTO copies VALUES (?, ?)", row)
                if len(self._token_places) < _MAX_SHAPES:
                    self._token_places.add(places)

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
            return self._refusal_without_page_bound(entry)
        if is_page and not entry.has_turn:
            if self._pages >= self._max_pages:
                return f"they are beyond --max-pages {self._max_pages}"
            self._pages += 1
        return None

    def suspects_among(self, links: Sequence[FoundLink], page: str) -> set[str]:
        """The page's links into subfolders, if two folders above it have the very same ones.

        A site that answers any URL with a page does that, where its relative links are wrong.
        With several such links, the URLs multiply long before one has a name too often.
        """
        folder = page.partition("?")[0].rpartition("/")[0] + "/"
        below = {
            link.url: subfolder
            for link in links
            if link.url.startswith(folder)
            and (subfolder := link.url[len(folder) :].partition("?")[0].rpartition("/")[0])
            and not link.requisite
        }
        if not below:
            return set()
        names = hash(frozenset(below.values()))
        self._database.execute("INSERT OR IGNORE INTO subfolders VALUES (?, ?)", (folder, names))
        above = [folder[: slash.end()] for slash in re.finditer("/", folder[:-1])][-_MAX_ABOVE:]
        marks = ", ".join("?" * len(above))
        query = f"SELECT count(*) FROM subfolders WHERE names = ? AND folder IN ({marks})"
        alike = self._database.execute(query, (names, *above)).fetchone()[0]
        return set(below) if alike >= 2 else set()

    def close(self) -> None:
        self._database.close()

    def _refusal_without_page_bound(self, entry: FrontierEntry) -> str | None:
        url = entry.url
        self._suspects += entry.is_suspect
        if entry.is_suspect and self._suspects > _MAX_SUSPECTS:
            return f"the same relative links lead into ever deeper folders{_LIFTED}"
        if self._token_places and self._leads_from_copy_to_copy(entry):
            self._from_copies += 1
            if self._from_copies > _MAX_FROM_COPIES:
                return f"the same pages keep coming under new tokens{_LIFTED}"
        if entry.role is Role.START or not _has_parameters(url):
            return None
        if (pattern := _SESSION_ID.sub("<", url)) != url and self._count(pattern) > 1:
            return f"they differ from another only in a session id{_LIFTED}"
        path = url.partition("?")[0].partition(";")[0]
        if path != url and self._count(path) > MAX_QUERIES:
            return f"their path has had {MAX_QUERIES:,} queries{_LIFTED}"
        return None

    def _leads_from_copy_to_copy(self, entry: FrontierEntry) -> bool:
        """Whether it was found in a copy, and differs from a copy's URL only in tokens."""
        execute = self._database.execute
        if not execute("SELECT 1 FROM copies WHERE url = ?", (entry.referrer,)).fetchone():
            return False
        # Its own tokens aren't looked for, since one in many looks like a word by chance.
        patterns = [pattern_of(entry.url, places) for places in self._token_places]
        query = "SELECT 1 FROM copies WHERE pattern = ?"
        return any(execute(query, (pattern,)).fetchone() for pattern in patterns)

    def _count(self, pattern: str) -> int:
        """One more URL of this pattern. Gives their number."""
        upsert = "INSERT INTO variants VALUES (?, 1) ON CONFLICT (pattern) DO UPDATE"
        self._database.execute(f"{upsert} SET count = count + 1", (pattern,))
        rows = self._database.execute("SELECT count FROM variants WHERE pattern = ?", (pattern,))
        return int(rows.fetchone()[0])


def _repeats_a_name(url: str) -> bool:
    names = url.partition("?")[0].split("/")[3:]
    return len(names) > _MAX_REPEATS and max(Counter(names).values()) > _MAX_REPEATS
