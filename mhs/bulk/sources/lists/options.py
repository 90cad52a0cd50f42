"""What the user has said about how to read lists."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from mhs.bulk.sources.lists.schemes import URL_OR_HOST_START, URL_START
from mhs.errors import ConfigError

# A list is data, often somebody else's, and its columns may have any name. These options would
# let it change things on a server or read the user's secrets, so they need the user's consent.
NEED_CONSENT = frozenset({"method", "body", "body_base64", "proxy", "insecure"})


class ListOptions(NamedTuple):
    format: str | None = None  # None: by the list's name and content
    column: str | None = None
    keep_columns: bool = False
    default_scheme: str | None = None
    has_consent: bool = False  # whether the options in NEED_CONSENT may take effect
    overruled: Mapping[str, str] = {}  # options that the command has decided, each with its flag
    name: str = "the list"
    note: Callable[[str], None] = lambda text: None  # shows a warning

    @property
    def url_start(self) -> re.Pattern[str]:
        """What a URL starts with in these lists."""
        return URL_OR_HOST_START if self.default_scheme else URL_START

    def lacks_consent(self, line: int, what: str, otherwise: str) -> ConfigError:
        return ConfigError(
            f"{self.name}, line {line}: {what} would change the request;"
            f" give --list-options to allow that, or {otherwise}"
        )


class OncePerKey:
    """Shows a warning about each of a list's keys once, however many lines have it."""

    _MOST = 256

    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._keys: set[str] = set()

    def __call__(self, key: str, text: str) -> None:
        if key not in self._keys and len(self._keys) < self._MOST:
            self._keys.add(key)
            self._note(text)
