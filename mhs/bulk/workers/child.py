"""The transport to a worker that is a process on this machine. Both of its ends are here.

Orders and reports (protocol.py) go over one socket. A second joins the child's engine to the
broker of the parent's, so that a host's limits hold over all of a run's processes.
"""

import os
import signal
import socket
import struct
import sys
import time
from contextlib import closing, suppress
from multiprocessing.connection import Connection

from mhs.bulk.model import Settings
from mhs.bulk.workers.fetcher import Fetcher
from mhs.bulk.workers.protocol import WorkerState, WorkOrder, WorkReport, work
from mhs.errors import Error
from mhs.garbage import tune_collector

_LONGEST_SILENCE = 20  # seconds, after which a child counts as frozen
_LINGER = 0.02
_TIME_TO_END = 10.0
# With the parent's path, so that nothing in the working directory passes for a module.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as child; child.main()"
_SOCKET, _LOCK, _LIMITS = 0, 1, 3  # the child's descriptors


class ChildWorker(WorkerState):
    """The parent's end. Its methods raise OSError or EOFError if the child is lost."""

    def __init__(self, settings: Settings, lock: int, limits: socket.socket) -> None:
        """The child holds `lock` while it lives, and asks for slots through `limits`."""
        super().__init__(parallel=1)
        self._silent_for = 0.0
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
                    (os.POSIX_SPAWN_DUP2, limits.fileno(), _LIMITS),
                ],
                setsigmask=[signal.SIGINT],  # Ctrl-C reaches it too, and is the parent's business
            )
            self._connection = Connection(near.detach())
        self._settings: Settings | None = settings  # until the child asks for them

    def next_report(self) -> WorkReport | None:
        """It never waits. Each report is to be answered with `send_order`."""
        if not self._connection.poll():
            return None
        self._silent_for = 0
        report: WorkReport = self._connection.recv()
        return report

    def send_order(self) -> None:
        with suppress(OSError):  # the next call finds it gone
            if self._settings:
                self._connection.send(self._settings)
                self._settings = None
            self._connection.send(self.next_order())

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


class _ParentLink(Connection):
    def next_order(self) -> WorkOrder | None:
        if not self.poll():
            return None
        order: WorkOrder | None = self.recv()
        if order is None:
            raise EOFError
        return order


def main() -> None:
    parent = _ParentLink(_SOCKET)
    os.set_inheritable(_LIMITS, False)  # the broker must see it close when this process dies
    tune_collector()
    try:
        parent.send(WorkReport(cpu_seconds=time.thread_time()))
        if settings := parent.recv():
            with closing(Fetcher(settings)) as fetcher:
                fetcher.join_limits(socket.socket(fileno=_LIMITS))
                work(fetcher, parent, _LINGER)
    except Error as error:
        with suppress(OSError):
            parent.send(WorkReport(error=error))
    except (EOFError, ConnectionError):
        pass  # the run has ended. If its parent was killed, the next run takes over from here.
    os._exit(0)
