"""The flags that have a browser run a page's scripts. They mean the same in every command."""

import argparse

from mhs.errors import ConfigError
from mhs.render.values import MODES, NEVER, RenderSettings


def add_render_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("JavaScript").add_argument
    add(
        "--render",
        choices=MODES,
        default=NEVER,
        help="run a page's scripts in Chromium; auto: if it is empty without (default: never)",
    )
    add("--browser", metavar="PATH", help="Chromium or Chrome (default: the one that is installed)")


def render_settings_from(args: argparse.Namespace, runs_here: bool = True) -> RenderSettings:
    """A missing browser is named now, before anything is fetched."""
    settings = RenderSettings(args.render, args.browser or "")
    if args.browser is not None and not settings.is_on:
        raise ConfigError("--browser needs --render auto or --render always")
    if settings.is_on and runs_here:
        from mhs.render.program import find_browser

        return settings._replace(browser=find_browser(settings.browser))
    return settings
