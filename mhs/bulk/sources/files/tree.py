"""The local files of a check: which there are, which may be read, and which one a link means.

Links are resolved as a browser does it, so each file needs a URL. Under --base-url, a site's file
has its real one. Any other has its path, on a made-up host and below many made-up folders. A link
that comes out still below those was relative, and any other on that host began with "/".
"""

import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from mhs.bulk.sources.files.reading import MARKDOWN, type_of

_MADE_UP_HOST = "https://files.mhs.invalid/"
_MADE_UP_ROOT = _MADE_UP_HOST + "~/" * 16
_NOT_ITS_OWN = (".git", "node_modules")
_SITE_INDEXES = ("index.html", "index.htm")
_READMES = ("README.md", "readme.md", "Readme.md", "README.markdown")
# From /OWNER/REPOSITORY/blob/BRANCH/, such a link reaches the repository's other pages.
_ON_GITHUB = re.compile(
    r"\.\./\.\./(?:issues|pulls?|wiki|releases|tags|actions|discussions|projects|security|labels"
    r"|milestones?|commits?|compare|tree|blob|raw|graphs|fork|archive|stargazers)(?:/|\Z)"
)
_CACHED = 20_000
_LEADS_OUT = "it is a symbolic link that leads out of the given paths and their repository"


class Root(NamedTuple):
    """Where a given path lies. Like all paths here, these are absolute."""

    site: str  # the top of a built site: the folder that was given
    repository: str  # or else the same folder


class LocalFile(NamedTuple):
    path: str
    root: Root
    problem: str = ""  # why it can't be read


class LinkEnd(NamedTuple):
    """What a link means on the disk."""

    path: str
    error: str = ""
    message: str = ""
    page: str = ""  # the file that has its anchors, if it is of a kind that has any


class FileTree:
    def __init__(self, paths: Sequence[str], base_url: str = "") -> None:
        """The paths exist, and `base_url` is normalised and ends in a slash."""
        self._base_url = base_url
        self._here = os.path.join(os.getcwd(), "")
        given = dict.fromkeys(map(_with_real_folders, paths))
        self._folders = [path for path in given if os.path.isdir(path)]
        # Files that a shell has listed, as for site/**/*.html, belong to one site.
        parents = [os.path.dirname(path) for path in given if not os.path.isdir(path)]
        shared = os.path.commonpath(parents) if parents else ""
        self._given: dict[str, Root] = {}
        for path in given:
            folder = path if os.path.isdir(path) else os.path.dirname(path)
            site = shared if folder != path and shared in parents else folder
            self._given[path] = Root(site, _repository_of(folder) or site)
        self.roots = list(dict.fromkeys(self._given.values()))
        self._allowed = tuple({os.path.join(root.repository, "") for root in self.roots})
        self.destination = lru_cache(_CACHED)(self._destination)
        self.real_path = lru_cache(_CACHED)(os.path.realpath)

    def files(self) -> Iterator[LocalFile]:
        """All that have links, and whatever keeps some from being read."""
        for path, root in self._given.items():
            if path not in self._folders:
                other_type = "" if type_of(path) else "it is neither HTML, CSS nor Markdown"
                yield LocalFile(path, root, other_type or self.why_unreadable(path))
                continue
            is_empty = True
            for file in self._walk(path, root):
                is_empty = False
                yield file
            if is_empty:
                yield LocalFile(path, root, "it has no HTML, CSS or Markdown files")

    def was_named(self, path: str) -> bool:
        return path in self._given

    def why_unreadable(self, path: str) -> str:
        if not self._is_allowed(self.real_path(path)):
            return _LEADS_OUT
        return "" if os.path.isfile(path) else "it is not a regular file"

    def url_of(self, file: LocalFile) -> str:
        if self._base_url and type_of(file.path) != MARKDOWN:
            return self._base_url + _quoted(os.path.relpath(file.path, file.root.site))
        return _MADE_UP_ROOT + _quoted(file.path[1:])

    def shown(self, path: str) -> str:
        """From the working folder if it is below that, as GitHub's annotations need."""
        return _as_text(path.removeprefix(self._here))

    def names_of(self, path: str, root: Root) -> list[str]:
        """What a pattern may match. Folders above the roots are left out, whatever their names."""
        names: list[str] = []
        for top in root:
            if path.startswith(prefix := os.path.join(top, "")):
                name = _as_text(path[len(prefix) :])
                names += name, f"/{name}"
                if self._base_url and top == root.site:
                    names.append(self._base_url + _quoted(path[len(prefix) :]))
        shown = self.shown(path)
        return [*names, shown] if not (names and os.path.isabs(shown)) else names

    def _destination(self, url: str, root: Root, from_markdown: bool) -> LinkEnd | None:
        """None for a link to the web."""
        address = url.partition("?")[0]
        in_repository = from_markdown
        if address.startswith(_MADE_UP_ROOT):
            top, rest = "/", address[len(_MADE_UP_ROOT) :]
        elif address.startswith(_MADE_UP_HOST):
            top = root.repository if from_markdown else root.site
            rest = address[len(_MADE_UP_HOST) :]
            if rest.startswith("~/"):  # it has climbed past the top of the disk
                return _outside("/" + _unquoted(rest.lstrip("~/")))
        elif (below := self._below_base(address)) is not None:
            top, rest, in_repository = root.site, below, False
        else:
            return None
        path = os.path.normpath(f"{top.rstrip('/')}/{_unquoted(rest).lstrip('/')}")
        if from_markdown and _ON_GITHUB.match(os.path.relpath(path, root.repository)):
            return LinkEnd(path)
        if "\0" in path:
            return LinkEnd(path, "not_found", "no such file or folder")
        return self._look_at(path, address.endswith("/"), in_repository)

    def _below_base(self, address: str) -> str | None:
        """The rest of the address. As in a crawl, http and https count as one."""
        base, own = self._base_url.partition("://")[2], address.partition("://")[2]
        is_below = base and address.startswith("http") and f"{own}/".startswith(base)
        return own[len(base) :] if is_below else None

    def _look_at(self, path: str, wants_folder: bool, in_repository: bool) -> LinkEnd:
        # A file that is a symbolic link may lead anywhere, since it isn't read to see that it is
        # there. Any other path must be allowed, or links could ask what else the disk has.
        if not (
            self._is_allowed(self.real_path(os.path.dirname(path)))
            or self._is_allowed(self.real_path(path))
        ):
            return _outside(path)
        if not os.path.exists(path):
            return LinkEnd(path, "not_found", "no such file or folder")
        if not os.path.isdir(path):
            if wants_folder:
                return LinkEnd(path + "/", "not_found", "it is a file, and no folder")
            return LinkEnd(path, page=path if type_of(path) else "")
        if not self._is_allowed(self.real_path(path)):
            return _outside(path)
        for name in _READMES if in_repository else _SITE_INDEXES:
            if os.path.isfile(index := os.path.join(path, name)):
                return LinkEnd(path, page=index)
        if in_repository:
            return LinkEnd(path)
        return LinkEnd(path + "/", "not_found", "the folder has no index.html")

    def _is_allowed(self, real_path: str) -> bool:
        return f"{real_path}/".startswith(self._allowed)

    def _walk(self, top: str, root: Root) -> Iterator[LocalFile]:
        walked = [os.path.join(folder, "") for folder in self._folders]
        waiting = [top]
        while waiting:
            folder = waiting.pop()
            try:
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except OSError as error:
                yield LocalFile(folder, root, error.strerror or str(error))
                continue
            for entry in entries:
                path = entry.path
                if not os.path.isdir(path):
                    if type_of(path):
                        is_plain = entry.is_file(follow_symlinks=False)
                        yield LocalFile(path, root, "" if is_plain else self.why_unreadable(path))
                elif entry.name in _NOT_ITS_OWN or os.path.exists(f"{path}/pyvenv.cfg"):
                    continue
                elif not entry.is_symlink():
                    waiting.append(path)
                elif not self._is_allowed(real := self.real_path(path)):
                    yield LocalFile(path, root, _LEADS_OUT)
                elif not f"{real}/".startswith(tuple(walked)):  # which also ends a loop
                    walked.append(f"{real}/")
                    waiting.append(path)


def _outside(path: str) -> LinkEnd:
    return LinkEnd(path, "outside", "it leads out of the given paths and their repository")


def _with_real_folders(path: str) -> str:
    """A file keeps its own name even if it is a symbolic link, since its links start from there."""
    if os.path.isdir(path):
        return os.path.realpath(path)
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def _repository_of(folder: str) -> str | None:
    while not os.path.exists(os.path.join(folder, ".git")):
        folder, name = os.path.split(folder)
        if not name:
            return None
    return folder


def _as_text(path: str) -> str:
    """Names are taken for UTF-8 whatever the locale, as they are in a link."""
    return os.fsencode(path).decode(errors="replace")


def _quoted(path: str) -> str:
    return quote(os.fsencode(path))


def _unquoted(path: str) -> str:
    return os.fsdecode(unquote_to_bytes(path))
