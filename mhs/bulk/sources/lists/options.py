"""What the user has said about how to read lists."""

import re
from collections.abc import Callable
from typing import NamedTuple

from mhs.bulk.sources.lists.schemes import URL_OR_HOST_START, URL_START


class ListOptions(NamedTuple):
    format: str | None = None  # None: by the list's name and content
    column: str | None = None
    keep_columns: bool = False
    default_scheme: str | None = None
    note: Callable[[str], None] = lambda text: None  # shows a warning

    @property
    def url_start(self) -> re.Pattern[str]:
        """What a URL starts with in these lists."""
        return URL_OR_HOST_START if self.default_scheme else URL_START
