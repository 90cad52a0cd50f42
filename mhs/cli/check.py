"""`mhs check`: the dead links of a site, or of local files."""

import argparse
import io
import os
import re
import sys
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from mhs import settings as read
from mhs.cli.common import typed, writing_to_stdout
from mhs.cli.reports import REPORTS, write_report
from mhs.cli.run_arguments import add_display_arguments, add_run_arguments, settings_from
from mhs.cli.scope import add_scope_arguments, crawl_settings_from
from mhs.errors import ConfigError, TransferError
from mhs.render.values import NEVER
from mhs.text import redact

if TYPE_CHECKING:
    from mhs.bulk.ledger import Ledger
    from mhs.bulk.sources.crawl.checker import CheckReport
    from mhs.bulk.sources.files.tree import FileTree

_TIMEOUT = 60  # seconds. Nobody watches a check in CI, so it has to end.
_MAX_WAIT = 120
_SCHEME = re.compile(r"\s*[A-Za-z][\w+.-]*:/", re.ASCII)
_TOO_MANY_REQUESTS = 429
_STATUSES = re.compile(r"\s*([1-9]\d\d)(?:-([1-9]\d\d))?\s*", re.ASCII)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Follow the links under each URL's host and folder, or read the HTML, CSS and Markdown "
        "files under each PATH. Try the links that lead elsewhere, and report the dead ones. "
        "The exit status is 1 if there are any."
    )
    add = add_scope_arguments(parser, "URL|PATH")
    add(
        "--base-url",
        metavar="URL",
        type=typed(_base_url),
        help="where the site in PATH will live; links to there are checked on the disk",
    )
    add("--no-external", action="store_true", help="don't try links to other hosts")
    add("--no-fragments", action="store_true", help="don't look for the anchors of #fragments")
    add(
        "--accept",
        metavar="STATUS",
        type=typed(_statuses),
        action="extend",
        default=[],
        help="count a link with this status as alive, such as 403,429 or 500-599",
    )
    add(
        "--max-wait",
        metavar="SECONDS",
        type=typed(read.seconds),
        default=_MAX_WAIT,
        help=f"how long to keep asking a host that answers only 429 (default: {_MAX_WAIT})",
    )
    add = parser.add_argument_group("output").add_argument
    add("--report", choices=REPORTS, default="text", help="the report's form (default: text)")
    add("--json", dest="report", action="store_const", const="json", help="as --report json")
    add("-o", "--output", metavar="DIR", help="keep a manifest there, and resume if interrupted")
    add_display_arguments(add)
    add_run_arguments(parser, timeout=_TIMEOUT)
    parser.set_defaults(refresh=False)


def run(args: argparse.Namespace) -> int:
    import tempfile

    from mhs.bulk.sources.crawl.checker import Checker, CheckSettings
    from mhs.bulk.sources.files.ignore import ignore_patterns
    from mhs.cli.running import Command

    crawl = crawl_settings_from(args, [each for each in args.urls if _SCHEME.match(each)])
    paths = [each for each in args.urls if not _SCHEME.match(each)]
    tree = _local_files(paths, args.base_url or "")
    if args.render != NEVER and not crawl.starts:
        raise ConfigError("--render needs a URL; serve the folder, and check its address")
    if args.sitemaps and not crawl.starts:
        raise ConfigError("--sitemaps needs a URL; in a folder, every file is checked anyway")
    folders = [".", *(folder for root in (tree.roots if tree else ()) for folder in root)]
    crawl = crawl._replace(exclude=[*crawl.exclude, *ignore_patterns(folders)])
    check = CheckSettings(not args.no_external, not args.no_fragments, frozenset(args.accept))
    if args.dask and not args.output:
        raise ConfigError("--dask needs -o, a folder that the workers share")
    command, faults = Command(args), 0

    def show(report: "CheckReport") -> None:
        nonlocal faults
        command.end_display()
        if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name may not fit the locale
            sys.stdout.reconfigure(errors="backslashreplace")
        with writing_to_stdout():
            write_report(args.report, report, args.quiet)
        faults = report.dead + len(report.unread)

    def open_checker(ledger: "Ledger") -> Checker:
        if not tree:
            return Checker(ledger, crawl, check, show)
        from mhs.bulk.sources.files.checker import FileChecker

        return FileChecker(ledger, crawl, check, show, tree)

    with ExitStack() as stack:
        folder = args.output
        if folder is None:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="mhs-check-"))
        settings = settings_from(args, folder, "none")
        if _TOO_MANY_REQUESTS not in check.accepted:
            settings = settings._replace(max_wait=args.max_wait)
        ending = command.run(settings, open_checker)
    for reason, count in ending.stats.left_out.most_common():
        command.note(f"pages not searched for links because {reason}: {count:,}")
    if ending.signal:
        return command.interrupted(ending.signal)
    return 1 if faults else 0


def _local_files(paths: list[str], base_url: str) -> "FileTree | None":
    if not paths:
        if base_url:
            raise ConfigError("--base-url needs the path of the site's folder")
        return None
    from mhs.bulk.sources.files.tree import FileTree

    for path in paths:
        if not os.path.exists(path):
            raise ConfigError(
                f"{redact(path)}: no such file or folder; a URL must start with http:// or https://"
            )
    return FileTree(paths, base_url)


def _base_url(text: str) -> str:
    from mhs.http import urls

    with suppress(TransferError, UnicodeError):
        url = urls.parse(text)[0]
        if url.startswith("http") and "?" not in url:
            return url.removesuffix("/index.html").rstrip("/") + "/"
    raise ValueError("expected the URL of a folder, such as https://example.org/docs/")


def _statuses(text: str) -> list[int]:
    statuses: list[int] = []
    for word in text.split(","):
        match = _STATUSES.fullmatch(word)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not span:
            raise ValueError("expected statuses, such as 403,429 or 500-599")
        statuses += span
    return statuses
