"""The source of `mhs check`: a crawl that stores nothing, and probes the links that leave it.

A probe asks with HEAD. If a link to it has a fragment, the page is read for its anchors instead.
Where such a link turns up only after the probe, that is done once all else is. So is reading a
stylesheet that was probed before a page was seen to use it.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from mhs.bulk.found import Find, Found, FoundLink
from mhs.bulk.ledger import Ledger
from mhs.bulk.model import FolderError
from mhs.bulk.record import Record
from mhs.bulk.scratch import scratch_database
from mhs.bulk.sources.crawl.crawler import Crawler
from mhs.bulk.sources.crawl.findings import UNREAD, DeadLink, Findings
from mhs.bulk.sources.crawl.frontier import FrontierEntry, Role
from mhs.bulk.sources.crawl.link_store import StoredLinks
from mhs.bulk.sources.crawl.scope import CrawlSettings, normalised
from mhs.bulk.storage.lock import CHECK_FRONTIER


class CheckSettings(NamedTuple):
    external: bool = True
    fragments: bool = True
    accepted: Collection[int] = ()  # statuses


class CheckReport(NamedTuple):
    pages: int  # whose links were checked, stylesheets included
    checked: int  # URLs
    dead: int  # links
    dead_places: int
    dead_links: Iterator[DeadLink]
    unread: list[tuple[str, str]]  # pages whose links or anchors weren't all checked, and why

    @property
    def summary(self) -> str:
        counts = (
            f"Pages: {self.pages:,}. URLs checked: {self.checked:,}. Dead links: {self.dead:,}."
        )
        return counts + (f" Not read: {len(self.unread):,}." if self.unread else "")


class Checker(Crawler):
    store_name = CHECK_FRONTIER

    def __init__(
        self,
        ledger: Ledger,
        crawl: CrawlSettings,
        settings: CheckSettings,
        on_report: Callable[[CheckReport], None],
    ) -> None:
        """`on_report` is called when a check is complete."""
        if any(record.path for record in ledger.manifest.inherited()):
            folder = ledger.settings.folder
            raise FolderError(f"{folder} holds stored pages; give a check a folder of its own")
        super().__init__(ledger, crawl)
        self._check = settings
        self._sitemaps.on_failure = self._note_unread
        self._on_report = on_report
        self._findings = Findings(settings.accepted, self._pages.get)
        self._database = scratch_database(
            "followed (url PRIMARY KEY) WITHOUT ROWID",
            "anchors_wanted (url PRIMARY KEY) WITHOUT ROWID",
            "requisites (url PRIMARY KEY) WITHOUT ROWID",
            "listed (sitemap, url, PRIMARY KEY (sitemap, url)) WITHOUT ROWID",
            "unread (url PRIMARY KEY, reason) WITHOUT ROWID",
            "only_head (url PRIMARY KEY) WITHOUT ROWID",  # probes that have asked only with HEAD
        )

    def conclude(self, complete: bool) -> None:
        if not complete:
            return
        pages, checked = self._judge()
        findings = self._findings
        unread = self._database.execute("SELECT url, reason FROM unread").fetchall()
        self._on_report(
            CheckReport(pages, checked, *findings.counts(), findings.dead_links(), unread)
        )
        self._pages.delete()  # the next check asks anew

    def close(self) -> None:
        super().close()
        self._findings.close()
        self._database.close()

    def _judge(self) -> tuple[int, int]:
        """Find the dead links. Gives the numbers of pages and of URLs that were checked."""
        findings, pages = self._findings, 0
        for url in self._settings.starts:
            findings.judge_start(url)
        for (url,) in self._database.execute("SELECT url FROM followed"):
            if page := self._pages.get(url):
                pages += 1
                findings.judge_page(page, self._is_wanted, self._check.fragments)
        for sitemap, url in self._database.execute("SELECT sitemap, url FROM listed"):
            listing = StoredLinks(sitemap, "", Found([FoundLink(url)]))
            findings.judge_page(listing, self._is_wanted, fragments=False)
        return pages, self._ledger.stats.listed

    def _note_unread(self, url: str, reason: str) -> None:
        self._database.execute("INSERT OR REPLACE INTO unread VALUES (?, ?)", (url, reason))

    def _is_wanted(self, url: str) -> bool:
        return not self._scope.is_excluded(url)

    def _role_of(self, link: FoundLink) -> Role | None:
        if not self._scope.is_on_site(link.url):
            return Role.PROBE if self._check.external else None
        if link.requisite:
            self._database.execute("INSERT OR IGNORE INTO requisites VALUES (?)", (link.url,))
            return Role.REQUISITE
        return Role.PAGE if self._scope.contains(link.url) else Role.PROBE

    def _leave_out(self, entry: FrontierEntry, reason: str) -> None:
        self._ledger.stats.left_out[reason] += 1
        self._frontier.put_back(entry.url, Role.PROBE)

    def _find_for(self, entry: FrontierEntry) -> Find:
        if entry.role is not Role.PROBE:
            return Find.REDIRECT | Find.LINKS | Find.ANCHORS
        # The site's own redirects are judged as links, so that --no-external holds for them too.
        find = Find.REDIRECT if self._scope.is_on_site(entry.url) else Find.NOTHING
        query = "SELECT 1 FROM anchors_wanted WHERE url = ?"
        if self._database.execute(query, (entry.url,)).fetchone():
            self._database.execute("DELETE FROM only_head WHERE url = ?", (entry.url,))
            return find | Find.ANCHORS
        self._database.execute("INSERT OR IGNORE INTO only_head VALUES (?)", (entry.url,))
        return find

    def _stamp(self, entry: FrontierEntry, record: Record) -> str:
        if entry.role is not Role.PROBE:
            return "links"
        query = "SELECT 1 FROM only_head WHERE url = ?"
        return "head" if self._database.execute(query, (entry.url,)).fetchone() else "anchors"

    def _go_on(self) -> None:
        super()._go_on()
        if not self.ended:
            return
        query = "SELECT url FROM only_head JOIN anchors_wanted USING (url)"
        for (url,) in self._database.execute(query):
            if self._findings.is_plain_success(url):
                self._ask_again(url, Role.PROBE)
        for (url,) in self._database.execute("SELECT url FROM requisites"):
            if self._frontier.role_of(url) is Role.PROBE and self._findings.is_success(url):
                self._ask_again(url, Role.REQUISITE)
        self._database.execute("DELETE FROM requisites")
        if not self.ended:
            self._ledger.manifest.refresh()  # so that it drops the lines which these will replace

    def _ask_again(self, url: str, role: Role) -> None:
        self._ledger.stats.listed -= self._frontier.put_back(url, role)
        self.ended = False

    def _note(self, entry: FrontierEntry, record: Record, found: Found | None) -> None:
        if record.error == "storage":  # which says nothing about the link
            raise FolderError(f"{self._ledger.settings.folder}: {record.message}")
        if reason := _why_unread(entry, record, found):
            self._note_unread(entry.url, reason)
        self._findings.note_answer(entry.url, record)
        if record.location:
            self._want_anchors([record.location])  # since a link's fragment is carried along
        if entry.role is not Role.PROBE:
            super()._note(entry, record, found)

    def _follow(self, entry: FrontierEntry, found: Found) -> None:
        has_links = found.links or found.malformed or found.anchors is not None
        if has_links and self._is_followed(entry, found):
            self._database.execute("INSERT OR IGNORE INTO followed VALUES (?)", (entry.url,))
            self._want_anchors([link.url for link in found.links if link.fragments])
            super()._follow(entry, found)

    def _follow_sitemap(self, sitemap: str, found: Found) -> None:
        rows = ((sitemap, url) for url in normalised(link.url for link in found.links))
        self._database.executemany("INSERT OR IGNORE INTO listed VALUES (?, ?)", rows)
        super()._follow_sitemap(sitemap, found)

    def _want_anchors(self, links: Sequence[str]) -> None:
        if self._check.fragments:
            query = "INSERT OR IGNORE INTO anchors_wanted VALUES (?)"
            self._database.executemany(query, ((url,) for url in normalised(links)))


def _why_unread(entry: FrontierEntry, record: Record, found: Found | None) -> str | None:
    if record.error or record.location:
        return record.message if record.error in UNREAD else None
    if found and found.problem:
        return found.problem
    if entry.role is Role.START and not (found and found.is_read):
        return "it is neither HTML, CSS nor Markdown, so its links can't be read"
    return None
