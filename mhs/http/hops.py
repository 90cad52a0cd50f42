"""A hop is one request and its response. What is sent, and how a redirect changes it."""

import re
from collections.abc import Callable
from typing import NamedTuple

from mhs.cookies import CookieJar, Place, cookies_in
from mhs.errors import Cause, TransferError
from mhs.http import urls
from mhs.http.proxies import Proxy
from mhs.http.streamed_body import StreamedBody
from mhs.http.urls import Credentials, Origin

_LOWER_CASE_ESCAPE = re.compile(r"[^?]*%(?:[a-f][0-9a-fA-F]|[0-9A-F][a-f])").match
# The path and query of a URL, if they can stand in a request line as they are.
_SENDABLE_TARGET = re.compile(r"https?://[^/\\?#]+(/[!\"$-~]*)(?:#.*)?", re.IGNORECASE).fullmatch

# Any other header may hold a secret, so only these follow a redirect to another origin.
HARMLESS_HEADERS = frozenset(
    {
        "accept",
        "accept-encoding",
        "accept-language",
        "cache-control",
        "if-modified-since",
        "if-none-match",
        "if-range",
        "range",
        "user-agent",
    }
)
# These describe a request's body, so they go wherever it goes.
BODY_HEADERS = frozenset(
    {
        "content-digest",
        "content-disposition",
        "content-encoding",
        "content-language",
        "content-location",
        "content-md5",
        "content-range",
        "content-type",
        "digest",
        "repr-digest",
    }
)
_ENTITY_TAG_HEADERS = frozenset({"if-match", "if-none-match", "if-range"})
_MOST_BYTES_IN_A_CHAIN = 32 * 1024  # of cookies


# Given a head that was sent or received, as lines for people. It must neither raise nor cancel.
OnTrace = Callable[[str], None]


class Access(NamedTuple):
    """How a request wants its origins reached, where that is not as the config says."""

    proxy: Proxy | None
    insecure: bool  # the origin's certificate goes unchecked
    public_only: bool = False  # whatever the config's egress allows


class ClientHosts(NamedTuple):
    """A named client's own allow_hosts and deny_hosts."""

    client: str
    allow: tuple[str, ...]
    deny: tuple[str, ...]


class HopRequest(NamedTuple):
    """What is sent in one hop, besides the URL. Many hops can share one of these."""

    method: str = "GET"
    headers: tuple[tuple[str, str], ...] = ()
    body: bytes | StreamedBody | None = None
    auth: Credentials | None = None
    jar: CookieJar | None = None  # the session's, or else one for this chain of redirects
    bandwidth: int = 0
    repeatable: bool = True  # whether sending it twice does no harm
    verbatim_url: str = ""  # the URL, if libcurl would otherwise change it
    resends: int = 0  # how often this hop has been sent before, in vain
    access: Access | None = None
    exact_headers: bool = False  # libcurl adds none but Host and Content-Length
    on_trace: OnTrace | None = None
    exact_url: bool = False  # the first hop's path and query go out as the client wrote them
    client_hosts: ClientHosts | None = None  # they also bind what is fetched for its sake


class HopFailure(NamedTuple):
    name: str  # from mhs.errors.FAILURES
    message: str
    transient: bool | None = None  # whether a retry may help, if the name alone doesn't tell
    code: int = 0  # libcurl's, where that says more than the name
    resendable: bool = False  # whether the hop may simply be sent again
    cause: Cause | None = None  # if it is finer than the name's usual one

    @classmethod
    def of(cls, error: TransferError) -> "HopFailure":
        return cls(error.name, str(error), cause=error.cause)

    def as_error(self) -> TransferError:
        return TransferError(self.name, self.message, self.cause)


class Redirect(NamedTuple):
    url: str
    origin: Origin
    request: HopRequest


def too_large(max_body: int) -> HopFailure:
    return HopFailure("too_large", f"the body exceeds max_body ({max_body})")


def with_verbatim_url(request: HopRequest, url: str) -> HopRequest:
    """libcurl puts a path's escapes in upper case, which some servers mind."""
    # Digest would still sign the changed path.
    kept = url if not request.auth and _LOWER_CASE_ESCAPE(url) else ""
    return request if kept == request.verbatim_url else request._replace(verbatim_url=kept)


def with_exact_url(request: HopRequest, written: str, url: str, origin: Origin) -> HopRequest:
    """For the option `exact_url`. `url` is what parsing has made of `written`."""
    target = _SENDABLE_TARGET(written) if written != url else None
    if target and not request.auth and origin.prefix + target[1] != url:
        return request._replace(verbatim_url=origin.prefix + target[1])
    return with_verbatim_url(request, url)


def follow(url: str, origin: Origin, request: HopRequest, status: int, location: str) -> Redirect:
    """The hop after `url` has answered with `status` and `location`. Raises TransferError."""
    try:
        new_url, new_origin, credentials = urls.parse_fully(location, url)
    except TransferError as error:
        raise TransferError(error.name, f"bad redirect: {error}") from None
    request = redirected(request, status, origin, new_origin)
    request = request._replace(auth=credentials or request.auth, resends=0)
    return Redirect(new_url, new_origin, with_verbatim_url(request, new_url))


def redirected(request: HopRequest, status: int, old: Origin, new: Origin) -> HopRequest:
    """What is left of `request` after a redirect from one origin to the same or another."""
    if not new.scheme.startswith("http"):
        raise TransferError("bad_scheme", "redirected to a URL that is not http or https")
    method = request.method
    if (status == 303 and method != "HEAD") or (status < 303 and method == "POST"):
        headers = tuple(h for h in request.headers if not _is_about_body(h[0].lower()))
        request = request._replace(method="GET", body=None, headers=headers, repeatable=True)
    if new != old:
        kept = HARMLESS_HEADERS | BODY_HEADERS
        headers = tuple(h for h in request.headers if h[0].lower() in kept)
        request = request._replace(auth=None, headers=headers)
    return request


def _is_about_body(header: str) -> bool:
    return header.startswith("content-") or header in BODY_HEADERS


def header_bytes(name: str, value: str) -> bytes:
    """A request header's value on the wire. Entity tags are bytes, which Latin-1 stands for."""
    if name.lower() in _ENTITY_TAG_HEADERS and max(value, default="") <= "\xff":
        return value.encode("latin-1")
    return value.encode(errors="surrogateescape")


def without_usual_host(request: HopRequest, origin: Origin) -> HopRequest:
    """Without a Host header that only repeats the URL's, as httpx sends with every request."""
    usual = "host", origin.authority
    headers = tuple(pair for pair in request.headers if (pair[0].lower(), pair[1]) != usual)
    return request if len(headers) == len(request.headers) else request._replace(headers=headers)


def place_of(url: str, origin: Origin, request: HopRequest) -> Place:
    """Whose cookies a hop sends and gets. A Host header counts for more than the URL."""
    host = origin.host
    for name, value in request.headers:
        if name.lower() == "host" and value.strip():
            host = re.sub(r":\d*$", "", value.strip().lower()).strip("[]").removesuffix(".")
    return Place(host, url[len(origin.prefix) :].partition("?")[0], origin.scheme == "https")


def cookie_header(url: str, origin: Origin, request: HopRequest) -> str:
    """All the cookies that a hop would send now. The request's own stand in for the jar's."""
    own = [value.strip("; \t") for name, value in request.headers if name.lower() == "cookie"]
    names = {_cookie_name(pair) for value in own for pair in value.split(";")}
    stored = request.jar.cookies_for(place_of(url, origin, request)) if request.jar else []
    pairs = [f"{cookie.name}={cookie.value}" for cookie in stored if cookie.name not in names]
    return "; ".join(filter(None, own + pairs))


def with_cookies_of(head: bytes, url: str, origin: Origin, request: HopRequest) -> HopRequest:
    """`request`, ready to send the cookies that a redirect has set in place of any of its own."""
    place = place_of(url, origin, request)
    names = {cookie.name for cookie in cookies_in(place, head)}
    if not names:
        return request
    jar = request.jar
    if jar is None:  # one that was there has them already
        jar = CookieJar(_MOST_BYTES_IN_A_CHAIN)
        jar.store(place, head)
    headers = tuple(
        (name, _without_cookies(value, names) if name.lower() == "cookie" else value)
        for name, value in request.headers
    )
    return request._replace(jar=jar, headers=headers)


def _without_cookies(header: str, names: set[str]) -> str:
    return ";".join(pair for pair in header.split(";") if _cookie_name(pair) not in names)


def _cookie_name(pair: str) -> str:
    return pair.partition("=")[0].strip()
