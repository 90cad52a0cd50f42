"""The command, as `mhs run` reaches it through the keeper."""

import errno
import os
import shutil
import signal
import socket
import tempfile
from collections.abc import Mapping, Sequence

from mhs.errors import ConfigError, Error
from mhs.run import linux
from mhs.run.keeper import CommandKeeper, receive, send


class KeptCommand:
    def __init__(self, words: Sequence[str], isolate: bool) -> None:
        """This forks, so make it before any thread. Raises ConfigError."""
        self.is_isolated = isolate
        self.folder = tempfile.mkdtemp(prefix="mhs-run-")  # which lasts as long as the command
        self.control, their_control = socket.socketpair()  # readable when the command has ended
        self._factory, their_factory = socket.socketpair()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # while it is ignored, statuses get lost
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        self._keeper = os.fork()
        if not self._keeper:
            self.control.close()
            self._factory.close()
            CommandKeeper(their_control, their_factory).run(words, self.folder, isolate, mask)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        their_control.close()
        their_factory.close()
        try:
            if cause := receive(self.control):
                raise OSError(0, cause)
            if isolate:
                linux.keep_ids(self._keeper)
        except OSError as error:
            self.close()
            raise ConfigError(
                f"can't give the command a network of its own ({error.strerror}). That needs Linux "
                "with user namespaces allowed. With --no-isolate it runs anyway, and a program "
                "that ignores the proxy variables can reach any host"
            ) from None

    def new_socket(self, family: int = socket.AF_INET) -> socket.socket:
        """A TCP socket in the command's network. Raises OSError."""
        if not self.is_isolated:
            return socket.socket(family)
        self._factory.send(bytes([family]))
        descriptors = socket.recv_fds(self._factory, 1, 1)[1]
        if not descriptors:
            raise OSError(errno.ENOTSOCK, "can't make a socket in the command's network")
        return socket.socket(fileno=descriptors[0])

    def start(self, variables: Mapping[str, str]) -> int:
        """Gives its pid."""
        send(self.control, variables)
        try:
            return int(receive(self.control))
        except EOFError:
            raise Error("can't start a process for the command") from None

    def wait(self) -> int:
        """Its exit status, or minus the signal that ended it."""
        try:
            status = int(receive(self.control))
            send(self.control, None)
        except (EOFError, ConnectionError):  # the keeper was killed, and the command with it
            return -signal.SIGKILL
        return status

    def close(self) -> None:
        """If the command still runs, this kills it."""
        self.control.close()
        self._factory.close()
        os.waitpid(self._keeper, 0)
        shutil.rmtree(self.folder, ignore_errors=True)
