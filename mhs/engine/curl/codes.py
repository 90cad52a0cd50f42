"""libcurl's error codes, sorted into the names of mhs.errors.FAILURES."""

import re
from collections.abc import Reversible

import pycurl

from mhs.errors import Cause
from mhs.http.hops import HopFailure
from mhs.text import one_line

_CODES = {
    "bad_scheme": (1,),
    "bad_url": (3,),
    "proxy": (5, 97),
    "dns": (6,),
    "connect": (7, 45, 96),
    "protocol": (8, 25, 65, 94),
    "ftp": (9, 10, 11, 12, 13, 14, 15, 17, 19, 21, 30, 31, 64, 67, 78, 84),
    "reset": (16, 52, 55, 56, 92, 95),
    "truncated": (18,),
    "timeout": (28,),
    "tls": (35, 59, 80),
    "certificate": (58, 60, 77, 82, 83, 90, 91, 98),
    "decoding": (61,),
    "too_large": (63, 100),
}
_NAMES = {code: name for name, codes in _CODES.items() for code in codes}
# For these names, libcurl's code says what happened. For others it may only say that we aborted.
_EXACT = {"proxy", "connect", "protocol", "ftp", "reset", "tls", "certificate", "timeout"}
_CERTIFICATE_ALERT = re.compile(r"alert ((bad |unsupported )?certificate|unknown ca)", re.I)
_REFUSAL = re.compile(r"refused by|REFUSED_STREAM|REQUEST_REJECTED|Connection died, tried")
_CONNECTION_LOST = (pycurl.E_HTTP2, pycurl.E_SEND_ERROR, pycurl.E_RECV_ERROR)
_FTP_REPLY = re.compile(rb"[1-5]\d\d ")


def explain(code: int, message: str, proxied: bool) -> HopFailure:
    """A failure that libcurl reports."""
    if message.startswith("Unsupported proxy"):  # it goes on to quote the URL, password and all
        return HopFailure("proxy", "the proxy's URL is malformed", code=code)
    name = _name_of(code, message, proxied)
    message = one_line(message or pycurl.easy_strerror(code))
    cause = Cause.ENDED_EARLY if code == pycurl.E_GOT_NOTHING else None
    if message.startswith("Invalid Content-Length"):
        cause = Cause.CONTENT_LENGTH
    failure = HopFailure(name, message, code=code if name in _EXACT else 0, cause=cause)
    return client_certificate_failure(failure) if _CERTIFICATE_ALERT.search(message) else failure


def client_certificate_failure(failure: HopFailure) -> HopFailure:
    message = f"the server wants a client certificate that it trusts: {failure.message}"
    return HopFailure("certificate", message, transient=False)


def is_vague_handshake_failure(failure: HopFailure) -> bool:
    return failure.name == "tls" and "alert handshake failure" in failure.message


def is_refusal(failure: HopFailure, shared_connection: bool) -> bool:
    """Whether an unanswered stream was turned away, or lost with a connection that others used."""
    lost = shared_connection and failure.code in _CONNECTION_LOST
    return failure.name == "reset" and (lost or bool(_REFUSAL.search(failure.message)))


def ftp_setback(code: int, replies: Reversible[bytes]) -> HopFailure | None:
    """The failure, if an FTP server's last word was a 4xx reply, which means "try later"."""
    last = next(filter(_FTP_REPLY.match, reversed(replies)), b"")
    if not last.startswith(b"4"):
        return None
    message = one_line(f"the FTP server says: {last[:200].strip().decode(errors='replace')}")
    return HopFailure("ftp", message, transient=True, code=code if _NAMES.get(code) == "ftp" else 0)


def _name_of(code: int, message: str, proxied: bool) -> str:
    name = _NAMES.get(code, "internal")
    lowered = message.lower()
    if "too large" in lowered or "too_large" in lowered or "too many response headers" in lowered:
        return "too_large"
    if name == "internal" and "private key" in lowered:
        return "certificate"
    if proxied and (name == "connect" or "connect tunnel failed" in lowered):
        return "proxy"
    # The engine has checked the scheme, so code 1 is a reply that isn't HTTP/1 or later.
    return "protocol" if name == "bad_scheme" else name
