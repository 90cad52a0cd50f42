"""mhs run."""

import argparse
import logging
import sys
from contextlib import suppress
from dataclasses import replace

from mhs import settings
from mhs.cli.common import server_address, typed
from mhs.config import Config, EngineSettings
from mhs.config.file import load_config
from mhs.errors import ConfigError
from mhs.run.main import run_behind_proxy
from mhs.run.signals import end_by
from mhs.run.variables import LOOPBACK_NAMES

_USAGE = """mhs run [--allow HOST]... [--record FILE | --replay FILE] [--log FILE] [--no-isolate]
               [-c FILE | --server ADDRESS] -- COMMAND..."""


def _hosts(text: str) -> tuple[str, ...]:
    hosts: tuple[str, ...] = settings.declared(EngineSettings)["allow_hosts"]["read"](text)
    if not hosts:  # as from a variable that isn't set. An empty list would allow every host.
        raise ValueError("expected a host")
    return hosts


def _name(text: str) -> str:
    if not text:  # or a replay would go to the network
        raise argparse.ArgumentTypeError("expected a file's name")
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage, parser.allow_abbrev = _USAGE, False
    add = parser.add_argument
    add(
        "--allow",
        metavar="HOST",
        action="extend",
        type=typed(_hosts),
        help="let only these hosts through, such as pypi.example or *.example.org; repeatable",
    )
    tape = parser.add_mutually_exclusive_group().add_argument
    tape("--record", metavar="FILE", type=_name, help="write every exchange to a WARC file")
    tape("--replay", metavar="FILE", type=_name, help="answer from one, and contact nobody")
    add("--log", metavar="FILE", type=typed(settings.output_file), help="add a line per request")
    add(
        "--no-isolate",
        action="store_true",
        help="with --allow or --replay, leave the command the machine's network",
    )
    source = parser.add_mutually_exclusive_group().add_argument
    source("-c", "--config", metavar="FILE", help="a config file for the proxy's engine")
    source("--server", metavar="ADDRESS", type=server_address, help="use this server's proxy")
    add("words", metavar="COMMAND", nargs=argparse.REMAINDER, help="the command and its arguments")


def run(args: argparse.Namespace) -> int:
    words = args.words[1:] if args.words[:1] == ["--"] else args.words
    if not (words and words[0]):
        raise ConfigError("name a command, as in: mhs run -- curl https://example.org/")
    if args.server and (args.allow or args.record or args.replay):
        raise ConfigError("--allow, --record and --replay don't go with --server: use its config")
    config, server = _config_from(args), None
    if args.server:
        from mhs.run.server import find_proxy

        server = find_proxy(*args.server)
    logging.basicConfig(format="mhs run: %(message)s")
    isolate = bool(args.allow or config.engine.replay) and not args.no_isolate
    status, lines = run_behind_proxy(words, config, isolate, server)
    with suppress(OSError):  # a closed pipe must not change the command's status
        print(*(f"mhs run: {line}" for line in lines), sep="\n", file=sys.stderr, flush=True)
    return status if status >= 0 else end_by(-status)


def _config_from(args: argparse.Namespace) -> Config:
    config = load_config(args.config)
    engine = config.engine
    values = {"allow_hosts": args.allow}
    if args.record or args.replay:
        values |= {"record": args.record or "", "replay": args.replay or ""}
    if not engine.proxy:
        values |= {"proxy": "env", "no_proxy": [*engine.no_proxy, *LOOPBACK_NAMES]}
    if engine.max_body == EngineSettings().max_body:  # without mhs, the command has no limit
        values["max_body"] = 0
    server = replace(config.server, access_log=args.log or config.server.access_log)
    return replace(config, server=server, scheduler=Config().scheduler).overridden(values)
