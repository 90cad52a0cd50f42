"""The source of `mhs crawl`: the start URLs, and then whatever their pages link to.

The engine follows no redirect here. Its target joins the frontier like a link, so it is judged by
the same scope, is fetched once, and is stored under its own name.

Pages finish in any order, so a URL may be met by a long way first. Where the user bounds the depth
or the number of pages, that would change which pages they get. Then each level is finished before
the next begins.
"""

from itertools import islice

from mhs.bulk.formats import format_class
from mhs.bulk.found import Find, Found, FoundLink
from mhs.bulk.ledger import Ledger
from mhs.bulk.model import Labels, ListEntry, Outcome, WorkItem, failure_of
from mhs.bulk.names import item_for
from mhs.bulk.record import Record
from mhs.bulk.sources.crawl.bounds import CrawlBounds
from mhs.bulk.sources.crawl.frontier import Frontier, FrontierEntry, Role
from mhs.bulk.sources.crawl.link_store import LinkStore, StoredLinks
from mhs.bulk.sources.crawl.orphans import find_orphans
from mhs.bulk.sources.crawl.scope import CrawlSettings, Scope
from mhs.bulk.sources.sitemaps import Sitemaps
from mhs.bulk.storage.lock import FRONTIER, FRONTIER_LOG
from mhs.bulk.validators import without_validators
from mhs.errors import RequestError, TransferError
from mhs.http import heads, urls
from mhs.http.app_routes import route_of
from mhs.http.referrer import referer_for
from mhs.request import Options

_SLICE = 500  # URLs
_MAX_RECENT = 50_000  # links. Most are those of menus, and need no look into the frontier.
_MAX_REDIRECTS = 20  # in a row, as in the engine
_MAX_LINK_LOGINS = 1000
_AS_A_PAGE = ("Accept", "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8")
_FORBIDDEN = "robots.txt forbids them"


class Crawler:
    store_name = FRONTIER

    def __init__(self, ledger: Ledger, settings: CrawlSettings) -> None:
        self.ended = False
        self._ledger = ledger
        self._settings = settings
        folder = ledger.settings.folder
        log = f"{folder}/{FRONTIER_LOG}" if ledger.settings.store else ""
        self._pages = LinkStore(f"{folder}/{self.store_name}", log)
        self._scope = Scope(settings)
        self._bounds = CrawlBounds(settings)
        self._frontier = Frontier()
        self._sitemaps = Sitemaps(ledger)
        self._logins: dict[str, Options] = {}  # by origin, from the start URLs
        self._link_logins: dict[str, Options] = {}  # by URL, from links that have one
        self._recent: set[tuple[str, bool, bool]] = set()
        self._sitemaps_read: set[str] = set()  # to their end
        self._again: list[WorkItem] = []
        self._out = 0  # items that owe their outcome
        self._by_levels = settings.depth is not None or settings.max_pages is not None
        self._level = 0
        self._has_routes = ledger.settings.render.is_on
        output = ledger.settings.output
        self._takes_requisites = output == "none" or format_class(output).takes_requisites
        # A start URL's redirect changes the scope, so no link is judged until all have answered.
        self._start_pages: list[tuple[FrontierEntry, Found]] | None = []
        for url in settings.starts:
            self._add_start(url)

    def take(self) -> list[WorkItem] | None:
        items, self._again = self._again + list(map(self._with_secrets, self._sitemaps.take())), []
        if items:
            return items
        if self._by_levels and self._sitemaps:
            return None
        if entries := self._frontier.take(_SLICE, self._level if self._by_levels else None):
            items = [item for entry in entries if (item := self._admit(entry))]
            self._out += len(items)
            return items
        if self._out or self._sitemaps:
            return None
        self._go_on()
        return []

    def settle(self, outcomes: list[Outcome]) -> None:
        outcomes, listings = self._sitemaps.settle(outcomes)
        for sitemap, listed, is_whole in listings:
            if is_whole:
                self._sitemaps_read.add(sitemap.target)
            found_there = Found(list(map(FoundLink, listed)), referrer_policy="no-referrer")
            self._follow_sitemap(sitemap.target, found_there)
        pages: list[StoredLinks] = []
        counted: list[Outcome] = []
        forbidden: list[Outcome] = []
        for outcome in outcomes:
            record, found, stored = outcome
            entry = self._frontier.entry_of(record.url)
            if record.location and entry.redirects >= _MAX_REDIRECTS:
                cause = "too_many_redirects", f"more than {_MAX_REDIRECTS} redirects"
                outcome = Outcome(failure_of(self._item_for(entry), *cause, record.status))
                record, found, stored = outcome
            elif record.error and stored and stored.location and not stored.gone:
                self._redirect(entry, stored.location)  # it leads on, as a stored page does
            if record.location and not self._redirect(entry, record.location):
                # A loop may end once its cookies come back. If not, the engine reports it.
                item = self._item_for(entry)
                self._again.append(item._replace(find=item.find ^ Find.REDIRECT))
                continue
            self._out -= 1
            if stored and found is None:  # it is unchanged or has failed, so its links are the old
                # One 404 may be a mishap, and must not take all that lies behind it along.
                stays_gone = record.error and stored.gone
                found = None if stays_gone else self._found_earlier(entry, stored)
            elif not record.error:
                pages.append(StoredLinks(entry.url, self._stamp(entry, record), found or Found()))
            self._note(entry, record, found)
            is_forbidden = record.error == "robots" and entry.role is not Role.START
            (forbidden if is_forbidden else counted).append(outcome)
        self._pages.put(pages)
        self._ledger.write(counted)
        if forbidden:
            self._ledger.write(forbidden, counted=False)
            self._ledger.stats.listed -= len(forbidden)
            self._ledger.stats.left_out[_FORBIDDEN] += len(forbidden)

    def conclude(self, complete: bool) -> None:
        ledger = self._ledger
        ledger.stats.left_out += self._frontier.left_out()
        if complete and ledger.settings.refresh:
            records = ledger.manifest.current()
            if not self._has_routes:  # this run couldn't have met what only scripts lead to
                records = (record for record in records if not record.rendered)
            orphans = find_orphans(records, self._frontier, self._pages, self._is_unlisted)
            while batch := list(islice(orphans, _SLICE)):
                ledger.mark_gone(batch)

    def _is_unlisted(self, record: Record) -> bool:
        """Whether this run would have met the page, if the sitemap that brought it still had it."""
        is_wanted = self._scope.contains(record.url) and not self._scope.is_excluded(record.url)
        return is_wanted and record.referrer in self._sitemaps_read

    def close(self) -> None:
        for part in self._pages, self._bounds, self._frontier, self._sitemaps:
            part.close()

    # What a check does otherwise

    def _role_of(self, link: FoundLink) -> Role | None:
        """Why the link's URL, which is normalised, is wanted. None if it isn't."""
        if link.nofollow and self._settings.nofollow:
            return None
        if not link.requisite:
            return Role.PAGE if self._scope.contains(link.url) else None
        return (
            Role.REQUISITE if self._takes_requisites and self._scope.is_on_site(link.url) else None
        )

    def _find_for(self, entry: FrontierEntry) -> Find:
        return Find.REDIRECT | Find.LINKS

    def _stamp(self, entry: FrontierEntry, record: Record) -> str:
        return record.sha256 or ""

    def _leave_out(self, entry: FrontierEntry, reason: str) -> None:
        self._frontier.leave_out(entry.url, reason)

    def _follow_sitemap(self, sitemap: str, found: Found) -> None:
        self._add_links(found, 0, sitemap)

    def _go_on(self) -> None:
        """Nothing is out, and nothing may be taken. Begin the next stage, if there is one."""
        if self._start_pages is not None:
            start_pages, self._start_pages = self._start_pages, None
            for entry, found in start_pages:
                self._follow(entry, found)
                if self._settings.sitemaps:
                    self._sitemaps.add_those_of(urls.origin_of(entry.url).prefix)
        elif (depth := self._frontier.next_depth()) is not None:
            self._level = depth
        else:
            self.ended = True

    # From the frontier to the workers

    def _admit(self, entry: FrontierEntry) -> WorkItem | None:
        """The entry's item, unless it is out of bounds or was done by an earlier run."""
        if entry.role is not Role.PROBE and (reason := self._bounds.refusal(entry)):
            self._leave_out(entry, reason)
            return None
        self._ledger.stats.listed += 1
        item = self._item_for(entry)
        if Find.LINKS in item.find and self._bounds.wants_text(entry.url):
            item = item._replace(find=item.find | Find.TEXT_DIGEST)
        record = self._ledger.earlier(item)
        if not record:
            return item
        stored, found = self._ledger.copy_to_keep(record), self._found_earlier(entry, record)
        if found is None:  # only the body can tell its links, and a 304 would have none
            return item._replace(stored=stored and without_validators(stored))
        is_linked_again = record.gone and not record.refresh_failure
        if self._ledger.settings.refresh or is_linked_again:
            # A site that is under maintenance may redirect all its pages to a notice for a while.
            failure = record.refresh_failure
            was_redirected = failure and failure.status in heads.TEMPORARY_REDIRECTS
            doubts_redirect = record.is_live and not was_redirected
            return item._replace(stored=stored, doubts_redirect=doubts_redirect)
        if record.location and not self._redirect(entry, record.location):
            return item
        self._ledger.stats.skipped += 1
        self._note(entry, record, None if record.is_gone else found)
        return None

    def _item_for(self, entry: FrontierEntry) -> WorkItem:
        login = self._logins.get(urls.origin_of(entry.url).prefix) if self._logins else None
        login = login or self._link_logins.get(entry.url)
        headers = [] if entry.role is Role.REQUISITE else [_AS_A_PAGE]
        if entry.referer_header:
            headers.append(("Referer", entry.referer_header))
        return item_for(ListEntry(None, entry.url, login), self._has_routes)._replace(
            is_requisite=entry.role is Role.REQUISITE,
            browser_headers=tuple(headers),
            labels=Labels(depth=entry.depth, referrer=entry.referrer),
            find=self._find_for(entry),
            foreign=not self._scope.is_trusted(entry.url),
        )

    def _with_secrets(self, sitemap: WorkItem) -> WorkItem:
        """A sitemap gets the login and the headers that a page at its origin would."""
        login = self._logins.get(urls.origin_of(sitemap.target).prefix)
        return sitemap._replace(options=login, foreign=not self._scope.is_trusted(sitemap.target))

    def _found_earlier(self, entry: FrontierEntry, record: Record) -> Found | None:
        page = self._pages.get(entry.url)
        return page.found if page and page.stamp == self._stamp(entry, record) else None

    # From the workers to the frontier

    def _add_start(self, url: str) -> None:
        target, origin, credentials = urls.parse(url)
        if credentials:
            self._logins[origin.prefix] = _login(credentials)
        self._scope.add_start(target)
        self._frontier.add([FrontierEntry(target + self._route_of(url), Role.START, 0)])

    def _route_of(self, url: str) -> str:
        return route_of(url) if self._has_routes else ""

    def _note(self, entry: FrontierEntry, record: Record, found: Found | None) -> None:
        """The entry has its line, from this run or an earlier one."""
        if record.location:
            return
        if self._start_pages is not None:  # even one that has failed may have sitemaps
            self._start_pages.append((entry, found or Found()))
        elif found:
            self._follow(entry, found)

    def _follow(self, entry: FrontierEntry, found: Found) -> None:
        if not self._is_followed(entry, found):
            return
        if found.text_digest:
            self._bounds.note_text(entry, found.text_digest)
        if self._is_nested_page(entry, found):
            found = found._replace(links=[link for link in found.links if not link.requisite])
        self._add_links(found, entry.depth + 1, entry.url)

    def _is_nested_page(self, entry: FrontierEntry, found: Found) -> bool:
        """Whether a page has come as the requisite of a requisite.

        Some sites answer any URL with a page. Its relative images then name new URLs in each
        folder, without end, and --max-pages doesn't count those.
        """
        return (
            entry.role is Role.REQUISITE
            and not (found.is_stylesheet or entry.redirects)
            and self._frontier.role_of(entry.referrer) is Role.REQUISITE
        )

    def _is_followed(self, entry: FrontierEntry, found: Found) -> bool:
        """A page that has come in an image's stead, such as an error page, leads nowhere."""
        return (
            entry.role is not Role.REQUISITE
            or found.is_stylesheet
            or (entry.depth <= self._bounds.depth and self._scope.contains(entry.url))
        )

    def _add_links(self, found: Found, depth: int, page: str) -> None:
        if len(self._recent) > _MAX_RECENT:
            self._recent.clear()
        entries = []
        for link in found.links:
            key = link.url, link.requisite, link.nofollow
            if key not in self._recent:
                self._recent.add(key)
                if entry := self._entry_for(link, depth, page):
                    entries.append(entry)
        if not entries:
            return
        suspects, unnamed = (
            self._bounds.suspects_among(found.links, page),
            set(found.without_referrer),
        )
        self._frontier.add(
            entry._replace(
                is_suspect=entry.url in suspects,
                referer_header=referer_for(
                    page,
                    entry.url,
                    "no-referrer" if entry.url in unnamed else found.referrer_policy,
                ),
            )
            for entry in entries
        )

    def _entry_for(self, link: FoundLink, depth: int, referrer: str) -> FrontierEntry | None:
        try:
            url, _, credentials = urls.parse(link.url)
            if credentials and len(self._link_logins) < _MAX_LINK_LOGINS:
                self._link_logins.setdefault(url, _login(credentials))
        except (TransferError, RequestError):
            return None
        url += self._route_of(link.url)
        if self._scope.is_excluded(url):
            return None
        role = self._role_of(FoundLink(url, link.requisite, link.nofollow))
        return FrontierEntry(url, role, depth, referrer) if role else None

    def _redirect(self, entry: FrontierEntry, location: str) -> bool:
        """Add the target, if it is wanted. False if these redirects seem to have no end."""
        target, mark, _ = location.partition("#")
        target += self._route_of(location if mark else entry.url)
        if entry.redirects >= _MAX_REDIRECTS or not self._frontier.add_redirect(entry.url, target):
            return False
        following: FrontierEntry | None
        if entry.role is Role.START:
            self._scope.move_start(entry.url, target)
            following = FrontierEntry(target, Role.START, 0, entry.url)
        else:
            link = FoundLink(target, requisite=entry.role is Role.REQUISITE)
            following = self._entry_for(link, entry.depth, entry.url)
        if following:
            was_counted = bool(self._settings.max_pages) and entry.role in (Role.START, Role.PAGE)
            following = following._replace(
                redirects=entry.redirects + 1,
                has_turn=was_counted,
                referer_header=entry.referer_header and referer_for(entry.referer_header, target),
            )
            self._frontier.add([following])
        return True


def _login(credentials: urls.Credentials) -> Options:
    login, password = (part.decode(errors="replace") for part in credentials)
    return Options(auth=(login, password))
