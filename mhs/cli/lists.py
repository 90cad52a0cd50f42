"""The arguments that name lists of URLs, and opening those lists."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from typing import TYPE_CHECKING

from mhs.cli.common import typed

if TYPE_CHECKING:
    from mhs.bulk.input.source import Source
    from mhs.bulk.model import Entry


def add_list_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("input").add_argument
    add("urls", nargs="*", metavar="URL")
    add(
        "-i",
        "--input",
        metavar="FILE",
        action="append",
        default=[],
        help="a list of URLs: plain, CSV, TSV or JSON Lines, also gzipped; - for standard input",
    )
    add(
        "--input-format",
        choices=("plain", "csv", "tsv", "jsonl"),
        help="default: by the list's name and content",
    )
    add("--column", metavar="NAME", help="the URL column's name or number, or the JSON key")
    add("--encoding", type=typed(_encoding), help="of a list that is not UTF-8 or UTF-16")


def open_lists(
    args: argparse.Namespace, stack: ExitStack, note: Callable[[str], None]
) -> "tuple[list[Source], Iterator[Entry]]":
    """The lists, which `stack` closes, and their entries after those of the command line."""
    from mhs.bulk.input.lists import read_list
    from mhs.bulk.input.source import Source
    from mhs.bulk.model import Entry

    sources = [stack.enter_context(closing(Source(path, args.encoding))) for path in args.input]
    entries = chain(
        (Entry(None, url) for url in args.urls),
        *(read_list(source, args.input_format, args.column, note) for source in sources),
    )
    return sources, entries


def _encoding(name: str) -> str:
    try:
        b"test".decode(name, "replace")
    except LookupError:
        raise ValueError("expected an encoding, such as cp1252 or shift_jis") from None
    return name
