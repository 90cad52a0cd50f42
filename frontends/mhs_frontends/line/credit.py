"""Back-pressure for single requests in stream mode: `#credit ID BYTES`. See docs/stream.md."""

import re
from collections import deque
from collections.abc import Callable, Container

from mhs.frontend import Job
from mhs_frontends.line.lines import Line

_CREDIT = re.compile(rb"#credit ([!-~]{1,64}) (\d{1,18})\s*")
_CANCEL = re.compile(rb'\s*\{\s*"cancel"\s*:\s*"?([!#-|~]{1,64})"?\s*\}\s*')


class Credits:
    def __init__(self, jobs: dict[bytes, Job]) -> None:
        self.left: dict[bytes, int] = {}  # bytes, for each request that has been given any
        self._jobs = jobs

    def take(self, line: bytes) -> None:
        match = _CREDIT.fullmatch(line)
        if match and match[1] in self._jobs:
            self.add(match[1], int(match[2]))

    def add(self, id: bytes, count: int) -> None:
        """Spending is adding a negative number."""
        before = self.left.get(id)
        self.left[id] = after = (before or 0) + count
        if after <= 0:
            self._jobs[id].pause()
        elif before is not None and before <= 0:
            self._jobs[id].resume()

    def take_early(
        self, lines: deque[Line], cancel: Callable[[str], None], uploads: Container[bytes]
    ) -> None:
        """Act on the lines that let a request with credit go on or end, or end an upload."""
        for _ in range(len(lines)):
            line = lines.popleft()
            match = isinstance(line, bytes) and (_CREDIT.fullmatch(line) or _CANCEL.fullmatch(line))
            if not (match and (match[1] in self.left or match[1] in uploads)):
                lines.append(line)
            elif match.re is _CREDIT:
                self.add(match[1], int(match[2]))
            else:
                cancel(match[1].decode())

    def lift_oldest(self) -> bool:
        """Let one request go on without credit. False if none has any."""
        oldest = next(iter(self.left), None)
        if oldest is not None:
            self._lift(oldest)
        return oldest is not None

    def lift_all(self) -> None:
        for id in list(self.left):
            self._lift(id)

    def _lift(self, id: bytes) -> None:
        del self.left[id]
        self._jobs[id].resume()
