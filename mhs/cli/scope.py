"""The arguments that say where `mhs crawl` and `mhs check` start, and how far they go."""

import argparse
import re
from typing import TYPE_CHECKING

from mhs import settings as read
from mhs.cli.common import typed
from mhs.cli.transfer_flags import AddArgument
from mhs.errors import ConfigError, TransferError
from mhs.text import one_line, redact

if TYPE_CHECKING:
    from mhs.bulk.sources.crawl.scope import CrawlSettings


def add_scope_arguments(parser: argparse.ArgumentParser, starts: str = "URL") -> AddArgument:
    """Gives the means to add more to their group."""
    add = parser.add_argument_group("scope").add_argument
    add("urls", nargs="+", metavar=starts, help="where to start")
    add(
        "--depth",
        metavar="N",
        type=typed(read.count),
        help="follow at most N links in a row (default: 100)",
    )
    add(
        "--max-pages",
        metavar="N",
        type=typed(read.positive(read.count)),
        help="take at most N pages, the nearest first (default: no limit)",
    )
    for name, text in (
        (
            "--include",
            "also follow the URLs that match; to reach another host, start with https://",
        ),
        ("--exclude", "leave out the URLs that match"),
    ):
        add(name, metavar="REGEX", type=typed(_pattern), action="append", default=[], help=text)
    add("--sitemaps", action="store_true", help="also start from the sitemaps in robots.txt")
    return add


def crawl_settings_from(args: argparse.Namespace, starts: list[str]) -> "CrawlSettings":
    from mhs.bulk.sources.crawl.scope import CrawlSettings
    from mhs.http import urls

    for url in starts:
        try:
            url.encode()
            if not urls.origin_of(url).scheme.startswith("http"):
                raise TransferError("bad_scheme", "only http and https have links to follow")
        except (TransferError, UnicodeError) as error:
            raise ConfigError(f"{one_line(redact(url))}: {error}") from None
    return CrawlSettings(
        starts, args.include, args.exclude, args.depth, args.max_pages, args.sitemaps
    )


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise ValueError(rf"expected a regular expression, such as '\.pdf$' ({error})") from None
