"""The arguments that name lists of URLs, and opening those lists."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from typing import TYPE_CHECKING

from mhs.cli.common import typed

if TYPE_CHECKING:
    from mhs.bulk.model import ListEntry
    from mhs.bulk.sources.lists.list_file import ListFile


def add_list_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("input").add_argument
    add("urls", nargs="*", metavar="URL")
    add(
        "-i",
        "--input",
        metavar="FILE",
        action="append",
        default=[],
        help="a list of URLs in any --input-format, also gzipped or at s3://; - for standard input",
    )
    add(
        "--input-format",
        choices=("plain", "csv", "tsv", "jsonl", "parquet", "aria2", "sitemap", "bookmarks"),
        help="default: by the list's name and content",
    )
    add("--column", metavar="NAME", help="the URL column's name or number, or the JSON key")
    add("--keep-columns", action="store_true", help="carry a row's other values into the output")
    add(
        "--list-options",
        action="store_true",
        help="let a list set a request's method, body, proxy and insecure",
    )
    add(
        "--default-scheme",
        type=lambda text: text.lower().rstrip(":/"),
        choices=("https", "http", "ftp", "ftps"),
        help="for URLs that start with their host, such as example.org/a",
    )
    add("--encoding", type=typed(_encoding), help="of a list that is not UTF-8 or UTF-16")


def open_lists(
    args: argparse.Namespace, stack: ExitStack, note: Callable[[str], None]
) -> "tuple[list[ListFile], Iterator[ListEntry]]":
    """The lists, which `stack` closes, and their entries after those of the command line."""
    from mhs.bulk.model import ListEntry
    from mhs.bulk.sources.lists.list_file import ListFile
    from mhs.bulk.sources.lists.options import ListOptions
    from mhs.bulk.sources.lists.read import read_list
    from mhs.bulk.sources.lists.schemes import with_scheme

    # A line must not lead the command's secrets past its proxy or its trusted certificates.
    flags = {"proxy": ("--proxy", args.proxy), "insecure": ("--cacert", args.cacert)}
    options = ListOptions(
        format=args.input_format,
        column=args.column,
        keep_columns=args.keep_columns,
        default_scheme=args.default_scheme,
        has_consent=args.list_options,
        overruled={key: flag for key, (flag, value) in flags.items() if value is not None},
        note=note,
    )
    sources = [stack.enter_context(closing(ListFile(path, args.encoding))) for path in args.input]
    entries = chain(
        with_scheme((ListEntry(None, url) for url in args.urls), args.default_scheme, note),
        *(read_list(source, options) for source in sources),
    )
    return sources, entries


def _encoding(name: str) -> str:
    try:
        b"test".decode(name, "replace")
    except LookupError:
        raise ValueError("expected an encoding, such as cp1252 or shift_jis") from None
    return name
