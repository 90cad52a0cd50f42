"""What a frontend is written against.

docs/plugins.md describes it, and lists the other names that a frontend may import. The built-in
frontends keep to that list.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Protocol

from mhs.config import LimitSettings, ServerSettings
from mhs.engine.body.store import Body
from mhs.engine.channel import Channel, Job
from mhs.engine.tunnel import TunnelReceiver
from mhs.http.streamed_body import StreamedBody
from mhs.net.loop import Timer

__all__ = [
    "Body",
    "Channel",
    "Connection",
    "Frontend",
    "Job",
    "LimitSettings",
    "Server",
    "StreamedBody",
    "Timer",
    "Transport",
    "Tunnel",
    "TunnelReceiver",
]


class Server(Protocol):
    """The server around a frontend."""

    @property
    def settings(self) -> ServerSettings: ...

    @property
    def limits(self) -> LimitSettings: ...


class Tunnel(Protocol):
    """A connection to an origin. While it lasts, it decides when the client's socket is read."""

    status: int  # for the access log

    def write(self, data: bytes) -> None: ...

    def write_eof(self) -> None: ...

    def close(self, error: str | None = None, message: str = "") -> None: ...


class Transport(Protocol):
    """One client's socket, and its way to the engine."""

    channel: Channel
    peer: str  # the client's address, or "unix"
    authorised: bool  # false until `authorise` succeeds, where the client needs a token
    congested: bool  # the client is behind with reading: write only what is owed to it
    closing: bool

    @property
    def local_port(self) -> int: ...

    def authorise(self, token: str, forwarded: bool = False) -> bool: ...

    def write(self, data: bytes) -> None: ...

    def write_from(self, chunks: Iterable[bytes]) -> None: ...

    def set_reading(self, reading: bool) -> None: ...

    def close(self) -> None: ...

    def reset(self) -> None: ...

    def open_tunnel(self, target: str, receiver: TunnelReceiver) -> Tunnel: ...

    def call_later(self, delay: float, callback: Callable[[], None]) -> Timer: ...

    def spread(self, steps: Iterator[None]) -> None: ...

    def status(
        self,
        callback: Callable[[dict[str, Any]], None],
        on_silence: Callable[[], None] | None = None,
    ) -> None: ...


class Connection:
    """A frontend's side of one connection. An exception in any callback ends it, and it alone."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        """Bytes have arrived."""

    def eof_received(self) -> None:
        """The client sends no more. It may be gone, or waiting for its replies."""
        self.transport.close()

    def drained(self) -> None:
        """The transport is no longer congested."""

    def is_dispensable(self) -> bool:
        """Whether it may be closed to make room at max_connections."""
        return False

    def closed(self) -> None:
        """The connection has ended, and its transfers are cancelled."""


class Frontend:
    """A way in. One is made in each instance."""

    # A frozen dataclass of `mhs.settings.setting` fields, read from [frontend:NAME]. With a field
    # `port`, the frontend has that port, shared by all instances. Without, it has each instance's
    # own port, which the user port hands out.
    Settings: ClassVar[type[Any] | None] = None

    def __init__(self, server: Server, settings: Any) -> None:
        self.server = server
        self.settings = settings

    @classmethod
    def prepare(cls, settings: Any) -> None:
        """Called before instances are forked, at the start and at each reload.

        A ValueError is reported as a mistake in the config.
        """

    def connect(self, transport: Transport) -> Connection:
        raise NotImplementedError

    def refusal(self, reason: str) -> bytes:
        """What to send to a client that is turned away before `connect`.

        `reason` is one line that names the setting: trusted_networks or max_connections.
        """
        return reason.encode() + b"\n"
