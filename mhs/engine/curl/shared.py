"""What all of an engine's handles have in common."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from mhs.engine.clock import Clock
from mhs.engine.curl.addresses import AddressCache
from mhs.engine.curl.multi import Multi
from mhs.engine.curl.opener import SocketOpener
from mhs.engine.routes import Route
from mhs.net.loop import Loop

LARGEST_PORTION = 256 * 1024


@dataclass(slots=True)
class SharedCurlState:
    loop: Loop
    clock: Clock
    multi: Multi
    opener: SocketOpener
    options: list[tuple[int, Any]]
    max_header: int
    connect_timeout: float
    on_handshake: Callable[[Route], None]
    # Asked before an HTTP/2 stream is paused. True: its chunks have been taken instead.
    overflow: Callable[[Any], bool] = lambda handle: False
    addresses: AddressCache = field(default_factory=AddressCache)
    flagged: deque[Any] = field(default_factory=deque)  # handles that want their body pump
    portion: int = LARGEST_PORTION  # what a hop may collect before it is passed on
