"""A request's options merged with the config, and the rules for redirects and retries. No I/O."""

import random
from dataclasses import dataclass, replace
from typing import TypeVar

from mhs.config import Config
from mhs.errors import FAILURES, TransferError
from mhs.hops import HopRequest
from mhs.request import Options, header_pairs, may_repeat
from mhs.urls import Credentials

_PASSING_STATUSES = frozenset({408, 429, 500, 502, 503, 504})
_LONGEST_DELAY = 30.0
NO_LIMIT = 1 << 62

N = TypeVar("N", int, float)


@dataclass(frozen=True, slots=True, repr=False)
class Plan:
    shape: HopRequest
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
    shape = HopRequest(
        method=options.effective_method,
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


def is_passing(error: str, status: int) -> bool:
    return status in _PASSING_STATUSES if error == "http_status" else FAILURES[error].passing


def retry_delay(first: float, attempts: int) -> float:
    """The wait after attempt number `attempts`. Jitter keeps clients from returning together."""
    return min(_LONGEST_DELAY, first * (1 << min(attempts - 1, 30))) * random.uniform(0.75, 1.25)
