"""The Linux calls behind `mhs run`: namespaces, and looking at processes and sockets."""

import ctypes
import errno
import fcntl
import os
import signal
import socket
import struct
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from mhs.files import listing

IS_LINUX = sys.platform == "linux"

# Services that look names up for whoever asks. Their sockets are files, which a network namespace
# doesn't hide, and a name that is looked up can carry data out.
RESOLVER_SOCKETS = [
    "/var/run/nscd/socket",
    "/run/systemd/resolve/io.systemd.Resolve",
    "/run/avahi-daemon/socket",
    "/run/dbus/system_bus_socket",
]

_NEW_USER, _NEW_NETWORK, _NEW_MOUNTS = 0x10000000, 0x40000000, 0x20000
_BIND_MOUNT = 0x1000
_GET_FLAGS, _SET_FLAGS, _UP = 0x8913, 0x8914, 1
_INTERFACE_REQUEST = struct.Struct("16sH22x")
_PARENT_DEATH_SIGNAL, _CHILD_SUBREAPER = 1, 36
_LISTENING = "0A"
_SOCK_DIAG, _BY_FAMILY, _REQUEST = 4, 20, 1
_UID_IN_REPLY = 80
_NOBODY = 65534


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _call(name: str, *arguments: object) -> None:
    if getattr(_libc(), name)(*arguments) != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")


def enter_namespaces() -> None:
    """Leave this process a network with nothing but its own loopback. Raises OSError.

    Its parent must then call `keep_ids`.
    """
    if not IS_LINUX:
        raise OSError(errno.ENOSYS, "only Linux has network namespaces")
    resolvers = [path for path in RESOLVER_SOCKETS if os.path.exists(path)]
    _call("unshare", _NEW_USER | _NEW_NETWORK | (_NEW_MOUNTS if resolvers else 0))
    with socket.socket() as sock:
        state = fcntl.ioctl(sock, _GET_FLAGS, _INTERFACE_REQUEST.pack(b"lo", 0))
        flags = _INTERFACE_REQUEST.unpack(state)[1]
        fcntl.ioctl(sock, _SET_FLAGS, _INTERFACE_REQUEST.pack(b"lo", flags | _UP))
    for path in resolvers:  # with a new user namespace, no mount spreads to the machine's
        _call("mount", b"/dev/null", os.fsencode(path), None, ctypes.c_ulong(_BIND_MOUNT), None)


def keep_ids(pid: int) -> None:
    """Let users and groups be themselves in the namespace of `pid`. Raises OSError."""
    for name, own in (("uid_map", os.geteuid()), ("gid_map", os.getegid())):
        target = Path(f"/proc/{pid}/{name}")
        ranges = map(str.split, Path("/proc/self", name).read_text().splitlines())
        try:  # only root may map them all, and needs that to reach other users' files
            target.write_text("".join(f"{first} {first} {count}\n" for first, _, count in ranges))
        except PermissionError:
            if name == "gid_map":
                target.with_name("setgroups").write_text("deny")
            target.write_text(f"{own} {own} 1\n")


def adopt_orphans() -> None:
    if IS_LINUX:
        _call("prctl", _CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def die_with_parent() -> None:
    if IS_LINUX:
        _call("prctl", _PARENT_DEATH_SIGNAL, *map(ctypes.c_ulong, (signal.SIGKILL, 0, 0, 0)))


def own_children() -> list[int]:
    children = []
    for pid in filter(str.isdigit, listing("/proc")):
        with suppress(OSError, IndexError):
            after_name = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2]
            if int(after_name.split()[1]) == os.getpid():
                children.append(int(pid))
    return children


def listening_ports() -> set[int]:
    """The TCP ports that are open in this process's network."""
    ports = set()
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with suppress(OSError), open(table) as rows:
            next(rows)
            for _, local, _, state, *_ in map(str.split, rows):
                if state == _LISTENING:
                    ports.add(int(local.rpartition(":")[2], 16))
    return ports


def user_of_peer(sock: socket.socket) -> int | None:
    """Who owns the other end of an IPv4 connection over loopback. None if that can't be told."""
    if not IS_LINUX:
        return None
    with suppress(OSError), socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as kernel:
        (theirs, their_port), (ours, our_port) = sock.getpeername(), sock.getsockname()
        addresses = map(socket.inet_aton, (theirs, ours))
        # An inet_diag_req_v2 for one socket: in any state, on any interface, with no cookie.
        request = struct.pack("=BBxxi", socket.AF_INET, socket.IPPROTO_TCP, -1)
        request += struct.pack("!HH16s16sIq", their_port, our_port, *addresses, 0, -1)
        kernel.send(struct.pack("=IHHII", 16 + len(request), _BY_FAMILY, _REQUEST, 0, 0) + request)
        reply = kernel.recv(1024, socket.MSG_DONTWAIT)
        if struct.unpack_from("=H", reply, 4)[0] == _BY_FAMILY:
            user, inode = struct.unpack_from("=II", reply, _UID_IN_REPLY)
            return int(user) if inode else _NOBODY  # a closed socket would pass for root's
    return None
