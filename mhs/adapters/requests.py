"""A transport adapter for requests.

It is the stock adapter with another connection pool. So requests still makes its own responses and
exceptions, and urllib3 still decodes bodies and decides on retries.
"""

import io
import os
from collections.abc import Generator, Iterator, Mapping
from functools import cached_property
from http.client import HTTPMessage
from typing import Any

from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter
from requests.exceptions import InvalidProxyURL, InvalidURL
from requests.utils import prepend_scheme_if_needed, select_proxy, urldefragauth
from urllib3 import HTTPHeaderDict, HTTPResponse, Retry, Timeout, exceptions
from urllib3 import __version__ as urllib3_version  # type: ignore[attr-defined]
from urllib3.util import SKIP_HEADER, parse_url
from urllib3.util.request import body_to_chunks, set_file_position

from mhs.adapters.clients import CONFIGURED, AdapterTarget, BlockingClients, Certificates, Lease
from mhs.adapters.exchange import (
    cause_of,
    parse_head,
    proxy_url,
    raise_what_the_body_raised,
    request_options,
    seconds,
)
from mhs.body_source import PIECE, BodySource
from mhs.client.blocking import Reply
from mhs.errors import Cause, ConfigError, Error, FetchError, ServerError

__all__ = ["Adapter"]

# What urllib3 sends where a program has removed the headers of requests.
_FALLBACK_HEADERS = {
    "Accept-Encoding": "identity",
    "User-Agent": f"python-urllib3/{urllib3_version}",
}
_VERSIONS = {b"HTTP/1.0": 10, b"HTTP/1.1": 11, b"HTTP/2": 20, b"HTTP/3": 30}
_MHS: Any = "mhs"  # stands for the pool or the connection in urllib3's messages


def _exception(error: Exception) -> Exception:
    """What urllib3 would raise."""
    message = str(error)
    match cause_of(error):
        case Cause.DNS | Cause.CONNECT:
            return exceptions.NewConnectionError(_MHS, message)
        case Cause.CONNECT_TIMEOUT:
            return exceptions.ConnectTimeoutError(_MHS, message)
        case Cause.PROXY:
            return exceptions.ProxyError(message, error)
        case Cause.TLS:
            return exceptions.SSLError(message)
        case Cause.READ_TIMEOUT:
            return exceptions.ReadTimeoutError(_MHS, "", f"Read timed out: {message}")
        case _:
            return exceptions.ProtocolError(message, error)


class _RawBody:
    """A reply, as far as urllib3 and requests use an `http.client.HTTPResponse`."""

    def __init__(self, reply: Reply, lease: Lease, headers: list[tuple[str, str]]) -> None:
        self._headers = headers
        self._reply = reply
        self._lease: Lease | None = lease
        self._chunks = iter(reply)
        self._chunk = io.BytesIO()
        self._failure: Exception | None = None

    @cached_property
    def msg(self) -> HTTPMessage:
        """requests reads the cookies here."""
        message = HTTPMessage()
        for name, value in self._headers:
            message.set_raw(name, value)
        return message

    def read1(self, size: int = -1) -> bytes:
        if self._failure:
            raise self._failure
        if (data := self._chunk.read(size)) or not size or self.isclosed():
            return data
        try:
            self._chunk = io.BytesIO(next(self._chunks, b""))
        except Error as error:
            raise _exception(error) from error
        if not (data := self._chunk.read(size)):
            self.close()
        return data

    def read(self, size: int = -1) -> bytes:
        if size < 0:
            return b"".join(iter(self.read1, b""))
        pieces = []
        try:
            while size and (piece := self.read1(size)):
                pieces.append(piece)
                size -= len(piece)
        except exceptions.ProtocolError as error:
            if not pieces:
                raise
            self._failure = error  # what came before the break is delivered first
        return b"".join(pieces)

    def isclosed(self) -> bool:
        return self._lease is None

    @property
    def closed(self) -> bool:
        return self.isclosed()

    def close(self) -> None:
        self._reply.close()
        self._lease = None


class _Response(HTTPResponse):
    def stream(
        self, amt: int | None = 2**16, decode_content: bool | None = None
    ) -> Generator[bytes, None, None]:
        """A body of unknown length is passed on as it arrives, as urllib3 does with chunks."""
        if self.length_remaining is not None:
            yield from super().stream(amt, decode_content)
        else:
            while data := self.read1(amt, decode_content):
                yield data


def _text(value: str | bytes) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else value


def _header_pairs(headers: Mapping[Any, Any]) -> list[tuple[str, str]]:
    pairs = [pair for pair in _FALLBACK_HEADERS.items() if pair[0] not in headers]
    pairs += [(_text(name), _text(value)) for name, value in headers.items()]
    return [pair for pair in pairs if pair[1] != SKIP_HEADER]


def _content(method: str, body: Any) -> bytes | Iterator[bytes]:
    chunks, length = body_to_chunks(body, method, PIECE)
    # urllib3 knows the length of just those bodies that are in memory.
    return iter(chunks) if chunks and length is None else b"".join(chunks or ())


def _can_be_sent_again(options: dict[str, Any], position: object) -> bool:
    """Not a generator that has been read: what is left of it would pass for the whole."""
    body = options.get("body")
    return not (isinstance(body, BodySource) and body.is_spent) or isinstance(position, int)


class _ConnectionPool:
    """Stands in for urllib3's connection pool, for one request."""

    def __init__(
        self, clients: BlockingClients, url: str, certificates: Certificates, **options: Any
    ) -> None:
        self._clients = clients
        self._url = url
        self._certificates = certificates
        self._options = options

    def __str__(self) -> str:
        return str(_MHS)

    def urlopen(
        self,
        *,
        method: str,
        url: str,
        body: Any,
        headers: Mapping[Any, Any],
        retries: Retry,
        timeout: Timeout,
        **_: object,
    ) -> HTTPResponse:
        timeout = timeout.clone()
        timeout.start_connect()
        pairs = _header_pairs(headers)
        more: dict[str, Any] = self._options | {
            "connect_timeout": seconds(Timeout.resolve_default_timeout(timeout.connect_timeout)),
            "stall_timeout": seconds(timeout.read_timeout),
        }
        pool: Any = self
        position = set_file_position(body, None) if hasattr(body, "seek") else None
        while True:
            if isinstance(position, int):  # a retry goes back to where a file stood
                body.seek(position)
            options = request_options(method, pairs, _content(method, body), **more)
            try:
                response = self._exchange(url, options, retries)
            except (FetchError, ServerError) as error:
                raise_what_the_body_raised(options)
                if cause_of(error) in (Cause.URL, Cause.SCHEME):  # which no retry would mend
                    raise exceptions.LocationValueError(str(error)) from error
                if cause_of(error) is Cause.CONTENT_LENGTH:
                    raise exceptions.InvalidHeader(str(error)) from error
                if not _can_be_sent_again(options, position):
                    raise _exception(error) from error
                retries = retries.increment(method, url, error=_exception(error), _pool=pool)
                retries.sleep()
                continue
            is_retry = retries.is_retry(method, response.status, "Retry-After" in response.headers)
            if not (is_retry and _can_be_sent_again(options, position)):
                return response
            try:
                retries = retries.increment(method, url, response=response, _pool=pool)
            except exceptions.MaxRetryError:
                if not retries.raise_on_status:
                    return response
                response.close()
                raise
            response.drain_conn()
            retries.sleep(response)

    def _exchange(self, target: str, options: dict[str, Any], retries: Retry) -> HTTPResponse:
        lease = self._clients.lease(self._certificates)
        reply = lease.client.stream(self._url, **options)
        head = parse_head(reply.head)
        headers = [(_text(name), _text(value)) for name, value in head.headers]
        body: Any = _RawBody(reply, lease, headers)
        return _Response(
            body,
            HTTPHeaderDict(headers),
            reply.status,
            version=_VERSIONS.get(head.version, 0),
            version_string=_text(head.version),
            reason=_text(head.reason),
            preload_content=False,
            decode_content=False,
            # Without it, requests spares itself two slow searches for cookies.
            original_response=body if b"set-cookie" in reply.head.lower() else None,
            retries=retries,
            request_method=options["method"],
            request_url=target,
        )


class Adapter(HTTPAdapter):
    """For `session.mount(prefix, ...)`. Any number of threads and sessions may share it."""

    __attrs__ = [*HTTPAdapter.__attrs__, "_clients"]  # noqa: RUF012 (what is pickled)

    def __init__(
        self,
        address: str | None = None,
        *,
        name: str | None = None,
        token: str | None = None,
        max_retries: Retry | int = 0,
        pool_connections: int = 10,
        pool_maxsize: int = 10,
        pool_block: bool = False,
        **settings: Any,
    ) -> None:
        """Use the server at `address`, HOST:PORT, or else `mhs.embedded(**settings)`.

        `name` and `token` are those of `mhs.connect`, and the rest those of `HTTPAdapter`.
        """
        if pool_block:
            raise ConfigError("mhs can't honour pool_block: set per_host instead")
        for method in ("init_poolmanager", "proxy_manager_for", "proxy_headers", "cert_verify"):
            if getattr(type(self), method) is not getattr(Adapter, method):
                raise ConfigError(f"mhs can't honour {method}: it has no pool of urllib3's")
        super().__init__(pool_connections, pool_maxsize, max_retries)
        self._clients = BlockingClients(AdapterTarget(address, name, token, settings))

    def send(self, request: PreparedRequest, *args: Any, **options: Any) -> Response:
        try:
            return super().send(request, *args, **options)
        except exceptions.LocationValueError as error:  # the stock adapter finds this earlier
            raise InvalidURL(error, request=request) from error

    def get_connection_with_tls_context(
        self,
        request: PreparedRequest,
        verify: Any,
        proxies: Any = None,
        cert: Any = None,
    ) -> Any:
        url = request.url or ""
        if "@" in url:  # requests has made a header of any login
            url = urldefragauth(url)
        is_tls = url[:6].lower() == "https:"
        proxy = select_proxy(url, proxies) if proxies else None
        if proxy and not parse_url(prepend_scheme_if_needed(proxy, "http")).host:
            raise InvalidProxyURL("the proxy's URL has no host")
        return _ConnectionPool(
            self._clients,
            url,
            self._certificates(verify, cert) if is_tls else CONFIGURED,
            proxy=proxy_url(proxy) if proxy else None,
            insecure=(is_tls and not verify) or None,
        )

    def _certificates(self, verify: Any, cert: Any) -> Certificates:
        # requests puts the environment's bundle in `verify`. mhs reads these variables itself.
        machine_bundle = os.getenv("SSL_CERT_FILE") or os.getenv("CURL_CA_BUNDLE")
        if verify and verify == machine_bundle:
            verify = True
        return Certificates.of(verify, cert)

    def close(self) -> None:
        self._clients.close()
