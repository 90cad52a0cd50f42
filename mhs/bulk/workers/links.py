"""Checking a link whose HEAD was refused: the verdict comes with the headers. No I/O."""

import time

from mhs import heads
from mhs.client.calls import EndCall
from mhs.result import Progress, Result

_RETRY_CHANCE = 1.0  # seconds for an error page to end, after which the engine would try again
_FAILURES_OF_A_BODY = ("too_large", "truncated", "decoding", "reset", "stalled", "timeout")


class LinkCheck:
    """A sink that ends its call as soon as the status is known."""

    def __init__(self) -> None:
        self._head: Result | None = None
        self._head_came = 0.0

    def begin(self, head: Result) -> None:
        self._head, self._head_came = head, time.monotonic()
        if head.status not in heads.TRANSIENT_STATUSES:
            raise EndCall

    def write(self, data: bytes) -> None:
        pass

    def progress(self, progress: Progress) -> None:
        if progress.state != "receiving":
            self._head = None  # the engine is trying again
        elif self._head and time.monotonic() - self._head_came > _RETRY_CHANCE:
            raise EndCall

    def verdict(self, result: Result) -> Result:
        """The call's result, as its status alone would have it."""
        if result.error == "cancelled" and self._head:
            result = self._head
        elif result.error not in _FAILURES_OF_A_BODY or not _is_final(result):
            return result
        result.error, result.message = None, ""
        if result.status >= heads.FIRST_ERROR_STATUS:
            result.error, result.message = "http_status", f"HTTP status {result.status}"
        return result


def _is_final(result: Result) -> bool:
    """Whether it has the whole head of a response that leads nowhere else."""
    status, head = result.status, result.head
    return status >= heads.OK and not heads.defect(head) and not heads.location(status, head)
