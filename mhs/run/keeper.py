"""The keeper: the command's parent. It outlives a `kill -9` of `mhs run`, and then cleans up.

It talks to `mhs run` over two socket pairs. On `control`, each message is a line of JSON: it tells
of any failure to isolate, is given the variables, and tells the command's pid and in the end its
status, which is acknowledged. On `factory`, it answers each byte, an address family, with a socket.
"""

import json
import os
import select
import shutil
import signal
import socket
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from mhs.run import linux
from mhs.text import one_line

_NOT_RUNNABLE, _NOT_FOUND = 126, 127  # as in a shell


def send(sock: socket.socket, value: object) -> None:
    sock.sendall(json.dumps(value).encode() + b"\n")


def receive(sock: socket.socket) -> Any:
    """Raises EOFError if the other side has gone."""
    line = b""
    while not line.endswith(b"\n"):
        waiting = sock.recv(65536, socket.MSG_PEEK)
        if not waiting:
            raise EOFError
        line += sock.recv(waiting.find(b"\n") + 1 or len(waiting))
    return json.loads(line)


class CommandKeeper:
    """It runs in a fork of `mhs run`, with all signals blocked."""

    def __init__(self, control: socket.socket, factory: socket.socket) -> None:
        self._control = control
        self._factory = factory
        self._owner = os.getppid()
        self._command = 0  # its pid, while it runs

    def run(
        self, words: Sequence[str], folder: str, isolate: bool, mask: Iterable[int]
    ) -> NoReturn:
        """`mask` has the signals that the command starts with blocked."""
        try:
            self._isolate(isolate)
            self._wait_for(self._control)
            self._start(words, receive(self._control), mask)
            self._watch()
        except (EOFError, OSError):
            self._kill_all()
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            os._exit(0)

    def _isolate(self, isolate: bool) -> None:
        try:
            if isolate:
                linux.enter_namespaces()
        except OSError as error:
            send(self._control, error.strerror)
            raise
        send(self._control, None)

    def _wait_for(self, *sockets: socket.socket) -> socket.socket:
        """The first that is readable. It makes sockets meanwhile."""
        while True:
            ready = select.select([*sockets, self._factory], [], [])[0]
            if ready[0] is not self._factory:
                return ready[0]
            if not (family := self._factory.recv(1)):
                raise EOFError
            try:
                with socket.socket(family[0]) as made:
                    socket.send_fds(self._factory, [b"+"], [made.fileno()])
            except OSError:  # as for IPv6 where that is switched off
                self._factory.send(b"-")

    def _start(self, words: Sequence[str], env: Mapping[str, str], mask: Iterable[int]) -> None:
        linux.adopt_orphans()
        gate, opener = os.pipe()
        self._command = os.fork()
        if not self._command:
            os.close(opener)
            _become_command(words, env, mask, gate)
        os.setsid()  # out of reach of whatever kills the command's whole group
        for number in signal.sigpending():  # the group got these before the command was in it
            os.kill(self._command, number)
        os.write(opener, b"!")
        send(self._control, self._command)

    def _watch(self) -> None:
        woken, waker = socket.socketpair()
        waker.setblocking(False)
        signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if not pid:
                if self._wait_for(self._control, woken) is self._control:
                    raise EOFError
                woken.recv(4096)
            elif pid != self._command:
                continue
            elif os.WIFSTOPPED(status):  # the user's shell sees only what `mhs run` does
                os.kill(self._owner, os.WSTOPSIG(status))
            elif os.WIFCONTINUED(status):
                os.kill(self._owner, signal.SIGCONT)
            else:
                self._command = 0
                send(self._control, os.waitstatus_to_exitcode(status))
                receive(self._control)  # unless what ended the command has killed `mhs run` too
                return

    def _kill_all(self) -> None:
        """The children of each process that ends become the keeper's own."""
        children = [self._command] if self._command else linux.own_children()
        while killed := list(filter(_kill, children)):
            for pid in killed:
                os.waitpid(pid, 0)
            children = linux.own_children()


def _kill(pid: int) -> bool:
    with suppress(OSError):
        os.kill(pid, signal.SIGKILL)
        return True
    return False


def _become_command(
    words: Sequence[str], env: Mapping[str, str], mask: Iterable[int], gate: int
) -> NoReturn:
    status = _NOT_RUNNABLE
    try:
        linux.die_with_parent()
        if not os.read(gate, 1):
            os._exit(status)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.execvpe(words[0], list(words), env)
    except OSError as error:
        cause = error.strerror
        if isinstance(error, FileNotFoundError):
            status, cause = _NOT_FOUND, "command not found"
        os.write(2, f"mhs run: {one_line(words[0])}: {cause}\n".encode())
    finally:
        os._exit(status)
