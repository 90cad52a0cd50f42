"""Which URLs belong to a crawl. All URLs here are normalised. No I/O."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from mhs.errors import TransferError
from mhs.http import urls


class CrawlSettings(NamedTuple):
    """What the command line chose."""

    starts: Sequence[str]
    include: Sequence[re.Pattern[str]] = ()
    exclude: Sequence[re.Pattern[str]] = ()
    depth: int | None = None  # None: the default bound
    max_pages: int | None = None
    sitemaps: bool = False
    nofollow: bool = True  # whether to honour it


class Scope:
    """A host here has its port, if that isn't the usual one. http and https count as one."""

    def __init__(self, settings: CrawlSettings) -> None:
        self._exclude = settings.exclude
        # A pattern like `/blog/` would match on hosts all over the web, so it has to name one.
        self._anywhere = [each for each in settings.include if "://" in each.pattern]
        self._on_site = [each for each in settings.include if "://" not in each.pattern]
        self._folders: dict[str, dict[str, str]] = {}  # by host, and then by start URL
        self._trusted: set[str] = set()

    def add_start(self, url: str) -> None:
        origin, host, path = _split(url)
        self._trusted |= {origin, f"https://{host}"}
        self._folders.setdefault(host, {})[url] = _folder_of(path)

    def move_start(self, old: str, new: str) -> None:
        """A start URL redirects, and its target is a start URL too. Secrets don't follow it."""
        _, host, path = _split(new)
        folders = self._folders.setdefault(host, {})
        _, old_host, old_path = _split(old)
        if old_host == host and old_path + "/" == path:
            # /docs has turned out to be a folder, and was never meant to stand for the whole host.
            for start in [start for start in folders if _split(start)[2] == old_path]:
                del folders[start]
        elif old_path == path:
            self._folders[old_host].pop(old, None)  # the same place, under its proper address
        folders[new] = _folder_of(path)

    def is_excluded(self, url: str) -> bool:
        return any(pattern.search(url) for pattern in self._exclude)

    def is_on_site(self, url: str) -> bool:
        """Whether it is on a start URL's host, or included by name."""
        return _split(url)[1] in self._folders or self._is_named(url)

    def contains(self, url: str) -> bool:
        """Whether a page there is part of the crawl, exclusions apart."""
        _, host, path = _split(url)
        folders = self._folders.get(host)
        if folders is not None and (
            # /docs belongs to /docs/, to which it will redirect.
            any(path.startswith(folder) or path + "/" == folder for folder in folders.values())
            or any(pattern.search(url) for pattern in self._on_site)
        ):
            return True
        return self._is_named(url)

    def is_trusted(self, url: str) -> bool:
        """Whether the user has given its origin, or that origin without TLS."""
        return _split(url)[0] in self._trusted

    def _is_named(self, url: str) -> bool:
        return any(pattern.match(url) for pattern in self._anywhere)


def normalised(links: Iterable[str]) -> Iterator[str]:
    """Those of a page's links that are well-formed, as the frontier spells them."""
    for link in links:
        with suppress(TransferError):
            yield urls.parse(link)[0]


def _split(url: str) -> tuple[str, str, str]:
    """The origin, the host, and the path with its query."""
    scheme, _, host, path = url.partition("#")[0].split("/", 3)
    origin = f"{scheme}//{host}"
    return origin, host if scheme.startswith("http") else origin, f"/{path}"


def _folder_of(path: str) -> str:
    return path.partition("?")[0].rpartition("/")[0] + "/"
