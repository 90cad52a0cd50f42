"""Telling libcurl what the config, a route and a request ask for."""

import os
from typing import Any

import pycurl

from mhs.config import EngineSettings
from mhs.engine.routes import Route
from mhs.errors import ConfigError
from mhs.heads import ACCEPTED_ENCODINGS
from mhs.hops import HopRequest

_BUFFER_SIZE = 128 * 1024  # shared by all handles; a 100 KB page then takes one read
_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_VERSIONS = {
    "1.1": pycurl.CURL_HTTP_VERSION_1_1,
    "2": pycurl.CURL_HTTP_VERSION_2TLS,
    "3": pycurl.CURL_HTTP_VERSION_3,
}


def _trusted_certificates(settings: EngineSettings) -> str | None:
    # The pycurl wheel ignores both variables.
    chosen = settings.ca_file or os.getenv("SSL_CERT_FILE") or os.getenv("CURL_CA_BUNDLE")
    return chosen or next(filter(os.path.isfile, _BUNDLES), None)


def common_options(settings: EngineSettings) -> list[tuple[int, Any]]:
    """What every handle gets."""
    if settings.http_version == "3" and not pycurl.version_info()[4] & pycurl.VERSION_HTTP3:
        raise ConfigError("http_version = 3, but this libcurl was built without HTTP/3")
    protocols = pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS | pycurl.PROTO_FTP | pycurl.PROTO_FTPS
    options: list[tuple[int, Any]] = [
        (pycurl.NOSIGNAL, 1),  # saves about eight system calls a transfer
        (pycurl.PROTOCOLS, protocols),
        (pycurl.ACCEPT_ENCODING, ACCEPTED_ENCODINGS),
        (pycurl.HTTP_CONTENT_DECODING, 0),
        (pycurl.BUFFERSIZE, _BUFFER_SIZE),
        (pycurl.UPLOAD_BUFFERSIZE, 16 * 1024),  # every handle has one, even for a GET
        (pycurl.USERAGENT, settings.user_agent.encode()),
        (pycurl.CONNECTTIMEOUT_MS, max(1, int(settings.connect_timeout * 1000))),
        (pycurl.HTTP_VERSION, _VERSIONS[settings.http_version]),
        (pycurl.TCP_KEEPALIVE, 1),
        # Empty, not unset, or libcurl would consult the environment.
        (pycurl.PROXY, ""),
        (pycurl.NOPROXY, ""),
    ]
    bundle = _trusted_certificates(settings)
    if bundle:
        # With a CAPATH as well, libcurl would parse the bundle anew for every connection.
        options += [(pycurl.CAINFO, os.fsencode(bundle)), (pycurl.CAPATH, None)]
        if settings.proxy:
            options.append((pycurl.PROXY_CAINFO, os.fsencode(bundle)))
    if settings.client_cert:
        options.append((pycurl.SSLCERT, os.fsencode(settings.client_cert)))
        options.append((pycurl.KEYPASSWD, ""))  # or OpenSSL would ask the terminal for one
    if settings.client_key:
        options.append((pycurl.SSLKEY, os.fsencode(settings.client_key)))
    return options


def apply_request(curl: pycurl.Curl, request: HopRequest, route: Route) -> None:
    """Set everything that a request can set, so that nothing of the previous one is left."""
    method, body = request.method, request.body
    if body is None and method in ("POST", "PUT", "PATCH"):
        body = b""
    curl.setopt(pycurl.POSTFIELDS, body or b"")
    curl.setopt(pycurl.NOBODY, 0)
    if body is None:
        curl.setopt(pycurl.NOBODY if method == "HEAD" else pycurl.HTTPGET, 1)
    implied = ("GET", "HEAD") if body is None else ("POST",)
    curl.setopt(pycurl.CUSTOMREQUEST, None if method in implied else method)
    # "Name;" is how libcurl sends an empty value, and "Name:" how it drops a header of its own.
    lines = [(f"{n}: {v}" if v.strip() else f"{n};").encode() for n, v in request.headers]
    if body is not None:
        lines.append(b"Expect:")  # many servers never answer it, which costs a second
    if lines:
        curl.setopt(pycurl.HTTPHEADER, lines)
    else:
        curl.unsetopt(pycurl.HTTPHEADER)
    if request.auth:
        curl.setopt(pycurl.HTTPAUTH, pycurl.HTTPAUTH_BASIC | pycurl.HTTPAUTH_DIGEST)
        curl.setopt(pycurl.USERNAME, request.auth[0])
        curl.setopt(pycurl.PASSWORD, request.auth[1])
    if request.verbatim_url:
        start = 0 if route.relayed else len(route.origin.prefix)
        curl.setopt(pycurl.REQUEST_TARGET, request.verbatim_url[start:])
    if route.relayed and not request.repeatable:
        # Some proxies close after every reply without saying so, which would fail this request.
        curl.setopt(pycurl.FRESH_CONNECT, 1)


def apply_route(curl: pycurl.Curl, route: Route, previous: Route | None) -> None:
    if not previous or (route.proxy, route.is_http) != (previous.proxy, previous.is_http):
        curl.setopt(pycurl.PROXY, route.proxy.encode())
        # Letting entries expire costs a search of libcurl's whole DNS cache after each transfer.
        # So that is only for those that it adds by itself: proxies, and FTP's data ports.
        curl.setopt(pycurl.DNS_CACHE_TIMEOUT, -1 if route.is_http and not route.proxy else 60)
    # Without PIPEWAIT, simultaneous HTTP/2 requests each open a connection. With it, against
    # HTTP/1.1, they all wait for the first response. So it is for origins known to multiplex.
    curl.setopt(pycurl.PIPEWAIT, int(bool(route.multiplexed)))
