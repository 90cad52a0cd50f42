"""mhs mcp."""

import argparse
import sys

from mhs import settings
from mhs.cli.common import typed
from mhs.cli.markdown_flags import add_markdown_flags, markdown_options_from
from mhs.cli.render_flags import add_render_flags, render_settings_from
from mhs.cli.transfer_flags import (
    TransferDefaults,
    add_transfer_flags,
    awaited_options_from,
    engine_config_from,
)
from mhs.errors import ConfigError
from mhs.extras import install_command
from mhs.request import Options, with_defaults
from mhs.version import VERSION

_USER_AGENT = f"mhs/{VERSION} (MCP; fetching for an AI agent)"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-c", "--config", metavar="FILE", help="a config file for the embedded engine")
    add(
        "--http",
        metavar="PORT",
        type=typed(settings.port),
        help="serve Streamable HTTP at http://127.0.0.1:PORT/mcp, in place of stdio",
    )
    add("--allow-private", action="store_true", help="also fetch from addresses that aren't public")
    add_markdown_flags(parser)
    add_render_flags(parser)
    defaults = TransferDefaults(timeout=30, max_size=20 << 20, robots=True)
    add_transfer_flags(parser, defaults, has_session=False)


def run(args: argparse.Namespace) -> int:
    _require_sdk()
    import asyncio

    from mhs import aio
    from mhs.mcp.reader import Policy
    from mhs.mcp.serve import serve

    if args.config and args.server:
        raise ConfigError("--config is not allowed with --server, which has a config of its own")
    config = engine_config_from(args)
    defaults = Options(user_agent=_configured_user_agent(args.config) or _USER_AGENT)
    options = with_defaults(awaited_options_from(args), defaults)
    policy = Policy(
        options, args.allow_private, markdown_options_from(args), render_settings_from(args)
    )
    if args.server:
        client = aio.connect(*args.server, name="mhs mcp")
    else:
        client = aio.embedded(args.config, **config)
    asyncio.run(serve(client, policy, args.http))
    return 0


def _require_sdk() -> None:
    try:
        from mcp.server import MCPServer  # noqa: F401  (an older SDK lacks it)
    except ImportError:
        python = "Python 3.11 or later, and " if sys.version_info < (3, 11) else ""
        raise ConfigError(
            f"this needs {python}the MCP SDK: {install_command('mcp>=2.4')}"
        ) from None


def _configured_user_agent(path: str | None) -> str | None:
    from mhs.config import Config
    from mhs.config.file import load_config

    configured = load_config(path).engine.user_agent
    return None if configured == Config().engine.user_agent else configured
