"""Whom an instance serves. Unlike most of its config, that follows each reload."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from mhs.config import ClientSettings
from mhs.engine.engine import Engine
from mhs.engine.named_client import NamedClient
from mhs.limits.client_lease import QuotaLease
from mhs.limits.messages import FromLedger, QuotaReport
from mhs.net.access import TokenHolder, is_trusted


class Roster:
    def __init__(self, engine: Engine, to_ledger: Callable[[QuotaReport], None]) -> None:
        self._loop = engine.loop
        self._to_ledger = to_ledger
        self.settings = self._first_settings = engine.config.server
        self._clients: dict[str, NamedClient] = {}  # those that have come, by name

    def trusts(self, peer: str) -> bool:
        """An instance that listens beyond loopback stays closed, whatever a later config says."""
        return is_trusted(self._first_settings, peer) and is_trusted(self.settings, peer)

    def has_name(self, name: str) -> bool:
        return self.settings.client(name) is not None

    def named_client(self, holder: TokenHolder | None) -> NamedClient | None:
        if not (holder and holder.client):
            return None
        if holder.name not in self._clients:
            self._clients[holder.name] = NamedClient(self._loop, holder.client, self._to_ledger)
        return self._clients[holder.name]

    def reload(self, operator_token: str, clients: tuple[ClientSettings, ...]) -> bool:
        """Whether sessions must be reviewed. Without named clients, they outlast a new token."""
        if not (clients or self.settings.clients):
            return False
        self.settings = replace(self.settings, token=operator_token, clients=clients)
        for settings in clients:
            if settings.name in self._clients:
                self._clients[settings.name].configure(settings)
        return True

    def receive(self, message: FromLedger) -> None:
        self._clients[message.client].leases[message.key].receive(message)

    def quota_leases(self) -> Iterator[QuotaLease]:
        return (lease for client in self._clients.values() for lease in client.leases.values())
