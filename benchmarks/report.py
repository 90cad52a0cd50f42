"""Markdown tables for stdout, and notes on progress for stderr."""

import math
import sys


class BenchmarkError(Exception):
    """A result was wrong, or something that a benchmark needs is missing."""


class Table:
    """Figures under a heading, then the targets that they meet or miss."""

    def __init__(self, title, *columns, caption=""):
        self.title = title
        self.caption = caption
        self.missed = []
        self._rows = [columns]
        self._goals = [("Goal", "Measured", "Verdict")]

    def row(self, *cells):
        self._rows.append(cells)

    def target(self, what, measured, met):
        """A goal that must hold. A miss makes the exit status 1."""
        self._goals.append((f"Target: {what}", measured, "met" if met else "**missed**"))
        if not met:
            self.missed.append(f"{self.title}: {what} ({measured})")

    def aim(self, what, measured, met):
        self._goals.append((f"Aim: {what}", measured, "met" if met else "not met"))

    def __str__(self):
        tables = [_markdown(rows) for rows in (self._rows, self._goals) if len(rows) > 1]
        return "\n\n".join(filter(None, [f"### {self.title}", self.caption, *tables]))


def _markdown(rows):
    rows = [[str(cell) for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    return "\n".join(
        "| " + " | ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) + " |"
        for row in rows
    )


def note(text):
    print(text, file=sys.stderr, flush=True)


def megabytes(size):
    return f"{size / 1e6:,.0f} MB"


def milliseconds(seconds):
    return f"{seconds * 1e3:,.1f} ms"


def percentile(values, percent):
    """The smallest value that at least `percent` of the values don't exceed."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]
