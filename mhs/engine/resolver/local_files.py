"""The hosts file and the search domains, read as glibc reads them.

c-ares can do both, but differs. It merges the lines of the hosts file that share any name or
address, so that one name gets another's address. And it ends a search at the first SERVFAIL.
"""

import os
import re
import socket
from contextlib import suppress

HOSTS = "/etc/hosts"
RESOLV_CONF = "/etc/resolv.conf"

_SEARCH = re.compile(r"^(?:search|domain)[ \t]+([^#;\n]*)", re.MULTILINE)
_OPTIONS = re.compile(r"^options[ \t]+([^#;\n]*)", re.MULTILINE)
_NDOTS = re.compile(r"\bndots:(\d+)", re.ASCII)
_MOST_DOTS = 15


class HostsFile:
    """It is read again whenever it has changed."""

    def __init__(self) -> None:
        self._version: tuple[int, int, int] | None = None
        self._addresses: dict[str, tuple[str, ...]] = {}

    def refresh(self) -> None:
        version = None
        with suppress(OSError):
            found = os.stat(HOSTS)
            version = found.st_ino, found.st_mtime_ns, found.st_size
        if version == self._version:
            return
        text = _text_of(HOSTS)
        # A file that couldn't be read, such as for want of a descriptor, is tried again.
        self._version, self._addresses = version if text else None, {}
        for line in text.lower().splitlines():
            address, *names = line.partition("#")[0].split() or [""]
            for name in names if _is_address(address) else ():
                known = self._addresses.get(name, ())
                self._addresses[name] = known if address in known else (*known, address)

    def addresses_of(self, name: str) -> tuple[str, ...]:
        return self._addresses.get(name) or self._addresses.get(name.removesuffix("."), ())


class SearchDomains:
    def __init__(self) -> None:
        text = _text_of(RESOLV_CONF)
        own_domain = socket.gethostname().partition(".")[2]
        listed = os.environ.get("LOCALDOMAIN", [own_domain, *_SEARCH.findall(text)][-1])
        self._domains = [name for word in listed.split() if (name := word.strip("."))]
        options = " ".join([*_OPTIONS.findall(text), os.environ.get("RES_OPTIONS", "")])
        self._ndots = min(int(["1", *_NDOTS.findall(options)][-1]), _MOST_DOTS)

    def candidates(self, name: str) -> list[str]:
        """The full names that `name` may stand for, in the order to try them."""
        if name.endswith("."):
            return [name]
        searched = [f"{name}.{domain}" for domain in self._domains]
        return [name, *searched] if name.count(".") >= self._ndots else [*searched, name]


def _text_of(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _is_address(text: str) -> bool:
    try:
        socket.inet_pton(socket.AF_INET6 if ":" in text else socket.AF_INET, text)
    except (OSError, ValueError):
        return False
    return True
