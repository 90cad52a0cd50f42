"""Running a connection's work in short steps, as both frontends do."""

from collections.abc import Callable, Iterator

from mhs.frontend import Timer, Transport

# Input up to this size is acted on even where other clients have used up the turn.
SHORT_INPUT = 1024
_RETRY_EVERY = 0.1


class InputWorker:
    """Runs `work()`, a generator that does all that can be done now, one run at a time."""

    def __init__(self, transport: Transport, work: Callable[[], Iterator[None]]) -> None:
        self.running = False
        self._transport = transport
        self._work = work
        self.due = False
        self._retry: Timer | None = None

    def run(self, *, if_time_is_left: bool = False) -> None:
        """A run that is under way looks again before it ends, so it isn't doubled."""
        if not self.running:
            self.running = True
            self._transport.spread(self._steps(if_time_is_left))

    def _steps(self, if_time_is_left: bool) -> Iterator[None]:
        if if_time_is_left:
            yield
        yield from self._work()
        self.running = False

    def run_soon(self) -> None:
        """In the next turn, once for all that happens in this one."""
        if not self.due:
            self.due = True
            self._transport.call_later(0, self._run_due)

    def _run_due(self) -> None:
        self.due = False
        self.run()

    def retry_later(self) -> None:
        """For work that lacks room: nothing announces the room that other clients give back."""
        if not (self._retry and self._retry.pending):
            self._retry = self._transport.call_later(_RETRY_EVERY, self.run)

    def stop(self) -> None:
        """Let go of `work`, whose owner may be large and would wait for the garbage collector."""
        self._work = lambda: iter(())
