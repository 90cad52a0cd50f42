"""What `mhs run` says at the end."""

from mhs.engine.transfer import Transfer
from mhs.result import Result
from mhs.text import one_line, size_text

_MOST_NAMED = 3  # refused hosts, and messages of each kind
_MOST_HOSTS = 10_000
_REFUSALS = ("blocked", "robots")
_NO_FAILURE = (None, "http_status", "cancelled")


class RunSummary:
    def __init__(self, is_replay: bool) -> None:
        self.misses = 0
        self._verb = "replayed" if is_replay else "fetched"
        self._fetched = self._refused = self._failed = self._size = 0
        self._hosts: set[str] = set()
        self._refused_hosts: dict[str, None] = {}
        self._miss_messages: dict[str, None] = {}
        self._first_failure = ""

    def note(self, transfer: Transfer, result: Result) -> None:
        error = result.error
        if error == "http_status":  # the next proxy may be mhs too, as with --server
            error = result.headers.get("mhs-error", error)
        if error in _NO_FAILURE:
            self._fetched += 1
            self._size += int(result.facts.size)
            if len(self._hosts) < _MOST_HOSTS:
                self._hosts.add(transfer.host)
        elif error in _REFUSALS:
            self._refused += 1
            if len(self._refused_hosts) <= _MOST_NAMED:
                self._refused_hosts[transfer.host[:100]] = None
        elif error == result.error == "not_recorded":
            self.misses += 1
            if len(self._miss_messages) < _MOST_NAMED:
                self._miss_messages[f"not_recorded: {result.message}"] = None
        else:
            self._failed += 1
            cause = f"{transfer.host[:100]}: {error}: {result.message[:200]}"
            self._first_failure = self._first_failure or cause.removeprefix(": ")

    def lines(self) -> list[str]:
        """Most programs show no more of a proxy's refusal than its status, so these tell why."""
        total = f"{_counted(self._fetched, 'request')} {self._verb}"
        if self._fetched:
            total += f" from {_counted(len(self._hosts), 'host')} ({size_text(self._size)})"
        total += f", {self._refused} refused"
        if names := list(filter(None, self._refused_hosts)):
            total += f" ({', '.join(names[:_MOST_NAMED] + ['...'] * (len(names) > _MOST_NAMED))})"
        if self.misses:
            total += f", {self.misses} not recorded"
        if self._failed:
            total += f", {self._failed} failed ({self._first_failure})"
        return [one_line(line) for line in (*self._miss_messages, total)]


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
