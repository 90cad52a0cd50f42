"""Telling systemd, or anything that speaks its notify protocol, how the server is doing."""

import contextlib
import os
import socket


def notify(message: str) -> None:
    path = os.environ.get("NOTIFY_SOCKET")
    if path:
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.setblocking(False)
            sock.sendto(message.encode(), "\0" + path[1:] if path[0] == "@" else path)
