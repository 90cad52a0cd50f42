"""The report as commands of GitHub Actions, which shows each on its line of the file."""

from mhs.bulk.sources.crawl.checker import CheckReport
from mhs.bulk.sources.crawl.findings import LinkPlace
from mhs.text import one_line

_IN_A_MESSAGE = {ord("%"): "%25"}  # one_line leaves no line end
_IN_A_PROPERTY = _IN_A_MESSAGE | {ord(":"): "%3A", ord(","): "%2C"}


def write(report: CheckReport, quiet: bool) -> None:
    for url, cause, places in report.dead_links:
        message = f"{url}: {cause.error}: {cause.message}"
        for place in places:
            _annotate("Dead link", place, message)
        if not places:
            _annotate("Dead link", None, message)
    for url, reason in report.unread:
        place = LinkPlace(url, None)
        _annotate("Not read", place if place.is_file else None, f"{url}: {reason}")
    if not quiet:
        print(report.summary)


def _annotate(title: str, place: LinkPlace | None, message: str) -> None:
    properties = []
    if place and place.is_file:
        properties.append(f"file={one_line(place.page).translate(_IN_A_PROPERTY)}")
        properties += [f"line={place.line}"] if place.line else []
    elif place:
        message += f", on {place.page}" + (f", line {place.line}" if place.line else "")
    properties.append(f"title={title}")
    print(f"::error {','.join(properties)}::{one_line(message).translate(_IN_A_MESSAGE)}")
