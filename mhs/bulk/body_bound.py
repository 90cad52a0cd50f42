"""The default bound on a body that states no length, without which a run might never end.

A compressed body counts as one of these once it has outgrown its length on the wire.
"""

from time import monotonic
from typing import NamedTuple

from mhs.client.calls import EndCall
from mhs.errors import TransferError
from mhs.request import Options
from mhs.result import Progress


class BodyBound(NamedTuple):
    size: int = 0  # bytes after decoding. 0: no bound
    seconds: float = 0

    def for_request(self, options: Options) -> "BodyBound":
        """A limit that the user has set takes the place of the default."""
        return BodyBound(
            0 if options.max_body else self.size, 0 if options.timeout else self.seconds
        )

    def failure(self, size: int, seconds: float) -> TransferError | None:
        if 0 < self.size < size:
            limit = f"{self.size >> 30} GiB" if self.size >> 30 else f"{self.size >> 20} MiB"
            message = f"a body of unknown size has passed {limit}; --max-size allows more"
            return TransferError("too_large", message)
        if 0 < self.seconds < seconds:
            message = f"a body of unknown size has taken {self.seconds:g} s; --timeout allows more"
            return TransferError("timeout", message)
        return None


FOR_A_LIST = BodyBound(1 << 30)
FOR_A_SITE = BodyBound(100 << 20, 300)  # where nobody has chosen the URLs


class BodyWatch:
    """Holds a call to the bound by its progress alone, for a body that goes into no file."""

    def __init__(self, bound: BodyBound, options: Options) -> None:
        self._bound = bound.for_request(options)
        self._began: float | None = None
        self._failure: TransferError | None = None

    def progress(self, progress: Progress) -> None:
        if progress.state != "receiving" or progress.total is not None:
            self._began = None
            return
        self._began = self._began or monotonic()
        self._failure = self._bound.failure(progress.received, monotonic() - self._began)
        if self._failure:
            raise EndCall

    def check(self) -> None:
        """Raise TransferError if it has ended the call."""
        if self._failure:
            raise self._failure
