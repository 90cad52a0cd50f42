"""mhs-server."""

import argparse
import logging
import sys
from collections.abc import Sequence

from mhs.cli.common import run_command
from mhs.config.file import load_config
from mhs.server.plugins import load_plugins
from mhs.server.supervisor.scheduler import Scheduler
from mhs.version import VERSION


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="mhs-server", description="Run the mhs server in the foreground, logging to stderr."
    )
    parser.add_argument("-c", "--config", metavar="FILE", help="without it, the defaults apply")
    parser.add_argument("--check", action="store_true", help="only check the config")
    parser.add_argument("--version", action="version", version=f"mhs {VERSION}")
    args = parser.parse_args(argv)
    return run_command(parser.prog, lambda: _run(args))


def _run(args: argparse.Namespace) -> int:
    config = load_config(args.config)
    if args.check:
        load_plugins(config)
        print(f"{args.config or 'the default config'}: ok")
        return 0
    logging.basicConfig(level=logging.INFO, format="%(asctime)s [%(process)d] %(message)s")
    logging.raiseExceptions = False  # a full disk under the log must not matter
    Scheduler(config).run()
    return 0


if __name__ == "__main__":
    sys.exit(main())
