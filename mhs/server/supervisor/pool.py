"""The instances: forking them, listening to them, watching them, and reaping them."""

import logging
import os
import signal
import socket
from collections.abc import Callable
from dataclasses import asdict, astuple
from functools import partial

from mhs.limits.broker import Broker
from mhs.limits.client_ledger import ClientLedger
from mhs.limits.messages import (
    Feedback,
    FlightEnd,
    Join,
    Leave,
    Need,
    QuotaReport,
    StillLeading,
    Withdraw,
)
from mhs.limits.single_flight import Elector
from mhs.net.loop import Loop
from mhs.server import messages
from mhs.server.control import ControlSocket
from mhs.server.instance.main import Instance
from mhs.server.supervisor import ports
from mhs.server.supervisor.child import Child, Generation
from mhs.server.supervisor.spawn import spawn
from mhs.server.supervisor.status import Census

log = logging.getLogger("mhs")

_MOST_MISSED = 3
_TIME_TO_START = 10.0
_TIME_TO_EXIT = 1.0


class Pool:
    def __init__(
        self,
        loop: Loop,
        current: Callable[[], Generation],
        on_change: Callable[[], None],
        on_loss: Callable[[Child, str], None],
    ) -> None:
        """`on_loss` is told of each instance that ends unasked, with the cause."""
        self.children: list[Child] = []
        self._loop = loop
        self._current = current
        self._on_change = on_change
        self._on_loss = on_loss
        self._broker = Broker(loop, lambda host: current().config.host_limits(host), self._share_of)
        self._ledger = ClientLedger(loop, lambda name: current().config.server.client(name))
        self._elector = Elector(loop)
        self.census = Census(loop, self.children, current, self._broker.slowed_hosts, self._ledger)

    def _share_of(self, name: str) -> int:
        client = self._current().config.server.client(name)
        return client.share if client else 1

    def fork(self, generation: Generation, reason: str) -> None:
        """Raises OSError."""
        server, shared = generation.config.server, generation.ports.shared
        named = {child.port for child in self.children}
        lent = [
            child.sock
            for child in self.children
            if child.generation.config.server.host == server.host
            and not (child.leaving or self.has_port(generation, child.port))
        ]
        own = ports.bind_instance(server.host, server.instance_ports, named, lent)
        address = ports.address(own)
        listening = [*self._listening(generation), address]

        def make(link: socket.socket) -> Instance:
            return Instance(generation.config, generation.plugins, link, own, shared, listening)

        try:
            pid, sock = spawn(make, [own, *shared.values()])
        except OSError:
            own.close()
            raise
        child = Child(pid, address, own, generation, self._loop.now)
        child.link = ControlSocket(
            self._loop, sock, partial(self._hear, child), partial(self._cut, child)
        )
        self.children.append(child)
        self._broker.attach(child.link.send)
        self.census.events["started"] += 1
        self.announce_ports(generation)
        self._loop.call_later(_TIME_TO_START, self._expect_ready, child)
        log.info("starting instance %d (pid %d): %s", child.port, pid, reason)

    def _expect_ready(self, child: Child) -> None:
        if not child.ready:
            self.kill(child, f"not ready after {_TIME_TO_START:g} s")

    def has_port(self, generation: Generation, port: int) -> bool:
        """Whether an instance of `generation` listens on `port`."""
        listening = (child for child in self.children if not child.leaving)
        return any(child.generation is generation and child.port == port for child in listening)

    def _listening(self, generation: Generation) -> list[tuple[str, int]]:
        fixed = {*generation.ports.sockets.values(), *self._current().ports.sockets.values()}
        open_ports = [ports.address(sock) for sock in fixed if sock.fileno() >= 0]
        return [*open_ports, *(child.address for child in self.children if not child.leaving)]

    def announce_ports(self, generation: Generation) -> None:
        """Tell every instance which ports are the server's own, for its egress guard."""
        listening = self._listening(generation)
        for child in self.children:
            child.link.send(messages.OwnPorts(listening))

    def announce_host_limits(self) -> None:
        """Make the current config's host limits hold in the instances of older ones too."""
        current = self._current()
        engine = current.config.engine
        usual = engine.per_host, engine.per_host_rate, engine.adapt
        message = messages.NewHostLimits(usual, list(map(astuple, current.config.hosts)))
        for child in self.children:
            if child.generation is not current:
                child.link.send(message)
        self._broker.reconsider()

    def announce_clients(self) -> None:
        """Make the current config's tokens and named clients hold in every instance."""
        server = self._current().config.server
        message = messages.NewClients(server.token, list(map(asdict, server.clients)))
        for child in self.children:
            child.link.send(message)
        self._ledger.reconsider()

    def reopen_access_log(self, spared: Generation | None = None) -> None:
        """Have every instance open the current config's access log anew."""
        message = messages.OpenAccessLog(self._current().config.server.access_log)
        for child in self.children:
            if child.generation is not spared:
                child.link.send(message)

    def retire(self, child: Child, reason: str) -> None:
        log.info("retiring instance %d (pid %d): %s", child.port, child.pid, reason)
        child.leave()
        child.link.send(messages.Retire())

    def kill(self, child: Child, cause: str) -> None:
        if child in self.children:  # so not yet reaped, and the pid is still its own
            child.cause = child.cause or cause
            os.kill(child.pid, signal.SIGKILL)

    def beat(self) -> None:
        # Counting beats rather than seconds: if the scheduler itself was held up, nobody is blamed.
        for child in self.children:
            if not child.ready:
                continue
            child.missed += child.pinged
            if child.missed >= _MOST_MISSED:
                self.kill(child, f"missed {_MOST_MISSED} heartbeats, and was killed")
            child.pinged = True
            child.link.send(messages.Ping(is_heartbeat=True))

    def reap(self) -> None:
        for child in list(self.children):
            pid, status = os.waitpid(child.pid, os.WNOHANG)
            if pid:
                self._bury(child, os.waitstatus_to_exitcode(status))
        self._on_change()

    def _bury(self, child: Child, code: int) -> None:
        child.link.abort()
        child.sock.close()
        self.children.remove(child)
        self._broker.detach(child.link.send)
        self._elector.detach(child.link.send)
        self._ledger.detach(child.link.send)
        self.census.bury(child)
        self.announce_ports(self._current())
        if child.leaving and code == 0:
            self.census.events["retired"] += 1
            log.info("instance %d (pid %d) has ended", child.port, child.pid)
        else:
            ending = f"killed by signal {-code}" if code < 0 else f"exited with status {code}"
            self.census.note_loss(child, child.cause or ending)
            self._on_loss(child, child.cause or ending)

    def _cut(self, child: Child) -> None:
        # Usually it is exiting, and SIGCHLD follows.
        self._loop.call_later(_TIME_TO_EXIT, self.kill, child, "lost its link, and was killed")

    def _hear(self, child: Child, message: messages.ToScheduler) -> None:
        child.pinged = False
        child.missed = 0
        match message:
            case Need() | Feedback():
                self._broker.receive(child.link.send, message)
                return
            case Join() | StillLeading() | Leave() | FlightEnd() | Withdraw():
                self._elector.receive(child.link.send, message)
                return
            case messages.Counts():
                self.census.add_counts(child, message)
                return
            case QuotaReport():
                self._ledger.receive(child.link.send, message)
                return
            case messages.StatusWanted():
                self.census.ask(lambda status: child.link.send(messages.ServerStatus(status)))
            case messages.Ready():
                child.ready = True
                child.used_at = self._loop.now
            case messages.Failed(cause):
                child.cause = cause
            case messages.PortClosed():
                child.leave()
            case messages.Activity():
                child.note_load(message, self._loop.now)
            case messages.Usage():
                child.usage, child.has_new_usage = message, True
            case messages.Pong(report):
                child.report = report
                if child.has_new_usage:
                    child.has_new_usage = False
                    self.census.heard_from(child)
        self._on_change()
