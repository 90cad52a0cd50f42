"""What a transfer yields: its progress while it runs, and its result.

A Result is made for every page, so it keeps what arrived and parses only what is asked for.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from mhs.content.charset import find_charset
from mhs.errors import Cause, ConversionError, FetchError, usual_cause
from mhs.text import redact

_BYTES_PER_REDIRECT = 200  # of memory, besides its URL and head


class Facts(NamedTuple):
    """A result's figures, in the order in which stream mode sends them. Times are microseconds.

    A client leaves each number as the digits that it received, until somebody asks for it.
    """

    size: int | bytes = 0
    attempts: int | bytes = 0
    mirror: int | bytes = 0
    queued: float | bytes = 0
    connect: float | bytes = 0
    first_byte: float | bytes = 0
    total: float | bytes = 0
    final_url: bytes = b"-"


class Progress(NamedTuple):
    """A snapshot of a running transfer. Sizes count bytes on the wire, before decoding."""

    state: str  # queued, connecting, connected or receiving
    received: int
    total: int | None  # None while the size is unknown
    rate: int  # bytes a second, over the last second or so


class Backlogged(NamedTuple):
    """A host at which a client's requests have to wait, so that more would only wait too."""

    host: str
    waiting: int = 0  # requests that were made for this host, and haven't started
    cause: str = ""  # the host's limit that holds them, if one does
    seconds: float = 0  # until the next can start, where that is known
    is_learned: bool = False  # whether that limit comes from the host's answers


class Timings(NamedTuple):
    """Seconds. `connect` and `first_byte` count from the start of the last hop."""

    queued: float
    connect: float
    first_byte: float
    total: float


class Headers(Mapping[str, str]):
    """Response headers. Names match in any letter case, and repeated values are joined."""

    def __init__(self, block: bytes) -> None:
        self.pairs: list[tuple[str, str]] = []
        self._values: dict[str, list[str]] = {}
        for line in block.split(b"\n"):
            name, colon, value = _header_text(line).partition(":")
            if colon and " " not in name:
                self.pairs.append((name, value.strip()))
                self._values.setdefault(name.lower(), []).append(value.strip())

    def get_all(self, name: str) -> list[str]:
        return list(self._values.get(name.lower(), ()))

    def __getitem__(self, name: str) -> str:
        return ", ".join(self._values[name.lower()])

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Headers({self.pairs!r})"


def _header_text(line: bytes) -> str:
    # An entity tag is bytes, not text. Only Latin-1 lets `etag` send the same ones back.
    if line[:5].lower() == b"etag:":
        return line.decode("latin-1")
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("latin-1")


class RedirectResponse(NamedTuple):
    """A redirect that was followed. Its body is not kept."""

    url: str  # that gave this response, normalised and without a password
    status: int
    head: bytes

    @property
    def headers(self) -> Headers:
        return Headers(self.head)


def memory_of(redirects: Iterable[RedirectResponse]) -> int:
    """The bytes that keeping them takes."""
    return sum(_BYTES_PER_REDIRECT + len(each.url) + len(each.head) for each in redirects)


class Result:
    """The end of one request, whether it succeeded or not."""

    __slots__ = (
        "body",
        "cache",
        "error",
        "facts",
        "finer_cause",
        "head",
        "message",
        "redirects",
        "status",
        "tag",
        "url",
    )

    def __init__(
        self,
        url: str,
        status: int,
        error: str | None,
        message: str,
        head: bytes,
        body: bytes,
        facts: Facts,
    ) -> None:
        self.url = url  # as it was given
        self.status = status  # 0 when no response came
        self.error = error  # a name from mhs.errors.FAILURES
        self.message = message
        self.finer_cause: Cause | None = None  # not public: `cause` reads it
        self.body = body
        self.head = head  # the status line and the header lines, as received
        self.facts = facts  # not public: the properties below read it
        self.redirects: tuple[RedirectResponse, ...] = ()  # of the last attempt, in order
        self.cache: str | None = None  # hit, revalidated, shared or stale, if the cache answered
        self.tag: Any = None  # of the Request, in a Python client

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def cause(self) -> Cause | None:
        """What code branches on where `error` is too coarse. `message` is only for people.

        For an error page that broke off, this is why it did.
        """
        return (self.finer_cause or usual_cause(self.error)) if self.error else None

    @property
    def headers(self) -> Headers:
        return Headers(self.head)

    @property
    def final_url(self) -> str:
        """The last hop's URL, normalised and without a password. Empty for a malformed URL."""
        url = self.facts.final_url.decode()
        return "" if url == "-" else url

    @property
    def size(self) -> int:
        """Bytes in the decoded body, also when it was discarded or went to a file."""
        return int(self.facts.size)

    @property
    def attempts(self) -> int:
        return int(self.facts.attempts)

    @property
    def mirror(self) -> int:
        """In a race, this request's place in the list, from 0."""
        return int(self.facts.mirror)

    @property
    def timings(self) -> Timings:
        facts = self.facts
        times = facts.queued, facts.connect, facts.first_byte, facts.total
        return Timings(*(int(microseconds) / 1e6 for microseconds in times))

    @property
    def text(self) -> str:
        """The body as text. Bytes that the charset lacks become U+FFFD."""
        charset = find_charset(self.headers.get("content-type", ""), self.body)
        return self.body.decode(charset.codec, "replace")

    @property
    def markdown(self) -> str:
        """A page's main content as Markdown. Other text is as it is, and a PDF gives its text.

        It never raises: a PDF that can't be read gives its size and the reason.
        """
        try:
            return self.to_markdown()
        except ConversionError as reason:
            return f"[application/pdf, {len(self.body)} bytes: {reason}]"

    def to_markdown(
        self,
        whole: bool = False,
        select: str | None = None,
        drop: str | None = None,
        links: bool = True,
    ) -> str:
        """`markdown`, with a choice of what it has. `select` and `drop` are CSS selectors.

        Raises RequestError for a malformed selector, and ConversionError if `select` matches
        nothing or a PDF can't be read.
        """
        from mhs.content.markdown import MarkdownOptions, page_markdown

        options = MarkdownOptions(whole, select, drop, links)
        content_type = self.headers.get("content-type", "")
        return page_markdown(self.body, content_type, self.final_url, options).markdown

    @property
    def title(self) -> str:
        """Of a page, a PDF or a Markdown text. Empty if it has none."""
        from mhs.content.markdown import page_title

        return page_title(self.body, self.headers.get("content-type", ""))

    @property
    def links(self) -> list[str]:
        """The absolute URLs that a page links to, in order, each once."""
        from mhs.content.links import linked_urls

        return linked_urls(self.body, self.headers.get("content-type", ""), self.final_url)

    def json(self) -> Any:
        """The body, parsed. Raises json.JSONDecodeError, a ValueError, if it isn't JSON."""
        import json

        return json.loads(self.text)

    def raise_for_status(self) -> "Result":
        """Raise FetchError unless `ok`: for an error status, and for any other failure."""
        if self.error:
            raise FetchError(self)
        return self

    def __repr__(self) -> str:
        return f"<Result {self.error or 'ok'} {self.status} {redact(self.url)}>"


def failed(url: str, error: str, message: str, cause: Cause | None = None) -> Result:
    """The result of a request that failed before any transfer."""
    result = Result(url, 0, error, message, b"", b"", Facts())
    result.finer_cause = cause
    return result


def charset_of(headers: Mapping[str, str], start: bytes) -> str:
    """The codec for a body that begins with `start`, chosen in the order that browsers use."""
    return find_charset(headers.get("content-type", ""), start).codec_for(start)
