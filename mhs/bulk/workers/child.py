"""A Fetcher in a process of its own. Both ends of its socket are here.

The two take turns: the parent sends an Order, and the child answers with a Report. So neither can
be stuck in a send while the other is too. The child goes on fetching between them.
"""

import os
import signal
import socket
import struct
import sys
import time
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

from mhs.bulk.model import Outcome, Running, Settings, WorkItem
from mhs.bulk.workers.fetcher import Fetcher
from mhs.bulk.workers.team import Member
from mhs.errors import Error
from mhs.garbage import tune_collector

_LONGEST_SILENCE = 20  # seconds, after which a child counts as frozen
_LINGER = 0.02  # how long a report gathers outcomes
_ORDER_CHECK = 0.005
_RUNNING_CHECK = 0.2
_TIME_TO_END = 10.0
# With the parent's path, so that nothing in the working directory passes for a module.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as child; child.main()"
_SOCKET, _LOCK = 0, 1  # the child's descriptors, in place of standard input and output


class Order(NamedTuple):
    items: list[WorkItem]
    parallel: int  # its share of the run's


class Report(NamedTuple):
    outcomes: list[Outcome]
    running: list[Running]
    hungry: bool
    cpu_seconds: float  # of its main thread, so far


class Child(Member):
    """The parent's end. Its methods raise OSError or EOFError if the child is lost."""

    def __init__(self, settings: Settings, lock: int) -> None:
        """The child holds the folder's `lock` too, so no other run can start while it writes."""
        super().__init__()
        self.parallel = 1
        self.hungry = False
        self.cpu_seconds = 0.0
        self._silent_for = 0.0
        self._unsent: list[WorkItem] = []
        near, far = socket.socketpair()
        with near, far:
            for option in socket.SO_SNDTIMEO, socket.SO_RCVTIMEO:
                near.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", _LONGEST_SILENCE, 0))
            self.pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-c", _PROGRAM, *sys.path],
                os.environ,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, far.fileno(), _SOCKET),
                    (os.POSIX_SPAWN_DUP2, lock, _LOCK),
                ],
                setsigmask=[signal.SIGINT],  # Ctrl-C reaches it too, and is the parent's business
            )
            self._connection = Connection(near.detach())
        self._settings: Settings | None = settings  # until the child asks for them

    def give(self, item: WorkItem) -> None:
        self._unsent.append(item)
        self.hungry = False

    def exchange(self) -> list[Outcome]:
        """Take a report, if one has come, and send the next order. Raises the child's Error."""
        if not self._connection.poll():
            return []
        report = self._connection.recv()
        if isinstance(report, Error):
            raise report
        self.running, self.cpu_seconds, self._silent_for = report.running, report.cpu_seconds, 0
        self.hungry = report.hungry and not self._unsent
        items, self._unsent = self._unsent, []
        with suppress(OSError):  # the next call finds it gone, and these outcomes stand
            if self._settings:
                self._connection.send(self._settings)
                self._settings = None
            self._connection.send(Order(items, self.parallel))
        outcomes: list[Outcome] = report.outcomes
        return outcomes

    def has_frozen(self, seconds: float) -> bool:
        """Given how much longer it has had to report."""
        self._silent_for += seconds
        return self._silent_for > _LONGEST_SILENCE

    def ask_to_end(self) -> None:
        with suppress(OSError):
            self._connection.send(None)

    def end(self, at_once: bool = False) -> None:
        """Unless `at_once`, it gets time to set its partial files aside."""
        deadline = time.monotonic() + _TIME_TO_END
        with suppress(OSError, EOFError):
            while not at_once and self._connection.poll(max(0, deadline - time.monotonic())):
                self._connection.recv_bytes()
        self._connection.close()
        with suppress(ChildProcessError):  # SIGCHLD is ignored
            if not os.waitpid(self.pid, os.WNOHANG)[0]:
                os.kill(self.pid, signal.SIGKILL)
                os.waitpid(self.pid, 0)


def main() -> None:
    parent = Connection(_SOCKET)
    tune_collector()
    try:
        parent.send(Report([], [], True, time.thread_time()))
        if settings := parent.recv():
            with closing(Fetcher(settings)) as fetcher:
                _work(fetcher, parent)
    except Error as error:
        with suppress(OSError):
            parent.send(error)
    except (EOFError, ConnectionError):
        pass  # the parent is gone, and the next run takes over from here
    os._exit(0)


def _work(fetcher: Fetcher, parent: Connection) -> None:
    outcomes: list[Outcome] = []
    running: list[Running] = []
    report_due, running_due = float("inf"), 0.0
    while True:
        if parent.poll():
            order = parent.recv()
            if order is None:
                return
            fetcher.limit_parallel(order.parallel)
            for item in order.items:
                fetcher.add(item)
            report_due = time.monotonic() + _LINGER
        outcomes += fetcher.wait(_ORDER_CHECK)
        if (now := time.monotonic()) >= report_due:
            if now >= running_due:
                running, running_due = fetcher.running(), now + _RUNNING_CHECK
            parent.send(Report(outcomes, running, fetcher.hungry, time.thread_time()))
            outcomes, report_due = [], float("inf")
