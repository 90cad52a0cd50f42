"""Who may call the launcher. Pure functions of the settings and the WSGI environment.

The call of 1999 is a bare GET, which any web page can make a browser send. So a caller without the
token must come from a trusted address, and must also show none of a web page's marks.
"""

import socket
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from mhs.config import ServerSettings
from mhs.net.access import Address, address_of, holder_of, is_trusted
from mhs_frontends.forwarding import is_forwarded

Environ = Mapping[str, Any]


def refusal(server: ServerSettings, environ: Environ) -> tuple[HTTPStatus, str] | None:
    """The status and the reason with which to turn a request away, or None."""
    scheme, _, offered = environ.get("HTTP_AUTHORIZATION", "").partition(" ")
    if scheme.lower() == "bearer" and holder_of(server, offered.strip()):
        return None
    peer = _address(environ.get("REMOTE_ADDR", ""))
    local = peer is not None and peer.is_loopback
    forwarded = is_forwarded(key[len("HTTP_") :] for key in environ if key.startswith("HTTP_"))
    if not (server.has_tokens or server.trusted_networks):
        # The web server may listen anywhere, so here the caller's address has to be checked.
        if not local or forwarded:
            return HTTPStatus.FORBIDDEN, "beyond loopback, set a token or trusted_networks"
    elif peer is None or not is_trusted(server, str(peer)):
        if server.has_tokens:
            return HTTPStatus.UNAUTHORIZED, "send the header 'Authorization: Bearer TOKEN'"
        return HTTPStatus.FORBIDDEN, f"{peer or 'the caller'} is not in trusted_networks"
    elif local and forwarded:  # it is the proxy that is trusted, and not its callers
        return HTTPStatus.UNAUTHORIZED, "a request that a proxy has forwarded needs the token"
    if _is_from_a_page(environ):
        return HTTPStatus.FORBIDDEN, "a web page may not call the launcher"
    if local and not _is_this_machine(environ.get("HTTP_HOST", "localhost"), server):
        return HTTPStatus.FORBIDDEN, "the Host header must name this machine"
    return None


def _address(text: str) -> Address | None:
    try:
        return address_of(text)
    except ValueError:
        return None


def _is_from_a_page(environ: Environ) -> bool:
    if "HTTP_ORIGIN" in environ or "HTTP_REFERER" in environ:
        return True
    if "HTTP_SEC_FETCH_SITE" in environ:
        return bool(environ["HTTP_SEC_FETCH_SITE"] != "none")  # none: typed by the user
    # Browsers send that header only to loopback and over TLS. Elsewhere, refuse them all.
    return "HTTP_ACCEPT_LANGUAGE" in environ and "Mozilla/" in environ.get("HTTP_USER_AGENT", "")


def _is_this_machine(host: str, server: ServerSettings) -> bool:
    """False for the name of a site that has pointed its DNS at loopback."""
    try:
        name = (urlsplit(f"//{host}").hostname or "").rstrip(".")
    except ValueError:
        return False
    return bool(_address(name)) or name in ("localhost", server.host, socket.gethostname().lower())
