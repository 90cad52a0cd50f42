"""mhs get, also named mhs first."""

import argparse
import sys
from contextlib import closing

from mhs import settings
from mhs.cli.common import typed
from mhs.cli.cookies import save_if_changed
from mhs.cli.markdown_flags import add_markdown_flags, refuse_markdown_flags
from mhs.cli.render_flags import add_render_flags, render_settings_from
from mhs.cli.terminal import Terminal
from mhs.cli.transfer_flags import (
    TransferDefaults,
    add_transfer_flags,
    awaited_options_from,
    engine_from,
)
from mhs.client.blocking_calls import BlockingCalls
from mhs.download import fail_unless_page
from mhs.download.sink import OpenFile
from mhs.errors import ConfigError, Error
from mhs.request import Options

_LARGEST_BODY = 1 << 30
_LARGEST_CONVERTED = 64 << 20  # this one is held in memory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("urls", nargs="+", metavar="URL", help="a page, or several mirrors of one")
    add(
        "--format",
        choices=["raw", "markdown"],
        help="the body as it is (default), or as Markdown: its main content, or a URL's #fragment",
    )
    add("--find", metavar="WORDS", help="only the passages that best match, as Markdown")
    add(
        "--hedge",
        metavar="SECONDS",
        type=typed(settings.seconds),
        help="start each further mirror only after this delay, or when one fails",
    )
    add_markdown_flags(parser)
    add_render_flags(parser)
    add_transfer_flags(parser, TransferDefaults(max_size=_LARGEST_BODY))


def run(args: argparse.Namespace) -> int:
    wants_markdown, render = _wants_markdown(args), render_settings_from(args)
    if (wants_markdown or render.is_on) and args.max_size == _LARGEST_BODY:
        args.max_size = _LARGEST_CONVERTED
    options, engine = awaited_options_from(args), engine_from(args)
    with closing(engine.open()) as driver, BlockingCalls(driver) as calls:
        try:
            if wants_markdown or render.is_on:
                from mhs.cli.get_markdown import write_markdown, write_rendered
                from mhs.cli.get_rendering import OnePageRenderer

                write = write_markdown if wants_markdown else write_rendered
                with closing(OnePageRenderer(render, driver)) as renderer:
                    write(args, calls, options, renderer)
            else:
                _write_body(args, calls, options)
        finally:
            save_if_changed(args.cookies, engine.cookies, list(driver.cookies.jar))
    return 0


def _wants_markdown(args: argparse.Namespace) -> bool:
    if args.find is not None and not args.find.strip():
        raise ConfigError("--find needs some words")
    if args.format == "raw":
        refuse_markdown_flags(args)
        if args.find:
            raise ConfigError("--find needs --format markdown")
        return False
    return any((args.format, args.find, args.whole_page, args.select, args.drop, args.no_links))


def _write_body(args: argparse.Namespace, calls: BlockingCalls, options: Options) -> None:
    stdout = sys.stdout
    sink = Terminal(stdout, options) if stdout.isatty() else OpenFile(stdout.buffer, options)
    calls.add_race(args.urls, args.hedge, options, sink)
    page = calls.wait()[0].result
    if isinstance(sink.error, BrokenPipeError):
        raise sink.error
    fail_unless_page(page, options)
    if not page.ok:
        raise Error(page.message)
    sink.end(page)
