"""The [frontend:http] section."""

import re
from dataclasses import dataclass

from mhs import settings as s
from mhs.settings import setting


def _names(value: str) -> tuple[str, ...]:
    names = tuple(name.lower().removesuffix(".") for name in s.words(value))
    if not all(re.fullmatch(r"(\*\.)?[a-z0-9_-][a-z0-9._-]*", name) for name in names):
        raise ValueError("expected names such as mhs.example.org or *.example.org, without a port")
    return names


@dataclass(frozen=True)
class HttpSettings:
    port: int = setting("2002", s.port, "The port that all instances share.")
    allowed_hosts: tuple[str, ...] = setting(
        "", _names, "Names that clients may use for this server, besides localhost and addresses."
    )
    keep_alive: float = setting(
        "5", s.seconds, "How long a connection may wait for its next request. 0: one request each."
    )
    connection_life: float = setting(
        "30", s.positive(s.seconds), "A connection older than this closes after its next reply."
    )
    request_timeout: float = setting(
        "30", s.positive(s.seconds), "The longest that a client may take to send a request."
    )
