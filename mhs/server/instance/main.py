"""An instance: one loop, one engine, the frontends, and its reports to the scheduler."""

import itertools
import logging
import signal
import socket
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from mhs.config import ClientSettings, Config, EngineSettings, HostRule
from mhs.engine.curl.handle import Handle
from mhs.engine.engine import Engine
from mhs.engine.stats import shown
from mhs.frontend import Frontend
from mhs.garbage import GarbageCollector, return_free_memory
from mhs.limits.messages import QuotaGrant, QuotaRecall, QuotaRefusal
from mhs.net.access import UNIX, address_of, is_trusted
from mhs.net.loop import Loop, Timer
from mhs.net.sockets import Listener
from mhs.server import messages
from mhs.server.control import ControlSocket
from mhs.server.instance.access_log import AccessLog
from mhs.server.instance.roster import Roster
from mhs.server.instance.status import StatusQuery
from mhs.server.instance.transport import ClientSocket
from mhs.server.instance.usage import UsageReporter
from mhs.server.plugins import Plugin

log = logging.getLogger("mhs")

_REPORT_EVERY = 0.1  # at most, unless the scheduler has to act on it
_TRANSFERS_SHOWN = 25
_TRANSFERS_LOOKED_AT = 5000
_FURTHER_TRANSFERS_OF_A_CLIENT = 3
_REFUSALS_AT_ONCE = 64
_DRAIN_CHECK = 0.1
_STRANGER_AFTER = 1.0  # without a token for this long, a connection yields its place to a new one


class Instance:
    def __init__(
        self,
        config: Config,
        plugins: Sequence[Plugin],
        link: socket.socket,
        own: socket.socket,
        shared: Mapping[str, socket.socket],
        listening: Sequence[tuple[str, int]],
    ) -> None:
        self.settings = config.server
        self.limits = config.limits
        self.loop = loop = Loop(config.engine.selector)
        self._threshold = config.scheduler.load
        self._link = ControlSocket(loop, link, self._obey, self._orphaned)
        self.engine = Engine(loop, config, self._link.send)
        self.engine.guard.set_own_ports(listening)
        self._roster = Roster(self.engine, self._link.send)
        self._usage = UsageReporter(self.engine, self._link.send, self._totals)
        self._access_log = AccessLog(self.engine)
        self._access_log.open(config.server.access_log)
        self._clients: dict[ClientSocket, bool] = {}  # oldest first; true if on its own port
        self._refused: set[ClientSocket] = set()
        self._accepted = 0  # on its own port
        self._served = 0  # clients that have left, not counting health checks and the like
        self._served_when_tidied = 0
        self._counters = self.engine.stats.counters()  # when the last client left
        self._reported = messages.Activity()
        self._report_timer: Timer | None = None
        self._status = StatusQuery(loop, partial(self._link.send, messages.StatusWanted()))
        self._leaving = False  # it takes no more clients, and exits after the last one
        self._done = False
        self._own = Listener(loop, own, lambda sock, _: sock.close())
        self._shared: list[Listener] = []
        for plugin in plugins:
            frontend = plugin.frontend(self, plugin.settings)
            if plugin.port is None:
                self._own.on_accept = partial(self._accept, frontend, True)
            if plugin.name in shared:
                accept = partial(self._accept, frontend, False)
                self._shared.append(Listener(loop, shared[plugin.name], accept))
        loop.on_signals([signal.SIGTERM], lambda _: self._drain(self.settings.drain_timeout))
        self._collector = GarbageCollector()

    def run(self) -> None:
        self._link.send(messages.Ready())
        while not (self._done or (self._leaving and not self._clients)):
            self.loop.run_once()
            self._report_changes()
            self._usage.attend()
        self._access_log.close()
        for lease in self._roster.quota_leases():
            lease.give_back()
        if recording := self.engine.rule_book.recording:
            recording.close()
        self._send_report()
        self.loop.settle()

    def _accept(
        self, frontend: Frontend, on_own_port: bool, sock: socket.socket, address: Any
    ) -> None:
        peer = UNIX if sock.family == socket.AF_UNIX else str(address_of(address[0]))
        self._accepted += on_own_port
        refusal = ""
        if not (self.settings.has_tokens or is_trusted(self.settings, peer)):
            refusal = f"{peer} is not in trusted_networks"
        elif self._is_full() and not self._make_room():
            refusal = f"this instance has reached max_connections ({self.limits.max_connections})"
        if refusal and len(self._refused) >= _REFUSALS_AT_ONCE:
            sock.close()
            return
        client = ClientSocket(self.engine, sock, peer, self._forget, self._status, self._roster)
        if refusal:
            self._refused.add(client)
        else:
            self._clients[client] = on_own_port
        client.serve(frontend, refusal)

    def _is_full(self) -> bool:
        return len(self._clients) - self.engine.tunnels >= self.limits.max_connections

    def _make_room(self) -> bool:
        for client in self._clients:
            if client.yields_its_place(_STRANGER_AFTER):
                client.abort()
                return True
        return False

    def _forget(self, client: ClientSocket) -> None:
        # A monitor that visits a shared port must not keep every instance from retiring.
        counters = self.engine.stats.counters()
        self._served += self._clients.pop(client, False) or counters != self._counters
        self._counters = counters
        self._refused.discard(client)

    def _obey(self, message: messages.ToInstance) -> None:
        match message:
            case QuotaGrant() | QuotaRefusal() | QuotaRecall():
                self._roster.receive(message)
            case messages.Ping(heartbeat):
                for lease in self._roster.quota_leases():
                    lease.report()
                if not heartbeat:
                    channels = [client.owned_channel for client in self._clients]
                    self._link.send(self._usage.snapshot(channels))
                self._send_report(for_a_viewer=not heartbeat)
                if heartbeat:
                    self._tidy_up()
            case messages.OwnPorts(listening):
                self.engine.guard.set_own_ports(listening)
            case messages.ServerStatus(status):
                self._status.answer(status)
            case messages.NewHostLimits((per_host, rate, adapt), sections):
                engine = EngineSettings(per_host=per_host, per_host_rate=rate, adapt=adapt)
                config = Config(engine=engine, hosts=tuple(itertools.starmap(HostRule, sections)))
                self.engine.queue.leases.set_limits(config.host_limits)
            case messages.NewClients(token, clients):
                if self._roster.reload(token, tuple(map(ClientSettings.from_json, clients))):
                    for client in list(self._clients):
                        client.review_tokens()
            case messages.OpenAccessLog(path):
                self._access_log.open(path)
            case messages.StopSharing():
                self._close_shared()
            case messages.Retire():
                self._retire()
            case messages.Drain(seconds):
                self._drain(seconds)
            case _:
                self.engine.receive(message)

    def _tidy_up(self) -> None:
        for client in list(self._clients):
            client.check()
        account = self.engine.account
        self._collector.collect(account.pages, account.pinned_bytes, bool(self._clients))
        if not self._clients and self._served != self._served_when_tidied:
            self._served_when_tidied = self._served
            return_free_memory()

    def _orphaned(self) -> None:
        log.warning("the scheduler is gone; exiting")
        self._done = True

    def _close_shared(self) -> None:
        while self._shared:
            self._shared.pop().close()

    def _retire(self) -> None:
        if not self._leaving:
            self._leaving = True
            while self._own.accept():
                pass
            self._own.close()
            self._link.send(messages.PortClosed())
            self._close_shared()

    def _drain(self, seconds: float) -> None:
        self._retire()
        self.loop.call_later(seconds, self._give_up)
        self.loop.call_later(_DRAIN_CHECK, self._close_idle)

    def _close_idle(self) -> None:
        for client in list(self._clients):
            if not client.busy and self.loop.now - client.active_at > 5 * _DRAIN_CHECK:
                client.abort()
        self.loop.call_later(_DRAIN_CHECK, self._close_idle)

    def _give_up(self) -> None:
        log.warning("drain_timeout has passed; dropping %d connections", len(self._clients))
        self._done = True

    def _load(self) -> messages.Activity:
        pages = self.engine.account.pages
        # Tunnels call for no further instance, but they keep this one from retiring.
        clients = len(self._clients) - max(0, self.engine.tunnels - 1)
        return messages.Activity(pages, clients, self._accepted, self._served)

    def _report_changes(self) -> None:
        load, reported = self._load(), self._reported
        if load == reported:
            return
        if reported.pages < self._threshold <= load.pages or load.accepted != reported.accepted:
            self._report_load()
        elif not self._report_timer:
            self._report_timer = self.loop.call_later(_REPORT_EVERY, self._report_load)

    def _report_load(self) -> None:
        if self._report_timer:
            self._report_timer.cancel()
        self._report_timer = None
        self._reported = self._load()
        self._link.send(self._reported)

    def _send_report(self, for_a_viewer: bool = False) -> None:
        self._report_load()
        self._usage.send_counts()
        self._link.send(messages.Pong(self._report(for_a_viewer)))

    def _totals(self) -> dict[str, Any]:
        stats = self.engine.stats
        return {
            "counters": stats.counters() | {"log_dropped": self._access_log.dropped},
            "failures": stats.failures(),
            "errors": stats.recent_errors(),
        }

    def _report(self, for_a_viewer: bool) -> dict[str, Any]:
        engine = self.engine
        return {
            "running": len(engine.running),
            "held_bytes": engine.store.in_memory,
            "spilled_bytes": engine.store.on_disk,
            **self._totals(),
            "transfers": [
                {
                    "client": handle.transfer.client.queue.identity.name,
                    "address": handle.transfer.client.queue.identity.address,
                    "url": shown(handle.transfer.url),
                    "seconds": round(max(0.0, self.loop.now - handle.began), 3),
                    **handle.transfer.progress()._asdict(),
                }
                for handle in self._oldest_transfers(
                    for_a_viewer and bool(self._roster.settings.clients)
                )
            ],
        }

    def _oldest_transfers(self, of_each_client: bool) -> Iterator[Handle]:
        """A named client sees only its own, which others' older ones must not crowd out."""
        running = iter(self.engine.running.values())
        yield from itertools.islice(running, _TRANSFERS_SHOWN)
        counts: Counter[str] = Counter()
        for handle in itertools.islice(running, _TRANSFERS_LOOKED_AT if of_each_client else 0):
            name = handle.transfer.client.queue.identity.name
            if counts[name] < _FURTHER_TRANSFERS_OF_A_CLIENT and self._roster.has_name(name):
                counts[name] += 1
                yield handle
