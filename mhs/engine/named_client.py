"""A client of the config, as an engine knows it over all its connections."""

from mhs.config import ClientSettings
from mhs.http.hops import ClientHosts


class NamedClient:
    def __init__(self, settings: ClientSettings) -> None:
        self.configure(settings)

    def configure(self, settings: ClientSettings) -> None:
        self.settings = settings
        hosts = ClientHosts(settings.name, settings.allow_hosts, settings.deny_hosts)
        self.hosts = hosts if hosts.allow or hosts.deny else None
