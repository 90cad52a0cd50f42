"""What each origin's robots.txt allows (RFC 9309). No I/O: the fetcher brings the files.

A redirect's target needs permission too. So with robots.txt the engine follows no redirect, and
each hop goes through the queue as an item, changed by mhs.hops just as in the engine.
"""

import time
from collections import OrderedDict
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mhs import heads, hops, urls
from mhs.bulk.model import Redirected, WorkItem, hop_request
from mhs.config import EngineSettings
from mhs.errors import RequestError, TransferError
from mhs.request import Options, header_pairs
from mhs.result import RedirectResponse, Result

_MAX_SIZE = 512 << 10  # the standard asks for at least 500 KiB
_MAX_KEPT = 16 << 20  # bytes of text, over all origins
_KEEPS_METHOD = 307  # the redirect that changes least
_DAY = 86400
_MAX_REDIRECTS = EngineSettings().max_redirects
_REFUSAL_LIFE = 600  # seconds until an origin that gave no rules is asked again
_TIMEOUT = 60  # for robots.txt, unless the run has its own
_BYTES_PER_ORIGIN = 1000  # what its rules count for, besides their text


class RobotsFile:
    """A sink that keeps the start of a file that is large or slow."""

    def __init__(self, origin: urls.Origin) -> None:
        self.origin = origin
        self.url = f"{origin.prefix}/robots.txt"
        self.data = b""

    def begin(self, head: Result) -> None:
        self.data = b""

    def write(self, data: bytes) -> None:
        self.data += data[: _MAX_SIZE - len(self.data)]


class Rules:
    def __init__(self, result: Result, text: bytes, agent: str) -> None:
        from protego import Protego

        self.size = _BYTES_PER_ORIGIN
        self.expires = time.monotonic() + _DAY
        self.delay = 0.0
        self._agent = agent
        self._parsed: Any = None
        self._refusal: tuple[str, str] | None = None
        if result.ok or (result.error == "too_large" and result.status == heads.OK and text):
            self.size += len(text)
            self._parsed = Protego.parse(text.decode("utf-8-sig", "replace"))
            self.delay = max(0.0, min(_DAY, self._parsed.crawl_delay(agent) or 0))
        elif result.status >= 500 or result.status == 429:
            self._refusal = "robots", f"robots.txt answered {result.status}, so nothing is allowed"
        elif result.error not in ("http_status", "too_many_redirects", None):
            self._refusal = str(result.error), f"robots.txt is out of reach: {result.message}"
        if self._refusal:
            self.expires = time.monotonic() + _REFUSAL_LIFE

    def refusal(self, url: str) -> tuple[str, str] | None:
        """The error and message, if `url` must not be fetched."""
        if self._parsed and not self._parsed.can_fetch(url, self._agent):
            return "robots", "robots.txt does not allow it"
        return self._refusal


class Robots:
    def __init__(self, options: Options) -> None:
        self._options = replace(
            options, max_body=16 * _MAX_SIZE, timeout=options.timeout or _TIMEOUT
        )
        agents = [value for name, value in header_pairs(options) if name.lower() == "user-agent"]
        self._agent = agents[0] if agents else "mhs"
        self._known: OrderedDict[urls.Origin, Rules] = OrderedDict()
        self._size = 0

    def rules(self, origin: urls.Origin) -> Rules | None:
        rules = self._known.get(origin)
        if rules is None or rules.expires < time.monotonic():
            return None
        self._known.move_to_end(origin)
        return rules

    def options_for(self, item: WorkItem, origin: urls.Origin) -> Options:
        """How to ask `origin` for its file. One that a redirect has led to gets no secrets."""
        _, first_origin, _ = urls.parse(item.target)
        request = hops.redirected(hop_request(self._options), _KEEPS_METHOD, first_origin, origin)
        options = _with_request(self._options, request)
        if own := item.options:  # or the host would be reached past the item's own proxy
            options = replace(options, proxy=own.proxy, insecure=own.insecure or options.insecure)
        return options

    def learn(self, file: RobotsFile, result: Result) -> None:
        if old := self._known.pop(file.origin, None):
            self._size -= old.size
        rules = self._known[file.origin] = Rules(result, result.body or file.data, self._agent)
        self._size += rules.size
        while self._size > _MAX_KEPT:
            self._size -= self._known.popitem(last=False)[1].size


def next_hop(item: WorkItem, first_options: Options, result: Result) -> WorkItem | None:
    """The item as `result` redirects it, if it does. Raises TransferError."""
    url, options, redirects = item.redirected or Redirected(item.url, first_options, ())
    location = heads.location(result.status, result.head)
    if not location or options.follow_redirects is False:
        return None
    if len(redirects) >= _MAX_REDIRECTS:
        raise TransferError("too_many_redirects", f"more than {_MAX_REDIRECTS} redirects")
    base, origin, credentials = urls.parse(url)
    hop = hops.follow(base, origin, hop_request(options, credentials), result.status, location)
    redirects += (RedirectResponse(base, result.status, result.head),)
    redirected = Redirected(hop.url, _with_request(options, hop.request), redirects)
    return item._replace(host=hop.origin.host, redirected=redirected)


def _with_request(options: Options, request: hops.HopRequest) -> Options:
    options = replace(
        options, method=request.method, headers=request.headers, body=request.body, auth=None
    )
    if request.auth:
        login, password = request.auth
        with suppress(RequestError, UnicodeError):  # the next hop then answers 401
            return replace(options, auth=(login.decode(), password.decode()))
    return options
