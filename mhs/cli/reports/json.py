"""The report as one JSON object, written a link at a time."""

import json

from mhs.bulk.sources.crawl.checker import CheckReport


def write(report: CheckReport, quiet: bool) -> None:
    print(
        f'{{"version": 1, "pages": {report.pages}, "checked": {report.checked}, "dead": [', end=""
    )
    for number, (url, cause, places) in enumerate(report.dead_links):
        link = {
            "url": url,
            **cause._asdict(),
            "pages": list(dict.fromkeys(place.page for place in places)),
            "places": [place._asdict() for place in places],
        }
        print("," if number else "", json.dumps(link), sep="\n", end="")
    unread = json.dumps([{"url": url, "message": reason} for url, reason in report.unread])
    ending = f', "unread": {unread}}}' if report.unread else "}"
    print("\n]" if report.dead else "]", ending, sep="")
