"""The values that pass between the parts of a run. All of them can be pickled."""

import re
from typing import Any, NamedTuple, Protocol

from mhs.bulk.body_bound import FOR_A_LIST, BodyBound
from mhs.bulk.found import Find, Found
from mhs.bulk.record import Record, failure
from mhs.client.choice import EngineChoice
from mhs.content.markdown.values import MarkdownOptions
from mhs.errors import Error
from mhs.http.hops import HopRequest
from mhs.http.urls import Credentials
from mhs.render.values import RenderSettings
from mhs.request import NO_OPTIONS, Options, header_pairs
from mhs.result import Backlogged
from mhs.text import redact

# Strongest first, with the number of hex digits.
ALGORITHMS = {"sha512": 128, "sha256": 64, "sha1": 40, "md5": 32}
_CHECKSUM = re.compile(r"(?:(md5|sha-?(?:1|256|512))[:=])?([0-9a-f]+)")


class FolderError(Error):
    """The output folder can't be used, or can't take any more."""


class Settings(NamedTuple):
    """What the command line chose."""

    folder: str  # the output; or with a `store`, this machine's work folder
    output: str = "files"  # the name of a format, or none
    parallel: int = 100
    processes: int = 0  # 0: as many as pay
    per_host: int = 16
    rate: float = 0
    adapt: bool = True
    split: int = 1  # calls at once for one file
    refresh: bool = False
    expect: str | None = None  # "image", if any other body is to fail
    shard_size: int = 0  # bytes. 0: the storage's default
    markdown: MarkdownOptions = MarkdownOptions()
    body_bound: BodyBound = FOR_A_LIST
    max_wait: float = 0  # seconds for which a host that answers only 429 is asked again
    options: Options = NO_OPTIONS
    engine: EngineChoice = EngineChoice()
    render: RenderSettings = RenderSettings()
    store: str = ""  # the s3:// URL of the output, if that is no folder
    lock_token: str = ""  # by which a worker tells that the store is still this run's


class ListEntry(NamedTuple):
    """What one line of a list says."""

    line: int | None  # None for an argument of the command
    url: str
    options: Options | None = None
    checksum: str | None = None
    problem: str | None = None
    mirrors: tuple[str, ...] = ()  # further URLs of the same file, to try after `url`
    columns: dict[str, Any] | None = None  # the row's other values, as JSON values, if asked for
    sitemap: bool = False  # whether the URL is a sitemap, whose URLs are wanted in its place


class Labels(NamedTuple):
    """What a source knows about a URL, for its line of the manifest."""

    columns: dict[str, Any] | None = None
    condition: str | None = None
    depth: int | None = None
    referrer: str | None = None
    occurrence: int | None = None


class WorkItem(NamedTuple):
    """An entry that has to be fetched."""

    id: str
    url: str  # as given
    target: str  # normalised
    host: str
    plain: bool  # whether `target` alone tells it from all other items
    line: int | None
    options: Options | None
    checksum: str | None
    mirrors: tuple[str, ...] = ()  # further URLs of the same file
    labels: Labels | None = None
    stored: Record | None = None  # the line of an intact copy, to replace only if it has changed
    find: Find = Find.NOTHING
    foreign: bool = False  # whether its origin must not see the secrets among the run's headers
    browser_headers: tuple[tuple[str, str], ...] = ()  # sent unless the user gives others
    doubts_redirect: bool = False  # a temporary one is a failure, so that `stored` stays
    head_refused: bool = False  # so that a check of the link takes GET
    refreshes: tuple[str, ...] = ()  # where pages that only refresh have led, one after another
    route: str = ""  # such as #/guide, in a run that renders. It is a part of the id.
    is_requisite: bool = False  # a crawl wants it as a part of a page, and not as a page
    host_share: float = 0  # its host's part of all that is left to fetch, or 0 if that is unknown

    @property
    def address(self) -> str:
        """The URL to ask for now."""
        return self.refreshes[-1] if self.refreshes else self.url


class Outcome(NamedTuple):
    """What has become of a work item."""

    record: Record
    found: Found | None = None
    stored: Record | None = None  # the item's, if that copy stays: it is current, or all there is


class Running(NamedTuple):
    """A long transfer, for the progress display."""

    url: str
    received: int
    total: int | None
    earlier: int = 0  # how much of `received` was on disk already


class Fetching(Protocol):
    """Work items in, outcomes out, here or on a cluster. Work advances only in `wait`."""

    @property
    def hungry(self) -> bool:
        """Whether more items could make it faster."""

    def add(self, item: WorkItem) -> None: ...

    def wait(self, timeout: float) -> list[Outcome]: ...

    def running(self) -> list[Running]: ...

    def flush(self) -> bool:
        """After the last outcome: have the open shards stored. Call it and `wait` until True."""

    def take_delays(self) -> list[Backlogged]:
        """The hosts that were slowed down or had a long wait, since the last call."""

    def close(self) -> None: ...

    def __len__(self) -> int:
        """How many items still owe their outcome."""


class Source(Protocol):
    """What a run has to fetch: a list, or a crawl. It writes each outcome into the run's ledger."""

    ended: bool  # whether `take` has given its last item

    def take(self) -> list[WorkItem] | None:
        """The items from one slice of work, which may be none. None if it has to wait."""

    def settle(self, outcomes: list[Outcome]) -> None: ...

    def conclude(self, complete: bool) -> None:
        """The last call before `close`, also after a failure or an interruption."""

    def close(self) -> None: ...


def has_body(options: Options | None) -> bool:
    return not options or not (options.discard_body or options.method == "HEAD")


def hop_request(options: Options, in_url: Credentials | None = None) -> HopRequest:
    """The part of `options` that a redirect can change."""
    body = options.body if isinstance(options.body, bytes) else None
    auth = (options.auth[0].encode(), options.auth[1].encode()) if options.auth else in_url
    return HopRequest(options.effective_method, tuple(header_pairs(options)), body, auth)


def parse_checksum(text: str, algorithm: str | None = None) -> str:
    """`text` as "algorithm:hex". Where no algorithm is named, the length tells."""
    match = _CHECKSUM.fullmatch(text.strip().lower())
    if match:
        named = match[1].replace("-", "") if match[1] else algorithm
        for name, digits in ALGORITHMS.items():
            if len(match[2]) == digits and named in (None, name) and algorithm in (None, name):
                return f"{name}:{match[2]}"
    if algorithm:
        expected = f"{algorithm}: {ALGORITHMS[algorithm]} hex digits"
    else:
        expected = "md5, sha1, sha256 or sha512 in hex digits"
    raise ValueError(f"{text[:20]!r} is no checksum (expected {expected})")


def bad_entry(entry: ListEntry, error: str, message: str, status: int | None = None) -> Record:
    """The line for an entry that never became an item. It has no id."""
    # Without the half characters that some JSON readers refuse.
    url = redact(entry.url).encode(errors="replace").decode()
    return failure(None, url, entry.line, error, message, status)


def failure_of(item: WorkItem, error: str, message: str, status: int | None = None) -> Record:
    return labelled(failure(item.id, redact(item.url), item.line, error, message, status), item)


def labelled(record: Record, item: WorkItem) -> Record:
    """`record`, which now has the item's labels."""
    if item.labels:
        record.columns, record.condition, record.depth, referrer, record.occurrence = item.labels
        if record.depth is not None:
            record.referrer = referrer
    return record
