"""`mhs check`: a site's dead links, as text or JSON."""

import argparse
import json
import re
from contextlib import ExitStack
from typing import TYPE_CHECKING

from mhs import settings as read
from mhs.cli.common import typed, writing_to_stdout
from mhs.cli.run_arguments import add_display_arguments, add_run_arguments, settings_from
from mhs.cli.scope import add_scope_arguments, crawl_settings_from
from mhs.errors import ConfigError
from mhs.text import one_line

if TYPE_CHECKING:
    from mhs.bulk.sources.crawl.checker import CheckReport

_TIMEOUT = 60  # seconds. Nobody watches a check in CI, so it has to end.
_MAX_WAIT = 120
_PAGES_SHOWN = 10  # for each dead link, in the text
_TOO_MANY_REQUESTS = 429
_STATUSES = re.compile(r"\s*([1-9]\d\d)(?:-([1-9]\d\d))?\s*", re.ASCII)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Follow the links under each URL's host and folder, try those that lead elsewhere, and "
        "report the dead ones. The exit status is 1 if there are any."
    )
    add = add_scope_arguments(parser)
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
    add("--json", action="store_true", help="write the report as JSON")
    add("-o", "--output", metavar="DIR", help="keep a manifest there, and resume if interrupted")
    add_display_arguments(add)
    add_run_arguments(parser, timeout=_TIMEOUT)
    parser.set_defaults(refresh=False)


def run(args: argparse.Namespace) -> int:
    import tempfile

    from mhs.bulk.sources.crawl.checker import Checker, CheckSettings
    from mhs.cli.running import Command

    crawl = crawl_settings_from(args)
    check = CheckSettings(not args.no_external, not args.no_fragments, frozenset(args.accept))
    if args.dask and not args.output:
        raise ConfigError("--dask needs -o, a folder that the workers share")
    command, faults = Command(args), 0

    def show(report: "CheckReport") -> None:
        nonlocal faults
        command.end_display()
        with writing_to_stdout():
            dead = _write_json(report) if args.json else _write_text(report, args.quiet)
        faults = dead + len(report.unread)

    with ExitStack() as stack:
        folder = args.output
        if folder is None:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="mhs-check-"))
        settings = settings_from(args, folder, "none")
        if _TOO_MANY_REQUESTS not in check.accepted:
            settings = settings._replace(max_wait=args.max_wait)
        ending = command.run(settings, lambda ledger: Checker(ledger, crawl, check, show))
    for reason, count in ending.stats.left_out.most_common():
        command.note(f"pages not searched for links because {reason}: {count:,}")
    if ending.signal:
        return command.interrupted(ending.signal)
    return 1 if faults else 0


def _write_text(report: "CheckReport", quiet: bool) -> int:
    """Gives the number of dead links."""
    dead = 0
    for url, cause, pages in report.dead_links:
        dead += 1
        lines = [url, f"    {cause.error}: {cause.message}"]
        lines += [f"    on {page}" for page in pages[:_PAGES_SHOWN]]
        if len(pages) > _PAGES_SHOWN:
            lines.append(f"    and {len(pages) - _PAGES_SHOWN:,} more, which --json lists")
        print(*map(one_line, lines), "", sep="\n")
    for url, reason in report.unread:
        print(one_line(url), f"    not read: {one_line(reason)}", "", sep="\n")
    if not quiet:
        counts = f"Pages: {report.pages:,}. URLs checked: {report.checked:,}. Dead links: {dead:,}."
        print(counts + (f" Not read: {len(report.unread):,}." if report.unread else ""))
    return dead


def _write_json(report: "CheckReport") -> int:
    """One object, written a link at a time."""
    dead = 0
    print(
        f'{{"version": 1, "pages": {report.pages}, "checked": {report.checked}, "dead": [', end=""
    )
    for url, cause, pages in report.dead_links:
        link = {"url": url, **cause._asdict(), "pages": pages}
        print("," if dead else "", json.dumps(link), sep="\n", end="")
        dead += 1
    unread = json.dumps([{"url": url, "message": reason} for url, reason in report.unread])
    print("\n]" if dead else "]", f', "unread": {unread}' if report.unread else "", "}", sep="")
    return dead


def _statuses(text: str) -> list[int]:
    statuses: list[int] = []
    for word in text.split(","):
        match = _STATUSES.fullmatch(word)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not span:
            raise ValueError("expected statuses, such as 403,429 or 500-599")
        statuses += span
    return statuses
