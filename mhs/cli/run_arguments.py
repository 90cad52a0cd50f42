"""The arguments that `mhs fetch`, `mhs crawl` and `mhs check` share, and the settings they make."""

import argparse
import os
import re
from typing import TYPE_CHECKING

from mhs import settings as read
from mhs.bulk.body_bound import FOR_A_SITE, BodyBound
from mhs.bulk.formats import FORMATS, format_class
from mhs.cli.common import typed
from mhs.cli.markdown_flags import add_markdown_flags, markdown_options_from, refuse_markdown_flags
from mhs.cli.render_flags import add_render_flags, render_settings_from
from mhs.cli.transfer_flags import (
    AddArgument,
    TransferDefaults,
    add_transfer_flags,
    engine_from,
    options_from,
)
from mhs.errors import ConfigError
from mhs.request import FOR_A_FILE, with_defaults

if TYPE_CHECKING:
    from mhs.bulk.model import Settings

# With one slash too, since that is what a path library leaves of s3://bucket.
_SCHEME = re.compile(r"\s*([A-Za-z][\w+.:-]*):/", re.ASCII)
_LIKELY_A_COUNT = 10_000  # other tools measure a shard in samples, and this is their default


def add_storing_arguments(parser: argparse.ArgumentParser, add: AddArgument) -> None:
    add_markdown_flags(parser)
    add("-o", "--output", metavar="DIR", required=True, help="a folder, or s3://BUCKET/PREFIX")
    add("--format", choices=FORMATS, default="files", help="default: files")
    add(
        "--shard-size",
        metavar="SIZE",
        type=typed(_shard_size),
        help="start a new tar or WARC file after this many bytes, such as 200MB",
    )
    add(
        "--refresh",
        action="store_true",
        help="ask again for what is stored, and replace what has changed",
    )


def _shard_size(text: str) -> int:
    size = read.size(text)
    if not size or (text.strip().isdecimal() and size <= _LIKELY_A_COUNT):
        raise ValueError("expected a size with its unit, such as 200MB, and no count of samples")
    return size


def add_display_arguments(add: AddArgument) -> None:
    add("-q", "--quiet", action="store_true", help="show neither progress nor a summary")


def add_run_arguments(
    parser: argparse.ArgumentParser, *, robots: bool = False, timeout: float | None = None
) -> None:
    """The keywords are the command's defaults."""
    add_transfer_flags(parser, TransferDefaults(3, timeout, stall_timeout=30, robots=robots))
    add_render_flags(parser)
    add = parser.add_argument_group("pace").add_argument
    add(
        "-j",
        "--parallel",
        metavar="N",
        type=typed(read.positive(read.count)),
        default=100,
        help="transfers at once (default: 100)",
    )
    add(
        "--per-host",
        metavar="N",
        type=typed(read.count),
        default=16,
        help="transfers at once to one host (default: 16; 0: no limit)",
    )
    add(
        "--rate",
        metavar="N",
        type=typed(read.rate),
        default=0,
        help="requests to one host: N a second, or N/m, N/h (default: no limit)",
    )
    add(
        "--no-adapt",
        action="store_true",
        help="start each host at full speed, and don't slow down when it is overloaded",
    )

    where = parser.add_argument_group("where to run")
    where.add_argument(
        "--processes",
        metavar="N",
        type=typed(read.positive(read.count)),
        help="share the hosts among N processes (default: add one when all are saturated)",
    )
    where.add_argument("--dask", metavar="ADDRESS", help="use the Dask cluster with this scheduler")


def settings_from(
    args: argparse.Namespace, folder: str, output: str, bound: BodyBound = FOR_A_SITE
) -> "Settings":
    from mhs.bulk.model import Settings
    from mhs.bulk.names import is_in_store

    store = folder if is_in_store(folder) else ""
    is_sharded = output != "none" and format_class(output).is_sharded
    if store and not is_sharded:
        raise ConfigError(
            "this command can't write to s3://; fetch and crawl can, with --format webdataset, warc"
            " or jsonl"
        )
    if folder in ("", "-"):
        raise ConfigError("-o needs a folder; `mhs get URL` writes a page to standard output")
    if not store and (scheme := _SCHEME.match(folder)):
        if scheme[1].lower() == "s3":
            raise ConfigError(
                "mhs can't write to s3:/…; use s3://BUCKET/PREFIX, or ./ for a folder"
            )
        raise ConfigError(
            f"-o needs a folder, and mhs can't write to {scheme[1]}://;"
            " for a folder of that name, start it with ./"
        )
    if args.dask == "":
        raise ConfigError("--dask needs the scheduler's address, such as tcp://127.0.0.1:8786")
    if args.dask and args.server:
        raise ConfigError("--dask is not allowed with --server: each worker has its own engine")
    if args.dask and args.processes:
        raise ConfigError("with --dask, the cluster has the processes; leave --processes out")
    if args.cookies is not None and (args.processes or 1) > 1:
        raise ConfigError("--cookies keeps one jar, which needs --processes 1")
    if args.dask and args.verbose:
        raise ConfigError("-v can't show what the workers of --dask send and receive")
    # This also names a missing library, before anything is written.
    keeps_text = output != "none" and format_class(output).keeps_text
    if "whole_page" in args and not keeps_text:
        refuse_markdown_flags(args, needs="--format markdown or jsonl")
    shard_size = getattr(args, "shard_size", None) or 0
    if shard_size and not is_sharded:
        raise ConfigError("--shard-size needs --format webdataset, warc or jsonl")
    settings = Settings(
        folder="" if store else os.path.abspath(folder),
        store=store,
        output=output,
        parallel=args.parallel,
        processes=args.processes or 0,
        per_host=args.per_host,
        rate=args.rate,
        adapt=not args.no_adapt,
        refresh=args.refresh,
        shard_size=shard_size,
        body_bound=BodyBound(
            bound.size if args.max_size is None else 0, bound.seconds if args.timeout != 0 else 0
        ),
        options=with_defaults(options_from(args), FOR_A_FILE),
        engine=engine_from(args),
        render=render_settings_from(args, runs_here=not args.dask),
    )
    return settings._replace(markdown=markdown_options_from(args)) if keeps_text else settings
