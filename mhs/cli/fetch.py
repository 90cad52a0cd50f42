"""`mhs fetch`: its arguments, its signals and its last words."""

import argparse
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import TYPE_CHECKING

from mhs import settings as read
from mhs.cli.common import host_and_port, typed
from mhs.cli.cookies import add_cookies_argument, save_if_changed, starting_cookies
from mhs.cli.lists import add_list_arguments, open_lists
from mhs.errors import ConfigError, Error
from mhs.garbage import tune_collector
from mhs.request import UNLESS_ARCHIVE, Options
from mhs.text import one_line, redact

if TYPE_CHECKING:
    from mhs.bulk.model import Settings
    from mhs.bulk.run import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Fetch URLs into a folder, with a line for each in its manifest.jsonl. "
        "After an interruption or failures, the same command finishes the job."
    )
    add_list_arguments(parser)

    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="DIR", required=True, help="the folder to fill")
    add("--format", choices=("files", "warc"), default="files", help="default: files")
    add("--no-body", action="store_true", help="check the links, and write only the manifest")
    add("-q", "--quiet", action="store_true", help="show neither progress nor a summary")
    add("-v", "--verbose", action="store_true", help="show the heads that are sent and received")

    add = parser.add_argument_group("manners").add_argument
    count, seconds = typed(read.count), typed(read.seconds)
    add(
        "-j",
        "--parallel",
        metavar="N",
        type=typed(read.positive(read.count)),
        default=100,
        help="transfers at once (default: 100)",
    )
    add(
        "--per-host",
        metavar="N",
        type=count,
        default=16,
        help="transfers at once to one host (default: 16; 0: no limit)",
    )
    add(
        "--rate",
        metavar="N",
        type=typed(_rate),
        default=0,
        help="requests to one host: N a second, or N/m, N/h (default: no limit)",
    )
    add(
        "--retries",
        metavar="N",
        type=count,
        default=3,
        help="further attempts after a transient failure (default: 3)",
    )
    add(
        "--timeout",
        metavar="SECONDS",
        type=seconds,
        default=0,
        help="the longest that one attempt may take (default: no limit)",
    )
    add(
        "--stall-timeout",
        metavar="SECONDS",
        type=seconds,
        default=30,
        help="the longest that no byte may move (default: 30)",
    )
    add(
        "--max-size",
        metavar="SIZE",
        type=typed(read.size),
        default=0,
        help="fail a larger body, such as 20M (default: no limit)",
    )
    add("--robots", action="store_true", help="obey robots.txt")
    add(
        "-H",
        "--header",
        metavar="'NAME: VALUE'",
        action="append",
        default=[],
        help="add a request header; may be repeated",
    )
    add("-A", "--user-agent", metavar="NAME", help="default: mhs/VERSION")
    add_cookies_argument(add)
    add("--proxy", metavar="URL", help="an HTTP or SOCKS proxy, or env for http_proxy and its kin")
    add("--cacert", metavar="FILE", type=typed(read.file), help="the certificates to trust")
    add("-k", "--insecure", action="store_true", help="accept any certificate")
    add("--dns-servers", metavar="ADDRESS[:PORT],...", help="default: the system's name servers")

    add = parser.add_argument_group("where to run").add_mutually_exclusive_group().add_argument
    add("--server", metavar="HOST:PORT", type=host_and_port, help="use a running mhs-server")
    add("--dask", metavar="ADDRESS", help="use the Dask cluster with this scheduler")


def run(args: argparse.Namespace) -> int:
    from mhs.bulk.input.feed import Feed
    from mhs.bulk.run import Run
    from mhs.cli.progress import Display, summary

    def note(text: str) -> None:
        if not args.quiet:
            print(f"mhs fetch: {one_line(text)}", file=sys.stderr)

    settings = _settings(args)
    tune_collector()
    on_terminal = sys.stderr.isatty() and not (args.quiet or args.verbose)
    with ExitStack() as stack:
        sources, entries = open_lists(args, stack, note)
        fetch_run = Run(
            settings, Feed(entries, any(source.may_block for source in sources)), args.dask
        )
        signals = stack.enter_context(_stopped_by_signals(fetch_run))
        try:
            with closing(Display(fetch_run.tally, sources)) as display:
                fetch_run.go(display.show if on_terminal else None, note)
        except Error:
            if fetch_run.tally.received or fetch_run.tally.failed:
                note("stopped early; the same command goes on from here")
            raise
        finally:
            if fetch_run.cookies is not None:
                save_if_changed(args.cookies, settings.cookies, fetch_run.cookies)
    tally = fetch_run.tally
    if not args.quiet and (on_terminal or tally.failed):
        print(summary(tally, args.output), file=sys.stderr)
    if signals:
        note("interrupted; the same command goes on from here")
        return 128 + signals[0]
    if not tally.listed:
        note("the list has no URLs")
    return 1 if tally.failed else 0


def _settings(args: argparse.Namespace) -> "Settings":
    from mhs.bulk.model import Settings
    from mhs.bulk.output.names import MANIFEST

    if not args.urls and not args.input:
        raise ConfigError("nothing to fetch: give URLs, -i FILE, or -i - for standard input")
    for url in args.urls:
        if "://" not in url and (url == "-" or os.path.isfile(url)):
            raise ConfigError(f"{one_line(redact(url))} is no URL; to read it as a list, add -i")
    if args.output in ("", "-"):
        raise ConfigError("-o needs a folder; `mhs first URL` writes a page to standard output")
    for path in args.input:
        with suppress(OSError):  # each new failure would be read as a further line
            if os.path.samefile(0 if path == "-" else path, os.path.join(args.output, MANIFEST)):
                raise ConfigError("the list is the manifest that this run writes; use a copy of it")
    if args.dask == "":
        raise ConfigError("--dask needs the scheduler's address, such as tcp://127.0.0.1:8786")
    if args.server and (args.proxy or args.cacert or args.dns_servers):
        raise ConfigError(
            "with --server, the proxy, ca_file and dns_servers are set in that server's config"
        )
    if args.dask and args.verbose:
        raise ConfigError("-v can't show what the workers of --dask send and receive")
    if args.no_body and args.format == "warc":
        raise ConfigError("--no-body leaves nothing to put in a WARC file")
    if args.format == "warc":
        from mhs.bulk.output.warc import require_warcio

        require_warcio()
    if args.proxy or args.dns_servers:
        from mhs.config import Config

        # This refuses a bad value before anything is written.
        Config().overridden({"proxy": args.proxy, "dns_servers": args.dns_servers})
    return Settings(
        folder=os.path.abspath(args.output),
        output="none" if args.no_body else args.format,
        parallel=args.parallel,
        per_host=args.per_host,
        rate=args.rate,
        robots=args.robots,
        options=Options(
            headers=_headers(args.header),
            user_agent=args.user_agent,
            retries=args.retries,
            timeout=args.timeout or None,
            stall_timeout=args.stall_timeout or None,
            max_body=args.max_size or None,
            decode=UNLESS_ARCHIVE,
            insecure=args.insecure or None,
        ),
        proxy=args.proxy,
        ca_file=args.cacert,
        dns_servers=args.dns_servers,
        server=args.server,
        cookies=starting_cookies(args.cookies),
        verbose=args.verbose,
    )


def _headers(texts: list[str]) -> list[tuple[str, str]]:
    pairs = []
    for text in texts:
        name, colon, value = text.partition(":")
        if not colon:
            raise ConfigError("-H takes a name, a colon and a value, such as 'Accept: image/*'")
        pairs.append((name.strip(), value.strip(" \t")))
    # As curl and wget do. A body that is compressed on the way can't be continued by Range.
    if all(name.lower() != "accept-encoding" for name, _ in pairs):
        pairs.append(("Accept-Encoding", "identity"))
    return pairs


@contextmanager
def _stopped_by_signals(fetch_run: "Run") -> Iterator[list[int]]:
    """The first signal lets the run put things in order. A second one ends it at once."""
    caught: list[int] = []

    def stop(number: int, frame: object) -> None:
        caught.append(number)
        fetch_run.stopping = True
        signal.signal(number, signal.SIG_DFL)

    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _rate(text: str) -> float:
    number, _, unit = text.lower().partition("/")
    expected = "a number of requests, such as 5, 0.5 or 30/m"
    seconds = {"": 1, "s": 1, "m": 60, "h": 3600}.get(unit)
    if not seconds:
        raise ValueError(f"expected {expected}")
    return read.number(number, expected) / seconds
