"""The flags that say which part of a page becomes Markdown. They mean the same in every command."""

import argparse
from typing import TYPE_CHECKING

from mhs.errors import ConfigError

if TYPE_CHECKING:
    from mhs.content.markdown import MarkdownOptions


def add_markdown_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("Markdown").add_argument
    add("--whole-page", action="store_true", help="all that a page shows, with its menus")
    add(
        "--select",
        metavar="CSS",
        action="append",
        help="take what this selector matches, in place of the main content; may be repeated",
    )
    add(
        "--drop",
        metavar="CSS",
        action="append",
        help="leave out what this selector matches; may be repeated",
    )
    add("--no-links", action="store_true", help="leave out link targets and images")


def markdown_options_from(args: argparse.Namespace) -> "MarkdownOptions":
    """Raises RequestError for a malformed selector, so that nothing is fetched in vain."""
    from mhs.content.markdown import MarkdownOptions

    if args.whole_page and args.select:
        raise ConfigError("give --whole-page or --select, not both")
    options = MarkdownOptions(
        whole=args.whole_page,
        select=", ".join(args.select) if args.select else None,
        drop=", ".join(args.drop) if args.drop else None,
        links=not args.no_links,
    )
    options.check()
    return options


def refuse_markdown_flags(args: argparse.Namespace, needs: str = "--format markdown") -> None:
    """For a run that makes no Markdown, where these flags would silently do nothing."""
    for name in "whole_page", "select", "drop", "no_links":
        if getattr(args, name):
            raise ConfigError(f"--{name.replace('_', '-')} needs {needs}")
