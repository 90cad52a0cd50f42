"""Writing small files, in a second process once there are many.

Creating and renaming a file costs half as much as fetching it, and far more on a network file
system. A thread would gain nothing, because each of the four system calls hands over the GIL.

The process is this file, run as a script, so it imports nothing of mhs. It has one batch at a
time, answers with what failed, and ends when its socket closes, however its parent ended. If it
can't be started or dies, the files are written here.

The bodies pass through a file in memory. A socket takes so few bytes that sending them would wait.
"""

import marshal
import os
import sys

# The script starts in a third of the time without `typing` and `socket`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

_WORTH_A_PROCESS = 100  # files
_MAX_WAITING = 8 << 20  # bytes, past which `finished` waits for the batch that is out
_BYTES_PER_FILE = 4096  # what a waiting file counts for, besides its body
_LENGTH_BYTES = 8  # each message starts with its length
_READ_SIZE = 256 << 10
_SOCKET, _BODIES = 0, 3  # the process's descriptors
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC

Files = list[tuple[bytes, bytes]]  # paths and bodies


def move(old: str, new: bytes) -> None:
    try:
        os.rename(old, new)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(new), exist_ok=True)
        os.rename(old, new)


def write_all(descriptor: int, data: bytes | memoryview) -> None:
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, memoryview(data)[written:])


def _write_files(draft: str, files: "Iterable[tuple[bytes, bytes | memoryview]]") -> list[int]:
    """For each file, 0 or the number of its error."""
    errors = []
    for path, body in files:
        try:
            descriptor = os.open(draft, _CREATE, 0o666)
            try:
                write_all(descriptor, body)
            finally:
                os.close(descriptor)
            move(draft, path)
            errors.append(0)
        except OSError as error:
            errors.append(error.errno or -1)
    return errors


def _send(descriptor: int, value: "Any") -> None:
    data = marshal.dumps(value)
    write_all(descriptor, len(data).to_bytes(_LENGTH_BYTES, "big") + data)


def _receive(descriptor: int) -> "Any":
    def read(size: int) -> bytes:
        pieces = []
        while size:
            pieces.append(os.read(descriptor, min(size, _READ_SIZE)))
            if not pieces[-1]:
                raise EOFError
            size -= len(pieces[-1])
        return b"".join(pieces)

    return marshal.loads(read(int.from_bytes(read(_LENGTH_BYTES), "big")))


def _file_in_memory() -> int:
    """Its descriptor."""
    if hasattr(os, "memfd_create"):  # only Linux has it
        return os.memfd_create("mhs-bodies")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _next_batch() -> list[tuple[bytes, memoryview]]:
    """In the process."""
    sizes, files, start = _receive(_SOCKET), [], 0
    bodies = memoryview(os.pread(_BODIES, sum(size for _, size in sizes), 0))
    for path, size in sizes:
        files.append((path, bodies[start : start + size]))
        start += size
    return files


class FileWriter:
    """Each file is written to the path `draft`, and then moved to its name in `folder`."""

    def __init__(self, folder: str, draft: str) -> None:
        self._prefix = os.fsencode(f"{folder}/")
        self._draft = draft
        self._files: Files = []
        self._tags: list[Any] = []
        self._size = 0
        self._sent_files: Files = []  # the batch that the process is writing
        self._sent_tags: list[Any] = []
        self._until_process: float = _WORTH_A_PROCESS
        self._pid = 0
        self._bodies = -1  # the descriptor of the file in memory

    def __len__(self) -> int:
        return len(self._tags) + len(self._sent_tags)

    def add(self, name: str, body: bytes, tag: "Any") -> None:
        self._files.append((self._prefix + name.encode(), body))
        self._tags.append(tag)
        self._size += len(body) + _BYTES_PER_FILE

    def finished(self) -> list[tuple["Any", int]]:
        """Move things on. Gives the tag of each file that is done, with 0 or an error number."""
        done: list[tuple[Any, int]] = []
        if self._sent_files:
            if self._size < _MAX_WAITING and not self._poll.poll(0):
                return done
            done += zip(self._sent_tags, self._answer(), strict=True)
        files, tags = self._files, self._tags
        self._files, self._tags, self._size = [], [], 0
        self._sent_files, self._sent_tags = [], []
        if files and self._hand_over(files):
            self._sent_files, self._sent_tags = files, tags
        else:
            done += zip(tags, _write_files(self._draft, files), strict=True)
        return done

    def close(self) -> None:
        if self._bodies >= 0:
            os.close(self._bodies)
            self._bodies = -1
        if self._pid:
            pid, self._pid = self._pid, 0
            self._socket.close()
            try:
                os.waitpid(pid, 0)
            except ChildProcessError:
                return  # SIGCHLD is ignored

    def _hand_over(self, files: Files) -> bool:
        self._until_process -= len(files)
        try:
            if self._until_process < 0:
                self._until_process = float("inf")
                self._start()
            if self._pid:
                with open(self._bodies, "wb", closefd=False) as bodies:
                    bodies.seek(0)
                    bodies.writelines([body for _, body in files])
                _send(self._socket.fileno(), [(path, len(body)) for path, body in files])
        except OSError:
            self.close()
        return bool(self._pid)

    def _answer(self) -> list[int]:
        try:
            errors: list[int] = _receive(self._socket.fileno())
        except (OSError, EOFError):
            self.close()
            errors = _write_files(self._draft, self._sent_files)
        return errors

    def _start(self) -> None:
        import select
        import signal
        import socket

        near, far = socket.socketpair()
        with near, far:
            self._bodies = _file_in_memory()
            self._pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-I", "-S", __file__, self._draft],
                os.environ,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, far.fileno(), _SOCKET),
                    (os.POSIX_SPAWN_DUP2, self._bodies, _BODIES),
                ],
                setsigmask=[signal.SIGINT],  # Ctrl-C reaches it too, and is the parent's business
            )
            self._socket = socket.socket(fileno=near.detach())
        self._socket.setblocking(True)
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)


def _yield_to_the_transfers() -> None:
    """Or the kernel would let this process, once woken, take the core of the one that woke it."""
    try:
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    except (AttributeError, OSError):  # only Linux has it, and a sandbox may forbid it
        return


if __name__ == "__main__":
    _yield_to_the_transfers()
    try:
        while True:
            _send(_SOCKET, _write_files(sys.argv[1], _next_batch()))
    except (OSError, EOFError):
        sys.exit()
