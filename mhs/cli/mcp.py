"""mhs mcp."""

import argparse
import sys

from mhs import settings
from mhs.cli.common import server_address, typed
from mhs.errors import ConfigError
from mhs.version import VERSION

_USER_AGENT = f"mhs/{VERSION} (MCP; fetching for an AI agent)"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    engine = parser.add_mutually_exclusive_group().add_argument
    engine("-c", "--config", metavar="FILE", help="a config file for the embedded engine")
    engine(
        "--server",
        metavar="ADDRESS",
        type=server_address,
        help="use the server at HOST:PORT, or at a socket path",
    )
    add = parser.add_argument
    add(
        "--http",
        metavar="PORT",
        type=typed(settings.port),
        help="serve Streamable HTTP at http://127.0.0.1:PORT/mcp, in place of stdio",
    )
    add("--allow-private", action="store_true", help="also fetch from addresses that aren't public")
    add("--ignore-robots", action="store_true", help="don't obey robots.txt")
    add(
        "--timeout",
        metavar="SECONDS",
        type=typed(settings.positive(settings.seconds)),
        default="30",
        help="the longest that fetching a page may take; default: %(default)s",
    )
    add(
        "--max-size",
        metavar="SIZE",
        type=typed(settings.positive(settings.size)),
        default="20MiB",
        help="the largest body; default: %(default)s",
    )
    add("-A", "--user-agent", metavar="NAME", help=f"default: {_USER_AGENT}")


def run(args: argparse.Namespace) -> int:
    _require_sdk()
    import asyncio

    from mhs import aio
    from mhs.mcp.reader import Policy
    from mhs.mcp.serve import serve
    from mhs.request import make_options

    policy = Policy(
        allow_private=args.allow_private,
        ignore_robots=args.ignore_robots,
        timeout=args.timeout,
        max_body=args.max_size,
        user_agent=args.user_agent or _configured_user_agent(args.config) or _USER_AGENT,
    )
    make_options(policy.options(raw=False))  # a bad value fails now, not in each call
    client = aio.connect(*args.server, name="mhs mcp") if args.server else aio.embedded(args.config)
    asyncio.run(serve(client, policy, args.http))
    return 0


def _require_sdk() -> None:
    try:
        from mcp.server import MCPServer  # noqa: F401  (an older SDK lacks it)
    except ImportError:
        python = "Python 3.11 or later, and " if sys.version_info < (3, 11) else ""
        raise ConfigError(f'this needs {python}the MCP SDK: pip install "mcp>=2.4"') from None


def _configured_user_agent(path: str | None) -> str | None:
    from mhs.config import Config
    from mhs.config.file import load_config

    configured = load_config(path).engine.user_agent
    return None if configured == Config().engine.user_agent else configured
