"""Obeying robots.txt, on every hop. A hop waits, without a slot, until its origin's file is known.

One engine fetches a file, and the others get its text from the scheduler. Requests share a
file unless they reach the origin in different ways, or with different logins.
"""

import hashlib
import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

from cachetools import LRUCache

from mhs.cache import separates_copies
from mhs.config import EngineSettings
from mhs.engine.rules.base import Hop, HopControl, HopRule, Parked, Proceed, Services, Verdict
from mhs.http import heads, robots
from mhs.http.hops import HopFailure, HopRequest, without_usual_host
from mhs.limits.messages import FlightEnd
from mhs.request import Options
from mhs.result import Result

_DAY = 86400.0
_REFUSAL_LIFE = 60.0  # seconds until an origin that gave no rules is asked again
_TIMEOUT = 60.0  # unless the request that needs the file has its own
_TOO_MANY_REQUESTS, _FIRST_SERVER_ERROR = 429, 500
_ABOUT_ONE_PAGE = ("content-", "digest", "expect", "idempotency-key", "if-", "repr-", "upgrade")
_MOST_KEPT = 32 << 20  # bytes, over all origins
_BYTES_PER_FILE, _BYTES_PER_CRAWLER, _BYTES_PER_RULE = 500, 1500, 400  # besides the text
_MOST_CRAWLERS = 8  # whose rules are kept for one file
_MOST_RULES_ON_THE_LOOP = 500


class _File:
    """What an origin has answered."""

    __slots__ = ("expires", "failure", "gave_up_after", "rules", "size", "text")

    def __init__(self, text: str, failure: HopFailure | None, expires: float) -> None:
        self.text = text
        self.failure = failure  # of all the origin's URLs
        self.expires = expires
        self.gave_up_after = math.inf  # a more patient request asks again
        self.rules: dict[str, robots.RobotsRules] = {}  # by product token
        self.size = _BYTES_PER_FILE + len(text)


class _Agent(NamedTuple):
    """How a request asks for the files that it needs."""

    request: HopRequest
    identity: str  # equal for requests that may share a file
    token: str


class RobotsFiles:
    """An engine's files, and the hops that wait for one."""

    def __init__(self, services: Services) -> None:
        self.services = services
        self.fetches: dict[str, _RobotsFetch] = {}
        self._files: LRUCache[str, _File] = LRUCache(
            _MOST_KEPT, lambda file: min(file.size, _MOST_KEPT)
        )
        self._parsing: dict[tuple[_File, str], list[Callable[[], None]]] = {}

    def find(self, key: str, patience: float) -> _File | None:
        file = self._files.get(key)
        if not file or file.expires < self.services.loop.now or patience > file.gave_up_after:
            return None
        return file

    def keep(self, key: str, file: _File, growth: int = 0) -> None:
        file.size += growth
        self._files[key] = file

    def parse(self, key: str, file: _File, token: str, later: Callable[[], None]) -> bool:
        """Whether the crawler's rules are there now. If not, `later` is called when they are."""

        def parsed(rules: robots.RobotsRules) -> None:
            if len(file.rules) >= _MOST_CRAWLERS:
                del file.rules[next(iter(file.rules))]
            file.rules[token] = rules
            count = sum(_BYTES_PER_CRAWLER + _BYTES_PER_RULE * r.count for r in file.rules.values())
            if self._files.get(key) is file:
                self.keep(key, file, _BYTES_PER_FILE + len(file.text) + count - file.size)
            for waiting in self._parsing.pop((file, token), ()):
                waiting()

        if (file, token) not in self._parsing:
            lines = robots.lines_for(file.text, token)
            if len(lines) <= _MOST_RULES_ON_THE_LOOP:
                parsed(robots.RobotsRules(lines))
                return True
            self.services.threads.run(partial(robots.RobotsRules, lines), parsed)
        self._parsing.setdefault((file, token), []).append(later)
        return False


class _RobotsFetch:
    """This engine's part in getting one file."""

    def __init__(
        self, files: RobotsFiles, key: str, url: str, request: HopRequest, options: Options
    ) -> None:
        self.waiting: dict[HopControl, Callable[[_File], Verdict]] = {}
        self._files = files
        self._services = files.services
        self._key = key
        self._start = partial(self._services.fetch, url, request, options)
        self._patience = _patience(options)
        self._cancel: Callable[[], None] | None = None
        self._services.flights.join(key, self)

    def lead(self) -> None:
        self._cancel = self._start(self._fetched, robots.LARGEST_FILE + 1)

    def is_awaited(self) -> None:
        pass

    def hear(self, outcome: FlightEnd) -> None:
        if not outcome.texts:
            self.lead()
            return
        error, text = outcome.texts
        self._release(self._file(error, text, outcome.seconds))

    def _fetched(self, result: Result) -> None:
        error, text = _meaning(result)
        seconds = _REFUSAL_LIFE if error else _DAY
        file, outcome = (
            self._file(error, text, seconds),
            FlightEnd(self._key, (error, text), seconds),
        )
        if error in ("timeout", "stalled") and self._patience < _TIMEOUT:
            # One client's haste must not close the origin to the others.
            file.gave_up_after, outcome = self._patience, FlightEnd(self._key, (), 0)
        self._services.flights.conclude(outcome, self)
        self._release(file)

    def _file(self, error: str, text: str, seconds: float) -> _File:
        failure = HopFailure(error, text, transient=False) if error else None
        return _File("" if error else text, failure, self._services.loop.now + seconds)

    def _release(self, file: _File) -> None:
        del self._files.fetches[self._key]
        self._files.keep(self._key, file)
        self._cancel = None
        waiting, self.waiting = self.waiting, {}
        for control, judge in waiting.items():
            control.resume(partial(judge, file))

    def forget(self, control: HopControl) -> None:
        if self.waiting.pop(control, None) and not self.waiting:
            del self._files.fetches[self._key]
            self._services.flights.leave(self._key, self)
            cancel, self._cancel = self._cancel, None
            if cancel:
                cancel()


class RobotsRule(HopRule):
    def __init__(self, files: RobotsFiles, options: Options, settings: EngineSettings) -> None:
        self._files = files
        self._settings = settings
        self._options = _options_for_the_file(
            options.retries, options.timeout, options.stall_timeout, options.connect_timeout
        )
        self._patience = _patience(self._options)
        self._request: HopRequest | None = None  # the latest, for which `_agent` holds
        self._agent: _Agent

    def before(self, hop: Hop, control: HopControl) -> Verdict:
        origin = hop.origin
        if origin.scheme[0] != "h" or hop.url[len(origin.prefix) :] == "/robots.txt":
            return None
        request = without_usual_host(hop.request, origin) if hop.request.headers else hop.request
        if request != self._request:
            self._request, self._agent = request, _agent_of(request, self._settings)
        agent = self._agent
        key = f"robots {origin.prefix} {agent.identity}"
        judge = partial(self._judge, hop, control, key, agent.token)
        if file := self._files.find(key, self._patience):
            return judge(file)
        fetch = self._files.fetches.get(key)
        if fetch is None:
            url = f"{origin.prefix}/robots.txt"
            fetch = _RobotsFetch(self._files, key, url, agent.request, self._options)
            self._files.fetches[key] = fetch
        fetch.waiting[control] = judge
        return Parked(partial(fetch.forget, control), f"the robots.txt of {origin.host}")

    def _judge(self, hop: Hop, control: HopControl, key: str, token: str, file: _File) -> Verdict:
        if self._patience > file.gave_up_after:
            return self.before(hop, control)
        if file.failure:
            return file.failure
        if token not in file.rules:
            again = partial(control.resume, partial(self._judge, hop, control, key, token, file))
            if not self._files.parse(key, file, token, again):
                return Parked(lambda: None, f"the robots.txt of {hop.origin.host}")
        rules = file.rules[token]
        if refusal := rules.refusal(hop.url):
            return HopFailure("robots", refusal)
        return Proceed(crawl_delay=rules.crawl_delay) if rules.crawl_delay else None


@lru_cache(maxsize=16)
def _options_for_the_file(
    retries: int | None, timeout: float | None, stall: float | None, connect: float | None
) -> Options:
    return Options(
        retries=retries,
        timeout=min(timeout or _TIMEOUT, _TIMEOUT),
        stall_timeout=stall,
        connect_timeout=connect,
        cache=False,
    )


def _patience(options: Options) -> float:
    return min(filter(None, (options.timeout, options.stall_timeout, options.connect_timeout)))


def _agent_of(request: HopRequest, settings: EngineSettings) -> _Agent:
    """The file is asked for with what says who asks, and with nothing that is about one page."""
    agents = [pair for pair in request.headers if pair[0].lower() == "user-agent"]
    private = [pair for pair in request.headers if _may_say_who_asks(pair[0].lower())]
    ignored = settings.cache_ignore_headers
    distinct = sorted(pair for pair in private if pair[0].lower() not in ignored)
    identity = ""
    if distinct or request.auth or request.access or request.client_hosts:
        # The file may be behind a redirect that one client's host lists allow, and another's not.
        described = repr(
            (distinct, request.auth, request.access and tuple(request.access), request.client_hosts)
        )
        identity = hashlib.sha256(described.encode()).hexdigest()
    for_the_file = HopRequest(
        headers=(*agents, *private),
        auth=request.auth,
        access=request.access,
        on_trace=request.on_trace,
        client_hosts=request.client_hosts,
    )
    user_agent = agents[0][1][:1000] if agents else settings.user_agent
    return _Agent(for_the_file, identity, _token(user_agent))


def _may_say_who_asks(header: str) -> bool:
    is_about_one_page = header == "cookie" or header.startswith(_ABOUT_ONE_PAGE)
    return separates_copies(header) and not is_about_one_page


_token = lru_cache(maxsize=64)(robots.product_token)


def _meaning(result: Result) -> tuple[str, str]:
    """No error and the text of the rules, or the error of the origin's URLs and its message."""
    status = result.status
    if status >= _FIRST_SERVER_ERROR or status == _TOO_MANY_REQUESTS:
        return "robots", f"robots.txt answered {status}, so nothing is allowed"
    if result.error == "blocked" and not result.redirects:  # so the page itself would be, too
        return result.error, result.message
    if result.error not in (None, "http_status", "too_many_redirects"):
        return str(result.error), f"robots.txt is out of reach: {result.message}"
    return "", robots.text_of(result.body) if status < min(heads.REDIRECTS) else ""
