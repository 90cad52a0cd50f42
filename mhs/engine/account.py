"""What an engine holds for its clients, counted against the limits."""

from mhs.config import LimitSettings

# However full the instance is, each client may use this much for its requests.
_ALLOWANCE = 256 * 1024


class Account:
    """The whole engine's."""

    def __init__(self, limits: LimitSettings) -> None:
        self.limits = limits
        self.pages = 0  # queued, running, or held for a client
        self.request_bytes = 0


class ClientAccount:
    """One client's part. Once it is closed, all that it held is free."""

    def __init__(self, whole: Account) -> None:
        self.pages = 0
        self._whole = whole
        self._bytes = 0
        self._input_bytes = 0

    @property
    def full(self) -> bool:
        whole = self._whole
        if self.pages >= whole.limits.max_pages:
            return True
        return self._bytes > _ALLOWANCE and whole.request_bytes > whole.limits.max_memory

    def add(self, pages: int, size: int) -> None:
        """Negative numbers release."""
        whole = self._whole
        self.pages += pages
        self._bytes += size
        whole.pages += pages
        whole.request_bytes += size

    def set_input(self, size: int) -> bool:
        """Declare that `size` bytes of unfinished input are buffered. False: there is no room."""
        whole, growth = self._whole, size - self._input_bytes
        too_much = whole.request_bytes + growth > whole.limits.max_memory
        if growth > 0 and size > _ALLOWANCE and too_much:
            return False
        whole.request_bytes += growth
        self._input_bytes = size
        return True

    def close(self) -> None:
        self.set_input(0)
        self.add(-self.pages, -self._bytes)
        self._whole = Account(self._whole.limits)  # for late calls
