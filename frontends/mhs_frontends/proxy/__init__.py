"""The proxy frontend: any program's HTTP and HTTPS, through the engine. See docs/proxy.md."""

import os
from typing import TYPE_CHECKING

from mhs.frontend import Connection, Frontend, Server, Transport
from mhs_frontends.proxy.connection import ProxyConnection
from mhs_frontends.proxy.refusals import ProxyRefusal
from mhs_frontends.proxy.settings import ProxySettings

if TYPE_CHECKING:  # it imports cryptography, which only `intercept` needs
    from mhs_frontends.proxy.authority import LocalAuthority

# By ca_dir. Instances inherit it, so all have the same authority, whatever becomes of its files.
_stored: "dict[str, LocalAuthority]" = {}


def _load_authority(ca_dir: str) -> "LocalAuthority":
    from mhs_frontends.proxy.authority import LocalAuthority, UnusableAuthority

    data_home = os.getenv("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    try:
        return LocalAuthority.in_folder(ca_dir or os.path.join(data_home, "mhs", "authority"))
    except UnusableAuthority as error:
        raise ValueError(f"the authority in ca_dir can't be used: {error}") from None


class ProxyFrontend(Frontend):
    Settings = ProxySettings

    def __init__(
        self, server: Server, settings: ProxySettings, authority: "LocalAuthority | None" = None
    ) -> None:
        """With an `authority` it intercepts, whatever the settings say."""
        super().__init__(server, settings)
        if settings.intercept and not authority:
            authority = _stored.get(settings.ca_dir) or _load_authority(settings.ca_dir)
        self._authority = authority

    @classmethod
    def prepare(cls, settings: ProxySettings) -> None:
        if settings.intercept:
            _stored[settings.ca_dir] = _load_authority(settings.ca_dir)

    def connect(self, transport: Transport) -> Connection:
        return ProxyConnection(transport, self.server, self.settings, self._authority)

    def refusal(self, reason: str) -> bytes:
        status = 503 if "max_connections" in reason else 403
        return ProxyRefusal(status, reason, "blocked").reply()
