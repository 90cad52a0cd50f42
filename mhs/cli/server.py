"""mhs-server."""

import sys
from collections.abc import Sequence

from mhs.cli.startup import exit_on_interrupt


@exit_on_interrupt()
def main(argv: Sequence[str] | None = None) -> int:
    from mhs.cli.common import run_command
    from mhs.cli.parser import Parser
    from mhs.version import VERSION

    parser = Parser(
        prog="mhs-server", description="Run the mhs server in the foreground, logging to stderr."
    )
    parser.add_argument("-c", "--config", metavar="FILE", help="without it, the defaults apply")
    parser.add_argument("--check", action="store_true", help="only check the config")
    parser.add_argument("--version", action="version", version=f"mhs {VERSION}")
    args = parser.parse_args(sys.argv[1:] if argv is None else argv)
    return run_command(parser.prog, lambda: _run(args.config, args.check))


def _run(path: str | None, only_check: bool) -> int:
    import logging

    from mhs.config.file import load_config
    from mhs.server.plugins import load_plugins
    from mhs.server.supervisor.scheduler import Scheduler

    config = load_config(path)
    if only_check:
        load_plugins(config)
        print(f"{path or 'the default config'}: ok")
        return 0
    logging.basicConfig(level=logging.INFO, format="%(asctime)s [%(process)d] %(message)s")
    logging.raiseExceptions = False  # a full disk under the log must not matter
    Scheduler(config).run()
    return 0


if __name__ == "__main__":
    sys.exit(main())
