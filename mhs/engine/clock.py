"""The time that an engine has had."""

from time import monotonic


class Clock:
    """Stands still while an embedded engine's owner doesn't run the loop: no host is to blame."""

    def __init__(self) -> None:
        self.suspended_seconds = 0.0

    def now(self) -> float:
        return monotonic() - self.suspended_seconds

    def note_suspension(self, seconds: float) -> None:
        self.suspended_seconds += seconds
