"""What to fetch and how, checked once, and its JSON form.

Options are apart from the URL so that a million URLs can share one checked object.
A new option is one field of `Options`, and the code that acts on it, usually in engine/plan.py.
"""

import base64
from collections.abc import AsyncIterable, Iterable, Mapping, Sized
from dataclasses import KW_ONLY, InitVar, dataclass, field, fields
from functools import cached_property
from typing import Any, Final, Literal, TypeVar

from mhs import option_kinds as kinds
from mhs.body_source import BodySource
from mhs.errors import RequestError
from mhs.http import heads
from mhs.shorthands import Fields, encode_body, encode_fields, with_query
from mhs.text import suggest

_IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS", "PUT", "DELETE", "TRACE"})
_MOST_MIRRORS = 1000
_HEADER_OPTIONS = {
    "user_agent": "User-Agent",
    "etag": "If-None-Match",
    "modified_since": "If-Modified-Since",
}

# Once checked, it is bytes or a BodySource.
AnyBody = bytes | str | BodySource | Iterable[bytes] | AsyncIterable[bytes]
Decode = bool | Literal["unless_archive"]
UNLESS_ARCHIVE: Final = kinds.UNLESS_ARCHIVE

_Self = TypeVar("_Self", bound="Options")


def _option(kind: kinds.OptionKind, description: str) -> Any:
    schema = kind.schema | {"description": description}
    return field(default=None, metadata={"check": kind.check, "schema": schema})


@dataclass(frozen=True, kw_only=True, repr=False)
class Options:
    """How to fetch. None leaves a choice to the server's config."""

    method: str | None = _option(kinds.METHOD, "GET, or POST when there is a body.")
    headers: Mapping[str, str] | Iterable[tuple[str, str]] | None = _option(
        kinds.HEADERS, "A map, or a list of name and value pairs."
    )
    body: AnyBody | None = _option(kinds.BODY, "Text is sent as UTF-8.")  # noqa: RUF009
    auth: tuple[str, str] | None = _option(kinds.LOGIN, "Login and password, for Basic or Digest.")
    timeout: float | None = _option(kinds.SECONDS, "For one attempt.")
    deadline: float | None = _option(kinds.SECONDS, "For everything, with queue and retries.")
    stall_timeout: float | None = _option(kinds.SECONDS, "The longest that a transfer may stall.")
    min_rate: int | None = _option(kinds.COUNT, "Fewer bytes a second count as a stall.")
    connect_timeout: float | None = _option(kinds.SECONDS, "For lookup, connecting and TLS.")
    max_body: int | None = _option(kinds.COUNT, "The largest body, after decoding.")
    follow_redirects: bool | None = _option(kinds.FLAG, "False makes a redirect the result.")
    discard_body: bool | None = _option(kinds.FLAG, "Receive the body and drop it.")
    retries: int | None = _option(kinds.COUNT, "Further attempts after a transient failure.")
    retry_post: bool | None = _option(kinds.FLAG, "Retry also a method that is not idempotent.")
    cookies: bool | None = _option(kinds.FLAG, "Use the session's cookie jar.")
    bandwidth: int | None = _option(kinds.COUNT, "Bytes a second.")
    user_agent: str | None = _option(kinds.TEXT, "Sent as User-Agent.")
    etag: str | None = _option(kinds.TEXT, "Sent as If-None-Match.")
    modified_since: str | None = _option(kinds.TEXT, "Sent as If-Modified-Since.")
    decode: Decode | None = _option(kinds.DECODE, "False leaves a body compressed.")  # noqa: RUF009
    proxy: str | None = _option(kinds.PROXY, "An HTTP or SOCKS proxy's URL. It needs allow_proxy.")
    insecure: bool | None = _option(kinds.FLAG, "Accept any certificate. It needs allow_insecure.")
    exact_headers: bool | None = _option(kinds.FLAG, "Add no headers, and send values as Latin-1.")
    exact_url: bool | None = _option(kinds.FLAG, "Send the path and query as they are written.")
    robots: bool | None = _option(kinds.FLAG, "Obey robots.txt. False doesn't undo the config.")
    cache: bool | None = _option(kinds.FLAG, "False bypasses the cache.")
    max_age: float | None = _option(kinds.SECONDS, "Accept any stored copy that is this young.")
    egress: Literal["public", "any"] | None = _option(
        kinds.EGRESS, "With public, reach public addresses only."
    )
    per_host: int | None = _option(kinds.COUNT, "Transfers at once to a host.")
    per_host_rate: float | None = _option(kinds.RATE, "Requests a second to a host.")
    gentle: bool | None = _option(kinds.FLAG, "Add requests to a host only while that is faster.")
    max_wait: float | None = _option(kinds.SECONDS, "How long to slow down for nothing but 429s.")

    def __post_init__(self) -> None:
        for name, value in self.given.items():
            object.__setattr__(self, name, _CHECKS[name](name, value))
        del self.__dict__["given"]
        _check_together(self)

    def __repr__(self) -> str:
        # Names only: any value may be a secret.
        return f"<{type(self).__name__} with {', '.join(self.given) or 'no options'}>"

    @cached_property
    def given(self) -> dict[str, Any]:
        """The options that are set, by name."""
        values = self.__dict__
        return {name: values[name] for name in OPTION_NAMES if values[name] is not None}

    @property
    def effective_method(self) -> str:
        return self.method or ("GET" if self.body is None else "POST")


@dataclass(frozen=True, repr=False)
class Request(Options):
    """A URL with its own options. It can go wherever a URL goes."""

    url: str
    _: KW_ONLY
    tag: Any = field(default=None, compare=False)  # the caller's own; it comes back in the result
    params: InitVar[Fields | None] = None
    json: InitVar[Any] = None
    data: InitVar[Fields | None] = None

    def __post_init__(self, params: Fields | None, json: Any, data: Fields | None) -> None:
        if not isinstance(self.url, str):
            raise RequestError(f"url must be a string, not {type(self.url).__name__}")
        if params is not None:
            vars(self)["url"] = with_query(self.url, encode_fields("params", params))
        if json is not None or data is not None:
            vars(self).update(with_encoded_body(self, json, data))
        super().__post_init__()


OPTION_NAMES = tuple(option.name for option in fields(Options))
OPTION_SCHEMAS = {option.name: option.metadata["schema"] for option in fields(Options)}
_CHECKS = {option.name: option.metadata["check"] for option in fields(Options)}


def check_race(mirrors: Sized, hedge: object) -> None:
    if not 0 < len(mirrors) <= _MOST_MIRRORS:
        raise RequestError(f"a race needs from 1 to {_MOST_MIRRORS} URLs")
    if hedge is not None:
        kinds.SECONDS.check("hedge", hedge)


def _check_together(options: Options) -> None:
    if options.body is not None and options.effective_method == "HEAD":
        raise RequestError("a HEAD request can't have a body")


NO_OPTIONS = Options()
FOR_A_FILE = Options(decode=UNLESS_ARCHIVE)  # the defaults where a body is saved


def header_pairs(options: Options) -> list[tuple[str, str]]:
    """Every header that the options ask for. One in `headers` overrides its shorthand."""
    pairs: list[tuple[str, str]] = list(options.given.get("headers", ()))
    names = {name.lower() for name, _ in pairs}
    for option, name in _HEADER_OPTIONS.items():
        if option in options.given and name.lower() not in names:
            pairs.append((name, options.given[option]))
    return pairs


def why_not_the_page(head: bytes, options: Options) -> str:
    """Why a response that is no error isn't the page that was asked for. Empty if it is."""
    return heads.why_not_the_page(head, options.effective_method, header_pairs(options))


def with_encoded_body(options: Options, json: Any, data: Fields | None) -> dict[str, Any]:
    """The values of `body` and `headers` that `json` or `data` stands for."""
    if json is None and data is None:
        return {}
    body, content_type = encode_body(options.body, json, data)
    headers = kinds.HEADERS.check("headers", options.headers or ())
    if all(name.lower() != "content-type" for name, _ in headers):
        headers += (("Content-Type", content_type),)
    return {"body": body, "headers": headers}


def may_repeat(options: Options) -> bool:
    """Whether sending the request twice does no harm, or its owner has said so."""
    return bool(options.retry_post) or options.effective_method in _IDEMPOTENT


def with_defaults(options: _Self, defaults: Options) -> _Self:
    """`options`, with what it leaves open taken from `defaults`. Headers merge by name."""
    if not defaults.given:
        return options
    merged = defaults.given | options.given
    if defaults.headers:
        names = {name.lower() for name, _ in header_pairs(options)}
        inherited = [p for p in defaults.given["headers"] if p[0].lower() not in names]
        merged["headers"] = (*inherited, *options.given.get("headers", ()))
    # Each value has been checked, and many requests may share these defaults.
    result = object.__new__(type(options))
    vars(result).update(vars(options), **merged, given=merged)
    _check_together(result)
    return result


def make_options(values: Mapping[str, Any]) -> Options:
    """Options from keyword arguments."""
    _check_names(values)
    return Options(**values) if values else NO_OPTIONS


def _check_names(names: Iterable[str]) -> None:
    for name in names:
        if name not in OPTION_NAMES:
            raise RequestError(f"unknown option {name[:40]!r}{suggest(name, OPTION_NAMES)}")


def options_to_json(options: Options) -> dict[str, Any]:
    values = dict(options.given)
    if "body" in values:
        values["body_base64"] = base64.b64encode(values.pop("body")).decode()
    return values


def options_from_json(value: object) -> Options:
    if not isinstance(value, dict):
        raise RequestError("options must be a JSON object")
    return make_options(_with_decoded_body(value))


def request_from_json(value: object) -> Request:
    """A Request from a parsed JSON value: a URL, or an object with `url` and options."""
    if isinstance(value, str):
        return Request(value)
    if not isinstance(value, dict) or "url" not in value:
        raise RequestError('a request must be a URL, or an object with a "url"')
    values = _with_decoded_body(value)
    url = values.pop("url")
    _check_names(values)
    return Request(url, **values)


def _with_decoded_body(value: dict[str, Any]) -> dict[str, Any]:
    values = dict(value)
    if not isinstance(values.get("body"), str | bytes | None):  # a list would pass for pieces
        raise RequestError("body must be text or bytes")
    encoded = values.pop("body_base64", None)
    if encoded is not None:
        if values.get("body") is not None:
            raise RequestError("give body or body_base64, not both")
        try:
            values["body"] = base64.b64decode(encoded, validate=True)
        except (ValueError, TypeError):
            raise RequestError("body_base64 is not base64") from None
    return values
