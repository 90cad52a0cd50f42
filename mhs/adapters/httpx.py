"""Transports for httpx, and for httpx2, which has the same interface under another name."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.request import getproxies, proxy_bypass_environment  # type: ignore[attr-defined]

from mhs.adapters.clients import AsyncClients, BlockingClients, Certificates, Destination, Lease
from mhs.adapters.exchange import (
    UploadBuffer,
    cause_of,
    parse_head,
    proxy_url,
    request_options,
    seconds,
)
from mhs.client import aio, blocking
from mhs.errors import Cause, ConfigError, Error, FetchError, RequestError, ServerError

try:
    import httpx
except ImportError:
    if not TYPE_CHECKING:
        import httpx2 as httpx

__all__ = ["AsyncTransport", "Transport"]

_EXCEPTIONS = {
    Cause.URL: "LocalProtocolError",
    Cause.SCHEME: "UnsupportedProtocol",
    Cause.DNS: "ConnectError",
    Cause.CONNECT: "ConnectError",
    Cause.CONNECT_TIMEOUT: "ConnectTimeout",
    Cause.PROXY: "ProxyError",
    Cause.TLS: "ConnectError",
    Cause.READ_TIMEOUT: "ReadTimeout",
    Cause.RESET: "ReadError",
    Cause.ENDED_EARLY: "RemoteProtocolError",
    Cause.PROTOCOL: "RemoteProtocolError",
    Cause.OTHER: "TransportError",
}
_FAILURES_TO_CONNECT = (Cause.DNS, Cause.CONNECT, Cause.CONNECT_TIMEOUT, Cause.TLS)
_UNSUPPORTED_ARGUMENTS = {
    "limits": "set per_host or max_transfers instead",
    "local_address": "it can't choose the local address",
    "socket_options": "it sets up its sockets itself",
    "uds": "it reaches origins over TCP and QUIC only",
}
_UNSUPPORTED_EXTENSIONS = frozenset({"sni_hostname", "target", "trace"})
_FIRST_RETRY_DELAY = 0.5


class _Library(NamedTuple):
    """httpx or httpx2. Each accepts only its own classes."""

    module: Any
    body: type["_ResponseStream"]
    async_body: type["_AsyncResponseStream"]

    def exception(self, error: Exception) -> Exception:
        made: Exception = getattr(self.module, _EXCEPTIONS[cause_of(error)])(str(error))
        return made

    def response(self, reply: blocking.Reply | aio.Reply, body: object) -> httpx.Response:
        head = parse_head(reply.head)
        extensions = {"http_version": head.version}
        if head.version.startswith(b"HTTP/1"):
            extensions["reason_phrase"] = head.reason
        response: httpx.Response = self.module.Response(
            reply.status, headers=head.headers, stream=body, extensions=extensions
        )
        return response


def _library_of(request: httpx.Request) -> _Library:
    # By its URL's class, since a program may derive its own from Request.
    return _library_with(type(request.url).__module__)


@cache
def _library_with(module_name: str) -> _Library:
    module = sys.modules[module_name.partition(".")[0]]
    return _Library(
        module,
        type("Body", (_ResponseStream, module.SyncByteStream), {}),
        type("AsyncBody", (_AsyncResponseStream, module.AsyncByteStream), {}),
    )


class _ResponseStream:
    def __init__(self, library: _Library, reply: blocking.Reply, lease: Lease) -> None:
        self._library = library
        self._reply = reply
        self._lease: Lease | None = lease

    def __iter__(self) -> Iterator[bytes]:
        try:
            yield from self._reply
        except Error as error:
            raise self._library.exception(error) from error

    def close(self) -> None:
        self._reply.close()
        self._lease = None


class _AsyncResponseStream:
    def __init__(self, library: _Library, reply: aio.Reply) -> None:
        self._library = library
        self._reply = reply

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._reply:
                yield chunk
        except Error as error:
            raise self._library.exception(error) from error

    async def aclose(self) -> None:
        await self._reply.close()


def _proxy_of(proxy: Any) -> str:
    """From text, a URL or a Proxy."""
    if getattr(proxy, "headers", None) or getattr(proxy, "ssl_context", None):
        raise ConfigError("mhs can't honour a proxy's headers or ssl_context")
    url = proxy_url(str(getattr(proxy, "url", proxy)), getattr(proxy, "raw_auth", None))
    return url.replace("socks5://", "socks5h://", 1)  # httpx leaves names to the proxy in both


class _BaseTransport:
    def __init__(
        self,
        address: str | None = None,
        *,
        name: str | None = None,
        token: str | None = None,
        verify: Any = True,
        cert: Any = None,
        trust_env: bool = True,
        http1: bool = True,
        http2: bool | None = None,
        proxy: Any = None,
        retries: int = 0,
        **settings: Any,
    ) -> None:
        """Use the server at `address`, HOST:PORT, or else `mhs.embedded(**settings)`.

        `name` and `token` are those of `mhs.connect`, and the rest those of `httpx.HTTPTransport`.
        """
        for argument, advice in _UNSUPPORTED_ARGUMENTS.items():
            if settings.pop(argument, None) is not None:
                raise ConfigError(f"mhs can't honour {argument}: {advice}")
        if not http1:
            raise ConfigError("mhs can't honour http1=False: it lets the origin choose")
        if http2 is not None:
            settings["http_version"] = "2" if http2 else "1.1"
        destination = Destination(address, name, token, settings)
        self._certificates = Certificates.of(verify, cert)
        destination.check(self._certificates)
        self._insecure = verify is False
        self._retries = retries
        # A client that is given a transport leaves the environment's proxies to it.
        self._proxies = {"all": _proxy_of(proxy)} if proxy else {}
        if trust_env and not proxy:
            found = getproxies()
            self._proxies = {k: _proxy_of(found[k]) for k in ("http", "https", "all") if k in found}
            if self._proxies and "no" in found:
                self._proxies["no"] = found["no"]
        self._set_destination(destination)

    def _set_destination(self, destination: Destination) -> None:
        raise NotImplementedError

    def _options(self, library: _Library, request: httpx.Request, body: bytes) -> dict[str, Any]:
        url, extensions = request.url, request.extensions
        scheme = url.scheme
        if scheme not in ("http", "https"):
            raise library.module.UnsupportedProtocol("the URL must start with http:// or https://")
        if unsupported := _UNSUPPORTED_EXTENSIONS.intersection(extensions):
            raise RequestError(f"mhs can't honour the extension {min(unsupported)}")
        proxy = self._proxies.get(scheme) or self._proxies.get("all")
        if proxy and proxy_bypass_environment(url.netloc.decode(), self._proxies):
            proxy = None
        timeouts = extensions.get("timeout", {})
        return request_options(
            request.method,
            [
                (key.decode("latin-1"), value.decode("latin-1"))
                for key, value in request.headers.raw
            ],
            body,
            connect_timeout=seconds(timeouts.get("connect")),
            stall_timeout=seconds(timeouts.get("read")),
            proxy=proxy,
            insecure=(self._insecure and scheme == "https") or None,
        )

    def _delay_before_retry(self, library: _Library, error: Exception, failures: int) -> float:
        """Raises the library's exception if there is to be no retry."""
        if failures >= self._retries or cause_of(error) not in _FAILURES_TO_CONNECT:
            raise library.exception(error) from error
        return _FIRST_RETRY_DELAY * 2.0 ** (failures - 1) if failures else 0


def _url_of(request: httpx.Request) -> str:
    """Without a login: httpx has made a header of that."""
    url = request.url
    return f"{url.scheme}://{url.netloc.decode()}{url.raw_path.decode()}"


class Transport(_BaseTransport, httpx.BaseTransport):
    """For `httpx.Client(transport=...)`. Any number of threads may share it."""

    def _set_destination(self, destination: Destination) -> None:
        self._clients = BlockingClients(destination)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        library, upload = _library_of(request), UploadBuffer()
        for piece in request.stream:  # type: ignore[union-attr]
            upload.add(piece)
        options, failures = self._options(library, request, upload.whole()), 0
        while True:
            try:
                lease = self._clients.lease(self._certificates)
                reply = lease.client.stream(_url_of(request), **options)
                return library.response(reply, library.body(library, reply, lease))
            except (FetchError, ServerError) as error:
                time.sleep(self._delay_before_retry(library, error, failures))
                failures += 1

    def close(self) -> None:
        self._clients.close()


class AsyncTransport(_BaseTransport, httpx.AsyncBaseTransport):
    """For `httpx.AsyncClient(transport=...)`, under asyncio."""

    def _set_destination(self, destination: Destination) -> None:
        self._clients = AsyncClients(destination, self._certificates)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        library, upload = _library_of(request), UploadBuffer()
        async for piece in request.stream:  # type: ignore[union-attr]
            upload.add(piece)
        options, failures = self._options(library, request, upload.whole()), 0
        while True:
            try:
                client = await self._clients.get()
                reply = await client.stream(_url_of(request), **options)
                return library.response(reply, library.async_body(library, reply))
            except (ConfigError, RequestError):
                raise
            except Error as error:  # also if another task has closed the client
                await asyncio.sleep(self._delay_before_retry(library, error, failures))
                failures += 1

    async def aclose(self) -> None:
        await self._clients.close()
