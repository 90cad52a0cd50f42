"""A run of `mhs fetch`, `mhs crawl` or `mhs check`: its signals, display and last words."""

import argparse
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

from mhs.bulk.model import Settings
from mhs.bulk.run import OpenSource, Run
from mhs.bulk.sources.lists.list_file import ListFile
from mhs.bulk.stats import RunStats
from mhs.cli.cookies import save_if_changed
from mhs.cli.progress import Display, summary
from mhs.errors import Error
from mhs.garbage import tune_collector
from mhs.text import one_line

_SIGNALLED = 128  # plus the signal's number, as a shell has it


class Ending(NamedTuple):
    stats: RunStats
    signal: int | None  # that interrupted the run


class Command:
    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._on_terminal = sys.stderr.isatty() and not (args.quiet or args.verbose)
        self._display: Display | None = None

    def note(self, text: str) -> None:
        if not self._args.quiet:
            print(f"mhs {self._args.command}: {one_line(text)}", file=sys.stderr)

    def run(
        self, settings: Settings, open_source: OpenSource, sources: Sequence[ListFile] = ()
    ) -> Ending:
        """`sources` are the lists, by whose size the display judges the time left."""
        args, run = self._args, Run(settings, open_source, self._args.dask)
        tune_collector()
        with _stopped_by_signals(run) as signals:
            try:
                with closing(Display(run.stats, sources)) as self._display:
                    run.go(self._display.show if self._on_terminal else None, self.note)
            except Error:
                if args.output and (run.stats.received or run.stats.failed):
                    self.note("stopped early; the same command goes on from here")
                raise
            finally:
                if run.cookies is not None:
                    save_if_changed(args.cookies, settings.engine.cookies, run.cookies)
        for text in (*run.stats.notes, *run.stats.delays.summary()):
            self.note(text)
        return Ending(run.stats, signals[0] if signals else None)

    def end_display(self) -> None:
        """Make room for other output."""
        if self._display:
            self._display.close()

    def sum_up(self, ending: Ending) -> int:
        """Say how a run that stores has ended. Gives the exit status."""
        stats = ending.stats
        has_news = stats.failed or (stats.changes and stats.changes.total())
        if not self._args.quiet and (self._on_terminal or has_news):
            print(summary(stats, self._args.output), file=sys.stderr)
        for reason, count in stats.left_out.most_common():
            self.note(f"URLs left out because {reason}: {count:,}")
        if ending.signal:
            return self.interrupted(ending.signal)
        return 1 if stats.failed else 0

    def interrupted(self, number: int) -> int:
        self.note(
            "interrupted" + ("; the same command goes on from here" if self._args.output else "")
        )
        return _SIGNALLED + number


@contextmanager
def _stopped_by_signals(run: Run) -> Iterator[list[int]]:
    """The first signal lets the run put things in order. A second one ends it at once."""
    caught: list[int] = []

    def stop(number: int, frame: object) -> None:
        caught.append(number)
        run.stopping = True
        signal.signal(number, signal.SIG_DFL)

    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
