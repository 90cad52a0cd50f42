"""The proxy frontend and an engine in this process, for one command."""

import os
import socket
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from mhs.config import Config
from mhs.config.hosts import PatternIndex
from mhs.engine.engine import Engine
from mhs.engine.transfer import Transfer
from mhs.net.loop import Loop
from mhs.net.sockets import Listener
from mhs.result import Result
from mhs.run import linux
from mhs.run.command import KeptCommand
from mhs.run.loopback import LoopbackSwitch
from mhs.run.summary import RunSummary
from mhs.run.variables import LOOPBACK_NAMES
from mhs.server.instance.access_log import AccessLog
from mhs.server.instance.roster import Roster
from mhs.server.instance.status import StatusQuery
from mhs.server.instance.transport import ClientSocket
from mhs.server.plugins import Plugin, prepare_plugins

_FIRST_HUMAN_USER = 1000
_TIME_TO_FINISH = 0.2  # for transfers whose last bytes the command has read
_TIME_TO_CANCEL = 2.0


class _CommandSocket(ClientSocket):
    switch: LoopbackSwitch | None = None

    def authorise(self, token: str, forwarded: bool = False) -> bool:
        """Who connects has been checked, and a header such as X-Forwarded-For is its own."""
        return True

    def on_data(self, data: bytes) -> None:
        if not (self.switch and self.switch.takes(self, data)):
            super().on_data(data)


class PrivateProxy:
    def __init__(self, loop: Loop, config: Config, command: KeptCommand, intercept: bool) -> None:
        """Raises ConfigError."""
        self.settings = replace(config.server, token="", trusted_networks=(), clients=())
        self.limits = config.limits
        self.summary = RunSummary(is_replay=bool(config.engine.replay))
        self._loop = loop
        self._command = command
        self._clients: set[ClientSocket] = set()
        ca_dir = Path(command.folder, "authority")
        plugin = _proxy_plugin(config, ca_dir, intercept)
        self._frontend = plugin.frontend(self, plugin.settings)
        self.certificate = b""  # of its authority
        if intercept:
            self.certificate = (ca_dir / "ca.pem").read_bytes()
            (ca_dir / "ca.key").unlink()  # the frontend has it in memory
        self._engine = engine = Engine(loop, replace(config, server=self.settings))
        self._roster = Roster(engine, to_ledger=lambda report: None)  # it has no named clients
        self._log = AccessLog(engine)
        self._log.open(config.server.access_log)
        self._write_to_log, engine.on_result = engine.on_result, self._note
        sock = command.new_socket()
        sock.bind(("127.0.0.1", 0))
        sock.listen(socket.SOMAXCONN)
        if not command.is_isolated:
            engine.guard.set_own_ports([sock.getsockname()])
        self.url = f"http://127.0.0.1:{sock.getsockname()[1]}"
        self._listener = Listener(loop, sock, self._accept)
        self._switch = None
        if _serves_loopback(config):
            self._switch = LoopbackSwitch(loop, command, self._recorded_loopback_ports())
        self.direct_hosts = () if self._switch else LOOPBACK_NAMES

    def _recorded_loopback_ports(self) -> set[int]:
        playback = self._engine.rule_book.playback
        if not playback:
            return set()
        while not playback.playlist:
            self._loop.run_once()
        return {each.port for each in playback.playlist.origins() if each.host in LOOPBACK_NAMES}

    def _note(self, transfer: Transfer, result: Result) -> None:
        self.summary.note(transfer, result)
        if self._write_to_log:
            self._write_to_log(transfer, result)

    def _accept(self, sock: socket.socket, address: Any) -> None:
        if not (self._command.is_isolated or _may_be_the_command(linux.user_of_peer(sock))):
            sock.close()
            return
        no_status = StatusQuery(self._loop, lambda: None)
        client = _CommandSocket(
            self._engine, sock, address[0], self._clients.discard, no_status, self._roster
        )
        client.switch = self._switch
        self._clients.add(client)
        client.serve(self._frontend, "")

    def close(self) -> bool:
        """Wait until the log and the recording are written. False if the recording is not whole."""
        engine = self._engine
        self._listener.close()
        self._run_while(lambda: bool(engine.running), _TIME_TO_FINISH)
        for client in list(self._clients):
            client.abort()
        self._run_while(lambda: engine.account.pages > 0, _TIME_TO_CANCEL)
        self._log.close()
        engine.close()
        recording = engine.rule_book.recording
        return not (recording and recording.writer.error)

    def _run_while(self, condition: Callable[[], bool], seconds: float) -> None:
        timer = self._loop.call_later(seconds, lambda: None)
        while timer.pending and condition():
            self._loop.run_once()


def _proxy_plugin(config: Config, ca_dir: Path, intercept: bool) -> Plugin:
    section = {
        "connect_ports": "any",
        **config.frontend_sections.get("proxy", {}),
        "port": "0",
        "intercept": str(intercept),
        "ca_dir": str(ca_dir),
    }
    server = replace(config.server, frontends=("proxy",), unix_socket="")
    return prepare_plugins(replace(config, server=server, frontend_sections={"proxy": section}))[0]


def _serves_loopback(config: Config) -> bool:
    """Whether requests for the machine's own servers have to come to the proxy."""
    engine = config.engine
    if engine.allow_hosts and not engine.replay:
        return any(map(PatternIndex(engine.allow_hosts).matches, LOOPBACK_NAMES))
    return bool(engine.record or engine.replay)


def _may_be_the_command(user: int | None) -> bool:
    """Other users must not get this one's way out, or a place in the recording.

    A command may use sudo, and root's may change to a system account, as apt does.
    """
    own = os.geteuid()
    return user is None or user in (own, 0) or (own == 0 and user < _FIRST_HUMAN_USER)
