"""Telling libcurl what the config, a route and a request ask for."""

import os
from collections.abc import Callable, MutableSequence
from functools import partial
from typing import Any

import pycurl

from mhs.config import EngineSettings
from mhs.engine.curl.trust import trusted_certificates
from mhs.engine.routes import Route
from mhs.errors import ConfigError
from mhs.http.heads import ACCEPTED_ENCODINGS, add_unfolded
from mhs.http.hops import HopRequest, cookie_header, header_bytes
from mhs.http.streamed_body import StreamedBody

LONGEST_IDLE = 30  # seconds for which a connection is kept for another request

READ_SIZE = 128 * 1024  # shared by all handles; a 100 KB page then takes one read
_OLDEST_LIBCURL = (7, 88)
_FIRST_THAT_UNFOLDS = (8, 24)  # as far as has been tried
_FIRST_THAT_MATCHES_PROXY_LOGINS = (8, 24)  # likewise
_LIBCURL = tuple(pycurl.version_info()[2].to_bytes(3, "big"))
_WITHOUT_OWN_HEADERS = {
    name: f"{name}:".encode()
    for name in ("accept", "accept-encoding", "content-type", "proxy-connection", "user-agent")
}
_VERSIONS = {
    "1.1": pycurl.CURL_HTTP_VERSION_1_1,
    "2": pycurl.CURL_HTTP_VERSION_2TLS,
    "3": pycurl.CURL_HTTP_VERSION_3,
}


def header_collector(lines: MutableSequence[bytes]) -> Callable[[bytes], None]:
    """A header callback that leaves one entry in `lines` for each header, even a folded one."""
    return lines.append if _LIBCURL >= _FIRST_THAT_UNFOLDS else partial(add_unfolded, lines)


def _check_libcurl(settings: EngineSettings) -> None:
    if _LIBCURL < _OLDEST_LIBCURL:
        found, needed = (".".join(map(str, version)) for version in (_LIBCURL, _OLDEST_LIBCURL))
        raise ConfigError(f"pycurl uses libcurl {found}, and mhs needs {needed} or later")
    if settings.http_version == "3" and not pycurl.version_info()[4] & pycurl.VERSION_HTTP3:
        raise ConfigError("http_version = 3, but this libcurl was built without HTTP/3")


def common_options(settings: EngineSettings) -> list[tuple[int, Any]]:
    """What every handle gets."""
    _check_libcurl(settings)
    protocols = pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS | pycurl.PROTO_FTP | pycurl.PROTO_FTPS
    options: list[tuple[int, Any]] = [
        (pycurl.NOSIGNAL, 1),  # saves about eight system calls a transfer
        (pycurl.PROTOCOLS, protocols),
        (pycurl.ACCEPT_ENCODING, ACCEPTED_ENCODINGS),
        (pycurl.HTTP_CONTENT_DECODING, 0),
        (pycurl.BUFFERSIZE, READ_SIZE),
        (pycurl.UPLOAD_BUFFERSIZE, 16 * 1024),  # every handle has one, even for a GET
        (pycurl.USERAGENT, settings.user_agent.encode()),
        (pycurl.CONNECTTIMEOUT_MS, max(1, int(settings.connect_timeout * 1000))),
        (pycurl.HTTP_VERSION, _VERSIONS[settings.http_version]),
        (pycurl.TCP_KEEPALIVE, 1),
        (pycurl.MAXAGE_CONN, LONGEST_IDLE),
        # Empty, not unset, or libcurl would consult the environment.
        (pycurl.PROXY, ""),
        (pycurl.NOPROXY, ""),
    ]
    bundle, folders = trusted_certificates(settings)
    if bundle:
        # With a CAPATH as well, libcurl would parse the bundle anew for every connection.
        options += [(pycurl.CAINFO, os.fsencode(bundle)), (pycurl.CAPATH, None)]
        if settings.proxy or settings.allow_proxy:
            options.append((pycurl.PROXY_CAINFO, os.fsencode(bundle)))
    if folders:
        options += [(key, os.fsencode(folders)) for key in (pycurl.CAPATH, pycurl.PROXY_CAPATH)]
    if settings.client_cert:
        options.append((pycurl.SSLCERT, os.fsencode(settings.client_cert)))
        options.append((pycurl.KEYPASSWD, ""))  # or OpenSSL would ask the terminal for one
    if settings.client_key:
        options.append((pycurl.SSLKEY, os.fsencode(settings.client_key)))
    return options


def apply_request(curl: pycurl.Curl, url: str, request: HopRequest, route: Route) -> None:
    """Set everything that a request can set, so that nothing of the previous one is left."""
    method, body = request.method, request.body
    if body is None and method in ("POST", "PUT", "PATCH"):
        body = b""
    is_streamed = isinstance(body, StreamedBody)  # then a BodySender sets the rest
    curl.setopt(pycurl.POSTFIELDS, b"" if is_streamed else body or b"")
    curl.setopt(pycurl.NOBODY, 0)
    if body is None:
        curl.setopt(pycurl.NOBODY if method == "HEAD" else pycurl.HTTPGET, 1)
    implied = ("GET", "HEAD") if body is None else ("POST",)
    curl.setopt(pycurl.CUSTOMREQUEST, None if method in implied and not is_streamed else method)
    lines = [_header_line(*pair) for pair in request.headers if pair[0].lower() != "cookie"]
    cookies = cookie_header(url, route.origin, request)
    if request.jar and request.auth:
        # libcurl answers a challenge by itself, so it has to add the cookies that came with that.
        curl.setopt(pycurl.COOKIEFILE, "")
        curl.setopt(pycurl.COOKIE, header_bytes("Cookie", cookies) or None)
    elif cookies:
        lines.append(_header_line("Cookie", cookies))
    # A streamed body can't be sent again after a challenge. So the password goes at once where TLS
    # hides it. Elsewhere the server is asked to challenge before the body begins.
    logs_in_at_once = is_streamed and route.origin.scheme == "https"
    if is_streamed and request.auth and not logs_in_at_once:
        lines.append(b"Expect: 100-continue")
    elif body is not None:
        lines.append(b"Expect:")  # many servers never answer it, which costs a second
    if request.exact_headers:
        given = {name.lower() for name, _ in request.headers}
        lines += [line for name, line in _WITHOUT_OWN_HEADERS.items() if name not in given]
    if lines:
        curl.setopt(pycurl.HTTPHEADER, lines)
    else:
        curl.unsetopt(pycurl.HTTPHEADER)
    if request.auth:
        digest = 0 if logs_in_at_once else pycurl.HTTPAUTH_DIGEST
        curl.setopt(pycurl.HTTPAUTH, pycurl.HTTPAUTH_BASIC | digest)
        curl.setopt(pycurl.USERNAME, request.auth[0])
        curl.setopt(pycurl.PASSWORD, request.auth[1])
    if request.verbatim_url:
        start = 0 if route.relayed else len(route.origin.prefix)
        curl.setopt(pycurl.REQUEST_TARGET, request.verbatim_url[start:])
    if route.relayed and not request.repeatable:
        # Some proxies close after every reply without saying so, which would fail this request.
        curl.setopt(pycurl.FRESH_CONNECT, 1)
    if request.resends > 1:  # a server hardly refuses the first stream of a connection
        curl.setopt(pycurl.FRESH_CONNECT, 1)


def _header_line(name: str, value: str) -> bytes:
    # "Name;" is how libcurl sends an empty value, and "Name:" how it drops a header of its own.
    return name.encode() + (b": " + header_bytes(name, value) if value.strip() else b";")


def apply_route(curl: pycurl.Curl, route: Route, previous: Route | None) -> None:
    if not previous or (route.proxy, route.is_http) != (previous.proxy, previous.is_http):
        curl.setopt(pycurl.PROXY, route.proxy.encode())
        # Letting entries expire costs a search of libcurl's whole DNS cache after each transfer.
        # So that is only for those that it adds itself: the config's proxy, and FTP's data ports.
        curl.setopt(pycurl.DNS_CACHE_TIMEOUT, -1 if route.is_http and route.lookups else 60)
    if route.access and route.access.insecure:
        # libcurl shares a connection only between requests that agree on these.
        curl.setopt(pycurl.SSL_VERIFYPEER, 0)
        curl.setopt(pycurl.SSL_VERIFYHOST, 0)
        curl.setopt(pycurl.SSL_SESSIONID_CACHE, 0)
    if route.via and _LIBCURL < _FIRST_THAT_MATCHES_PROXY_LOGINS:
        # Or a tunnel that one login has opened might serve a request with another.
        curl.setopt(pycurl.FRESH_CONNECT, 1)
        curl.setopt(pycurl.FORBID_REUSE, 1)
    # Without PIPEWAIT, simultaneous HTTP/2 requests each open a connection. With it, against
    # HTTP/1.1, they all wait for the first response. So it is for origins known to multiplex.
    curl.setopt(pycurl.PIPEWAIT, int(bool(route.multiplexed)))
