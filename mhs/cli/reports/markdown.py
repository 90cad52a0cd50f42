"""The report as Markdown, for a comment or the summary of a CI job."""

import re

from mhs.bulk.sources.crawl.checker import CheckReport
from mhs.text import one_line


def write(report: CheckReport, quiet: bool) -> None:
    # Lists and not tables, since in a table even code has to escape "|", and readers differ there.
    print("# Link check", report.summary, sep="\n\n")
    if report.dead:
        print("\n## Dead links\n")
    for url, cause, places in report.dead_links:
        print(f"- {_code(url)}: {_code(f'{cause.error}: {cause.message}')}")
        for place in places:
            line = f", line {place.line}" if place.line and not place.is_file else ""
            print(f"  - on {_code(place.label)}{line}")
    if report.unread:
        print("\n## Not read\n")
    for url, reason in report.unread:
        print(f"- {_code(url)}: {_code(reason)}")


def _code(text: str) -> str:
    """Only in a code span does GitHub make no link of a URL, an @name or a #number."""
    text = one_line(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    space = " " if "`" in text or not text else ""
    return f"{fence}{space}{text}{space}{fence}"
