"""mhs first."""

import argparse
import sys

import mhs
from mhs import settings
from mhs.cli.common import host_and_port
from mhs.text import one_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("urls", nargs="+", metavar="URL", help="mirrors of one page")
    parser.add_argument(
        "--hedge",
        metavar="SECONDS",
        type=settings.seconds,
        help="start each further mirror only after this delay, or when one fails",
    )
    parser.add_argument(
        "--timeout", metavar="SECONDS", type=settings.seconds, help="give up after this long"
    )
    parser.add_argument(
        "--server", metavar="HOST:PORT", type=host_and_port, help="use a running server"
    )


def run(args: argparse.Namespace) -> int:
    from mhs.client.calls import FileSink

    with mhs.connect(*args.server) if args.server else mhs.embedded(proxy="env") as client:
        sink = FileSink(sys.stdout.buffer)
        page = client._race(args.urls, args.hedge, {"deadline": args.timeout}, sink)
    if page.ok:
        sys.stdout.buffer.write(page.body)
        return 0
    if not isinstance(sink.failure, BrokenPipeError):
        print(f"mhs first: {one_line(page.message)}", file=sys.stderr)
    return 1
