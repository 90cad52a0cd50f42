"""The report for a terminal."""

from mhs.bulk.sources.crawl.checker import CheckReport
from mhs.text import one_line

_PLACES_SHOWN = 10  # for each dead link


def write(report: CheckReport, quiet: bool) -> None:
    for url, cause, places in report.dead_links:
        names = list(dict.fromkeys(place.label for place in places))
        lines = [url, f"    {cause.error}: {cause.message}"]
        lines += [f"    on {name}" for name in names[:_PLACES_SHOWN]]
        if len(names) > _PLACES_SHOWN:
            lines.append(f"    and {len(names) - _PLACES_SHOWN:,} more, which --json lists")
        print(*map(one_line, lines), "", sep="\n")
    for url, reason in report.unread:
        print(one_line(url), f"    not read: {one_line(reason)}", "", sep="\n")
    if not quiet:
        print(report.summary)
