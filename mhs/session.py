"""A client's pages, as the line protocol sees them: the stack, the modes, waiting. No sockets."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterator

from mhs.engine.body.store import Body
from mhs.engine.channel import Channel
from mhs.engine.transfer import Transfer
from mhs.errors import RequestError
from mhs.request import Request
from mhs.result import Result, memory_of
from mhs.text import one_line, redact

_PAGES_IN_A_STEP = 16
_TIMED_OUT = ("timeout", "deadline", "stalled")


class Page:
    """A URL on the stack. It has a `transfer` until it has a `result`."""

    __slots__ = ("body", "code", "fingerprint", "held_bytes", "result", "shown", "transfer", "url")

    def __init__(self, url: str, fingerprint: bytes) -> None:
        self.url = url
        self.shown = one_line(redact(url))  # as replies spell it
        self.transfer: Transfer | None = None
        self.result: Result | None = None
        self.body: Body | None = None
        self.code = 0  # after a failure: the HTTP status, or else the nearest libcurl code
        self.fingerprint = fingerprint
        self.held_bytes = 0

    @property
    def state(self) -> str:
        """connecting, connected, receiving, received, timeout or failed."""
        if self.transfer:
            state = self.transfer.progress().state
            return "connecting" if state == "queued" else state
        assert self.result
        if self.result.ok:
            return "received"
        return "timeout" if self.result.error in _TIMED_OUT else "failed"


class Session:
    def __init__(self, channel: Channel, on_change: Callable[[], None]) -> None:
        """`on_change` is called whenever a page has finished."""
        self._channel = channel
        self._on_change = on_change
        self._pages: dict[str, Page] = {}  # in order of request
        # In order of arrival. In a plain dict, deleting from the front makes finding it slow.
        self._received: OrderedDict[str, Page] = OrderedDict()
        # Pages whose URL replies spell differently. Several may look alike.
        self._aliases: dict[str, OrderedDict[str, Page]] = {}
        self._racing = False
        self.unfinished = 0
        self.leftovers = 0  # pages that have left the stack, but still count against the limits

    def __len__(self) -> int:
        return len(self._pages)

    def __iter__(self) -> Iterator[Page]:
        """The pages in order of request. One that leaves the stack meanwhile is passed over."""
        return (page for page in list(self._pages.values()) if self._pages.get(page.url) is page)

    @property
    def available(self) -> int:
        return len(self._received)

    @property
    def earliest(self) -> Page | None:
        """The first page to have been received, of those still on the stack."""
        return next(iter(self._received.values()), None)

    def find(self, url: str) -> Page | None:
        """A page by its URL as it was typed, or as replies show it, without its password."""
        if url in self._pages or url not in self._aliases:
            return self._pages.get(url)
        earliest = self.earliest
        if earliest and earliest.shown == url:
            return earliest
        return next(iter(self._aliases[url].values()))

    def set_mode(self, one: bool) -> None:
        self._racing = one
        self._crown()

    def get(self, request: Request) -> None:
        """Fetch a page, unless that would change nothing. Raises RequestError past a limit."""
        if self._racing and self._received:
            return
        fingerprint = _fingerprint(request)
        old = self._pages.get(request.url)
        if old and old.fingerprint == fingerprint and (old.result is None or old.result.ok):
            return
        if old:
            self._discard(old)
        elif self._channel.full:
            raise RequestError("this session has reached max_pages or max_memory; kill some pages")
        page = Page(request.url, fingerprint)
        self._put(page)
        page.transfer = transfer = self._channel.fetch(request, self._done, page)
        self.unfinished += 1
        if transfer.result:  # it has failed already, and the next command must see that
            transfer.cancel()
            self._settle(page, transfer.result, None)

    def _put(self, page: Page) -> None:
        self._pages[page.url] = page
        if page.shown != page.url:
            self._aliases.setdefault(page.shown, OrderedDict())[page.url] = page

    def kill(self, url: str) -> None:
        page = self.find(url)
        if page:
            self._discard(page)
            del self._pages[page.url]
            if page.shown != page.url:
                del self._aliases[page.shown][page.url]
                if not self._aliases[page.shown]:
                    del self._aliases[page.shown]

    def clear(self) -> None:
        self._keep_only(None)

    def _keep_only(self, winner: Page | None) -> None:
        """The others leave the stack at once, and are freed over as many turns as that takes."""
        others = self._pages
        self._pages, self._received, self._aliases = {}, OrderedDict(), {}
        if winner:
            self._put(others.pop(winner.url))
            self._received[winner.url] = winner
        self.unfinished = 0
        self.leftovers += len(others)
        self._channel.tidy(self._free_all(others))

    def _free_all(self, pages: dict[str, Page]) -> Iterator[None]:
        while pages:
            self._free(pages.popitem()[1])
            self.leftovers -= 1
            if pages and len(pages) % _PAGES_IN_A_STEP == 0:
                yield

    def _discard(self, page: Page) -> None:
        self.unfinished -= page.transfer is not None
        self._received.pop(page.url, None)
        self._free(page)

    def _free(self, page: Page) -> None:
        if page.transfer:
            page.transfer.cancel()
        else:
            self._channel.hold(-1, -page.held_bytes)
        page.transfer = page.body = None

    def _done(self, page: Page, result: Result, body: Body | None) -> None:
        if self._pages.get(page.url) is page:  # or else it is a leftover
            self._settle(page, result, body)
            self._on_change()

    def _settle(self, page: Page, result: Result, body: Body | None) -> None:
        assert page.transfer
        page.code = result.status if result.status >= 400 else page.transfer.code
        page.transfer, page.result = None, result
        page.held_bytes = 2 * len(page.url) + len(result.head)
        if result.redirects:
            page.held_bytes += memory_of(result.redirects)
        self.unfinished -= 1
        self._channel.hold(1, page.held_bytes)
        if result.ok:
            page.body = body
            self._received[page.url] = page
            self._crown()

    def _crown(self) -> None:
        winner = self.earliest
        if self._racing and winner:
            self._keep_only(winner)


def _fingerprint(request: Request) -> bytes:
    """A digest, so that neither passwords nor POST bodies stay around."""
    # Python's own hash has a secret key too, and is much quicker for a large body.
    options = request.given | {"body": request.body and hash(request.body)}
    return hashlib.sha256(ascii(sorted(options.items())).encode()).digest()
