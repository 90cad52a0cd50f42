"""The one account of the memory that clients and origins make an engine hold.

Pinned bytes can't go anywhere else: requests, unfinished input, heads, cookies, decoders, and what
a paused transfer has buffered. Held bodies get whatever those leave of max_memory, and yield to
them by going to disk.

This is what happens to each kind when there is no room:

- Requests, races with all their mirrors, unfinished input, unread output and cookies: the client
  can start no more.
- Each running upload counts 1 MiB, and uploads may take half of the budget. A further one gets
  64 KiB.
- The heads of running, redirected and held responses: one over ORDINARY_HEAD fails its transfer.
- A decoder counts 64 KiB for gzip, 8.5 MiB for zstd and up to 16 MiB for brotli. Its body waits,
  unless it is small enough to decode in one step. Each client may also have one decoder, as long as
  all decoders together take less than max_memory.
- The buffers of a transfer whose client doesn't read: the rest of its body is read ahead to disk.
- Each paused HTTP/2 stream counts 10 MB, which libcurl may buffer, and such streams may take half
  of the budget. A further one is read ahead too.

A body that isn't held passes through in portions of at most 256 KiB, which shrink to 16 KiB as
transfers multiply.
"""

from mhs.config import LimitSettings
from mhs.http.hops import HopFailure

ORDINARY_HEAD = 2048  # bytes. Up to this size, a head is never refused for want of room.
NO_ROOM_FOR_HEAD = HopFailure("storage", "max_memory has no room left for such large headers")
# However full the account is, each client may use its share of a quarter more, and at least this.
_SMALLEST_ALLOWANCE = 256 * 1024
_SMALLEST_JAR = 64 * 1024
_RECORD_OF_A_PAGE = 1024  # bytes. One session's max_pages of them are left out of the account.


class Account:
    """The whole engine's."""

    def __init__(self, limits: LimitSettings) -> None:
        self.limits = limits
        self.clients = 0
        self.pages = 0  # queued, running, or held for a client
        self.pinned_bytes = 0
        self.decoder_bytes = 0  # a part of those

    @property
    def room(self) -> int:
        """What pinned bytes leave of max_memory. It can be below zero."""
        limits = self.limits
        records = max(0, self.pages - limits.max_pages) * _RECORD_OF_A_PAGE
        return limits.max_memory - self.pinned_bytes - records

    @property
    def allowance(self) -> int:
        return max(_SMALLEST_ALLOWANCE, self.limits.max_memory // 4 // (self.clients or 1))


class ClientAccount:
    """One client's part. Once it is closed, all that it held is free."""

    def __init__(self, whole: Account, counts_as_client: bool = True) -> None:
        whole.clients += counts_as_client
        self.pages = 0
        self.read_ahead_bytes = 0  # on disk, of bodies that it has yet to read
        self._whole = whole
        self._max_pages = whole.limits.max_pages
        self._bytes = 0
        self._input_bytes = 0
        self._cookie_bytes = 0
        self._decoder_bytes = 0

    @property
    def full(self) -> bool:
        pages = self.pages
        if pages >= self._max_pages:
            return True
        size = self._bytes + pages * _RECORD_OF_A_PAGE
        return size > _SMALLEST_ALLOWANCE and self._whole.room < 0 and size > self._whole.allowance

    def add(self, pages: int, size: int) -> None:
        """Count what is there already. Negative numbers release."""
        whole = self._whole
        self.pages += pages
        self._bytes += size
        whole.pages += pages
        whole.pinned_bytes += size

    def has_room(self, size: int) -> bool:
        whole = self._whole
        held = self._bytes + self._input_bytes + self._cookie_bytes
        return size <= whole.room or held + size <= whole.allowance

    def claim(self, size: int) -> bool:
        """Like `add`, but only if there is room."""
        if size > 0 and not self.has_room(size):
            return False
        self.add(0, size)
        return True

    def claim_from_first_half(self, size: int) -> bool:
        """Like `claim`, for what has another way out: it leaves half of max_memory to the rest."""
        return self._whole.room - size >= self._whole.limits.max_memory // 2 and self.claim(size)

    def claim_for_decoder(self, size: int) -> bool:
        """Like `claim`. But a client's first may overdraw, or a large one might wait for ever."""
        whole = self._whole
        first = not self._decoder_bytes and whole.decoder_bytes <= whole.limits.max_memory
        if size > 0 and not (first or self.has_room(size)):
            return False
        self.add(0, size)
        self._decoder_bytes += size
        whole.decoder_bytes += size
        return True

    def set_input(self, size: int) -> bool:
        """Declare that `size` bytes of unfinished input are buffered. False: there is no room."""
        growth = size - self._input_bytes
        if growth > 0 and size > _SMALLEST_ALLOWANCE and not self.has_room(growth):
            return False
        self._whole.pinned_bytes += growth
        self._input_bytes = size
        return True

    def fit_cookies(self, size: int) -> int:
        """Declare the size of the cookie jar. Returns how much of that there is room for.

        It doesn't count towards `full`, since no result would ever make room again.
        """
        growth = size - self._cookie_bytes
        if growth > 0 and not self.has_room(growth):
            size = min(size, max(self._cookie_bytes, _SMALLEST_JAR))
        self._whole.pinned_bytes += size - self._cookie_bytes
        self._cookie_bytes = size
        return size

    def close(self) -> None:
        self.fit_cookies(0)
        self.set_input(0)
        self.add(-self.pages, -self._bytes)
        self._whole.clients -= 1
        self._whole = Account(self._whole.limits)  # for late calls
