"""A request's options merged with the config, and the rules for redirects and retries. No I/O."""

import random
import re
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from mhs.config import Config
from mhs.engine.urls import Credentials, Origin
from mhs.errors import FAILURES, TransferError
from mhs.request import Options, header_pairs, may_repeat, method_of

REDIRECTS = frozenset({301, 302, 303, 307, 308})
_PASSING_STATUSES = frozenset({408, 429, 500, 502, 503, 504})
_LONGEST_DELAY = 30.0
NO_LIMIT = 1 << 62
_LOWER_CASE_ESCAPE = re.compile(r"[^?]*%(?:[a-f][0-9a-fA-F]|[0-9A-F][a-f])").match

# Any other header may hold a secret, so only these follow a redirect to another origin.
HARMLESS_HEADERS = frozenset(
    {
        "accept",
        "accept-encoding",
        "accept-language",
        "cache-control",
        "content-type",
        "if-modified-since",
        "if-none-match",
        "if-range",
        "range",
        "user-agent",
    }
)

N = TypeVar("N", int, float)


class Shape(NamedTuple):
    """What libcurl must be told about a request, besides its URL."""

    method: str = "GET"
    headers: tuple[tuple[str, str], ...] = ()
    body: bytes | None = None
    auth: Credentials | None = None
    cookies: bool = False
    bandwidth: int = 0
    repeatable: bool = True
    verbatim: str = ""  # the URL, if libcurl would otherwise change it


@dataclass(frozen=True, slots=True, repr=False)
class Plan:
    shape: Shape
    timeout: float
    deadline: float
    stall_timeout: float
    max_body: int
    follow: bool
    discard: bool
    retries: int
    weight: int  # bytes of memory that the options take


def _tightest(limit: N, asked: N | None) -> N:
    return min(limit, asked) if limit and asked else limit or asked or limit


def make_plan(options: Options, config: Config) -> Plan:
    engine, limits = config.engine, config.limits
    headers = tuple(header_pairs(options))
    body = options.body.encode() if isinstance(options.body, str) else options.body
    auth = (options.auth[0].encode(), options.auth[1].encode()) if options.auth else None
    header_size = sum(len(name) + len(value) + 4 for name, value in headers)
    header_size += sum(map(len, auth or ()))
    if header_size > limits.max_header:
        raise TransferError("too_large", f"the headers exceed max_header ({limits.max_header})")
    if body and len(body) > limits.max_post:
        raise TransferError("too_large", f"the request body exceeds max_post ({limits.max_post})")
    shape = Shape(
        method=method_of(options),
        headers=headers,
        body=body,
        auth=auth,
        cookies=engine.cookies if options.cookies is None else options.cookies,
        bandwidth=_tightest(engine.bandwidth, options.bandwidth),
        repeatable=may_repeat(options),
    )
    retries = engine.retries
    if options.retries is not None:
        retries = min(options.retries, max(engine.retries, engine.max_retries))
    return Plan(
        shape=shape,
        timeout=_tightest(engine.timeout, options.timeout),
        deadline=options.deadline or 0,
        stall_timeout=_tightest(engine.stall_timeout, options.stall_timeout),
        max_body=_tightest(engine.max_body, options.max_body) or NO_LIMIT,
        follow=options.follow_redirects is not False,
        discard=bool(options.discard_body),
        retries=retries if shape.repeatable else 0,
        weight=header_size + len(body or b""),
    )


def with_credentials(plan: Plan, credentials: Credentials) -> Plan:
    """The plan with the login and password from a URL, unless it has its own."""
    return replace(plan, shape=plan.shape._replace(auth=plan.shape.auth or credentials))


def verbatim(shape: Shape, url: str) -> Shape:
    """The shape for `url`. libcurl puts a path's escapes in upper case, which some servers mind."""
    # Digest would still sign the changed path.
    kept = url if not shape.auth and _LOWER_CASE_ESCAPE(url) else ""
    return shape if kept == shape.verbatim else shape._replace(verbatim=kept)


def redirected(shape: Shape, status: int, old: Origin, new: Origin) -> Shape:
    """The request for the next hop."""
    if not new.scheme.startswith("http"):
        raise TransferError("bad_scheme", "redirected to a URL that is not http or https")
    if (status == 303 and shape.method != "HEAD") or (status < 303 and shape.method == "POST"):
        headers = tuple(h for h in shape.headers if not h[0].lower().startswith("content-"))
        shape = shape._replace(method="GET", body=None, headers=headers, repeatable=True)
    if new != old:
        headers = tuple(h for h in shape.headers if h[0].lower() in HARMLESS_HEADERS)
        shape = shape._replace(auth=None, headers=headers)
    return shape


def is_passing(error: str, status: int) -> bool:
    return status in _PASSING_STATUSES if error == "http_status" else FAILURES[error].passing


def retry_delay(first: float, attempts: int) -> float:
    """The wait after attempt number `attempts`. Jitter keeps clients from returning together."""
    return min(_LONGEST_DELAY, first * (1 << min(attempts - 1, 30))) * random.uniform(0.75, 1.25)
