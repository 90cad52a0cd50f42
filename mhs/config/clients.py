"""The sections [client:NAME]: each named client's token, share, quotas and rules."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from mhs import settings as s
from mhs.config.hosts import host_patterns
from mhs.settings import setting
from mhs.text import LONGEST_NAME

HASH_PREFIX = "sha256:"
_LIST = re.compile(r"[\[({]?[\"']?[\w.:=+/-]+[\"']?([,;|\s]+[\"']?[\w.:=+/-]+[\"']?)+,?[\])}]?")
_LARGEST_SHARE = 1000
_PERIODS = {
    unit: seconds
    for seconds, units in {
        1: ("s", "sec", "second"),
        60: ("m", "min", "minute"),
        3600: ("h", "hr", "hour"),
        86400: ("d", "day"),
        7 * 86400: ("w", "week"),
    }.items()
    for unit in units
}


def read_token(value: str) -> str:
    if len(value) <= 4096 and _LIST.fullmatch(value):
        raise ValueError(
            "it looks like a list: give each client a section [client:NAME] with its own token. "
            f"If it is one token, write {HASH_PREFIX} and its SHA-256 in its place"
        )
    if value.lower().startswith(HASH_PREFIX):
        if not re.fullmatch(r"[0-9a-fA-F]{64}", value[len(HASH_PREFIX) :]):
            raise ValueError(f"expected 64 hex digits after {HASH_PREFIX}")
        if token_digest(value.lower()) == hashlib.sha256().hexdigest():
            raise ValueError("that is the SHA-256 of an empty token")
        return value.lower()
    if not re.fullmatch(r"[!-~]{0,256}", value):
        raise ValueError("expected up to 256 ASCII characters, without spaces")
    return value


def token_digest(setting: str) -> str:
    """The SHA-256 of a token, which the config gives either as it is or as that hash."""
    if setting.startswith(HASH_PREFIX):
        return setting.removeprefix(HASH_PREFIX)
    return hashlib.sha256(setting.encode()).hexdigest()


class QuotaSetting(NamedTuple):
    amount: int
    seconds: int
    text: str  # as the config has it, for messages


def _quota(read_amount: Callable[[str], int], example: str, value: str) -> QuotaSetting | None:
    if value.lower() in ("", "none"):
        return None
    amount, _, unit = (part.strip() for part in value.partition("/"))
    try:
        number, seconds = s.positive(read_amount)(amount), _PERIODS[unit.lower()]
    except (ValueError, KeyError):
        expected = f"none, or an amount above 0 for each s, m, h, d or w, such as {example}"
        raise ValueError(f"expected {expected}") from None
    return QuotaSetting(number, seconds, f"{amount}/{unit}")


def _share(value: str) -> int:
    if not re.fullmatch(r"[0-9]{1,4}", value) or not 1 <= int(value) <= _LARGEST_SHARE:
        raise ValueError(f"expected a whole number from 1 to {_LARGEST_SHARE}")
    return int(value)


@dataclass(frozen=True)
class ClientSettings:
    name: str
    token: str = setting("", read_token, "The secret that makes a caller this client.", secret=True)
    share: int = setting("1", _share, "Its weight when clients wait for the same thing.")
    quota_requests: QuotaSetting | None = setting(
        "none", partial(_quota, s.count, "10000/d"), "The most requests, such as 10000/d."
    )
    quota_bytes: QuotaSetting | None = setting(
        "none", partial(_quota, s.size, "5GB/d"), "The most bytes, such as 5GB/d."
    )
    allow_hosts: tuple[str, ...] = setting(
        "", host_patterns, "The only hosts that it may fetch, of those that [engine] allows."
    )
    deny_hosts: tuple[str, ...] = setting("", host_patterns, "Further hosts that it is refused.")
    egress: str = setting(
        "any", s.choice("any", "public", "auto"), "public holds it to public addresses."
    )
    robots: bool = setting("no", s.boolean, "Obey robots.txt, in each of its requests.")

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "ClientSettings":
        """Undo `dataclasses.asdict` and JSON, which turns tuples into lists."""
        lists: dict[str, Any] = {key: tuple(values[key]) for key in ("allow_hosts", "deny_hosts")}
        quotas: dict[str, Any] = {
            key: values[key] and QuotaSetting(*values[key]) for key in QUOTA_KEYS
        }
        return cls(**(values | lists | quotas))


QUOTA_KEYS = ("quota_requests", "quota_bytes")


def problem_with_clients(clients: Sequence[ClientSettings], operator_token: str) -> str:
    """Why these sections can't be used together. Empty if they can."""
    names: set[str] = set()
    owners = {token_digest(operator_token): "[server]"} if operator_token else {}
    for client in clients:
        title, name = f"[client:{client.name[:80]}]", client.name.casefold()
        if not re.fullmatch(rf"[\w.@ -]{{1,{LONGEST_NAME}}}", client.name):
            return f"{title}: expected a name of up to {LONGEST_NAME} letters, digits and .@_-"
        if name == "mhs":
            return f"{title}: that name stands for the server's own requests"
        if name in names:
            return f"{title} appears twice"
        if not client.token:
            return f"{title} needs a token"
        owner = owners.setdefault(token_digest(client.token), title)
        if owner != title:
            return f"{title} has the same token as {owner}"
        names.add(name)
    return ""
