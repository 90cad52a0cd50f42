"""The report as JUnit's XML, with a failed test for each place that has a dead link."""

from xml.etree.ElementTree import Element, SubElement, tostring

from mhs.bulk.sources.crawl.checker import CheckReport
from mhs.bulk.sources.crawl.findings import LinkPlace
from mhs.text import one_line

_NOT_IN_XML = {0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}  # beside the control characters


def write(report: CheckReport, quiet: bool) -> None:
    failures, errors = report.dead_places, len(report.unread)
    counts = f'tests="{failures + errors or 1}" failures="{failures}" errors="{errors}"'
    print('<?xml version="1.0" encoding="UTF-8"?>')
    print(f'<testsuites {counts}>\n<testsuite name="mhs check" {counts}>')
    for url, cause, places in report.dead_links:
        for place in places or [LinkPlace(url, None)]:
            _write_case(url, place, "failure", cause.error, cause.message)
    for url, reason in report.unread:
        _write_case(url, LinkPlace(url, None), "error", "unread", reason)
    if not failures + errors:  # some CI systems fail a report that has no test
        print('<testcase classname="mhs check" name="no dead links"/>')
    print("</testsuite>\n</testsuites>")


def _write_case(url: str, place: LinkPlace, verdict: str, error: str, message: str) -> None:
    page = _fit(place.page)
    case = Element("testcase", classname=page, name=_fit(url), file=page)
    if place.line:
        case.set("line", str(place.line))
    detail = SubElement(case, verdict, type=error, message=_fit(message))
    detail.text = _fit(f"{place.label}: {url}: {message}")
    print(tostring(case).decode())  # in ASCII, so it is right whatever the locale


def _fit(text: str) -> str:
    return one_line(text).translate(_NOT_IN_XML)
