"""What the soak does to the server, and when.

Strikes are tied to progress, not to time, so a run of any size meets them all. Replacing an
instance would hide its leaks. So the reloads, which replace them all, come early, and one instance
after that is spared. The others are struck in turn at even distances, so that they are as old at
the run's end as in its middle, and the memory of the two moments can be compared.
"""

import itertools
import math
import signal
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import psutil

from benchmarks.processes import wait_for

PER_HOST = 200
STEPS = {
    "kill": "an instance killed",
    "freeze": "an instance frozen for good",
    "pause": "an instance frozen for 1 s",
    "reload": "a changed config reloaded",
    "bad_reload": "a bad config reloaded",
}
# At what percentage of the requests each step comes.
_PLAN = sorted(
    [(1, "reload"), (2, "bad_reload"), (3, "reload"), (5, "reload"), (10, "spare")]
    + [(at, "freeze" if at % 50 in (12, 32) else "kill") for at in range(2, 100, 5)]
    + [(at, "pause") for at in (24, 44, 74, 94)]
    + [(64, "bad_reload")]
)
_DEPOSED_WITHIN = 2  # seconds until a frozen instance loses the lead of its flights
_NOTICED_WITHIN = 15  # seconds from a strike until its victim's clients have seen it end


class Outage(NamedTuple):
    pid: int
    start: float
    end: float


class Disturber:
    def __init__(self, server):
        self._server = server
        self._scheduler = psutil.Process(server.pid)
        self._limits = itertools.count(PER_HOST + 1)
        self._plan = list(_PLAN)
        self._outages = []
        self.steps = Counter()
        self.struck = set()  # process ids
        self.frozen = []
        self.spared = None

    def follow_plan(self, percent):
        while self._plan and percent >= self._plan[0][0]:
            step = self._plan.pop(0)[1]
            getattr(self, f"_{step}")()
            self.steps[step] += 1

    def is_in_outage(self, pid, began, ended):
        return any(pid == o.pid and began <= o.end and o.start <= ended for o in self._outages)

    def is_near_strike(self, began, ended):
        """On any instance, a request may then have waited for an equal one in the victim."""
        return any(o.start <= ended and began <= o.start + _DEPOSED_WITHIN for o in self._outages)

    def explains_cut(self, when):
        """Whether a strike accounts for a connection that was lost then."""
        strikes = (outage.start for outage in self._outages if outage.end == math.inf)
        return any(0 <= when - start < _NOTICED_WITHIN for start in strikes)

    def _reload(self):
        self._configure(per_host=next(self._limits))

    def _bad_reload(self):
        self._configure(per_host="many")

    def _configure(self, **engine):
        self._server.configure({"engine": engine})
        self._scheduler.send_signal(signal.SIGHUP)

    def _kill(self):
        with suppress(psutil.NoSuchProcess):  # it was retiring
            self._strike().kill()

    def _freeze(self):
        """For good: the scheduler has to notice, and to replace the instance."""
        self.frozen.append(self._strike())
        with suppress(psutil.NoSuchProcess):
            self.frozen[-1].suspend()

    def _pause(self):
        """For less than the scheduler's patience, so the instance carries on."""
        victim, now = self._candidates()[-1], time.monotonic()
        self._outages.append(Outage(victim.pid, now, now + 1))
        victim.suspend()
        threading.Timer(1, _resume, [victim]).start()

    def _spare(self):
        self.spared = self._candidates()[-1]

    def _strike(self):
        victim = self._candidates()[0]
        self.struck.add(victim.pid)
        self._outages.append(Outage(victim.pid, time.monotonic(), math.inf))
        return victim

    def _candidates(self):
        """The instances that may be disturbed, the oldest first."""

        def find():
            children = self._scheduler.children()
            return [
                each for each in children if each.pid not in self.struck and each != self.spared
            ]

        return sorted(wait_for(find, "an instance to disturb"), key=psutil.Process.create_time)


def _resume(process):
    with suppress(psutil.NoSuchProcess):
        process.resume()
