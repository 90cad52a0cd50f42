"""The client's end of a proxy connection: its bytes, plain or in TLS, and how long it may take."""

from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING

from mhs.frontend import Timer, Transport

if TYPE_CHECKING:
    from mhs_frontends.proxy.tls import TlsLayer


class ClientWire:
    def __init__(self, transport: Transport, on_timeout: Callable[[], None]) -> None:
        self.transport = transport
        self.tls: TlsLayer | None = None
        self.write: Callable[[bytes], None] = transport.write
        self.deadline = 0.0  # for the client's next step. 0: nothing is awaited.
        self.awaited_since = 0.0
        self._on_timeout = on_timeout
        self._timer: Timer | None = None

    def begin_tls(self, tls: "TlsLayer") -> None:
        self.tls, self.write = tls, tls.write

    def close(self) -> None:
        if self.tls and not self.transport.closing:
            self.tls.close()
        self.transport.close()

    def allow(self, seconds: float) -> None:
        """Set the deadline. It moves with every request, so the timer follows only when it must."""
        self.awaited_since = monotonic()
        self.deadline = self.awaited_since + seconds
        if self._timer and self.deadline < self._timer.when:
            self._timer.cancel()
            self._timer = None
        if not self._timer:
            self._timer = self.transport.call_later(seconds, self._check)

    def _check(self) -> None:
        self._timer, left = None, self.deadline - monotonic()
        if left > 0:
            self._timer = self.transport.call_later(left, self._check)
        elif self.deadline:
            self.deadline = 0.0
            self._on_timeout()
