"""What to fetch and how, checked once, and its JSON form.

Options are apart from the URL so that a million URLs can share one checked object.
"""

import base64
import re
from collections.abc import Iterable, Mapping, Sized
from dataclasses import KW_ONLY, InitVar, dataclass, field, fields
from functools import cached_property
from typing import Any, Final, Literal, TypeVar

from mhs.errors import RequestError
from mhs.shorthands import Fields, encode_body, encode_fields, with_query
from mhs.text import suggest

_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROLS = bytes([*range(0x09), *range(0x0A, 0x20), 0x7F])  # all but the tab
_FRAMING = frozenset({"content-length", "transfer-encoding"})
_IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS", "PUT", "DELETE", "TRACE"})
_MOST_MIRRORS = 1000
_MOST_HEADERS = 1000  # each start of a transfer goes through them all
_SECONDS = ("timeout", "deadline", "stall_timeout", "connect_timeout", "max_age")
_COUNTS = ("max_body", "retries", "bandwidth")
_FLAGS = (
    "follow_redirects",
    "discard_body",
    "retry_post",
    "cookies",
    "insecure",
    "exact_headers",
    "robots",
    "cache",
)
_HEADER_OPTIONS = {
    "user_agent": "User-Agent",
    "etag": "If-None-Match",
    "modified_since": "If-Modified-Since",
}

Decode = bool | Literal["unless_archive"]
UNLESS_ARCHIVE: Final = "unless_archive"

_Self = TypeVar("_Self", bound="Options")


@dataclass(frozen=True, kw_only=True, repr=False)
class Options:
    """How to fetch. None leaves a choice to the server's config."""

    method: str | None = None
    headers: Mapping[str, str] | Iterable[tuple[str, str]] | None = None
    body: bytes | str | None = None
    auth: tuple[str, str] | None = None
    timeout: float | None = None
    deadline: float | None = None
    stall_timeout: float | None = None
    connect_timeout: float | None = None
    max_body: int | None = None
    follow_redirects: bool | None = None
    discard_body: bool | None = None
    retries: int | None = None
    retry_post: bool | None = None
    cookies: bool | None = None
    bandwidth: int | None = None
    user_agent: str | None = None
    etag: str | None = None
    modified_since: str | None = None
    decode: Decode | None = None
    proxy: str | None = None
    insecure: bool | None = None
    exact_headers: bool | None = None
    robots: bool | None = None
    cache: bool | None = None
    max_age: float | None = None
    egress: Literal["public", "any"] | None = None

    def __post_init__(self) -> None:
        for name, value in self.given.items():
            object.__setattr__(self, name, _checked(name, value))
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


def check_seconds(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1e9:
        raise RequestError(f"{name} must be a number of seconds, 0 or more")
    return value


def check_race(mirrors: Sized, hedge: object) -> None:
    if not 0 < len(mirrors) <= _MOST_MIRRORS:
        raise RequestError(f"a race needs from 1 to {_MOST_MIRRORS} URLs")
    if hedge is not None:
        check_seconds("hedge", hedge)


def _check_together(options: Options) -> None:
    if options.body is not None and options.effective_method == "HEAD":
        raise RequestError("a HEAD request can't have a body")


def _checked(name: str, value: Any) -> object:
    if name in _SECONDS:
        return check_seconds(name, value)
    if name in _COUNTS:
        if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value < 2**62:
            raise RequestError(f"{name} must be a whole number, 0 or more")
    elif name in _FLAGS:
        if not isinstance(value, bool):
            raise RequestError(f"{name} must be true or false")
    elif name == "decode":
        if not isinstance(value, bool) and value != UNLESS_ARCHIVE:
            raise RequestError(f'decode must be true, false or "{UNLESS_ARCHIVE}"')
    elif name == "egress":
        if value not in ("public", "any"):
            raise RequestError('egress must be "public" or "any"')
    elif name == "method":
        if not isinstance(value, str) or not _TOKEN.fullmatch(value) or value.upper() == "CONNECT":
            raise RequestError("method must be an HTTP method other than CONNECT, such as GET")
        return value.upper()
    elif name == "headers":
        return _checked_headers(value)
    elif name == "body":
        return _checked_body(value)
    elif name == "proxy":
        from mhs.http.proxies import parse_proxy

        parse_proxy(_checked_text(name, value))
    elif name == "auth":
        if not isinstance(value, tuple | list) or len(value) != 2:
            raise RequestError("auth must be a pair: login and password")
        return tuple(_checked_text("auth", part) for part in value)
    else:
        return _checked_text(name, value)
    return value


def _checked_text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise RequestError(f"{name} must be a string")
    if not _is_safe(value):
        raise RequestError(f"{name} must not contain CR, LF or other control characters")
    return value


def _is_safe(text: str) -> bool:
    # A regular expression would take ten times as long, and the text may have megabytes.
    try:
        data = text.encode()
    except UnicodeEncodeError:  # half of a surrogate pair
        return False
    return len(data.translate(None, _CONTROLS)) == len(data)


def _checked_body(value: object) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if not isinstance(value, str):
        raise RequestError("body must be text or bytes")
    try:
        return value.encode()
    except UnicodeEncodeError:
        raise RequestError("body is not valid Unicode text") from None


def _checked_headers(value: object) -> tuple[tuple[str, str], ...]:
    shape = "headers must map names to values, or be a list of name and value pairs"
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise RequestError(shape)
    pairs: list[tuple[str, str]] = []
    for pair in value.items() if isinstance(value, Mapping) else value:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise RequestError(shape)
        if len(pairs) == _MOST_HEADERS:
            raise RequestError(f"a request may have at most {_MOST_HEADERS} headers")
        name, text = pair
        if not isinstance(name, str) or not _TOKEN.fullmatch(name):
            raise RequestError("a header's name must be one word, without a colon, CR or LF")
        if name.lower() in _FRAMING:
            raise RequestError(f"the header {name} is set from the body; leave it out")
        pairs.append((name, _checked_text(f"the header {name}", text)))
    return tuple(pairs)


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


def with_encoded_body(options: Options, json: Any, data: Fields | None) -> dict[str, Any]:
    """The values of `body` and `headers` that `json` or `data` stands for."""
    if json is None and data is None:
        return {}
    body, content_type = encode_body(options.body, json, data)
    headers = _checked_headers(options.headers or ())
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
    encoded = values.pop("body_base64", None)
    if encoded is not None:
        if values.get("body") is not None:
            raise RequestError("give body or body_base64, not both")
        try:
            values["body"] = base64.b64decode(encoded, validate=True)
        except (ValueError, TypeError):
            raise RequestError("body_base64 is not base64") from None
    return values
