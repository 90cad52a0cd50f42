"""A hop is one request and its response. What is sent, and how a redirect changes it."""

import re
from typing import NamedTuple

from mhs import urls
from mhs.errors import TransferError
from mhs.urls import Credentials, Origin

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


class HopRequest(NamedTuple):
    """What is sent in one hop, besides the URL. Many hops can share one of these."""

    method: str = "GET"
    headers: tuple[tuple[str, str], ...] = ()
    body: bytes | None = None
    auth: Credentials | None = None
    cookies: bool = False
    bandwidth: int = 0
    repeatable: bool = True  # whether sending it twice does no harm
    verbatim_url: str = ""  # the URL, if libcurl would otherwise change it


class HopFailure(NamedTuple):
    name: str  # from mhs.errors.FAILURES
    message: str
    transient: bool | None = None  # whether a retry may help, if the name alone doesn't tell
    code: int = 0  # libcurl's, where that says more than the name


class Redirect(NamedTuple):
    url: str
    origin: Origin
    request: HopRequest


def with_verbatim_url(request: HopRequest, url: str) -> HopRequest:
    """libcurl puts a path's escapes in upper case, which some servers mind."""
    # Digest would still sign the changed path.
    kept = url if not request.auth and _LOWER_CASE_ESCAPE(url) else ""
    return request if kept == request.verbatim_url else request._replace(verbatim_url=kept)


def follow(url: str, origin: Origin, request: HopRequest, status: int, location: str) -> Redirect:
    """The hop after `url` has answered with `status` and `location`. Raises TransferError."""
    try:
        new_url, new_origin, credentials = urls.parse_fully(location, url)
    except TransferError as error:
        raise TransferError(error.name, f"bad redirect: {error}") from None
    request = redirected(request, status, origin, new_origin)
    request = request._replace(auth=credentials or request.auth)
    return Redirect(new_url, new_origin, with_verbatim_url(request, new_url))


def redirected(request: HopRequest, status: int, old: Origin, new: Origin) -> HopRequest:
    """What is left of `request` after a redirect from one origin to the same or another."""
    if not new.scheme.startswith("http"):
        raise TransferError("bad_scheme", "redirected to a URL that is not http or https")
    method = request.method
    if (status == 303 and method != "HEAD") or (status < 303 and method == "POST"):
        headers = tuple(h for h in request.headers if not h[0].lower().startswith("content-"))
        request = request._replace(method="GET", body=None, headers=headers, repeatable=True)
    if new != old:
        headers = tuple(h for h in request.headers if h[0].lower() in HARMLESS_HEADERS)
        request = request._replace(auth=None, headers=headers)
    return request
