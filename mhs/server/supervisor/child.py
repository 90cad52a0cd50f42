"""The scheduler's record of one instance, and of the config it was forked with."""

import socket
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from mhs.config import Config
from mhs.server import messages
from mhs.server.control import ControlSocket
from mhs.server.plugins import Plugin
from mhs.server.supervisor.policy import Load
from mhs.server.supervisor.ports import FixedPorts
from mhs.warc.recording_file import RecordingFile

# How long a client may take from the user port to its instance.
HANDOUT_GRACE = 3.0


@dataclass(eq=False)
class Generation:
    config: Config
    plugins: list[Plugin]
    ports: FixedPorts
    # While the scheduler has it open, a new instance appends to it, and doesn't start it afresh.
    recording: RecordingFile | None


@dataclass(eq=False)
class Child:
    pid: int
    address: tuple[str, int]
    sock: socket.socket  # a copy of its listening socket, for a successor to take over
    generation: Generation
    born_at: float
    used_at: float = 0.0
    link: ControlSocket = field(init=False)
    ready: bool = False
    leaving: bool = False  # it has been told to go
    cause: str = ""  # of its death, where the scheduler knows better than the exit status
    missed: int = 0  # heartbeats in a row
    pinged: bool = False  # its answer to the last heartbeat is still due
    has_new_usage: bool = False  # so its next Pong answers a viewer, and no heartbeat
    pages: int = 0
    connections: int = 0
    report: dict[str, Any] = field(default_factory=dict)
    usage: messages.Usage = field(default_factory=lambda: messages.Usage([], []))
    _accepted: int = 0
    _served: int = 0
    _handouts: deque[float] = field(default_factory=lambda: deque(maxlen=100_000))

    @property
    def port(self) -> int:
        return self.address[1]

    def leave(self) -> None:
        self.leaving = True
        self.sock.close()

    def hand_out(self, now: float) -> int:
        self._handouts.append(now)
        return self.port

    def note_load(self, activity: messages.Activity, now: float) -> None:
        pages, connections, accepted, served = activity
        if served != self._served:
            self.used_at = now
        for _ in range(min(len(self._handouts), accepted - self._accepted)):
            self._handouts.popleft()
        self.pages, self.connections = pages, connections
        self._accepted, self._served = accepted, served

    def load(self, now: float) -> Load:
        while self._handouts and now - self._handouts[0] > HANDOUT_GRACE:
            self._handouts.popleft()
        idle_for = 0.0 if self.connections else now - self.used_at
        return Load(self.pages, self.connections, len(self._handouts), idle_for, self.missed > 0)
