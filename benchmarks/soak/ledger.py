"""What the soak's clients ask for, and how each result is judged.

A request follows from its number. Most are GETs that must succeed, through whatever retries and
resending that takes. Nine in ten of those are for a page that has been asked for before, and the
rest for a new one. A few requests go to a page that is always cut short or that robots.txt forbids,
and must fail. A few are POSTs, which may fail but must not reach the origin twice.
"""

import sys
import time
from collections import Counter
from typing import NamedTuple

from benchmarks import bodies

_NEW_HOST_EVERY = 120  # requests, which keeps the server's tables of hosts full and evicting
_FAULTY_VERDICTS = "repeated", "wrong", "failed"


class Task(NamedTuple):
    url: str
    page: int  # from which the body follows
    route: str
    is_post: bool


def _task(number, bases):
    route, page, is_post = "faulty", number, False
    if number % 5003 == 1:
        route = "broken"
    elif number % 211 == 1:
        route = "private"
    elif number % 101 == 0:
        is_post = True
    elif number % 40 < 3:  # a new page, which is wanted again 81 and 162 requests later
        route, page = "popular", abs(number - number % 40 * 81)
    elif number % 40 >= 6:  # all clients meet at these, which change with time. One is large.
        route, page = "popular", int(time.monotonic() * 2) + number % 97
        page *= 997 if page % 97 == 0 else 1
    base = bases[page % 997 % len(bases)]
    if number % _NEW_HOST_EVERY == 3:
        base = f"http://site-{number}.test:{bases[0].rpartition(':')[2]}"
    return Task(f"{base}/{route}/{page}", page, route, is_post)


class Ledger:
    """The requests of one session. `open` has those without a result, by URL."""

    def __init__(self, bases, numbers):
        self.open = {}
        self._unsent = iter(numbers)
        self._bases = bases
        self._counts = Counter()
        self._cuts = []

    def __iter__(self):
        return self

    def __next__(self):
        number = next(self._unsent)
        task = _task(number, self._bases)
        if task.url in self.open:  # a fragment tells the two apart, and is never sent to the origin
            task = task._replace(url=f"{task.url}#{number}")
        self.open[task.url] = task
        return task

    def enter(self, url, status, error, body, cache=None):
        """`error` is the failure's name, or None."""
        task = self.open.pop(url, None)
        verdict = _verdict(task, status, error, body) if task else "repeated"
        self._counts[verdict] += 1
        if cache:
            self._counts[f"cache: {cache}"] += 1
        if verdict in _FAULTY_VERDICTS and self._counts[verdict] == 1:
            print(f"{verdict}: {url} {status} {error}", file=sys.stderr)

    def note_cut(self, tasks):
        """The server's side of a connection has gone. Gives the `tasks` that may be sent again."""
        self._cuts.append(time.monotonic())
        tasks = list(tasks)
        for task in tasks:
            if task.is_post:
                self.enter(task.url, 0, "cut off", b"")
        return [task for task in tasks if not task.is_post]

    def report(self):
        lost = len(self.open) + sum(1 for _ in self._unsent)
        return {"counts": {**self._counts, "lost": lost}, "cuts": self._cuts}


def _verdict(task, status, error, body):
    if task.route == "private":
        return "forbidden" if error == "robots" else "wrong"
    if task.route == "broken":
        return "broken" if error else "wrong"
    if error:
        return f"post: {error}" if task.is_post else "failed"
    return "right" if status == 200 and body == bodies.varied(task.page) else "wrong"
