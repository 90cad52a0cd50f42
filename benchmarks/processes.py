"""Starting processes, and metering what they use.

CPU is user plus system time. Memory is the sum of each process's peak resident size, so pages that
forked processes share count once for each of them. The kernel keeps the peak, and sampling serves
only to read it before a process ends. (`wait4` can't: its peak includes the parent's, from before
the exec.)
"""

import io
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.report import BenchmarkError

PATIENCE = 1800  # seconds, after which a process counts as hung
# For `spawn`. Linux may share the CPUs out by session first, and by `nice` only within one.
IN_THIS_SESSION = {"start_new_session": False, "process_group": 0}


class Usage(NamedTuple):
    seconds: float
    cpu: float
    memory: int


@contextmanager
def spawn(command, **popen):
    """A process that is ended, with all its children, when the block is left."""
    popen = {"start_new_session": True} | popen
    with subprocess.Popen([str(part) for part in command], **popen) as child:
        try:
            yield child
        finally:
            if child.returncode is None:  # not reaped, so the id is still this group's
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)


def wait_for(condition, what, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise BenchmarkError(f"waited {seconds} s in vain for {what}")
        time.sleep(0.01)
    return value


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def peak_memory(pid):
    """Bytes, or 0 once the process has ended."""
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return 0


class Meter:
    """Measures a block. Afterwards `usage` covers the given processes and their descendants."""

    def __init__(self, *pids):
        self._roots = [psutil.Process(pid) for pid in pids]
        self.peaks = {}  # bytes, by process id
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._sample)

    def __enter__(self):
        self._cpu = self._read()
        self._sampler.start()
        self._started = time.perf_counter()
        return self

    def __exit__(self, *exception):
        seconds = time.perf_counter() - self._started
        self._done.set()
        self._sampler.join()
        cpu = self._read() - self._cpu
        self.usage = Usage(seconds, cpu, sum(self.peaks.values()))

    def _read(self):
        """Find the descendants anew, note their peaks, and return their CPU time so far."""
        cpu = 0
        for root in self._roots:
            for process in [root, *root.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    cpu += sum(process.cpu_times()[:4])  # with children that it has reaped
                    self.peaks.setdefault(process.pid, 0)
        self._note_peaks()
        return cpu

    def _note_peaks(self):
        for pid, peak in self.peaks.items():
            self.peaks[pid] = max(peak, peak_memory(pid))

    def _sample(self):
        while not self._done.wait(0.05):
            self._note_peaks()


def has_exited(child):
    """Like `await_exit`, this leaves it unreaped."""
    return bool(os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT))


def await_exit(child):
    """Wait until `child` ends, but leave it unreaped, so that a Meter can still read it."""
    descriptor = os.pidfd_open(child.pid)
    try:
        if not select.select([descriptor], [], [], PATIENCE)[0]:
            raise BenchmarkError(f"{child.args[0]} still ran after {PATIENCE} s")
    finally:
        os.close(descriptor)


def measure(command, **popen):
    """The Usage of a whole command, start-up included. It must exit with 0."""
    with spawn(command, **popen) as child:
        with Meter(child.pid) as meter:
            await_exit(child)
        if child.wait():
            raise BenchmarkError(f"{child.args[0]} exited with {child.returncode}")
    return meter.usage


class Worker:
    """The near end of `benchmarks.worker`: one function, in a process of its own."""

    def __init__(self, child, function):
        self._function = function
        self._child = child
        self._results = io.BufferedReader(child.stdout)  # which never has more than one line
        self.pid = child.pid

    def ready(self):
        """Wait until the function has done its imports and whatever else is not to be timed."""
        return self._receive()

    def go(self):
        self._child.stdin.write(b"go\n")

    def fileno(self):
        """Readable once it has a result."""
        return self._child.stdout.fileno()

    def finished(self, within=0):
        return bool(select.select([self._child.stdout], [], [], within)[0])

    def result(self):
        return self._receive()

    def _receive(self):
        if not self.finished(within=PATIENCE):
            raise BenchmarkError(f"{self._function} said nothing for {PATIENCE} s")
        line = self._results.readline()
        if not line:
            raise BenchmarkError(f"{self._function} ended early; its error is above")
        return json.loads(line)


@contextmanager
def worker(function, prefix=(), popen=None, **arguments):
    """Start `function`, given as MODULE:NAME within this package.

    `prefix` goes before the command, and `popen` has further arguments for Popen.
    """
    command = [sys.executable, "-m", "benchmarks.worker", function, json.dumps(arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    popen = {"cwd": Path(__file__).parent.parent} | (popen or {})
    with spawn([*prefix, *command], **popen, **pipes) as child:
        yield Worker(child, function)
