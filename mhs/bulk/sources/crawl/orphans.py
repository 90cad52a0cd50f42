"""The stored pages that nothing links to any more.

A refresh may stop short of a page because of its limits, or because a page on the way is out of
reach. So the stored links are walked on from all that it has met, with no regard to limits. Only
what that walk doesn't reach is an orphan.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

from mhs.bulk.record import Record, from_line, to_line
from mhs.bulk.scratch import scratch_database
from mhs.bulk.sources.crawl.frontier import Frontier
from mhs.bulk.sources.crawl.link_store import LinkStore
from mhs.bulk.sources.crawl.scope import normalised
from mhs.http.app_routes import route_of


def find_orphans(
    records: Iterable[Record],
    frontier: Frontier,
    links: LinkStore,
    is_unlisted: Callable[[Record], bool],
) -> Iterator[Record]:
    """`is_unlisted` tells whether the sitemap that brought a page has been seen to lack it."""
    table = "pages (url PRIMARY KEY, referrer, line, is_reached, is_walked)"
    with closing(scratch_database(table)) as database:
        execute = database.execute
        for record in records:
            if record.depth is not None:
                is_start = record.depth == 0 and not is_unlisted(record)
                row = record.url, record.referrer or None, to_line(record)
                is_reached = is_start or frontier.role_of(record.url) is not None
                execute("INSERT OR REPLACE INTO pages VALUES (?, ?, ?, ?, 0)", (*row, is_reached))
        if not execute("SELECT 1 FROM pages WHERE NOT is_reached").fetchone():
            return
        execute("CREATE INDEX by_referrer ON pages (referrer)")
        execute("CREATE INDEX to_walk ON pages (url) WHERE is_reached AND NOT is_walked")
        next_page = "SELECT url, line FROM pages WHERE is_reached AND NOT is_walked LIMIT 1"
        reach = "UPDATE pages SET is_reached = 1 WHERE NOT is_reached AND"
        while page := execute(next_page).fetchone():
            execute("UPDATE pages SET is_walked = 1 WHERE url = ?", page[:1])
            targets = _targets_of(from_line(page[1]), links)
            if targets is None:
                execute(f"{reach} referrer = ?", page[:1])
            else:
                database.executemany(f"{reach} url = ?", ((url,) for url in targets))
        for (line,) in execute("SELECT line FROM pages WHERE NOT is_reached"):
            if (record := from_line(line)).is_live:
                yield record


def _targets_of(record: Record, links: LinkStore) -> Iterator[str] | None:
    """Where a page leads. None if that isn't known."""
    if record.is_gone and (record.error or record.refresh_failure):
        return iter(())
    if record.location:
        return _with_routes([record.location])
    stored = links.get(record.url)
    return _with_routes(link.url for link in stored.found.links) if stored else None


def _with_routes(links: Iterable[str]) -> Iterator[str]:
    """Each link's URL, and also that with its route if it has one."""
    for link in links:
        for url in normalised([link]):
            yield from {url, url + route_of(link)}
