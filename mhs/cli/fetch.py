"""`mhs fetch`: from a list of URLs to files."""

import argparse
import os
from contextlib import ExitStack, suppress

from mhs.bulk.body_bound import FOR_A_LIST
from mhs.bulk.formats import format_class
from mhs.cli.common import typed
from mhs.cli.lists import add_list_arguments, open_lists
from mhs.cli.run_arguments import (
    add_display_arguments,
    add_run_arguments,
    add_storing_arguments,
    settings_from,
)
from mhs.download import MOST_SPLIT
from mhs.errors import ConfigError
from mhs.text import one_line, redact


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Fetch URLs into a folder, with a line for each in its manifest.jsonl. "
        "After an interruption or failures, the same command finishes the job."
    )
    add_list_arguments(parser)

    add = parser.add_argument_group("output").add_argument
    add_storing_arguments(parser, add)
    add("--no-body", action="store_true", help="check the links, and write only the manifest")
    add("--expect", choices=["image"], help="fail what is no whole image, or has opted out of AI")
    add_display_arguments(add)
    add_run_arguments(parser)
    parser.add_argument_group("large files").add_argument(
        "--split",
        metavar="N",
        type=typed(_split),
        default=1,
        help="fetch up to N ranges of a file at once, from all its mirrors (default: 1)",
    )


def _split(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= MOST_SPLIT):
        raise ValueError(f"expected a whole number from 1 to {MOST_SPLIT}")
    return int(text)


def run(args: argparse.Namespace) -> int:
    from mhs.bulk.sources.lists.feed import Feed
    from mhs.bulk.sources.url_list import UrlList
    from mhs.cli.running import Command

    settings = settings_from(args, args.output, "none" if args.no_body else args.format, FOR_A_LIST)
    settings = settings._replace(split=args.split, expect=args.expect)
    _check(args)
    command = Command(args)
    with ExitStack() as stack:
        sources, entries = open_lists(args, stack, command.note)
        may_block = any(source.may_block for source in sources)
        feed = Feed(entries, may_block) if args.urls or args.input else None
        ending = command.run(settings, lambda ledger: UrlList(ledger, feed), sources)
    status = command.sum_up(ending)
    if not ending.stats.listed and not ending.signal:
        command.note("the list has no URLs" if feed else "the folder has nothing to refresh")
    return status


def _check(args: argparse.Namespace) -> None:
    from mhs.bulk.names import MANIFEST, is_in_store

    manifest = os.path.join(args.output, MANIFEST)
    if not args.urls and not args.input:
        if not args.refresh:
            raise ConfigError("nothing to fetch: give URLs, -i FILE, or -i - for standard input")
        if not (is_in_store(manifest) or os.path.exists(manifest)):
            raise ConfigError(f"nothing to refresh: there is no {one_line(manifest)}")
    for url in args.urls:
        if "://" not in url and (url == "-" or os.path.isfile(url)):
            raise ConfigError(f"{one_line(redact(url))} is no URL; to read it as a list, add -i")
    for path in args.input:
        with suppress(OSError):  # each new failure would be read as a further line
            if path == manifest or os.path.samefile(0 if path == "-" else path, manifest):
                raise ConfigError("the list is the manifest that this run writes; use a copy of it")
    if args.expect:
        from mhs.bulk.processors.image import require_pillow

        if args.no_body or format_class(args.format).keeps_text:
            flag = "--no-body" if args.no_body else f"--format {args.format}"
            raise ConfigError(f"--expect image is not allowed with {flag}, which keeps no images")
        require_pillow()
    if args.no_body and args.format != "files":
        kind = "a WARC file" if args.format == "warc" else f"--format {args.format}"
        raise ConfigError(f"--no-body leaves nothing to put in {kind}")
