"""`mhs crawl`: from start URLs to a site's files."""

import argparse
import sys

from mhs.cli.run_arguments import (
    add_display_arguments,
    add_run_arguments,
    add_storing_arguments,
    settings_from,
)
from mhs.cli.scope import add_scope_arguments, crawl_settings_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Follow the links under each URL's host and folder, and store the pages with their styles, "
        "scripts and images. After an interruption or failures, the same command finishes the job."
    )
    add_scope_arguments(parser)
    add = parser.add_argument_group("output").add_argument
    add_storing_arguments(parser, add)
    add_display_arguments(add)
    add_run_arguments(parser, robots=True)


def run(args: argparse.Namespace) -> int:
    from mhs.bulk.sources.crawl.rerun import RerunCrawler
    from mhs.cli.running import Command

    if getattr(args, "insecure_as_typed", None) == "-k":  # even with -q, which wget has too
        print(
            "mhs crawl: -k means --insecure here, and accepts any certificate;"
            " to convert links as wget's -k does, use --format offline",
            file=sys.stderr,
        )
    crawl = crawl_settings_from(args, args.urls)._replace(nofollow=args.robots)
    settings = settings_from(args, args.output, args.format)
    command = Command(args)
    return command.sum_up(command.run(settings, lambda ledger: RerunCrawler(ledger, crawl)))
