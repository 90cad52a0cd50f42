"""The arguments that `mhs fetch`, `mhs crawl` and `mhs check` share, and the settings they make."""

import argparse
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from mhs import settings as read
from mhs.cli.common import server_address, typed
from mhs.cli.cookies import add_cookies_argument, starting_cookies
from mhs.errors import ConfigError
from mhs.request import UNLESS_ARCHIVE, Options

if TYPE_CHECKING:
    from mhs.bulk.model import Settings

AddArgument = Callable[..., argparse.Action]

FORMATS = ("files", "warc", "markdown", "webdataset")


def add_storing_arguments(add: AddArgument) -> None:
    add("-o", "--output", metavar="DIR", required=True, help="the folder to fill")
    add("--format", choices=FORMATS, default="files", help="default: files")
    add(
        "--refresh",
        action="store_true",
        help="ask again for what is stored, and replace what has changed",
    )


def add_display_arguments(add: AddArgument) -> None:
    add("-q", "--quiet", action="store_true", help="show neither progress nor a summary")
    add("-v", "--verbose", action="store_true", help="show the heads that are sent and received")


def add_transfer_arguments(
    parser: argparse.ArgumentParser, *, robots: bool = False, timeout: float = 0
) -> None:
    """The keywords are the command's defaults."""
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
        default=timeout,
        help=f"the longest that one attempt may take (default: {timeout or 'no limit'})",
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
    if robots:
        words = "ignore robots.txt and nofollow"
        add("--ignore-robots", dest="robots", action="store_false", help=words)
        add("--robots", action="store_true", default=True, help=argparse.SUPPRESS)
    else:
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

    where = parser.add_argument_group("where to run")
    where.add_argument(
        "--processes",
        metavar="N",
        type=typed(read.positive(read.count)),
        help="share the hosts among N processes (default: add one when all are saturated)",
    )
    add = where.add_mutually_exclusive_group().add_argument
    add(
        "--server",
        metavar="ADDRESS",
        type=server_address,
        help="use the server at HOST:PORT, or at a socket path",
    )
    add("--dask", metavar="ADDRESS", help="use the Dask cluster with this scheduler")


def settings_from(args: argparse.Namespace, folder: str, output: str) -> "Settings":
    from mhs.bulk.model import Settings

    if folder in ("", "-"):
        raise ConfigError("-o needs a folder; `mhs first URL` writes a page to standard output")
    if args.dask == "":
        raise ConfigError("--dask needs the scheduler's address, such as tcp://127.0.0.1:8786")
    if args.server and (args.proxy or args.cacert or args.dns_servers):
        raise ConfigError(
            "with --server, the proxy, ca_file and dns_servers are set in that server's config"
        )
    if args.dask and args.processes:
        raise ConfigError("with --dask, the cluster has the processes; leave --processes out")
    if args.cookies is not None and (args.processes or 1) > 1:
        raise ConfigError("--cookies keeps one jar, which needs --processes 1")
    if args.dask and args.verbose:
        raise ConfigError("-v can't show what the workers of --dask send and receive")
    if output == "warc":
        from mhs.bulk.output.warc import require_warcio

        require_warcio()
    if args.proxy or args.dns_servers:
        from mhs.config import Config

        # This refuses a bad value before anything is written.
        Config().overridden({"proxy": args.proxy, "dns_servers": args.dns_servers})
    return Settings(
        folder=os.path.abspath(folder),
        output=output,
        parallel=args.parallel,
        processes=args.processes or 0,
        per_host=args.per_host,
        rate=args.rate,
        refresh=args.refresh,
        options=Options(
            headers=_headers(args.header),
            user_agent=args.user_agent,
            retries=args.retries,
            timeout=args.timeout or None,
            stall_timeout=args.stall_timeout or None,
            max_body=args.max_size or None,
            decode=UNLESS_ARCHIVE,
            insecure=args.insecure or None,
            robots=args.robots or None,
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


def _rate(text: str) -> float:
    number, _, unit = text.lower().partition("/")
    expected = "a number of requests, such as 5, 0.5 or 30/m"
    seconds = {"": 1, "s": 1, "m": 60, "h": 3600}.get(unit)
    if not seconds:
        raise ValueError(f"expected {expected}")
    return read.number(number, expected) / seconds
