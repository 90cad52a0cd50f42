"""Which of a download's mirrors can still add to its file, and why the others have failed."""

from collections.abc import Sequence

from mhs.download import compression, may_continue
from mhs.download.partial import PartialFile
from mhs.download.pieces import Mirror
from mhs.download.version import Joining
from mhs.result import Result
from mhs.text import redact

_MOST_CAUSES = 10  # listed in a failure's message


class MirrorSet:
    def __init__(self, mirrors: Sequence[Mirror], file: PartialFile, most_calls: int) -> None:
        self.all = mirrors
        self.joining = Joining.SAME_SIZE if file.checksum else Joining.SAME_ETAG
        self._file = file
        self._last_dropped = mirrors[0]
        for mirror in mirrors:
            mirror.most_calls, mirror.takes_ranges = most_calls, may_continue(mirror.options)
            may_ask_again = mirror.takes_ranges and file.can_start_again
            mirror.compresses = may_ask_again and compression.is_optional(mirror.options)

    def alive(self) -> list[Mirror]:
        return [mirror for mirror in self.all if not mirror.failure]

    def could_add(self, mirror: Mirror) -> bool:
        """Whether it could send a range of the present version, in this run or a later one."""
        return mirror.takes_ranges and self._file.version.may_ask(mirror.key, self.joining)

    def fitting(self) -> list[Mirror]:
        """Those that may be asked for a range of the present version now."""
        return [each for each in self.alive() if not each.on_standby and self.could_add(each)]

    def sources(self) -> list[str]:
        """The URLs of those whose responses went into the file, in order of joining."""
        urls = {mirror.key: mirror.url for mirror in self.all}
        return [urls[key] for key in self._file.version.heads if key in urls]

    def end_standby(self) -> None:
        for mirror in self.all:
            mirror.on_standby = False

    def drop(self, mirror: Mirror, failure: Result) -> None:
        mirror.failure, self._last_dropped = failure, mirror
        mirror.takes_ranges &= failure.error != "too_large" and failure is not mirror.overrun

    def last_failure(self) -> tuple[Result, Mirror]:
        """Once all have been dropped. With several, its message lists the cause for each."""
        result = self._last_dropped.failure
        assert result
        if len(self.all) > 1:
            causes = [f"{redact(m.url)}: {m.failure.message}" for m in self.all if m.failure]
            listed = "; ".join(causes[:_MOST_CAUSES])
            result.message = f"all {len(causes)} mirrors failed: {listed}"
        return result, self._last_dropped
