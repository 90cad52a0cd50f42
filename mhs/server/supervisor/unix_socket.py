"""The server's Unix socket. Its file's permissions decide who may connect."""

import contextlib
import errno
import os
import socket
import stat

_FOR_OWNER_AND_GROUP = 0o117  # as a umask


class UnixSocket:
    def __init__(self, path: str, backlog: int) -> None:
        """Raises OSError."""
        self.path = path
        _remove_if_abandoned(path)
        self.sock = socket.socket(socket.AF_UNIX)
        umask = os.umask(_FOR_OWNER_AND_GROUP)  # a later chmod would leave it open for a moment
        try:
            self.sock.bind(path)
            self.sock.listen(backlog)
            self._file = os.stat(path)
        except OSError:
            self.sock.close()
            raise
        finally:
            os.umask(umask)

    @property
    def is_in_place(self) -> bool:
        """Whether the file at its path is still its own."""
        try:
            return self.sock.fileno() >= 0 and os.path.samestat(os.stat(self.path), self._file)
        except OSError:
            return False

    def close(self) -> None:
        if self.is_in_place:
            with contextlib.suppress(OSError):
                os.unlink(self.path)
        self.sock.close()


def _remove_if_abandoned(path: str) -> None:
    """A server that was killed has left its file."""
    try:
        mode = os.lstat(path).st_mode
    except FileNotFoundError:
        return
    if not stat.S_ISSOCK(mode):
        raise OSError(errno.EEXIST, "a file of that name exists, and is no socket")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(path) != errno.ECONNREFUSED:
            raise OSError(errno.EEXIST, "another program is listening there")
    os.unlink(path)
