"""What httpx's arguments and environment mean for mhs."""

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

from mhs.adapters.exchange import proxy_url
from mhs.errors import ConfigError

_UNSUPPORTED = {
    "limits": "set per_host or max_transfers instead",
    "local_address": "it can't choose the local address",
    "socket_options": "it sets up its sockets itself",
    "uds": "it reaches origins over TCP and QUIC only",
}
_TRUST_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE")


def without_unsupported(arguments: dict[str, Any]) -> dict[str, Any]:
    """Raises ConfigError for one that is set."""
    for name, advice in _UNSUPPORTED.items():
        if arguments.get(name) is not None:
            raise ConfigError(f"mhs can't honour {name}: {advice}")
    return {name: value for name, value in arguments.items() if name not in _UNSUPPORTED}


def bundle_despite_environment() -> str | None:
    """With trust_env=False, httpx's own CA bundle, if the engine would take the environment's."""
    if not any(map(os.getenv, _TRUST_VARIABLES)):
        return None
    try:
        import certifi
    except ImportError:
        raise ConfigError("with trust_env=False, give verify the path of a CA bundle") from None
    return certifi.where()


def proxy_chooser(library: str, proxy: Any, trust_env: bool) -> Callable[[Any], str | None]:
    """A function from one of the library's URLs to the URL of its proxy."""
    if proxy or not trust_env:
        fixed = _proxy_of(proxy) if proxy else None
        return lambda _: fixed
    # httpx has no public way to ask, and reads no_proxy unlike urllib and libcurl.
    utils = import_module(f"{library}._utils")
    found = utils.get_environment_proxies()
    routes = [(utils.URLPattern(key), url and _proxy_of(url)) for key, url in found.items()]
    routes.sort(key=lambda route: route[0])  # the most specific first
    return lambda url: next((via for pattern, via in routes if pattern.matches(url)), None)


def _proxy_of(proxy: Any) -> str:
    """From text, a URL or a Proxy."""
    if getattr(proxy, "headers", None) or getattr(proxy, "ssl_context", None):
        raise ConfigError("mhs can't honour a proxy's headers or ssl_context")
    url = proxy_url(str(getattr(proxy, "url", proxy)), getattr(proxy, "raw_auth", None))
    return url.replace("socks5://", "socks5h://", 1)  # httpx leaves names to the proxy in both
