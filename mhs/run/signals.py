"""Giving the command each signal once, and ending as it has ended.

A signal for `mhs run` alone must be passed on. One for its whole process group, such as Ctrl-C, has
reached the command already, and many programs take a second as the order to skip their clean-up.
Nothing in a signal tells which it is. So the group has one more member, the sentinel, which blocks
all signals and can be asked whether one is pending.
"""

import os
import resource
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

from mhs.net.loop import Loop

_PASSED_ON = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGWINCH,
)
# It is no fork, or `pkill -f "mhs run"` would look like a signal to the group.
_SENTINEL = """
import os, _signal
while asked := os.read(0, 1):
    is_pending = asked[0] in _signal.sigpending()
    if is_pending:
        _signal.sigwait(asked)
    os.write(0, bytes([is_pending]))
"""
_SENTINEL_PATIENCE = 2.0


class SignalRelay:
    def __init__(self, loop: Loop, start_command: Callable[[], int]) -> None:
        self._pid: int | None = None  # while the command runs
        self._line, theirs = socket.socketpair()
        self._line.settimeout(_SENTINEL_PATIENCE)
        with theirs:
            self._sentinel = _start_sentinel(theirs)
        # Those that are ignored, as under nohup, stay so for the command too.
        numbers = [each for each in _PASSED_ON if signal.getsignal(each) != signal.SIG_IGN]
        loop.on_signals(numbers, self._pass_on)
        self._pid = start_command()

    def _pass_on(self, number: int) -> None:
        if self._pid is None:
            return
        with suppress(OSError):  # it may have ended
            if not (self._went_to_group(number) and os.getpgid(self._pid) == os.getpgrp()):
                os.kill(self._pid, number)

    def _went_to_group(self, number: int) -> bool:
        try:
            self._line.send(bytes([number]))
            return self._line.recv(1) == b"\1"
        except OSError:
            self._line.close()  # a late answer would be taken for the next one
            return False

    def close(self) -> None:
        self._pid = None
        self._line.close()
        if self._sentinel:
            self._sentinel.kill()
            self._sentinel.wait()


def _start_sentinel(line: socket.socket) -> "subprocess.Popen[bytes] | None":
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        words, nowhere = [sys.executable, "-ISc", _SENTINEL], subprocess.DEVNULL
        return subprocess.Popen(words, stdin=line.fileno(), stdout=nowhere, stderr=nowhere)
    except OSError:  # every signal is then passed on
        return None
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def end_by(number: int) -> int:
    """End this process by that signal. Where it can't, gives the status that a shell would."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the command's own core file is what counts
    with suppress(OSError):  # SIGKILL has no handler to reset
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    return 128 + number
