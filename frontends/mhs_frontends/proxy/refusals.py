"""The proxy's own replies. Each names its cause, and the config key that has a say in it."""

import re
from http import HTTPStatus

from mhs.errors import Cause
from mhs.result import Result
from mhs.text import one_line

_STATUSES = {
    "bad_request": 400,
    "bad_scheme": 400,
    "bad_url": 400,
    "upload": 400,
    "blocked": 403,
    "robots": 403,
    "quota": 429,
    "deadline": 504,
    "stalled": 504,
    "timeout": 504,
}
# For errors whose own message names no key.
_KEYS = {
    "certificate": "ca_file",
    "dns": "dns_servers and dns_timeout",
    "proxy": "proxy",
    "robots": "robots",
    "stalled": "stall_timeout",
    "timeout": "connect_timeout and timeout",
}
_CHALLENGE = 'Proxy-Authenticate: Basic realm="mhs"\r\n'
_LONGEST_PHRASE = 200


class ProxyRefusal(Exception):
    def __init__(self, status: int, message: str, error: str = "") -> None:
        """`error` is the name under which it is logged."""
        super().__init__(message)
        self.status = status
        self.error = error or ("blocked" if status in (403, 407) else "bad_request")

    @classmethod
    def for_result(cls, result: Result) -> "ProxyRefusal":
        """For a transfer or a tunnel that has failed."""
        error, message = result.error or "protocol", result.message
        status = _STATUSES.get(error, 502)
        if error == "too_large" and result.cause is Cause.REQUEST:
            status = 414 if "max_line" in message else 431
        if error in _KEYS:
            message += f" (see {_KEYS[error]} under [engine])"
        return cls(status, message, error)

    def reply(self, method: bytes = b"GET", closes: bool = True) -> bytes:
        text, phrase = one_line(str(self)), HTTPStatus(self.status).phrase
        if method == b"CONNECT":  # of whose reply most clients show only the first line
            phrase += f" (mhs: {re.sub('[^ -~]', '?', text[:_LONGEST_PHRASE])})"
        body = f"mhs: {self.error}: {text}\n".encode(errors="replace")
        head = (
            f"HTTP/1.1 {self.status} {phrase}\r\n"
            "Content-Type: text/plain; charset=utf-8\r\n"
            "X-Content-Type-Options: nosniff\r\n"
            "Cache-Control: no-store\r\n"
            f"Mhs-Error: {self.error}\r\n"
            f"Content-Length: {len(body)}\r\n"
            + (_CHALLENGE if self.status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED else "")
            + ("Connection: close\r\n\r\n" if closes else "\r\n")
        )
        return head.encode() + (b"" if method == b"HEAD" else body)
