"""Telling systemd, or anything that speaks its notify protocol, how the server is doing."""

import contextlib
import os
import socket

from mhs.net.loop import Loop

_SIGNS_PER_PERIOD = 3


def notify(message: str) -> None:
    path = os.environ.get("NOTIFY_SOCKET")
    if path:
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.setblocking(False)
            sock.sendto(message.encode(), "\0" + path[1:] if path[0] == "@" else path)


def feed_watchdog(loop: Loop) -> None:
    """Where the manager has a watchdog for this process, show it that the loop still turns."""
    period, own_pid = os.environ.get("WATCHDOG_USEC", ""), str(os.getpid())
    if period.isdecimal() and int(period) and os.environ.get("WATCHDOG_PID", own_pid) == own_pid:
        notify("WATCHDOG=1")
        loop.call_later(int(period) / 1e6 / _SIGNS_PER_PERIOD, feed_watchdog, loop)
