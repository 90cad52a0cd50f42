"""Clients and transports for httpx, and for httpx2, which has the same interface."""

import asyncio
import inspect
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from mhs.adapters.clients import AdapterTarget, AsyncClients, BlockingClients, Certificates, Lease
from mhs.adapters.exchange import (
    Content,
    cause_of,
    parse_head,
    raise_what_the_body_raised,
    request_options,
    seconds,
)
from mhs.adapters.httpx_arguments import (
    bundle_despite_environment,
    proxy_chooser,
    without_unsupported,
)
from mhs.client import aio, blocking
from mhs.errors import Cause, ConfigError, Error, FetchError, RequestError, ServerError

try:
    import httpx
except ImportError:
    if not TYPE_CHECKING:
        import httpx2 as httpx

__all__ = ["AsyncClient", "AsyncTransport", "Client", "Transport"]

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
    Cause.CONTENT_LENGTH: "RemoteProtocolError",
    Cause.OTHER: "TransportError",
}
_FAILURES_TO_CONNECT = (Cause.DNS, Cause.CONNECT, Cause.CONNECT_TIMEOUT, Cause.TLS)
_UNSUPPORTED_EXTENSIONS = frozenset({"sni_hostname", "target", "trace"})
# An httpx client uses these only for a transport that it makes itself.
_FOR_THE_TRANSPORT = {"cert", "http1", "http2", "limits", "proxy", "trust_env", "verify"}
_FIRST_RETRY_DELAY = 0.5


class _Library(NamedTuple):
    """httpx or httpx2. Each accepts only its own classes."""

    module: Any
    body: type["_ResponseStream"]
    async_body: type["_AsyncResponseStream"]

    def exception(self, error: Exception) -> Exception:
        made: Exception = getattr(self.module, _EXCEPTIONS[cause_of(error)])(str(error))
        return made

    def content(self, request: httpx.Request, iterate: Callable[[Any], Content]) -> Content:
        is_whole = isinstance(request.stream, self.module.ByteStream)
        return request.read() if is_whole else iterate(request.stream)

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
        settings = without_unsupported(settings)
        if not http1:
            raise ConfigError("mhs can't honour http1=False: it lets the origin choose")
        if http2 is not None and address:
            raise ConfigError("http2 is only for an embedded engine: a server has http_version")
        if http2 is not None:
            settings["http_version"] = "2" if http2 else "1.1"
        if verify is True and not (trust_env or address or settings.keys() & {"ca_file", "config"}):
            verify = bundle_despite_environment() or True
        destination = AdapterTarget(address, name, token, settings)
        self._certificates = Certificates.of(verify, cert)
        destination.check(self._certificates)
        self._insecure = verify is False
        self._retries = retries
        # A client that is given a transport leaves the environment's proxies to it.
        self._proxy_for = proxy_chooser(httpx.__name__, proxy, trust_env)
        self._set_destination(destination)

    def _set_destination(self, destination: AdapterTarget) -> None:
        raise NotImplementedError

    def _options(self, library: _Library, request: httpx.Request, body: Content) -> dict[str, Any]:
        url, extensions = request.url, request.extensions
        scheme = url.scheme
        if scheme not in ("http", "https"):
            raise library.module.UnsupportedProtocol("the URL must start with http:// or https://")
        if unsupported := _UNSUPPORTED_EXTENSIONS.intersection(extensions):
            raise RequestError(f"mhs can't honour the extension {min(unsupported)}")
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
            proxy=self._proxy_for(url),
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

    def _set_destination(self, destination: AdapterTarget) -> None:
        self._clients = BlockingClients(destination)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        library = _library_of(request)
        options, failures = self._options(library, request, library.content(request, iter)), 0
        while True:
            try:
                lease = self._clients.lease(self._certificates)
                reply = lease.client.stream(_url_of(request), **options)
                return library.response(reply, library.body(library, reply, lease))
            except (FetchError, ServerError) as error:
                raise_what_the_body_raised(options)
                time.sleep(self._delay_before_retry(library, error, failures))
                failures += 1

    def close(self) -> None:
        self._clients.close()


class AsyncTransport(_BaseTransport, httpx.AsyncBaseTransport):
    """For `httpx.AsyncClient(transport=...)`, under asyncio."""

    def _set_destination(self, destination: AdapterTarget) -> None:
        self._clients = AsyncClients(destination, self._certificates)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        library = _library_of(request)
        options, failures = self._options(library, request, library.content(request, aiter)), 0
        while True:
            try:
                client = await self._clients.get()
                reply = await client.stream(_url_of(request), **options)
                return library.response(reply, library.async_body(library, reply))
            except (ConfigError, RequestError):
                raise
            except Error as error:  # also if another task has closed the client
                raise_what_the_body_raised(options)
                await asyncio.sleep(self._delay_before_retry(library, error, failures))
                failures += 1

    async def aclose(self) -> None:
        await self._clients.close()


def _client_arguments(
    kind: type[_BaseTransport], server: str | None, arguments: dict[str, Any]
) -> dict[str, Any]:
    """An httpx client's arguments, with a transport that has those about connections."""
    if arguments.pop("transport", None) is not None:
        raise ConfigError("mhs can't honour transport: it is this client's transport")
    if not all(isinstance(each, kind) for each in (arguments.get("mounts") or {}).values()):
        raise ConfigError(f"mounts would bypass mhs, unless each is an mhs {kind.__name__}")
    for_client = inspect.signature(httpx.Client).parameters.keys() - _FOR_THE_TRANSPORT
    kept = {name: arguments.pop(name) for name in for_client & arguments.keys()}
    trust_env = arguments.get("trust_env", True)
    return kept | {"trust_env": trust_env, "transport": kind(server, **arguments)}


class Client(httpx.Client):
    """An `httpx.Client` on the server at `server`, HOST:PORT, or else on an embedded engine.

    It takes the arguments of `httpx.Client` and of `Transport`, and honours or refuses each.
    """

    def __init__(self, server: str | None = None, **arguments: Any) -> None:
        super().__init__(**_client_arguments(Transport, server, arguments))


class AsyncClient(httpx.AsyncClient):
    """The same as `Client`, under asyncio."""

    def __init__(self, server: str | None = None, **arguments: Any) -> None:
        super().__init__(**_client_arguments(AsyncTransport, server, arguments))
