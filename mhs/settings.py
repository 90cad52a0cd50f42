"""Declaring a setting once: its default, how its text is read, and its help.

A section of the config is a dataclass whose fields are made by `setting`. The readers here turn
text into a value, or raise ValueError with what they expected.
"""

import contextlib
import dataclasses
import ipaddress
import math
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from mhs.errors import ConfigError
from mhs.text import suggest

__all__ = ["boolean", "choice", "count", "port", "seconds", "setting", "size", "text", "words"]

T = TypeVar("T")
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?)(b?)|b|bytes)?", re.IGNORECASE)
_RATE_UNITS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hour": 3600, "d": 86400}
_BOOLEANS = {"yes": True, "true": True, "on": True, "1": True}
_BOOLEANS |= {"no": False, "false": False, "off": False, "0": False}


def setting(
    default: str, read: Callable[[str], T], help: str, *, secret: bool = False, alias: str = ""
) -> T:
    """A dataclass field. `default` is written as in a file, and `alias` is the name of 1999."""
    metadata = {"default": default, "read": read, "help": help, "secret": secret, "alias": alias}
    return dataclasses.field(default=read(default), repr=not secret, metadata=metadata)


def declared(section: Any) -> dict[str, Mapping[str, Any]]:
    """The declarations of a section's settings, by key."""
    return {field.name: field.metadata for field in dataclasses.fields(section) if field.metadata}


def read_values(section: Any, values: Mapping[str, str], where: str) -> dict[str, Any]:
    """Read the `values` of a section. `where` opens the message of an error."""
    known = declared(section)
    parsed = {}
    for key, value in values.items():
        if key not in known:
            raise ConfigError(f"{where}unknown key {key[:40]!r}{suggest(key, known)}")
        try:
            parsed[key] = _read(known[key], value)
        except ValueError as error:
            shown = "" if known[key]["secret"] else f" = {value[:80]!r}"
            raise ConfigError(f"{where}{key}{shown}: {error}") from None
    return parsed


def _read(declaration: Mapping[str, Any], value: str) -> Any:
    try:
        return declaration["read"](value)
    except ValueError:
        # A comment may touch a number or a word. In a list, ";" may be meant to separate.
        commented = re.fullmatch(r"([\w./ -]*?) *[#;].*", value)
        if commented and not declaration["secret"]:
            with contextlib.suppress(ValueError):
                if not isinstance(parsed := declaration["read"](commented[1]), tuple):
                    return parsed
        raise


def text(value: str) -> str:
    if not value.isprintable():
        raise ValueError("expected text without control characters")
    return value


def words(value: str) -> tuple[str, ...]:
    return tuple(text(value.partition("#")[0].replace("\t", " ")).replace(",", " ").split())


def boolean(value: str) -> bool:
    if value.lower() not in _BOOLEANS:
        raise ValueError("expected yes or no")
    return _BOOLEANS[value.lower()]


def choice(*names: str) -> Callable[[str], str]:
    def read(value: str) -> str:
        if value.lower() not in names:
            raise ValueError(f"expected {', '.join(names[:-1])} or {names[-1]}")
        return value.lower()

    return read


def count(value: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", value):
        raise ValueError("expected a whole number from 0 to 999999999")
    return int(value)


def positive(read: Callable[[str], T]) -> Callable[[str], T]:
    def checked(value: str) -> T:
        number = read(value)
        if not number:
            raise ValueError("expected more than 0")
        return number

    return checked


def port(value: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", value) or int(value) > 65535:
        raise ValueError("expected a port from 0 to 65535")
    return int(value)


def port_range(value: str) -> range:
    if not value:
        return range(0)
    first, dash, last = (part.strip() for part in value.partition("-"))
    ports = range(port(first), port(last if dash else first) + 1)
    if not ports or not ports.start:
        raise ValueError("expected a rising range of ports, such as 2100-2199")
    return ports


def number(value: str, expected: str = "a number, such as 2 or 0.5") -> float:
    try:
        parsed = float(value)
    except ValueError:
        parsed = math.nan
    if not 0 <= parsed <= 1e9:
        raise ValueError(f"expected {expected}")
    return parsed


def seconds(value: str) -> float:
    return number(value.lower().removesuffix("s"), "seconds, such as 30 or 0.5")


def is_rate(per_second: float) -> bool:
    return per_second == 0 or 1e-9 <= per_second <= 1e9


def rate(value: str) -> float:
    """Requests a second."""
    amount, _, unit = value.lower().partition("/")
    expected = "a number of requests, such as 5, 0.5 or 30/m"
    span = _RATE_UNITS.get(unit.strip())
    if not span or not is_rate(per_second := number(amount, expected) / span):
        raise ValueError(f"expected {expected}")
    return per_second


def size(value: str) -> int:
    """Bytes. KB is 1000; KiB is 1024, and so is a bare K, as in curl and wget."""
    match = _SIZE.fullmatch(value.strip())
    if match:
        digits, prefix, binary, unit = match.groups()
        base = 1000 if unit and not binary else 1024
        scale = base ** ("kmgt".index(prefix.lower()) + 1) if prefix else 1
        if (prefix or "." not in digits) and float(digits) * scale < 2**62:
            return int(float(digits) * scale)
    raise ValueError("expected a size, such as 4096, 64KiB or 1GiB")


def _network(word: str) -> Network:
    network = ipaddress.ip_network(word, strict=False)
    # Addresses are compared as IPv4 where they are that, so the network must be too.
    mapped = isinstance(network, ipaddress.IPv6Network) and network.network_address.ipv4_mapped
    return ipaddress.IPv4Network((mapped, network.prefixlen - 96)) if mapped else network


def networks(value: str) -> tuple[Network, ...]:
    try:
        return tuple(map(_network, words(value)))
    except ValueError:
        raise ValueError("expected addresses or networks, such as 192.0.2.0/24, ::1") from None


def file(value: str) -> str:
    """The absolute path of a file that can be read, or nothing."""
    if not value:
        return ""
    path = os.path.abspath(os.path.expanduser(value))
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        raise ValueError("no such file, or it can't be read")
    return path


def file_or_folder(value: str) -> str:
    path = os.path.abspath(os.path.expanduser(value))
    return path if value and os.path.isdir(path) else file(value)


def output_file(value: str) -> str:
    """The absolute path of a file that can be written to or made, or nothing."""
    if not value:
        return ""
    path = os.path.abspath(os.path.expanduser(text(value)))
    if os.path.isdir(path):
        raise ValueError("expected a file, not a folder")
    parent = os.path.dirname(path)
    can_be_made = os.path.isdir(parent) and os.access(parent, os.W_OK)
    if not (os.access(path, os.W_OK) if os.path.exists(path) else can_be_made):
        raise ValueError("its folder doesn't exist, or it can't be written to")
    return path


def folder(value: str) -> str:
    """The absolute path of a folder that can be written to, or nothing."""
    if not value:
        return ""
    path = os.path.abspath(os.path.expanduser(value))
    if not os.path.isdir(path) or not os.access(path, os.W_OK):
        raise ValueError("no such folder, or it can't be written to")
    return path


def own_folder(value: str) -> str:
    """The absolute path of a folder that is made when it is needed, or nothing."""
    if not value:
        return ""
    path = existing = os.path.abspath(os.path.expanduser(text(value)))
    while not os.path.lexists(existing):
        existing = os.path.dirname(existing)
    if not os.path.isdir(existing) or not os.access(existing, os.W_OK):
        raise ValueError(f"{existing} is no folder, or it can't be written to")
    return path
