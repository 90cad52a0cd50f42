"""Where a body goes as it arrives: to a client's socket, a file, or the engine's own store."""

from typing import Protocol

from mhs.result import Result


class Sink(Protocol):
    """Takes a body that is large or slow. What is left at the end is the result's `body`.

    A short body comes in the result alone. To slow the bytes down, pause the transfer.
    """

    def begin(self, head: Result) -> None:
        """A body starts. If one had started before, it is void: this is a retry."""

    def write(self, data: bytes) -> None: ...
