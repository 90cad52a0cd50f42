"""What a run shows: its progress on a terminal, and its summary."""

import os
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from mhs.bulk.model import Running
from mhs.bulk.names import CHANGES, MANIFEST
from mhs.bulk.sources.lists.list_file import ListFile
from mhs.bulk.stats import RunStats
from mhs.text import one_line, size_text

_DELAY = 0.5  # a run that is over by then never pays for importing rich
_SPAN = 5.0  # seconds over which rates are taken
_SHOWN = 5


def time_text(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def summary(stats: RunStats, folder: str) -> str:
    seconds = time.monotonic() - stats.started
    took = f"{seconds:.1f} s" if seconds < 60 else time_text(seconds)
    counts = [f"{stats.received:,} received ({size_text(stats.size)} in {took})"]
    others = {
        "unchanged": stats.unchanged,
        "done before": stats.skipped,
        "repeated": stats.repeated,
        "failed": stats.failed,
    }
    counts += [f"{count:,} {what}" for what, count in others.items() if count]
    lines = [", ".join(counts)]
    if stats.changes:
        changes = ", ".join(f"{count:,} {kind}" for kind, count in stats.changes.items())
        lines.append(f"{changes}; see {one_line(os.path.join(folder, CHANGES))}")
    for cause, count in stats.causes.most_common():
        lines.append(f"{count:7,} {cause}")
        for record in stats.examples[cause]:
            where = f"line {record.line}" if record.line else ""
            why = "" if record.error == "http_status" else record.message
            facts = ": ".join(filter(None, (where, record.url[:200], why)))
            if referrer := record.referrer:
                facts += f" (from {referrer[:200]})"
            lines.append(f"        {one_line(facts)}")
    if stats.failed:
        lines.append(f"Each failure has a line in {one_line(os.path.join(folder, MANIFEST))}")
    return "\n".join(lines)


class Display:
    def __init__(self, stats: RunStats, sources: Sequence[ListFile]) -> None:
        self._stats = stats
        self._sources = sources
        self._samples: deque[tuple[float, float, int]] = deque()
        self._live: Any = None
        self._shown: set[str] = set()

    def show(self, running: list[Running]) -> None:
        stats, now = self._stats, time.monotonic()
        self._discount_earlier_bytes(running)
        # A running file counts by its share, so that even a single one has a time left.
        shares = sum(min(1, each.received / each.total) for each in running if each.total)
        fetched = stats.received + stats.unchanged + stats.failed + shares
        self._samples.append((now, fetched, stats.size + sum(each.received for each in running)))
        while len(self._samples) > 2 and now - self._samples[0][0] > _SPAN:
            self._samples.popleft()
        if now - stats.started < _DELAY:
            return
        if not self._live:
            from rich.console import Console
            from rich.live import Live

            self._live = Live(console=Console(stderr=True), auto_refresh=False, transient=True)
            self._live.start()
        self._live.update(self._picture(running), refresh=True)

    def close(self) -> None:
        if self._live:
            self._live.stop()

    def _discount_earlier_bytes(self, running: list[Running]) -> None:
        """A continued file brings bytes that took no time, so the past is raised by as much."""
        new = [each for each in running if each.earlier and each.url not in self._shown]
        self._shown = {each.url for each in running}
        if new:
            share = sum(each.earlier / each.total for each in new if each.total)
            size = sum(each.earlier for each in new)
            self._samples = deque((when, a + share, b + size) for when, a, b in self._samples)

    def _total(self) -> int | None:
        """How many entries the list has. Until its end, judged by how far it has been read."""
        if self._stats.list_ended or not self._sources:
            return self._stats.listed  # for a crawl, those that it has found so far
        if any(source.may_block for source in self._sources):
            return None
        read = sum(source.position for source in self._sources)
        size = sum(source.size for source in self._sources)
        return round(self._stats.listed * max(1, size / read)) if read else None

    def _picture(self, running: list[Running]) -> Any:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Column, Table
        from rich.text import Text

        stats, total = self._stats, self._total()
        (then, fetched_then, size_then), (now, fetched, size) = self._samples[0], self._samples[-1]
        span = max(now - then, 0.01)
        pace = max(0, fetched - fetched_then) / span
        passed = stats.skipped + stats.repeated
        done = stats.received + stats.unchanged + stats.failed + passed
        about = "" if stats.list_ended else "about "
        facts = [f"{done:,} of {about}{total:,}" if total else f"{done:,} done"]
        if stats.failed:
            facts.append(f"{stats.failed:,} failed")
        speed = max(0, size - size_then) / span
        facts.append(f"{size_text(speed)}/s")
        if pace >= 1:
            facts.append(f"{pace:,.0f} URLs/s")
        if total and pace:
            # Small files that are done say little about the large ones that remain.
            owed = sum(each.total - each.received for each in running if each.total)
            left = max(0, (total - fetched - passed) / pace, owed / speed if speed else 0)
            facts.append(f"{time_text(left)} left")
        top = Table.grid(Column(width=16), Column(no_wrap=True), padding=(0, 1))
        top.add_row(ProgressBar(total, fetched + passed), Text("  ".join(facts)))
        sizes, names = Column(justify="right", width=20), Column(no_wrap=True, ratio=1)
        table = Table.grid(Column(width=16), sizes, names, padding=(0, 1), expand=True)
        room = max(10, self._live.console.width - 39)
        largest = sorted(running, key=lambda each: -(each.total or each.received))[:_SHOWN]
        for url, received, whole, _ in largest:
            amount = size_text(received) + (f" of {size_text(whole)}" if whole else "")
            name = one_line(url)
            name = name if len(name) <= room else "…" + name[1 - room :]
            table.add_row(ProgressBar(whole, received), Text(amount), Text(name))
        return Group(top, table)
