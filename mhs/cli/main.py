"""mhs, and its subcommands."""

import sys
from collections.abc import Sequence

from mhs.cli.startup import exit_on_interrupt


@exit_on_interrupt()
def main(argv: Sequence[str] | None = None) -> int:
    import argparse

    from mhs.cli import fetch, first, status
    from mhs.cli.common import run_command
    from mhs.cli.cookies import keep_urls_apart
    from mhs.version import VERSION

    known = {
        "fetch": (fetch, "Fetch a list of URLs into files."),
        "first": (first, "Race mirrors, and write the first good page to stdout."),
        "status": (status, "Print a running server's admin report."),
    }
    parser = argparse.ArgumentParser(prog="mhs", description="A parallel pull engine.")
    parser.add_argument("--version", action="version", version=f"mhs {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (module, summary) in known.items():
        module.add_arguments(commands.add_parser(name, help=summary, description=summary))
    words = keep_urls_apart(list(sys.argv[1:] if argv is None else argv))
    args, unplaced = parser.parse_known_args(words)
    if unplaced:
        # URLs may stand on both sides of an option, which subcommands can't do by themselves.
        words.remove(args.command)
        fresh = argparse.Namespace(command=args.command)
        args = commands.choices[args.command].parse_intermixed_args(words, fresh)
    return run_command(f"mhs {args.command}", lambda: known[args.command][0].run(args))


if __name__ == "__main__":
    sys.exit(main())
