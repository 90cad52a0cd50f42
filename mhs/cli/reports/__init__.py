"""The forms of `mhs check`'s report. Each is a module with a function `write(report, quiet)`.

URLs, file names and messages are other people's text, so each form escapes them in its own way.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mhs.bulk.sources.crawl.checker import CheckReport

REPORTS = ("text", "json", "markdown", "junit", "github")


def write_report(name: str, report: "CheckReport", quiet: bool) -> None:
    import_module(f"{__name__}.{name}").write(report, quiet)
