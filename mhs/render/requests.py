"""How a page's requests become the engine's, and the engine's results the browser's responses.

The engine follows no redirect here. The browser gets it, applies its own rules for origins, and
asks again. A page's scripts are a stranger's, so they get no more than a browser would give them:

- The user's headers and login go only to the origin that the user has asked for.
- The session's cookies go only to the page's own site.
- A page on a public address reaches no private one.
"""

import base64
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

from mhs.content.charset import find_charset
from mhs.content.media import media_type
from mhs.cookies import site_of
from mhs.errors import FAILURES, TransferError
from mhs.http import heads, urls
from mhs.http.hops import BODY_HEADERS, HARMLESS_HEADERS
from mhs.render.devtools import Message
from mhs.render.shared import STATIC_KINDS, SharedResources
from mhs.render.values import Fetch, LoadedResource, PlainPage
from mhs.request import Options, header_pairs
from mhs.result import Headers
from mhs.text import redact

LONGEST_ATTEMPT = 15  # seconds
_LARGEST_BODY = 32 << 20
_ESSENTIAL_KINDS = ("Script", "XHR", "Fetch")
_BUSY_STATUSES = (429, 502, 503, 504)
# The engine writes these itself. The browser's own would tell the site that it is Chrome.
_ENGINES_HEADERS = (
    "user-agent",
    "sec-ch-",
    "accept-encoding",
    "connection",
    "content-length",
    "host",
)
# The user's values for these are about the page alone.
_PAGES_HEADERS = BODY_HEADERS | {
    "accept",
    "host",
    "if-modified-since",
    "if-none-match",
    "if-range",
    "range",
    "referer",
}
# The body is whole and decoded, and the browser is to keep only what it is told to.
_DROPPED_FROM_RESPONSES = frozenset(
    {"content-encoding", "content-length", "transfer-encoding", "cache-control", "refresh"}
)


class PageRequests:
    """Those of one page."""

    def __init__(
        self, page: PlainPage, fetch: Fetch, shared: SharedResources, loads_everything: bool
    ) -> None:
        self.loaded: list[LoadedResource] = []  # only with `loads_everything`
        self.size = 0  # of all bodies so far
        self.first_failure = ""  # of a script or of data, as a phrase
        self.missed_data = ""  # likewise, for the last request of a script that has got a 404
        self.passing_failure: TransferError | None = None  # of something of the page's own site
        self._page = page
        self._fetch = fetch
        self._shared = shared
        self._loads_everything = loads_everything
        self._origin = urls.origin_of(page.url)
        _, self._asked_origin, login = urls.parse(page.asked_url)
        self._auth = page.options.auth
        if login and not self._auth:
            self._auth = login[0].decode(errors="replace"), login[1].decode(errors="replace")
        self._is_private: bool | None = False if page.options.egress == "public" else None

    def is_wanted(self, paused: Message) -> bool:
        request, kind = paused["request"], paused["resourceType"]
        accepted = request["headers"].get("Accept", "")
        if accepted == "text/event-stream":
            return False  # the browser can be given only whole bodies, and a stream has no end
        if kind == "Other" and accepted.startswith("image/"):
            return False  # the browser's own request for the tab's icon
        if not request["url"].startswith(("http://", "https://")):
            return False
        return self._loads_everything or kind not in ("Image", "Media", "Font", "TextTrack")

    async def load(self, paused: Message) -> LoadedResource:
        """Raises TransferError or RequestError for a request that can't be made."""
        url, kind = paused["request"]["url"], paused["resourceType"]
        origin = urls.origin_of(url)
        options = self._options_for(paused["request"], origin)
        if options.method == "GET":
            ignored = ("referer", "cookie") if kind in STATIC_KINDS else ("referer",)
            headers = [pair for pair in header_pairs(options) if pair[0].lower() not in ignored]
            # With the page's origin, since what a page may reach depends on it.
            key = url, self._origin, options.auth, *headers
            loaded = await self._shared.get(key, kind, partial(self._send, url, options))
        else:
            loaded = await self._send(url, options)
        self.size += len(loaded.result.body)
        if self._loads_everything and has_response(loaded):
            self.loaded.append(loaded)
        if loaded.result.error and kind in _ESSENTIAL_KINDS and options.method == "GET":
            self._note_failure(loaded, kind, origin)
        return loaded

    def response_for(self, paused: Message, loaded: LoadedResource) -> Message:
        result = loaded.result
        # The tab then keeps it compiled for its next page. An archive must see each page ask.
        is_static = paused["resourceType"] in STATIC_KINDS and result.status == heads.OK
        control = "max-age=600" if is_static and not self._loads_everything else "no-store"
        pairs = [*_passed_on(result.head), ("Cache-Control", control)]
        return _response(result.status, pairs, result.body)

    def response_for_the_page(self) -> Message:
        page = self._page
        content_type = Headers(page.head).get("content-type", "")
        named = media_type(content_type) or "text/html"
        # Where a page names no charset, a browser never takes it for UTF-8, as mhs does.
        if find_charset(content_type, page.body).codec.startswith("utf-8"):
            content_type = f"{named}; charset=utf-8"
        replaced = ("content-type", "content-disposition")
        pairs = [pair for pair in _passed_on(page.head) if pair[0].lower() not in replaced]
        return _response(heads.OK, [*pairs, ("Content-Type", content_type or named)], page.body)

    def _options_for(self, request: Message, origin: urls.Origin) -> Options:
        run, is_asked_origin = self._page.options, origin == self._asked_origin
        headers = [
            (name, value)
            for name, value in header_pairs(run)
            if name.lower() not in _PAGES_HEADERS
            and (is_asked_origin or name.lower() in HARMLESS_HEADERS)
        ]
        given = {name.lower() for name, _ in headers} - {"cookie"}
        headers += [
            (name, value)
            for name, value in request["headers"].items()
            if name.lower() not in given and not name.lower().startswith(_ENGINES_HEADERS)
        ]
        parts = [
            base64.b64decode(each.get("bytes", "")) for each in request.get("postDataEntries", ())
        ]
        return replace(
            run,
            method=request["method"],
            headers=headers,
            body=b"".join(parts) if parts else None,
            auth=self._auth if is_asked_origin else None,
            cookies=run.cookies if self._is_own_site(origin) else False,
            etag=None,
            modified_since=None,
            follow_redirects=False,
            discard_body=None,
            decode=True,
            max_body=min(run.max_body or _LARGEST_BODY, _LARGEST_BODY),
            timeout=min(run.timeout or LONGEST_ATTEMPT, LONGEST_ATTEMPT),
            # A dead tracker must not hold up each page that names it.
            retries=min(run.retries or 0, 1) if self._is_own_site(origin) else 0,
            retry_post=None,
        )

    def _is_own_site(self, origin: urls.Origin) -> bool:
        return origin.host == self._origin.host or site_of(origin.host) == site_of(
            self._origin.host
        )

    async def _send(self, url: str, options: Options) -> LoadedResource:
        is_guarded = urls.origin_of(url).host != self._origin.host and not self._is_private
        result = await self._fetch(
            url, replace(options, egress="public") if is_guarded else options
        )
        if is_guarded and result.error == "blocked" and await self._is_page_private():
            result = await self._fetch(url, options)
        return LoadedResource(options, result, time.time())

    async def _is_page_private(self) -> bool:
        """Only the engine knows the page's address. If it is private, the guard sends nothing."""
        if self._is_private is None:
            probe = Options(
                method="HEAD",
                egress="public",
                follow_redirects=False,
                timeout=LONGEST_ATTEMPT,
                user_agent=self._page.options.user_agent,
            )
            self._is_private = (await self._fetch(self._page.url, probe)).error == "blocked"
        return self._is_private

    def _note_failure(self, loaded: LoadedResource, kind: str, origin: urls.Origin) -> None:
        result = loaded.result
        phrase = f"{redact(result.url)[:200]} failed: {result.message}"
        self.first_failure = self.first_failure or phrase
        if kind != "Script" and result.status in (404, 410):
            self.missed_data = phrase
        with suppress(KeyError):
            # A long poll ends in a timeout, and takes nothing from the page.
            is_poll = kind != "Script" and result.error in ("timeout", "stalled")
            may_pass = result.status in _BUSY_STATUSES or FAILURES[result.error or ""].transient
            if may_pass and not is_poll and origin == self._origin:
                self.passing_failure = TransferError("render", f"the page's request for {phrase}")


def has_response(loaded: LoadedResource) -> bool:
    return loaded.result.error in (None, "http_status")


def _passed_on(head: bytes) -> list[tuple[str, str]]:
    return [pair for pair in Headers(head).pairs if pair[0].lower() not in _DROPPED_FROM_RESPONSES]


def _response(status: int, pairs: list[tuple[str, str]], body: bytes) -> Message:
    # As bytes, since the browser refuses a list that has one odd header.
    block = "\0".join(f"{name}: {value}".replace("\0", "") for name, value in pairs)
    return {
        "responseCode": status,
        "responsePhrase": "-",  # it refuses a status that has none and that it doesn't know
        "binaryResponseHeaders": base64.b64encode(block.encode()).decode(),
        "body": base64.b64encode(body).decode(),
    }
