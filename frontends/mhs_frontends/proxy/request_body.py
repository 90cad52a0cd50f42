"""A request's body on its way from the client: whole if it is short, and otherwise as it comes."""

from collections.abc import Callable

from mhs.frontend import StreamedBody
from mhs_frontends.http_parser import RequestParser
from mhs_frontends.proxy.wire import ClientWire

# Up to this size a body is collected first, so that a slow client takes no slot at the origin.
LARGEST_COLLECTED = 64 * 1024
_LEAST_PROGRESS = 1024  # bytes in each request_timeout


class RequestBody:
    def __init__(
        self,
        wire: ClientWire,
        parser: RequestParser,
        timeout: float,
        on_collected: Callable[[bytes], None],
    ) -> None:
        self.upload: StreamedBody | None = None  # if it isn't to be collected
        self._wire = wire
        self._parser = parser
        self._timeout = timeout
        self._on_collected = on_collected
        self._collected = bytearray()
        self._progress = 0  # bytes since the deadline was set
        wire.allow(timeout)

    @property
    def wants_more(self) -> bool:
        return self.upload is None or self.upload.closed or self.upload.room > 0

    def take_a_part(self) -> None:
        """Raises MalformedRequest."""
        data, upload = self._parser.next_body(), self.upload
        self._progress += len(data)
        if upload is None:
            self._collected += data
        elif data:
            upload.write(data)
        if self._parser.in_body:
            return
        self._wire.deadline = 0.0
        if upload is None:
            self._on_collected(bytes(self._collected))
        else:
            upload.end()

    def set_deadline(self) -> None:
        """Time that the origin takes is not the client's fault."""
        if not self.wants_more:
            self._wire.deadline = 0.0
        elif self._progress >= _LEAST_PROGRESS or not self._wire.deadline:
            self._progress = 0
            self._wire.allow(self._timeout)
