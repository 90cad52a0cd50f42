"""A download handler for Scrapy, which behaves like its stock HTTP/1.1 handler."""

import base64
import logging
from time import monotonic
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from scrapy import Request, exceptions, signals
from scrapy.core.downloader.handlers.base import BaseDownloadHandler
from scrapy.crawler import Crawler
from scrapy.http import Headers, Response
from scrapy.responsetypes import responsetypes
from scrapy.settings import SETTINGS_PRIORITIES, Settings, default_settings
from scrapy.utils.asyncio import is_asyncio_available
from twisted.python.failure import Failure
from twisted.web.iweb import UNKNOWN_LENGTH

from mhs.adapters.clients import AdapterTarget, AsyncClients
from mhs.adapters.exchange import cause_of, parse_head, proxy_url, request_options, seconds
from mhs.client.aio import Reply
from mhs.errors import Cause, ConfigError, Error, FetchError, RequestError
from mhs.text import client_name

__all__ = ["DownloadHandler"]

logger = logging.getLogger(__name__)

_EXCEPTIONS = {
    Cause.URL: ValueError,
    Cause.SCHEME: exceptions.UnsupportedURLSchemeError,
    Cause.DNS: exceptions.CannotResolveHostError,
    Cause.CONNECT: exceptions.DownloadConnectionRefusedError,
    Cause.PROXY: exceptions.DownloadConnectionRefusedError,
    Cause.CONNECT_TIMEOUT: exceptions.DownloadTimeoutError,
    Cause.READ_TIMEOUT: exceptions.DownloadTimeoutError,
}
_UNSUPPORTED_SETTINGS = (
    "DOWNLOAD_BIND_ADDRESS",
    "DOWNLOAD_TLS_MAX_VERSION",
    "DOWNLOAD_TLS_MIN_VERSION",
    "DOWNLOADER_CLIENTCONTEXTFACTORY",
    "DOWNLOADER_CLIENT_TLS_CIPHERS",
    "DOWNLOADER_CLIENT_TLS_METHOD",
    "DOWNLOADER_CLIENT_TLS_VERBOSE_LOGGING",
    "DNS_RESOLVER",
    "TWISTED_DNS_RESOLVER",
)
_SCRAPYS_RESOLVERS = "scrapy.resolver."  # these only ask the system
# Twisted keeps these from the spider.
_CONNECTION_HEADERS = frozenset(
    b"connection keep-alive proxy-connection te trailers transfer-encoding upgrade".split()
)
_STATUSES_WITHOUT_BODY = (204, 304)
_TOO_LARGE = "{} {} bytes, more than the download {} size ({}), in request {}."
_DATA_LOSS_HINT = (
    "Got data loss in %s. To be given such responses, set DOWNLOAD_FAIL_ON_DATALOSS = False. "
    "This is said only once."
)
_VERIFY = "DOWNLOAD_VERIFY_CERTIFICATES"

# Scrapy makes a handler for each scheme. They share a client, and so its host limits.
_clients: WeakKeyDictionary[Crawler, AsyncClients] = WeakKeyDictionary()


def _check_settings(settings: Settings) -> None:
    if not is_asyncio_available():
        raise ConfigError("mhs needs asyncio: leave TWISTED_REACTOR at its default")
    for name in _UNSUPPORTED_SETTINGS:
        value = settings[name]  # `get` would warn of the names that are deprecated
        changed = value != getattr(default_settings, name, None)
        if changed and not str(value).startswith(_SCRAPYS_RESOLVERS):
            raise ConfigError(f"mhs can't honour the setting {name}")


def _destination(crawler: Crawler) -> AdapterTarget:
    settings = crawler.settings
    spider = crawler.spider or crawler.spidercls
    name = settings.get("MHS_NAME") or client_name(getattr(spider, "name", "") or "scrapy")
    address = settings.get("MHS_SERVER") or None
    return AdapterTarget(address, name, settings.get("MHS_TOKEN"), settings.getdict("MHS_SETTINGS"))


def _proxy_of(request: Request) -> str | None:
    """With the login that HttpProxyMiddleware has moved from the URL into a header."""
    if not (proxy := request.meta.get("proxy")):
        return None
    if not (header := request.headers.get(b"Proxy-Authorization")):
        return proxy_url(proxy)
    scheme, _, token = header.partition(b" ")
    if scheme.lower() != b"basic":
        raise RequestError("mhs can log in to a proxy with Basic authentication only")
    login, _, password = base64.urlsafe_b64decode(token).partition(b":")
    return proxy_url(proxy, (login, password))


class DownloadHandler(BaseDownloadHandler):
    """For DOWNLOAD_HANDLERS. It uses the server at MHS_SERVER, or else an embedded engine."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        settings = crawler.settings
        _check_settings(settings)
        if crawler not in _clients:
            _clients[crawler] = AsyncClients(_destination(crawler))
        self._clients = _clients[crawler]
        self._has_hinted = False
        self._verifies = settings.getbool(_VERIFY)
        chosen = (settings.getpriority(_VERIFY) or 0) > SETTINGS_PRIORITIES["default"]
        self._insecure = chosen and not self._verifies

    async def download_request(self, request: Request) -> Response:
        began = monotonic()
        try:
            async with await self._open(request) as reply:
                request.meta["download_latency"] = monotonic() - began
                response = await _RequestDownload(self.crawler, request, reply).read()
        except (ConfigError, RequestError):
            raise
        except exceptions.ResponseDataLossError:
            if not self._has_hinted:
                self._has_hinted = True
                logger.warning(_DATA_LOSS_HINT, request.url)
            raise
        except Error as error:
            kind = _EXCEPTIONS.get(cause_of(error), exceptions.DownloadFailedError)
            raise kind(str(error)) from error
        if reply.result:  # AutoThrottle would take time in the queue for a slow origin
            request.meta["download_latency"] = reply.result.timings.first_byte
        return response

    async def _open(self, request: Request) -> Reply:
        if request.meta.get("bindaddress"):
            raise RequestError("mhs can't honour bindaddress: it can't choose the local address")
        parts, proxy = urlsplit(request.url), _proxy_of(request)
        # mhs would answer a challenge with a login in the URL, which is a middleware's job.
        url = request.url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1)
        options = request_options(
            request.method,
            [
                (name.decode("latin-1"), value.decode("latin-1"))
                for name, values in dict.items(request.headers)  # its own `items` is slow
                for value in values
                if not (proxy and name == b"Proxy-Authorization")
            ],
            request.body,
            timeout=seconds(request.meta.get("download_timeout") or None),
            proxy=proxy,
            insecure=(self._insecure and parts.scheme == "https") or None,
        )
        client = await self._clients.get()
        try:
            return await client.stream(url, **options)
        except FetchError as error:
            if error.result.error != "certificate" or self._verifies or self._insecure:
                raise
        # By default Scrapy accepts any certificate, and a server doesn't allow that. Asking only
        # now lets such a spider fetch from every origin whose certificate is good.
        return await client.stream(url, **options, insecure=True)

    async def close(self) -> None:
        await self._clients.close()


class _RequestDownload:
    """Reads one response, with Scrapy's signals and bounds."""

    def __init__(self, crawler: Crawler, request: Request, reply: Reply) -> None:
        self._crawler = crawler
        self._request = request
        self._reply = reply
        self._chunks: list[bytes] = []
        self._max_size = self._setting("download_maxsize", crawler.settings.getint)
        self._warn_size = self._setting("download_warnsize", crawler.settings.getint)
        head = parse_head(reply.head)
        self._protocol = {b"HTTP/2": "h2", b"HTTP/3": "h3"}.get(head.version, head.version.decode())
        fields: dict[bytes, list[bytes]] = {}  # much quicker to fill than Headers
        for name, value in head.headers:
            fields.setdefault(name.lower(), []).append(value)
        chunked = b"transfer-encoding" in fields
        length = fields.get(b"content-length", [b""])[-1]
        self._length = int(length) if length.isdigit() and not chunked else None
        if request.method == "HEAD" or reply.status in _STATUSES_WITHOUT_BODY:
            self._length = 0
            fields.setdefault(b"content-length", [b"0"])
        self._headers = Headers(
            pair for pair in fields.items() if pair[0] not in _CONNECTION_HEADERS
        )
        # Then a lost connection looks like the body's end.
        self._ends_with_close = self._length is None and not chunked and b"/1" in head.version

    def _setting(self, key: str, read: Any) -> Any:
        meta = self._request.meta
        return meta[key] if key in meta else read(key.upper())

    async def read(self) -> Response:
        length = UNKNOWN_LENGTH if self._length is None else self._length
        if stop := self._signal(
            signals.headers_received, headers=self._headers, body_length=length
        ):
            return self._stopped(stop)
        self._check_size(self._length or 0, "Expected to receive")
        size = 0
        try:
            async for chunk in self._reply:
                self._chunks.append(chunk)
                size += len(chunk)
                if stop := self._signal(signals.bytes_received, data=chunk):
                    return self._stopped(stop)
                self._check_size(size, "Received")
        except FetchError as error:
            if cause_of(error) not in (Cause.RESET, Cause.ENDED_EARLY):
                raise
            if self._setting("download_fail_on_dataloss", self._crawler.settings.getbool):
                raise exceptions.ResponseDataLossError(str(error)) from error
            return self._response("dataloss")
        return self._response("partial") if self._ends_with_close else self._response()

    def _check_size(self, size: int, verb: str) -> None:
        if self._max_size and size > self._max_size:
            message = _TOO_LARGE.format(verb, size, "max", self._max_size, self._request)
            logger.warning(message)
            raise exceptions.DownloadCancelledError(message)
        if self._warn_size and size > self._warn_size:
            logger.warning(_TOO_LARGE.format(verb, size, "warn", self._warn_size, self._request))
            self._warn_size = 0

    def _signal(self, signal: object, **facts: Any) -> exceptions.StopDownload | None:
        """Send it. Gives the StopDownload that a receiver has raised, if any."""
        crawler = self._crawler
        for _, outcome in crawler.signals.send_catch_log(
            signal, request=self._request, spider=crawler.spider, **facts
        ):
            if isinstance(outcome, Failure) and isinstance(outcome.value, exceptions.StopDownload):
                return outcome.value
        return None

    def _stopped(self, stop: exceptions.StopDownload) -> Response:
        response = self._response("download_stopped")
        if stop.fail:
            stop.response = response
            raise stop
        return response

    def _response(self, *flags: str) -> Response:
        url, body = self._request.url.partition("#")[0], b"".join(self._chunks)
        kind = responsetypes.from_args(headers=self._headers, url=url, body=body)
        return kind(
            url=url,
            status=self._reply.status,
            headers=self._headers,
            body=body,
            flags=list(flags),
            protocol=self._protocol,
        )
