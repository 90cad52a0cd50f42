"""Exceptions, and the names by which a failed transfer is reported."""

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


class Failure(NamedTuple):
    code: int  # the nearest libcurl code, which the line protocol reports
    transient: bool  # whether another attempt may go better


FAILURES = {
    "http_status": Failure(22, False),
    "bad_request": Failure(43, False),
    "bad_url": Failure(3, False),
    "bad_scheme": Failure(1, False),
    "dns": Failure(6, True),
    "connect": Failure(7, True),
    "proxy": Failure(97, True),
    "tls": Failure(35, True),
    "certificate": Failure(60, False),
    "blocked": Failure(7, False),
    "robots": Failure(9, False),
    "reset": Failure(56, True),
    "truncated": Failure(18, True),
    "protocol": Failure(8, False),
    "decoding": Failure(61, False),
    "ftp": Failure(78, False),
    "timeout": Failure(28, True),
    "stalled": Failure(28, True),
    "deadline": Failure(28, False),
    "too_many_redirects": Failure(47, False),
    "too_large": Failure(63, False),
    "storage": Failure(23, False),
    "cancelled": Failure(42, False),
    "instance_lost": Failure(56, False),
    "internal": Failure(2, False),
}


class TransferError(Exception):
    """Carries a named failure to the place that turns it into a Result. Users never see it."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name
