"""Answering hops from the cache. What may be stored and reused is decided in mhs.cache.

A hop that the cache can't answer becomes a CacheMiss, in cache_miss.py.
"""

from functools import lru_cache, partial

from mhs.cache import Cache, Hit, Query
from mhs.config import EngineSettings
from mhs.engine.rules.base import Answer, Hop, HopControl, HopRule, Services, Verdict
from mhs.engine.rules.cache_miss import CacheMiss, PageFlights, Patience
from mhs.http.heads import ACCEPTED_ENCODINGS
from mhs.http.hops import HopRequest, cookie_header, without_usual_host
from mhs.request import Options
from mhs.result import Result
from mhs.tuples import new_tuple

_MOST_REFRESHES = 256  # under way at once
_REFRESH_TIMEOUT = 300
_QUERIES_REMEMBERED = 16
_NOT_IN_A_REFRESH = ("if-", "range", "cache-control", "pragma", "cookie")


class SharedCache:
    """An engine's cache, and what its rules have in common."""

    def __init__(self, settings: EngineSettings, services: Services) -> None:
        self.services = services
        self.cache = Cache(settings.cache_dir, settings.cache_size, services.threads.mailbox.post)
        self.flights = PageFlights(services.loop)
        self._settings = settings
        self._refreshes = 0
        # A proxy's requests each have a rule of their own, though most differ only in their URL.
        self._query_for = lru_cache(_QUERIES_REMEMBERED)(self._make_query)
        self._default_headers = (
            ("User-Agent", settings.user_agent),
            ("Accept", "*/*"),
            ("Accept-Encoding", ACCEPTED_ENCODINGS),
        )
        # Engines with different configs can share a folder. These change who answers, or to whom.
        way_out = settings.proxy, settings.client_cert, settings.ca_file, settings.dns_servers
        self._way_out = repr(way_out).encode(errors="backslashreplace")
        if settings.cache_ignore_headers:  # which another config may take for secrets
            self._way_out += repr(settings.cache_ignore_headers).encode()

    def rule_for(self, options: Options) -> HopRule:
        return CacheRule(self, options, self._settings)

    def query(self, request: HopRequest, cookies: str, options: Options) -> Query:
        bare = HopRequest(
            request.method,
            request.headers,
            None if request.body is None else b"",
            request.auth,
            access=request.access,
            exact_headers=request.exact_headers,
        )
        return self._query_for(bare, cookies, options.max_age, options.cache is False)

    def _make_query(
        self, request: HopRequest, cookies: str, max_age: float | None, bypass: bool
    ) -> Query:
        headers = [pair for pair in request.headers if pair[0].lower() != "cookie"]
        if not request.exact_headers:
            given = {name.lower() for name, _ in headers}
            headers += [pair for pair in self._default_headers if pair[0].lower() not in given]
        if cookies:
            headers.append(("Cookie", cookies))
        if request.auth:  # libcurl makes the real header
            headers.append(("Authorization", "login"))
        access = request.access
        proxy = access.proxy.url if access and access.proxy else ""
        insecure = b"insecure" if access and access.insecure else b""
        return Query(
            request.method,
            headers,
            has_body=request.body is not None,
            private=(self._way_out, proxy.encode(), insecure, *(request.auth or ())),
            max_age=max_age,
            bypass=bypass,
            ignored_headers=self._settings.cache_ignore_headers,
        )

    def refresh(self, hop: Hop, cookies: str, robots: bool | None) -> None:
        """Ask the origin about a stale page, after its client has been given the stored one."""
        if self._refreshes >= _MOST_REFRESHES:
            return
        headers = [h for h in hop.request.headers if not h[0].lower().startswith(_NOT_IN_A_REFRESH)]
        headers += [("Cache-Control", "no-cache"), *([("Cookie", cookies)] if cookies else [])]
        request = hop.request._replace(method="GET", headers=tuple(headers), jar=None)
        options = Options(
            follow_redirects=False,
            discard_body=True,
            decode=False,
            timeout=_REFRESH_TIMEOUT,
            robots=robots,
        )
        self._refreshes += 1
        url = request.verbatim_url or hop.url
        self.services.fetch(url, request._replace(on_trace=None), options, self._refreshed)

    def _refreshed(self, result: Result) -> None:
        self._refreshes -= 1


class CacheRule(HopRule):
    def __init__(self, shared: SharedCache, options: Options, settings: EngineSettings) -> None:
        self._shared = shared
        self._lookup = shared.cache.lookup
        self._address_test = shared.services.address_test
        self._public_only = False
        self._options = options
        self._robots = options.robots or settings.robots
        silences = options.stall_timeout, options.connect_timeout, settings.stall_timeout
        self._patience = Patience(
            timeout=min(filter(None, (options.timeout, settings.timeout)), default=0.0),
            silence=min(filter(None, silences), default=0.0),
        )
        # Most hops have the same request, whose Query is costly to make.
        self._request: HopRequest | None = None
        self._cookies = ""
        self._query: Query

    def before(self, hop: Hop, control: HopControl) -> Verdict:
        request = hop.request
        if request is not self._request or request.headers or request.jar:
            self._describe(hop)
        # A page counts only if the guard would let this hop reach where it came from.
        trusts = self._address_test(hop.origin.port, self._public_only)
        url = request.verbatim_url or hop.url  # to an origin, /a/../b need not be /b
        found = self._lookup(url, self._query, trusts)
        if isinstance(found, Hit):
            return self._answer(hop, self._cookies, found)
        if found is None:
            return None
        shared = self._shared
        miss = CacheMiss(
            shared.services,
            shared.flights,
            control,
            request,
            self._cookies,
            self._patience,
            look_up=partial(self._lookup, url, self._query, trusts),
            answer=partial(self._answer, hop, self._cookies),
        )
        return miss.decide(found)

    def _describe(self, hop: Hop) -> None:
        cookies = cookie_header(hop.url, hop.origin, hop.request)
        request = without_usual_host(hop.request, hop.origin)
        if request != self._request or cookies != self._cookies:
            self._public_only = bool(hop.request.access and hop.request.access.public_only)
            self._query = self._shared.query(request, cookies, self._options)
        self._request, self._cookies = request, cookies

    def _answer(self, hop: Hop, cookies: str, hit: Hit) -> Answer:
        self._shared.services.add_to_counter("cache_" + hit.source)
        if hit.refresh:
            self._shared.refresh(hop, cookies, self._robots)
        return new_tuple(Answer, hit[:3])
