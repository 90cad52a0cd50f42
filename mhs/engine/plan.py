"""A request's options merged with the config. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from mhs.config import Config, EngineSettings
from mhs.cookies import CookieJar
from mhs.engine.queue_records import Terms
from mhs.engine.rules.base import HopRule, Rules
from mhs.engine.rules.book import RuleBook
from mhs.engine.rules.host_lists import rule_for_client
from mhs.errors import Cause, TransferError
from mhs.http.hops import (
    Access,
    ClientHosts,
    HopRequest,
    OnTrace,
    with_exact_url,
    with_verbatim_url,
)
from mhs.http.proxies import parse_proxy
from mhs.http.rate_limits import credentials_digest
from mhs.http.streamed_body import StreamedBody
from mhs.http.urls import Credentials, Origin
from mhs.request import Decode, Options, header_pairs, may_repeat

NO_LIMIT = 1 << 62
STALL_CHECKS = 4  # in each stall_timeout
SWEEP_EVERY = 5.0  # seconds between the watchdog's looks for hops that have no timer yet
DEFAULT_STALL_TIMEOUT = 300.0  # where nothing else would end a request
# Bytes a second. In 30 s that is less than one small TCP segment, so it spares any real link.
DEFAULT_MIN_RATE = 16

N = TypeVar("N", int, float)


@dataclass(frozen=True, slots=True, repr=False)
class Plan:
    """Made once for all the requests that share their options."""

    request: HopRequest  # of the first hop
    rules: Rules
    timeout: float
    deadline: float
    stall_timeout: float
    min_rate: int | None  # the request's own
    connect_timeout: float | None  # the request's own; libcurl keeps the config's
    first_check: float  # seconds into a hop until one of its clocks is due. 0: no timer.
    max_body: int
    follow_redirects: bool
    discard_body: bool
    decode: Decode
    request_bytes: int  # of memory that the options take
    terms: Terms | None  # of the first hop
    max_wait: float

    def terms_for(self, request: HopRequest, crawl_delay: float = 0) -> Terms | None:
        """For any hop. A redirect may have dropped the credentials, or a URL brought its own."""
        if request is self.request and not crawl_delay:
            return self.terms
        return _terms(request, (self.terms or Terms())._replace(crawl_delay=crawl_delay))


def _terms(request: HopRequest, asked: Terms) -> Terms | None:
    terms = Terms(credentials_digest(request), *asked[1:])
    return terms if any(terms) else None


def _tightest(limit: N, asked: N | None) -> N:
    return min(limit, asked) if limit and asked else limit or asked or limit


def _headers(options: Options) -> tuple[tuple[str, str], ...]:
    pairs = header_pairs(options)
    if options.exact_headers:
        return tuple(pair if pair[1].isascii() else _as_bytes(*pair) for pair in pairs)
    names = {name.lower() for name, _ in pairs}
    if "range" in names and "accept-encoding" not in names:
        pairs.append(("Accept-Encoding", "identity"))  # or it would be a range of compressed bytes
    return tuple(pairs)


def _as_bytes(name: str, value: str) -> tuple[str, str]:
    """A header whose characters each go out as one byte."""
    if max(value) > "\xff":
        raise TransferError("bad_request", f"with exact_headers, the header {name} must be Latin-1")
    return name, value.encode("latin-1").decode("ascii", "surrogateescape")


def _refused(name: str, message: str) -> TransferError:
    return TransferError(name, message, Cause.REQUEST)


def _access(options: Options, engine: EngineSettings) -> Access | None:
    if options.proxy and not engine.allow_proxy:
        raise _refused("blocked", "the option proxy needs allow_proxy = yes in the config")
    if options.insecure and not engine.allow_insecure:
        raise _refused("blocked", "the option insecure needs allow_insecure = yes in the config")
    proxy = parse_proxy(options.proxy) if options.proxy else None
    access = Access(proxy, bool(options.insecure), options.egress == "public")
    return access if any(access) else None


def request_for_url(
    request: HopRequest, url: str, target: str, origin: Origin, credentials: Credentials | None
) -> HopRequest:
    """A plan's request with what `url` adds. The rest is that URL, parsed. Raises TransferError."""
    if credentials and not request.auth:
        request = request._replace(auth=credentials)
    if origin.scheme.startswith("ftp") and (request.method not in ("GET", "HEAD") or request.body):
        raise TransferError("bad_request", "FTP takes only GET and HEAD, without a body")
    if request.exact_url:
        return with_exact_url(request, url, target, origin)
    return with_verbatim_url(request, target) if "%" in target else request


def with_streamed_body(plan: Plan, body: StreamedBody) -> Plan:
    """A plan for one request alone. Raises TransferError."""
    request = plan.request
    if request.body is not None or request.method == "HEAD":
        raise _refused("bad_request", "a streamed body goes with neither HEAD nor another body")
    return replace(plan, request=request._replace(body=body, repeatable=False))


def make_plan(
    options: Options,
    config: Config,
    rule_book: RuleBook,
    jar: CookieJar,
    on_trace: OnTrace | None = None,
    is_internal: bool = False,
    client_hosts: ClientHosts | None = None,
    client_rules: Sequence[HopRule] = (),
) -> Plan:
    """`jar` is the session's. Raises TransferError past a limit."""
    engine, limits = config.engine, config.limits
    headers = _headers(options)
    body = options.body
    if not isinstance(body, bytes | None):  # a client reads files and iterables itself
        raise _refused("bad_request", "body must be text or bytes, or else be given as upload")
    auth = (options.auth[0].encode(), options.auth[1].encode()) if options.auth else None
    header_size = sum(len(name) + len(value) + 4 for name, value in headers)
    header_size += sum(map(len, auth or ()))
    if header_size > limits.max_header:
        raise _refused("too_large", f"the headers exceed max_header ({limits.max_header})")
    if body and len(body) > limits.max_post:
        raise _refused("too_large", f"the request body exceeds max_post ({limits.max_post})")
    cookies = engine.cookies if options.cookies is None else options.cookies
    request = HopRequest(
        method=options.effective_method,
        headers=headers,
        body=body,
        auth=auth,
        jar=jar if cookies else None,
        bandwidth=_tightest(engine.bandwidth, options.bandwidth),
        repeatable=may_repeat(options),
        access=_access(options, engine),
        exact_headers=bool(options.exact_headers),
        on_trace=on_trace,
        exact_url=bool(options.exact_url),
        client_hosts=client_hosts,
    )
    if client_hosts:
        client_rules = (rule_for_client(client_hosts), *client_rules)
    timeout = _tightest(engine.timeout, options.timeout)
    stall_timeout = _tightest(engine.stall_timeout, options.stall_timeout)
    if not (stall_timeout or timeout or options.deadline) and options.stall_timeout is None:
        stall_timeout = DEFAULT_STALL_TIMEOUT
    clocks = timeout, stall_timeout / STALL_CHECKS, options.connect_timeout
    has_timer = timeout or options.deadline or options.connect_timeout
    left_to_sweep = not has_timer and stall_timeout / STALL_CHECKS >= SWEEP_EVERY
    per_host, rate = options.per_host or 0, options.per_host_rate or 0
    asked = Terms(per_host=per_host, per_host_rate=rate, gentle=bool(options.gentle))
    return Plan(
        request=request,
        rules=Rules(*rule_book.rules_for(options, is_internal, client_rules)),
        timeout=timeout,
        deadline=options.deadline or 0,
        stall_timeout=stall_timeout,
        min_rate=options.min_rate,
        connect_timeout=options.connect_timeout,
        first_check=0 if left_to_sweep else min(filter(None, clocks), default=0),
        max_body=_tightest(engine.max_body, options.max_body) or NO_LIMIT,
        follow_redirects=options.follow_redirects is not False,
        discard_body=bool(options.discard_body),
        decode=True if options.decode is None else options.decode,
        terms=_terms(request, asked),
        max_wait=options.max_wait or 0,
        request_bytes=header_size + len(body or b""),
    )
