"""A URL's identity, and the name of its file.

A name depends on its request alone, never on other URLs or on what finished first. So runs and
Dask workers agree without asking each other. Two rules keep names apart:

- A name is the URL's host and decoded path if the URL can be told from that. If anything was lost
  on the way (a query, an unsafe character, a long tail), the file's name carries the URL's id.
- `/a` and `/a/b` can't both have their way. A file has an extension and a folder has none; the
  exceptions get the ending `+file` or `+dir`.
"""

import hashlib
import re
import unicodedata
from functools import lru_cache
from urllib.parse import quote, unquote

from mhs.bulk.model import ListEntry, WorkItem
from mhs.errors import TransferError
from mhs.http import urls
from mhs.http.app_routes import route_of
from mhs.request import Options, header_pairs

MANIFEST = "manifest.jsonl"
CHANGES = "changes.jsonl"
PAGES = "pages.jsonl"
INDEX = "index.html"

_ID_DIGITS = 20
_MAX_NAME = 200  # bytes, with room for an id below the usual 255
_MAX_FOLDERS = 500  # bytes, with room for the output folder's own path below macOS's 1024
_EXTENSION = re.compile(r"\.(?:[A-Za-z][A-Za-z0-9]{0,15}|7z|3gp)\Z")
_ORDINARY = re.compile(r"[A-Za-z0-9_.-]{0,170}\.[A-Za-z][A-Za-z0-9]{0,15}\Z")
_RESERVED = re.compile(rf"~[0-9a-f]{{{_ID_DIGITS}}}|\+(?:file|dir)\Z", re.IGNORECASE)
_UNSAFE = re.compile(
    r'[\x00-\x1f\x7f-\x9f/\\:*?"<>|\u200b-\u200f\u2028-\u202e\u2066-\u2069\ufeff\ufffd]|[. ]\Z'
)
_UNESCAPED = "!$&'()+,;=@[]"
_HOST = re.compile(r"[a-z0-9_][a-z0-9._-]{0,199}\Z|\[[0-9a-f:.]+\]\Z")
# These tell who asks, not what is asked for, and a renewed token must not rename a file.
_PERSONAL = frozenset({"authorization", "cookie", "referer", "user-agent"})
# These ask whether the body has changed, and an answer that it has must replace the same file.
_CONDITIONAL = frozenset({"if-none-match", "if-modified-since"})
_PERSONAL_OPTIONS = ("proxy", "cookies", "follow_redirects", "discard_body")
_NO_PART_OF_ID = _PERSONAL | _CONDITIONAL


def is_in_store(path: str) -> bool:
    """Whether a path on the command line names an object or a prefix, and no local file."""
    return path[:5].lower() == "s3://"


def item_for(entry: ListEntry, has_routes: bool = False) -> WorkItem:
    """Raises TransferError for a URL that can't be fetched.

    With `has_routes`, a fragment such as #/guide makes it another page.
    """
    line, url, options, checksum = entry.line, entry.url, entry.options, entry.checksum
    if not url.isascii() and re.search("[\ud800-\udfff]", url):
        raise TransferError("bad_url", "the URL is not UTF-8; give the list's --encoding")
    target, origin, credentials = urls.parse(url)
    variant = _variant(options, credentials) if options or credentials else ""
    item = WorkItem(
        id_of(target + variant), url, target, origin.host, not variant, line, options, checksum
    )
    if has_routes and (route := route_of(url)):
        return item._replace(id=id_of(target + route + variant), route=route)
    return item


def id_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_ID_DIGITS]


def as_occurrence(item: WorkItem, number: int) -> WorkItem:
    """The item for a list's second or later row with this URL, which differs from the earlier ones.

    Rows are told apart by their order. What they differ in may be a secret, which must not be
    guessable from an id, and which may be renewed.
    """
    return item._replace(id=id_of(f"{item.id}\noccurrence {number}"), plain=False)


def personal_part(item: WorkItem) -> tuple[object, ...]:
    """What may change the item's body, and yet is no part of its id. It must never be stored."""
    parts: list[object] = []
    if "@" in item.url and (credentials := urls.parse(item.url)[2]):
        parts.append(credentials)
    if options := item.options:
        pairs = ((name.lower(), value) for name, value in header_pairs(options))
        parts += sorted(pair for pair in pairs if pair[0] in _PERSONAL)
        if options.auth:
            parts.append(tuple(part.encode() for part in options.auth))
        parts += [pair for pair in sorted(options.given.items()) if pair[0] in _PERSONAL_OPTIONS]
    return tuple(parts)


def former_id(item: WorkItem) -> str:
    """The item's id in a folder of mhs 1.0, where validators were a part of it."""
    return id_of(item.target + _variant(item.options, urls.parse(item.url)[2], _PERSONAL))


def condition_of(item: WorkItem) -> str | None:
    """A digest of the validators in the item's own options. None if it has none."""
    if not item.options:
        return None
    pairs = ((name.lower(), value) for name, value in header_pairs(item.options))
    asked = sorted(f"{name}: {value}" for name, value in pairs if name in _CONDITIONAL)
    return id_of("\n".join(asked)) if asked else None


def _variant(
    options: Options | None,
    credentials: urls.Credentials | None,
    left_out: frozenset[str] = _NO_PART_OF_ID,
) -> str:
    """What else, beside the URL, decides which body comes back."""
    parts = []
    if options and options.auth:
        parts.append(f"login {options.auth[0].encode().hex()}")
    elif credentials:
        parts.append(f"login {credentials[0].hex()}")
    if options:
        if options.effective_method != "GET":
            parts.append(f"method {options.effective_method}")
        if isinstance(options.body, bytes):
            parts.append(f"body {hashlib.sha256(options.body).hexdigest()}")
        if isinstance(options.decode, bool):
            parts.append(f"decode {options.decode}")
        headers = ((name.lower(), value) for name, value in header_pairs(options))
        parts += sorted(f"{name}: {value}" for name, value in headers if name not in left_out)
    return "".join(f"\n{part}" for part in parts)


def path_of(item: WorkItem, folds_case: bool = False) -> str:
    """The item's file, relative to the output folder.

    `folds_case` is for file systems that take "A" for "a", as those of macOS do.
    """
    address, mark, query = item.target.partition("?")
    if item.route:  # which is named as a query is
        mark, query = "#", query + item.route.lstrip("#!/")
    prefix, _, leaf = address.rpartition("/")
    folder, exact = _folder(prefix)
    exact = exact and item.plain and not mark
    if _ORDINARY.match(leaf):
        name = leaf
    else:
        name, whole = _segment(leaf) if leaf else ("index.html", False)
        exact = exact and whole
    if folds_case and exact:
        path = f"{folder}/{name}"
        exact = path == unicodedata.normalize("NFC", path.casefold())
    extension = _EXTENSION.search(name)
    if exact:
        return f"{folder}/{name}" if extension else f"{folder}/{name}+file"
    stem, ending = (name[: extension.start()], extension[0]) if extension else (name, "")
    if query:
        stem = f"{stem}@{_UNSAFE.sub('_', unquote(query[:180])[:60])}"
    return f"{folder}/{_cut(stem, _MAX_NAME)}~{item.id}{ending}"


@lru_cache(maxsize=4096)
def _folder(prefix: str) -> tuple[str, bool]:
    """The folder for a URL up to its last slash, and whether that can be told from it."""
    scheme, _, authority, *segments = prefix.split("/")
    host, colon, port = authority.rpartition(":")
    if not colon or port.endswith("]"):
        host, port = authority, ""
    exact = bool(_HOST.match(host))
    top = host.replace(":", "-") if exact else "_" + re.sub(r"[^a-z0-9.-]", "_", host[:199])
    if scheme != "https:" or host in (MANIFEST, CHANGES, PAGES) or host.endswith((".", ".warc.gz")):
        top += f"+{scheme[:-1]}"
    names = [f"{top}+{port}" if port else top]
    room = _MAX_FOLDERS - len(names[0])
    for segment in segments:
        name, whole = _segment(segment)
        room -= len(name.encode()) + 5
        if room < 0:
            return "/".join(names), False
        exact = exact and whole
        names.append(f"{name}+dir" if _EXTENSION.search(name) or _RESERVED.search(name) else name)
    return "/".join(names), exact


def _segment(segment: str) -> tuple[str, bool]:
    """A safe name for one step of a path, and whether the step can be told from it."""
    name = _UNSAFE.sub("_", unquote(segment)) or "_"
    if not name.isascii():
        # APFS refuses unassigned code points. The fixed table gives every Python the same name.
        name = "".join("_" if _is_unassigned(char) else char for char in name)
    if len(name.encode()) > _MAX_NAME:
        extension = _EXTENSION.search(name)
        name = _cut(name, _MAX_NAME - 20) + (extension[0] if extension else "_")
    return name, quote(name, _UNESCAPED) == segment and not _RESERVED.search(name)


def _is_unassigned(char: str) -> bool:
    return unicodedata.ucd_3_2_0.category(char) == "Cn"


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")
