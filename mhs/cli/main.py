"""mhs, and its subcommands."""

import sys
from collections.abc import Sequence

from mhs.cli.startup import exit_on_interrupt

# Each is a module of this package, with `add_arguments(parser)` and `run(args)`.
COMMANDS = {
    "get": "Print one page, as it is or as Markdown. Several URLs are raced as its mirrors.",
    "fetch": "Fetch a list of URLs into files.",
    "crawl": "Follow a site's links, and store its pages.",
    "check": "Find the dead links of a site, or of local files.",
    "run": "Run a command behind a proxy that can fence, log, record and replay its requests.",
    "mcp": "Give an agent tools to fetch pages, over the Model Context Protocol.",
    "cache": "Show the cache's size, or clear it.",
    "status": "Print a running server's admin report.",
    "completion": "Print the script that makes bash, zsh or fish complete these commands.",
}
_OTHER_NAMES = {"first": "get"}
_PURPOSE = "Fetch pages and files from the web: many at once, politely, and without losing one."
_EXAMPLES = """examples:
  mhs get https://example.org/ --format markdown   print a page's text
  mhs fetch -i urls.txt -o pages                   download a list of URLs
  mhs check https://example.org/docs/              find a site's dead links

`mhs COMMAND --help` lists a command's options. `mhs-server` runs mhs as a server,
whose host limits and cache all programs on a machine can share."""


@exit_on_interrupt()
def main(argv: Sequence[str] | None = None) -> int:
    import argparse
    import os
    from importlib import import_module

    from mhs.cli.common import run_command
    from mhs.cli.cookies import keep_urls_apart
    from mhs.cli.parser import Parser
    from mhs.version import VERSION

    as_written = argparse.RawDescriptionHelpFormatter
    parser = Parser("mhs", description=_PURPOSE, epilog=_EXAMPLES, formatter_class=as_written)
    parser.add_argument("--version", action="version", version=f"mhs {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        aliases = [alias for alias, command in _OTHER_NAMES.items() if command == name]
        commands.add_parser(name, aliases=aliases, help=summary, description=summary)
    words = list(sys.argv[1:] if argv is None else argv)
    is_completing = "_ARGCOMPLETE" in os.environ  # a shell asks what may follow its line
    if is_completing:
        words = os.environ.get("COMP_LINE", "").split()[1:]
    elif not words:
        parser.print_help(sys.stderr)
        return 2
    chosen = next((word for word in words if not word.startswith("-")), "")
    chosen = _OTHER_NAMES.get(chosen, chosen)
    if chosen in COMMANDS:  # the others' modules are never loaded
        module = import_module(f"mhs.cli.{chosen}")
        module.add_arguments(commands.choices[chosen])
    if is_completing:
        import argcomplete

        argcomplete.autocomplete(parser, always_complete_options=False)
    if chosen == "run":  # most of the words are another program's, and must stay as they are
        args, unplaced = parser.parse_args(words), list[str]()
    else:
        words = keep_urls_apart(words)
        args, unplaced = parser.parse_known_args(words)
    if unplaced:
        # URLs may stand on both sides of an option, which subcommands can't do by themselves.
        words.remove(args.command)
        fresh = argparse.Namespace(command=args.command)
        args = commands.choices[args.command].parse_intermixed_args(words, fresh)
    return run_command(f"mhs {args.command}", lambda: module.run(args))


if __name__ == "__main__":
    sys.exit(main())
