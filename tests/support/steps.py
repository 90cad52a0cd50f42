"""Running work that comes in steps."""

from typing import Any, NamedTuple


class Run(NamedTuple):
    value: Any  # what the generator returned
    steps: list  # what it yielded


def run_steps(generator):
    steps = []
    while True:
        try:
            steps.append(next(generator))
        except StopIteration as end:
            return Run(end.value, steps)
