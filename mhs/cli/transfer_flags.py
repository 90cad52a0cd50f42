"""The flags that say how to fetch. They mean the same in every command; only defaults differ."""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

from mhs import settings as read
from mhs.cli.common import server_address, typed
from mhs.cli.cookies import add_cookies_argument, starting_cookies
from mhs.client.choice import EngineChoice
from mhs.errors import ConfigError
from mhs.request import Options, with_defaults

AddArgument = Callable[..., argparse.Action]

_RETRY_WAIT = 30  # seconds, the engine's longest between two attempts


class TransferDefaults(NamedTuple):
    """A command's defaults. None leaves a choice to the engine."""

    retries: int | None = None
    timeout: float | None = None
    stall_timeout: float | None = None
    max_size: int | None = None
    robots: bool = False


class _NotedFlag(argparse.Action):
    """As `store_true`, and NAME_as_typed tells which of its spellings was given."""

    def __call__(
        self, parser: object, args: argparse.Namespace, values: object, typed: str | None = None
    ) -> None:
        setattr(args, self.dest, True)
        setattr(args, f"{self.dest}_as_typed", typed)


def add_transfer_flags(
    parser: argparse.ArgumentParser, defaults: TransferDefaults, has_session: bool = True
) -> None:
    """A command without a session keeps no cookies, and has no use for a trace."""
    add = parser.add_argument_group("transfers").add_argument
    for flag, metavar, reader, default, text in (
        (
            "--retries",
            "N",
            read.count,
            defaults.retries,
            "further attempts after a transient failure",
        ),
        (
            "--timeout",
            "SECONDS",
            read.seconds,
            defaults.timeout,
            "the longest that one attempt may take",
        ),
        (
            "--deadline",
            "SECONDS",
            read.seconds,
            None,
            "the longest for a URL, with its waits and retries",
        ),
        (
            "--stall-timeout",
            "SECONDS",
            read.seconds,
            defaults.stall_timeout,
            "the longest that a transfer may stall",
        ),
        ("--max-size", "SIZE", read.size, defaults.max_size, "fail a larger body, such as 20M"),
    ):
        shown = f" (default: {default:,})" if default else ""
        add(flag, metavar=metavar, type=typed(reader), default=default, help=text + shown)
    if defaults.robots:
        add("--ignore-robots", dest="robots", action="store_false", help="don't obey robots.txt")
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
    add("--proxy", metavar="URL", help="an HTTP or SOCKS proxy, or env for http_proxy and its kin")
    add("--cacert", metavar="FILE", type=typed(read.file), help="the certificates to trust")
    add(
        "-k", "--insecure", action=_NotedFlag, nargs=0, default=False, help="accept any certificate"
    )
    add("--dns-servers", metavar="ADDRESS[:PORT],...", help="default: the system's name servers")
    add(
        "--server",
        metavar="ADDRESS",
        type=server_address,
        help="use the server at HOST:PORT, or at a socket path",
    )
    if has_session:
        add_cookies_argument(add)
        add(
            "-v", "--verbose", action="store_true", help="show the heads that are sent and received"
        )


def options_from(args: argparse.Namespace) -> Options:
    return Options(
        headers=[_header(text) for text in args.header] or None,
        user_agent=args.user_agent,
        retries=args.retries,
        timeout=args.timeout or None,
        deadline=args.deadline or None,
        stall_timeout=args.stall_timeout,
        max_body=args.max_size or None,
        insecure=args.insecure or None,
        robots=args.robots or None,
    )


def awaited_options_from(args: argparse.Namespace) -> Options:
    """For a page that somebody waits for: by default, its deadline allows just for its attempts."""
    deadline = args.timeout and args.timeout + (args.retries or 0) * (args.timeout + _RETRY_WAIT)
    return with_defaults(options_from(args), Options(deadline=deadline or None))


def engine_config_from(args: argparse.Namespace) -> dict[str, Any]:
    """The keys that the flags set for an embedded engine. A bad value is refused here."""
    flags = {"proxy": args.proxy, "ca_file": args.cacert, "dns_servers": args.dns_servers}
    config = {key: value for key, value in flags.items() if value is not None}
    if args.server and config:
        raise ConfigError(
            "with --server, the proxy, ca_file and dns_servers are set in that server's config"
        )
    if config:
        from mhs.config import Config

        Config().overridden(config)
    return config


def engine_from(args: argparse.Namespace) -> EngineChoice:
    """For a command with a session. Like curl and wget, it obeys http_proxy and its kin."""
    from mhs.config import EngineSettings

    retries = max(EngineSettings().max_retries, args.retries or 0)
    config = {"proxy": "env", "max_body": 0, "max_retries": retries, **engine_config_from(args)}
    return EngineChoice(args.server, config, starting_cookies(args.cookies), args.verbose)


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:
        raise ConfigError("-H takes a name, a colon and a value, such as 'Accept: image/*'")
    return name.strip(), value.strip(" \t")
