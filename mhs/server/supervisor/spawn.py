"""Forking an instance. This is the only code that runs on both sides of the fork.

A child closes all that it inherited, makes its curl handles and its resolver after the fork, and
leaves by os._exit. It exits when its socketpair closes, and on Linux the kernel also kills it with
its parent.
"""

import contextlib
import importlib
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterable
from typing import NoReturn

from mhs.errors import Error
from mhs.limits.link import encode
from mhs.server.instance.main import Instance
from mhs.server.messages import Failed
from mhs.text import one_line

log = logging.getLogger("mhs")

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD)
_PR_SET_PDEATHSIG = 1
_IMPORTED_ON_FIRST_USE = (
    "brotli",
    "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd",
    "difflib",
    "protego",
    "pycares",
    "turbohtml.detect",
    "urllib.request",
)

# The child's copies of the scheduler's objects must never be finalised: they would close
# descriptor numbers that have since been given to something else. They aren't, because the child
# runs below the scheduler's stack frames and leaves by os._exit.


def preload() -> None:
    """Import before the fork what would otherwise hold up each instance's loop at its first use."""
    for name in _IMPORTED_ON_FIRST_USE:
        with contextlib.suppress(ImportError):  # whoever needs it reports that
            importlib.import_module(name)


def spawn(
    make: Callable[[socket.socket], Instance], keep: Iterable[socket.socket]
) -> tuple[int, socket.socket]:
    """Fork a child that runs `make(link)` with only the sockets `keep`. Returns pid and link."""
    ours, theirs = socket.socketpair()
    # A signal between the fork and the child's own handlers would wake the scheduler's loop.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        pid = os.fork()
        if pid == 0:
            _child(make, theirs, keep)
    except OSError:
        ours.close()
        raise
    finally:
        theirs.close()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return pid, ours


def _child(
    make: Callable[[socket.socket], Instance], link: socket.socket, keep: Iterable[socket.socket]
) -> NoReturn:
    status = 1
    try:
        signal.set_wakeup_fd(-1)
        # The terminal sends these to the whole group. The scheduler decides what they mean.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        _close_all_but({0, 1, 2, link.fileno(), *(sock.fileno() for sock in keep)})
        _die_with_parent()
        try:
            instance = make(link)
        except Exception as error:
            cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            link.sendall(encode(Failed(one_line(cause))))
        else:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
            instance.run()
            status = 0
    except BaseException:
        log.exception("the instance has crashed")
    finally:
        with contextlib.suppress(Exception):
            sys.stderr.flush()
        os._exit(status)


def _close_all_but(keep: set[int]) -> None:
    for fd in map(int, os.listdir("/proc/self/fd" if sys.platform == "linux" else "/dev/fd")):
        if fd not in keep:
            with contextlib.suppress(OSError):
                os.close(fd)


def _die_with_parent() -> None:
    # The closing of the link ends an orphan, but not one that is stopped or stuck.
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
