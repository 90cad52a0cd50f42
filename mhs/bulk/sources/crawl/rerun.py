"""A crawl that spares itself the walk through its stored pages, where that can find nothing new.

A complete walk leaves a summary. If the next run has the same scope and output, and the folder has
just the pages that the walk went through, another would end as that one did. So only the URLs that
failed are asked for again. If one of them now leads somewhere, the walk is made after all.
"""

import pickle

from mhs.bulk.found import Found
from mhs.bulk.ledger import Ledger
from mhs.bulk.model import ListEntry, WorkItem
from mhs.bulk.names import id_of, item_for
from mhs.bulk.record import Record
from mhs.bulk.scratch import scratch_database
from mhs.bulk.sources.crawl.bounds import CrawlBounds
from mhs.bulk.sources.crawl.crawler import Crawler
from mhs.bulk.sources.crawl.frontier import Frontier, FrontierEntry
from mhs.bulk.sources.crawl.link_store import WalkSummary
from mhs.bulk.sources.crawl.scope import CrawlSettings
from mhs.version import VERSION


class RerunCrawler(Crawler):
    def __init__(self, ledger: Ledger, settings: CrawlSettings) -> None:
        super().__init__(ledger, settings)
        self._summary = WalkSummary(self._digest_of_settings())  # of this run's walk
        self._database = scratch_database(
            "failed (entry)", "retried (url PRIMARY KEY, answer) WITHOUT ROWID"
        )
        self._has_retried = self._has_news = False
        # A refresh asks for every page, and a sitemap may list new ones.
        self._is_repeatable = not (ledger.settings.refresh or settings.sitemaps)
        last = self._pages.last_walk() if self._is_repeatable else None
        self._last = last if last and self._still_holds(last) else None  # None during a walk
        if self._last:
            self._start_over()
            self._frontier.add(self._pages.last_failures())

    def conclude(self, complete: bool) -> None:
        super().conclude(complete)
        stats = self._ledger.stats
        if self._last:
            stats.listed += self._last.done
            stats.skipped += self._last.done
            stats.left_out.update(self._last.left_out)
        elif complete and self._is_repeatable and not self._link_logins:  # a retry would lack them
            self._summary.left_out = dict(self._frontier.left_out())
            rows = self._database.execute("SELECT entry FROM failed")
            self._pages.put_walk(self._summary, (pickle.loads(entry) for (entry,) in rows))

    def close(self) -> None:
        super().close()
        self._database.close()

    def _digest_of_settings(self) -> str:
        """Of all that decides which URLs are wanted and which are done. It has no password."""
        crawl, run = self._settings, self._ledger.settings
        starts = [item_for(ListEntry(None, url), self._has_routes).id for url in crawl.starts]
        # The repr of a compiled pattern is cut short.
        patterns = [[each.pattern for each in side] for side in (crawl.include, crawl.exclude)]
        scope = crawl._replace(starts=starts, include=(), exclude=())
        return id_of(repr((VERSION, scope, patterns, run.output, run.markdown, run.render.mode)))

    def _still_holds(self, last: WalkSummary) -> bool:
        if last.settings != self._summary.settings:
            return False
        ledger, checksum, is_all_live = self._ledger, 0, True
        for record in ledger.manifest.records():
            if record and not record.error and record.path and not ledger.is_intact(record):
                return False
            part = _checksum_of(record) if record and not record.error else 0
            checksum += part
            is_all_live = is_all_live and part != 0
        if checksum == last.checksum and is_all_live:
            ledger.manifest.note_tidy()  # a second line for a URL would have changed the sum
        return checksum == last.checksum

    def _start_over(self) -> None:
        """With an empty frontier, and nothing counted against the bounds."""
        self._frontier.close()
        self._bounds.close()
        self._frontier, self._bounds = Frontier(), CrawlBounds(self._settings)

    def _go_on(self) -> None:
        super()._go_on()
        if self.ended and self._last and self._has_news:
            self.ended, self._last, self._level, self._start_pages = False, None, 0, []
            self._ledger.manifest.refresh()
            self._ledger.stats.listed = 0
            self._start_over()
            for url in self._settings.starts:
                self._add_start(url)

    def _admit(self, entry: FrontierEntry) -> WorkItem | None:
        """The walk neither asks for nor counts what has just been retried."""
        query = "SELECT answer FROM retried WHERE url = ?"
        row = self._has_retried and self._database.execute(query, (entry.url,)).fetchone()
        if not row:
            return super()._admit(entry)
        stats = self._ledger.stats
        skipped = stats.skipped
        item = super()._admit(entry)
        stats.skipped = skipped
        record, found = pickle.loads(row[0])
        if item and record.error and not item.stored:
            self._note(entry, record, found)
            return None
        return item

    def _redirect(self, entry: FrontierEntry, location: str) -> bool:
        if not self._last:
            return super()._redirect(entry, location)
        self._has_news = True
        return True

    def _note(self, entry: FrontierEntry, record: Record, found: Found | None) -> None:
        if self._last:
            row = entry.url, pickle.dumps((record, found))
            self._database.execute("INSERT OR REPLACE INTO retried VALUES (?, ?)", row)
            self._has_retried = True
            self._has_news |= not record.error or bool(found and found.links)
            return
        if record.error:
            self._database.execute("INSERT INTO failed VALUES (?)", (pickle.dumps(entry),))
        else:
            self._summary.done += 1
            self._summary.checksum += _checksum_of(record)
        super()._note(entry, record, found)


def _checksum_of(record: Record) -> int:
    """The sum of these tells a set of pages, in any order. One that is gone leads nowhere."""
    return 0 if record.is_gone else int(id_of(f"{record.id} {record.sha256} {record.location}"), 16)
