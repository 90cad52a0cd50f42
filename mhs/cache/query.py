"""What a request asks of the cache, worked out once for all its hops. No I/O."""

import math
import re
from collections.abc import Container, Iterable, Sequence
from hashlib import blake2b

from mhs.cache import fields
from mhs.http.hops import header_bytes

_SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE"})
# Any other header may be a secret, or say who asks, whatever its name. With these, an origin that
# answers differently must say so in Vary, or else the cache itself does what they ask.
_is_shared_header = re.compile(
    r"accept(?:-charset|-encoding|-language)?|priority|user-agent|referer|dnt|sec-gpc"
    r"|sec-fetch-[a-z-]+|sec-ch-ua(?:-mobile|-platform)?|upgrade-insecure-requests"
    r"|cache-control|pragma|range|if-(?:modified-since|none-match|range)"
    r"|connection|keep-alive|te|content-length",
    re.IGNORECASE,
).fullmatch
# These differ in every request, and say nothing of who sends it.
_is_tracing_header = re.compile(
    r"b3|request-id|sentry-trace|traceparent|tracestate|uber-trace-id"
    r"|x-(?:request-id|correlation-id|trace-id|amzn-trace-id|cloud-trace-context|b3-[a-z]+"
    r"|datadog-(?:trace-id|parent-id|sampling-priority))",
    re.IGNORECASE,
).fullmatch
_ANY_ORDER_OR_CASE = frozenset({b"accept-charset", b"accept-encoding", b"accept-language"})
_ONE_RANGE = re.compile(rb"bytes=(?:(\d{1,18})-(\d{0,18})|-(\d{1,18}))", re.I).fullmatch
_REFUSED = re.compile(rb"q=0(?:\.0*)?").fullmatch
_VARIANTS_REMEMBERED = 16


def separates_copies(header: str) -> bool:
    """Whether only requests with the same value of this header may share an answer."""
    return not (_is_shared_header(header) or _is_tracing_header(header))


class Query:
    """`headers` are all that go out. `private` is whatever else must be equal to share answers.

    `ignored_headers` are further names, in lower case, whose values needn't be equal.
    """

    def __init__(
        self,
        method: str,
        headers: Sequence[tuple[str, str]],
        *,
        has_body: bool,
        private: Sequence[bytes],
        max_age: float | None,
        bypass: bool,
        ignored_headers: Container[str] = (),
    ) -> None:
        sent: dict[bytes, list[bytes]] = {}
        for name, text in headers:
            sent.setdefault(name.lower().encode(), []).append(header_bytes(name, text).strip())
        secrets = [
            (key, b", ".join(sent[key]))  # several lines mean the same as one with commas
            for key in sorted(sent)
            if separates_copies(key.decode()) and key.decode() not in ignored_headers
        ]
        self._sent = sent
        self._variants: dict[bytes, bytes] = {}
        self.partition = _digest([_digest(private), *map(_digest, secrets)])
        self.has_authorization = b"authorization" in sent
        self.codings = _accepted_codings(sent.get(b"accept-encoding", ()))

        asked = fields.directives(sent.get(b"cache-control") or _pragma(sent))
        self.max_age = max_age  # the option, which can also lengthen a lifetime
        self.no_cache = b"no-cache" in asked
        self.no_store = b"no-store" in asked
        self.only_if_cached = b"only-if-cached" in asked
        self.oldest = fields.seconds(asked.get(b"max-age"))
        self.min_fresh = fields.seconds(asked.get(b"min-fresh")) or 0
        max_stale = asked.get(b"max-stale")
        self.max_stale = math.inf if max_stale == b"" else fields.seconds(max_stale) or 0
        self.stale_if_error = fields.seconds(asked.get(b"stale-if-error")) or 0

        self.if_none_match = fields.members(sent.get(b"if-none-match", ()))
        since = sent.get(b"if-modified-since")
        self.if_modified_since = fields.date(since[0]) if since else None
        self.is_conditional = bool(since) or b"if-none-match" in sent
        self.if_range = b",".join(sent.get(b"if-range", ()))
        self.range = _range(b",".join(sent[b"range"])) if b"range" in sent else None

        self.is_head = method == "HEAD"
        self.is_unsafe = method not in _SAFE_METHODS
        self.uses_cache = (
            method in ("GET", "HEAD")
            and not (bypass or has_body)
            and sent.keys().isdisjoint((b"if-match", b"if-unmodified-since", b"upgrade"))
            and (b"range" not in sent or self.range is not None)
        )
        # Whether it needs an answer that the origin gives after this request was made.
        self.must_ask_origin = self.no_cache or self.oldest == 0 or max_age == 0
        # Whether it wants the whole response, just as it is stored.
        self.is_plain = not (self.is_head or self.is_conditional or self.range)

    def variant(self, vary: bytes) -> bytes:
        """A digest of this request's values for the header names in `vary`."""
        found = self._variants.get(vary)
        if found is None:
            if len(self._variants) >= _VARIANTS_REMEMBERED:
                self._variants.clear()
            found = self._variants[vary] = _digest(map(self._normalized, vary.split(b",")))
        return found

    def _normalized(self, name: bytes) -> bytes:
        if name not in self._sent:
            return name
        values = fields.members(self._sent[name])
        if name in _ANY_ORDER_OR_CASE:
            values = sorted(value.lower().replace(b" ", b"") for value in values)
        if name == b"accept-encoding" and values == [b"br", b"deflate", b"gzip", b"zstd"]:
            # Stored entries are named after the default without zstd. Sharing them is safe,
            # since `codings` keeps a body from a request that doesn't accept its coding.
            values = values[:-1]
        return name + b":" + b",".join(values)


def _digest(parts: Iterable[bytes]) -> bytes:
    return blake2b(b"".join(b"%d:%b" % (len(p), p) for p in parts), digest_size=32).digest()


def _pragma(sent: dict[bytes, list[bytes]]) -> list[bytes]:
    """HTTP/1.0's way to say no-cache."""
    return [value for value in fields.members(sent.get(b"pragma", ())) if value == b"no-cache"]


def _accepted_codings(values: Iterable[bytes]) -> dict[bytes, bool]:
    accepted = {}
    for member in fields.members(values):
        name, _, weight = member.lower().replace(b" ", b"").partition(b";")
        accepted[name.removeprefix(b"x-")] = not _REFUSED(weight)
    return accepted


def _range(value: bytes) -> slice | None:
    """The bytes that a Range header asks for. None for anything but one valid range."""
    match = _ONE_RANGE(value)
    if not match:
        return None
    first, last, suffix = match.groups()
    if suffix:
        return slice(-int(suffix), None) if int(suffix) else slice(0, 0)
    if not last:
        return slice(int(first), None)
    return slice(int(first), int(last) + 1) if int(first) <= int(last) else None
