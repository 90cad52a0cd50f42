"""Exceptions, and the names by which a failed transfer is reported."""

from enum import Enum
from typing import Any, NamedTuple

from mhs.text import redact


class Error(Exception):
    """The base of every exception that mhs raises."""


class ConfigError(Error):
    """A config file or a setting can't be used."""


class RequestError(Error, ValueError):
    """A request's options can't be used."""


class ServerError(Error, ConnectionError):
    """The server can't be reached, can't start, or refuses this client."""


class FetchError(Error):
    """A request failed, where no Result can be returned to say so. `result` is that Result."""

    def __init__(self, result: Any) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"{redact(self.result.url)}: {self.result.message}"


class Cause(Enum):
    """Why a request failed, as finely as HTTP libraries' exceptions tell. See `Result.cause`."""

    STATUS = "status"  # an error status, with its whole page
    REQUEST = "request"  # mhs refuses the request itself, which no retry would mend
    URL = "url"
    SCHEME = "scheme"
    DNS = "dns"
    CONNECT = "connect"
    CONNECT_TIMEOUT = "connect_timeout"
    PROXY = "proxy"
    TLS = "tls"
    READ_TIMEOUT = "read_timeout"
    RESET = "reset"
    ENDED_EARLY = "ended_early"
    PROTOCOL = "protocol"
    CONTENT_LENGTH = "content_length"  # it is no number, or there are two that differ
    OTHER = "other"


class Failure(NamedTuple):
    code: int  # the nearest libcurl code, which the line protocol reports
    transient: bool  # whether another attempt may go better
    cause: Cause = Cause.OTHER  # unless the failure names a finer one


# The values of `Result.error`. What can fail only after a transfer, such as `conversion`, is not
# among them: no protocol of the server reports it, and docs/manifest.md lists it.
FAILURES = {
    "http_status": Failure(22, False, Cause.STATUS),
    "bad_request": Failure(43, False, Cause.REQUEST),
    "bad_url": Failure(3, False, Cause.URL),
    "bad_scheme": Failure(1, False, Cause.SCHEME),
    "dns": Failure(6, True, Cause.DNS),
    "connect": Failure(7, True, Cause.CONNECT),
    "proxy": Failure(97, True, Cause.PROXY),
    "tls": Failure(35, True, Cause.TLS),
    "certificate": Failure(60, False, Cause.TLS),
    "blocked": Failure(7, False, Cause.CONNECT),
    "robots": Failure(9, False),
    "quota": Failure(9, False),
    "not_recorded": Failure(7, False, Cause.CONNECT),
    "reset": Failure(56, True, Cause.RESET),
    "truncated": Failure(18, True, Cause.ENDED_EARLY),
    "protocol": Failure(8, False, Cause.PROTOCOL),
    "decoding": Failure(61, False),
    "ftp": Failure(78, False),
    "timeout": Failure(28, True, Cause.CONNECT_TIMEOUT),
    "stalled": Failure(28, True, Cause.READ_TIMEOUT),
    "deadline": Failure(28, False),
    "too_many_redirects": Failure(47, False),
    "too_large": Failure(63, False),
    "storage": Failure(23, False),
    "upload": Failure(26, False, Cause.REQUEST),
    "cancelled": Failure(42, False),
    "instance_lost": Failure(56, False, Cause.RESET),
    "internal": Failure(2, False),
}


# What a server can do wrong to a body after a good head. Limits can cut a body off too.
BROKEN_BODY = ("truncated", "reset", "protocol", "decoding", "stalled")


def usual_cause(name: str) -> Cause:
    return FAILURES[name].cause if name in FAILURES else Cause.OTHER


class TransferError(Exception):
    """Carries a named failure to the place that turns it into a Result. Users never see it."""

    def __init__(self, name: str, message: str, cause: Cause | None = None) -> None:
        super().__init__(message)
        self.name = name
        self.cause = cause  # if it is finer than the name's usual one


class ConversionError(TransferError, Error):
    """A body gives no Markdown. Commands report it as the failure `conversion`.

    `reason` is `missing_extra`, `locked`, `broken` or `no_text` for a PDF, and `no_match` for a
    page in which `select` matches nothing.
    """

    def __init__(self, reason: str, message: str) -> None:
        super().__init__("conversion", message)
        self.reason = reason

    def __reduce__(self) -> tuple[type["ConversionError"], tuple[str, str]]:
        return ConversionError, (self.reason, str(self))
