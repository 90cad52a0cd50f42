"""mhs first."""

import argparse
import sys
from contextlib import closing

from mhs import settings
from mhs.cli.common import typed
from mhs.cli.cookies import save_if_changed
from mhs.cli.transfer_flags import (
    TransferDefaults,
    add_transfer_flags,
    awaited_options_from,
    engine_from,
)
from mhs.client.blocking_calls import BlockingCalls
from mhs.download import fail_unless_page
from mhs.download.sink import OpenFile
from mhs.text import one_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("urls", nargs="+", metavar="URL", help="mirrors of one page")
    parser.add_argument(
        "--hedge",
        metavar="SECONDS",
        type=typed(settings.seconds),
        help="start each further mirror only after this delay, or when one fails",
    )
    add_transfer_flags(parser, TransferDefaults(max_size=1 << 30))


def run(args: argparse.Namespace) -> int:
    options, engine = awaited_options_from(args), engine_from(args)
    sink = OpenFile(sys.stdout.buffer, options)
    with closing(engine.open()) as driver, BlockingCalls(driver) as calls:
        calls.add_race(args.urls, args.hedge, options, sink)
        page = calls.wait()[0].result
    fail_unless_page(page, options)
    if page.ok:
        sink.end(page)
    save_if_changed(args.cookies, engine.cookies, list(driver.cookies.jar))
    if page.ok:
        return 0
    if not isinstance(sink.error, BrokenPipeError):
        print(f"mhs first: {one_line(page.message)}", file=sys.stderr)
    return 1
