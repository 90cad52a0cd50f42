"""A check of local files, beside that of any start URLs.

The files are read first. Their links to the web then join the frontier as probes. Only a file's
link is ever looked up on the disk, so no fetched page can make a check read a file.
"""

import os
import pickle
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from functools import lru_cache, partial
from itertools import chain
from urllib.parse import quote, unquote

from msgspec.structs import replace

from mhs.bulk.found import Found, FoundLink
from mhs.bulk.ledger import Ledger
from mhs.bulk.model import WorkItem
from mhs.bulk.scratch import scratch_database
from mhs.bulk.sources.crawl.checker import Checker, CheckReport, CheckSettings
from mhs.bulk.sources.crawl.findings import NO_ANCHOR, Diagnosis, missing_fragments
from mhs.bulk.sources.crawl.link_store import StoredLinks
from mhs.bulk.sources.crawl.scope import CrawlSettings
from mhs.bulk.sources.files.reading import MARKDOWN, read_file, type_of
from mhs.bulk.sources.files.tree import FileTree, LinkEnd, LocalFile
from mhs.content.workers import WorkBounds, WorkerPool
from mhs.errors import TransferError

_MOST_WORKERS = 8
_AT_ONCE = 64  # files
_PATIENCE = 0.1  # seconds, after which the run may see to its display and its signals
_LARGEST_FILE = 32 << 20
_CACHED_ANCHOR_SETS = 1000


class FileChecker(Checker):
    def __init__(
        self,
        ledger: Ledger,
        crawl: CrawlSettings,
        settings: CheckSettings,
        on_report: Callable[[CheckReport], None],
        tree: FileTree,
    ) -> None:
        super().__init__(ledger, crawl, settings, on_report)
        self._tree = tree
        self._files = scratch_database(
            "pages (path PRIMARY KEY, pickled)",
            "anchors (path PRIMARY KEY, pickled)",
            "linked (path PRIMARY KEY, has_fragment, pickled) WITHOUT ROWID",
        )
        self._pool = WorkerPool(min(os.cpu_count() or 1, _MOST_WORKERS), WorkBounds())
        self._largest = ledger.settings.options.max_body or _LARGEST_FILE
        self._reading: Iterator[None] | None = chain(self._read_given(), self._read_linked())
        self._anchors_of = lru_cache(_CACHED_ANCHOR_SETS)(self._load_anchors)

    def take(self) -> list[WorkItem] | None:
        if self._reading is None:
            return super().take()
        try:
            next(self._reading)
        except StopIteration:
            self._reading = None
            self._pool.close()
        return []

    def close(self) -> None:
        super().close()
        self._pool.close()
        self._files.close()

    # Reading. Each generator does a slice of the work between two yields.

    def _read_given(self) -> Iterator[None]:
        wanted = (
            file
            for file in self._tree.files()
            if self._tree.was_named(file.path) or not self._is_skipped(file, file.path)
        )
        return self._read(wanted, self._note_page)

    def _read_linked(self) -> Iterator[None]:
        """The further files whose anchors are needed."""
        is_unknown = "path NOT IN (SELECT path FROM anchors)"
        query = f"SELECT pickled FROM linked WHERE has_fragment AND {is_unknown}"
        files: Iterator[LocalFile] = (pickle.loads(row) for (row,) in self._files.execute(query))
        tested = (file._replace(problem=self._tree.why_unreadable(file.path)) for file in files)
        yield from self._read(tested, lambda file, found: None)

    def _read(
        self, files: Iterator[LocalFile], note: Callable[[LocalFile, Found], None]
    ) -> Iterator[None]:
        started: deque[tuple[LocalFile, Future[Found]]] = deque()
        while True:
            while len(started) < _AT_ONCE and (file := next(files, None)):
                if file.problem:
                    self._note_file(file, Found(problem=file.problem))
                else:
                    arguments = file.path, self._tree.url_of(file), self._largest
                    started.append((file, self._pool.submit(read_file, *arguments)))
            if not started:
                return
            wait([started[len(started) // 2][1]], _PATIENCE)
            while started and started[0][1].done():
                file, future = started.popleft()
                try:
                    found = future.result()
                except TransferError as error:
                    found = Found(problem=str(error))
                self._note_file(file, found)
                if not found.problem:
                    note(file, found)
            yield

    def _note_file(self, file: LocalFile, found: Found) -> None:
        row = os.fsencode(file.path), pickle.dumps(found.anchors)
        self._files.execute("INSERT OR REPLACE INTO anchors VALUES (?, ?)", row)
        if found.problem:
            self._note_unread(self._tree.shown(file.path), found.problem)

    def _note_page(self, file: LocalFile, found: Found) -> None:
        local, on_the_web = [], []
        for link in found.links:
            place = self._tree.destination(link.url, file.root, type_of(file.path) == MARKDOWN)
            if not place:
                on_the_web.append(link)
            elif not self._is_skipped(file, place.path):
                link = replace(link, fragments=self._fragments_to_check(file, link, place))
                self._note_linked(file, link, place)
                if place.error or link.fragments:
                    local.append((link, place))
        found = found._replace(links=on_the_web, anchors=None, referrer_policy="no-referrer")
        row = os.fsencode(file.path), pickle.dumps((file, found, local))
        self._files.execute("INSERT OR REPLACE INTO pages VALUES (?, ?)", row)

    def _fragments_to_check(self, file: LocalFile, link: FoundLink, place: LinkEnd) -> list[str]:
        # With ?plain=1, GitHub shows a file's source, whose anchors are its lines.
        if not (self._check.fragments and place.page) or link.url.endswith("?plain=1"):
            return []
        return [each for each in link.fragments if not self._is_skipped(file, place.path, each)]

    def _note_linked(self, file: LocalFile, link: FoundLink, place: LinkEnd) -> None:
        path = place.page or place.path
        upsert = "INSERT INTO linked VALUES (?, ?, ?) ON CONFLICT (path) DO UPDATE"
        row = os.fsencode(path), bool(link.fragments), pickle.dumps(LocalFile(path, file.root))
        self._files.execute(
            f"{upsert} SET has_fragment = 1 WHERE excluded.has_fragment AND NOT has_fragment", row
        )

    def _is_skipped(self, file: LocalFile, path: str, fragment: str = "") -> bool:
        if not self._settings.exclude:
            return False
        ending = f"#{fragment}" if fragment else ""
        names = self._tree.names_of(path, file.root)
        return any(self._scope.is_excluded(name + ending) for name in names)

    def _read_pages(self) -> Iterator[tuple[LocalFile, Found, list[tuple[FoundLink, LinkEnd]]]]:
        """Each file, its links to the web, and its other links that may be dead."""
        return (pickle.loads(row) for (row,) in self._files.execute("SELECT pickled FROM pages"))

    # What it adds to a check

    def _go_on(self) -> None:
        is_first_stage = self._start_pages is not None
        super()._go_on()
        if is_first_stage and (self._check.external or self._settings.starts):
            for file, found, _ in self._read_pages():
                self._want_anchors([link.url for link in found.links if link.fragments])
                self._add_links(found, 1, self._tree.shown(file.path))

    def _judge(self) -> tuple[int, int]:
        pages, checked = super()._judge()
        for file, found, local in self._read_pages():
            pages += 1
            page = StoredLinks(self._tree.shown(file.path), "", found)
            self._findings.judge_page(page, self._is_wanted, self._check.fragments)
            for link, place in local:
                self._judge_local(page, link, place)
        return pages, checked + self._files.execute("SELECT count(*) FROM linked").fetchone()[0]

    def _judge_local(self, page: StoredLinks, link: FoundLink, place: LinkEnd) -> None:
        report = partial(self._findings.add_dead, page=page, link=link.url)
        if place.error:
            report(self._tree.shown(place.path), Diagnosis(place.error, None, place.message))
            return
        anchors = self._anchors_of(place.page)
        for fragment in missing_fragments(link.fragments, anchors):
            # GitHub also tries a fragment in lower case, and names the whole of a README.
            lower = fragment.lower()
            if type_of(place.page) != MARKDOWN or (
                lower != "readme" and missing_fragments([quote(unquote(lower).lower())], anchors)
            ):
                report(f"{self._tree.shown(place.page)}#{fragment}", NO_ANCHOR, fragment=fragment)

    def _load_anchors(self, path: str) -> frozenset[str] | None:
        query = "SELECT pickled FROM anchors WHERE path = ?"
        anchors = pickle.loads(self._files.execute(query, (os.fsencode(path),)).fetchone()[0])
        return None if anchors is None else frozenset(anchors)
