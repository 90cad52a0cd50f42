"""mhs first."""

import argparse
import sys
from contextlib import closing

from mhs import settings
from mhs.cli.common import server_address
from mhs.cli.cookies import add_cookies_argument, save_if_changed, starting_cookies
from mhs.client.blocking import Client
from mhs.client.blocking_calls import BlockingCalls
from mhs.client.download.sink import OpenFile
from mhs.client.driver import embedded_driver, server_driver
from mhs.request import Options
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
    add_cookies_argument(parser.add_argument)
    parser.add_argument(
        "--server",
        metavar="ADDRESS",
        type=server_address,
        help="use the server at HOST:PORT, or at a socket path",
    )
    parser.add_argument("-k", "--insecure", action="store_true", help="accept any certificate")
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="show the heads that are sent and received"
    )


def run(args: argparse.Namespace) -> int:
    options = Options(deadline=args.timeout, insecure=args.insecure or None)
    cookies = starting_cookies(args.cookies)
    sink = OpenFile(sys.stdout.buffer)
    if args.server:
        host, port = args.server
        driver = server_driver(host, port, verbose=args.verbose)
    else:
        driver = embedded_driver({"proxy": "env"}, verbose=args.verbose)
    with closing(driver), BlockingCalls(driver) as calls:
        if cookies is not None:
            Client(driver).set_cookies(cookies)
        calls.add_race(args.urls, args.hedge, options, sink)
        page = calls.wait()[0].result
    if page.ok:
        sink.end(page)
    save_if_changed(args.cookies, cookies, list(driver.cookies.jar))
    if page.ok:
        return 0
    if not isinstance(sink.error, BrokenPipeError):
        print(f"mhs first: {one_line(page.message)}", file=sys.stderr)
    return 1
