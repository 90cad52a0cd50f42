"""The option --cookies."""

import argparse
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from mhs.errors import ConfigError, Error

if TYPE_CHECKING:
    from mhs.cookies import Cookie

_OPTION = "--cookies"


def add_cookies_argument(add_argument: Callable[..., argparse.Action]) -> None:
    add_argument(
        _OPTION,
        metavar="FILE",
        nargs="?",
        const="",
        help="keep cookies; with FILE, read them from it and save them there, in curl's format",
    )


def keep_urls_apart(arguments: list[str]) -> list[str]:
    """FILE may be left out, so argparse would take a URL that follows for it."""
    following = [*arguments[1:], ""]
    return [
        f"{_OPTION}=" if word == _OPTION and "://" in after else word
        for word, after in zip(arguments, following, strict=False)
    ]


def starting_cookies(path: str | None) -> "list[Cookie] | None":
    """None without the option. A file that isn't there yet is as good as an empty one."""
    if not path:
        return None if path is None else []
    from mhs.client.cookies import check_cookies
    from mhs.http.cookie_file import read_cookies

    if not os.path.exists(path):
        if "=" in os.path.basename(path):
            raise ConfigError(f"{_OPTION} takes the name of a cookie file, not NAME=VALUE")
        if not os.access(os.path.dirname(path) or ".", os.W_OK):
            raise ConfigError(f"can't write {path}: its folder is missing or read-only")
        return []
    try:
        return check_cookies(read_cookies(path))
    except Error as error:
        raise ConfigError(str(error)) from None


def save_if_changed(path: str | None, before: "list[Cookie] | None", after: "list[Cookie]") -> None:
    """A pipe, as in `--cookies <(...)`, is only read."""
    if not path:
        return
    from mhs.http.cookie_file import write_cookies

    if not os.path.exists(path) or (os.path.isfile(path) and set(after) != set(before or ())):
        write_cookies(path, after)
