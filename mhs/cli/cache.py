"""mhs cache."""

import argparse
import os

from mhs.cache import space
from mhs.cache.folder import Folder
from mhs.config.file import load_config
from mhs.errors import ConfigError, Error, RequestError, TransferError
from mhs.http import urls
from mhs.text import one_line, redact, size_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", nargs="?", choices=("size", "clear"), default="size", help="default: size")
    add("urls", nargs="*", default=[], metavar="URL", help="clear only what is stored for these")
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("-c", "--config", metavar="FILE", help="a config file that sets cache_dir")
    where.add_argument("--dir", metavar="DIR", help="the cache's folder")


def run(args: argparse.Namespace) -> int:
    if args.urls and args.action != "clear":
        raise RequestError("only clear takes URLs")
    wanted = [_normalized(url) for url in args.urls]
    if args.config is None:
        path, limit = args.dir, ""
        if not os.path.isdir(path):
            raise ConfigError(f"there is no folder {path!r}")
    else:
        settings = load_config(args.config).engine
        path, limit = settings.cache_dir, f" of {size_text(settings.cache_size)}"
        if not path:
            raise ConfigError(f"{args.config} sets no cache_dir")
    folder = Folder(path)
    if args.action == "size":
        print(f"{one_line(path)}: {_text(space.usage(folder))}{limit}")
    elif not wanted:
        print(f"Cleared {_text(space.clear(folder))}")
    elif not folder.read_key() and space.usage(folder).entries:
        raise Error("the cache's key is damaged, so no URL can be found; clear the whole cache")
    for url in wanted:
        print(f"{url}: cleared {_text(space.clear_url(folder, url))}")
    return 0


def _normalized(url: str) -> str:
    try:
        return urls.parse(url)[0]
    except TransferError as error:
        raise RequestError(f"{redact(url)}: {error}") from None


def _text(usage: space.CacheUsage) -> str:
    noun = "response" if usage.entries == 1 else "responses"
    return f"{usage.entries:,} {noun}, {size_text(usage.size)}"
