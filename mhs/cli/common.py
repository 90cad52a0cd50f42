"""What the commands share: exit statuses, and one line for each error."""

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from mhs.cli.startup import INTERRUPTED
from mhs.errors import ConfigError, Error, RequestError
from mhs.text import one_line

_HIGHEST_PORT = 65535
_USER_PORT = 2000

T = TypeVar("T")


def run_command(name: str, command: Callable[[], int]) -> int:
    for stream in ("stdout", "stderr"):
        if getattr(sys, stream) is None:  # the caller has closed it
            setattr(sys, stream, open(os.devnull, "w"))  # noqa: SIM115
    try:
        status = command()
        sys.stdout.flush()
    except Error as error:
        print(f"{name}: {one_line(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError | RequestError) else 1
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        _give_up_stdout()  # whoever read our output has seen enough
        return 1
    except OSError as error:
        print(f"{name}: {one_line(str(error))}", file=sys.stderr)
        return 1
    return status


@contextmanager
def writing_to_stdout() -> Iterator[None]:
    """Flushes it in the end. A failure to write is blamed on it, and not on another file."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        _give_up_stdout()
        raise Error(f"can't write to standard output: {error.strerror}") from None


def _give_up_stdout() -> None:
    """Or else Python would complain again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def host_and_port(text: str) -> tuple[str, int]:
    """Reads HOST:PORT, for argparse."""
    host, colon, port = text.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and 0 < int(port) <= _HIGHEST_PORT):
        raise argparse.ArgumentTypeError("expected HOST:PORT, such as 127.0.0.1:2000")
    return host.strip("[]") or "127.0.0.1", int(port)


def server_address(text: str) -> tuple[str, int]:
    """Reads HOST:PORT or the path of a Unix socket, for argparse. A path needs no port."""
    if "/" in text and "://" not in text:
        return os.path.abspath(text), _USER_PORT
    try:
        return host_and_port(text)
    except argparse.ArgumentTypeError as error:
        raise argparse.ArgumentTypeError(f"{error}, or a path, such as ./mhs.sock") from None


def typed(reader: Callable[[str], T]) -> Callable[[str], T]:
    """`reader`, with its own message in argparse's complaint."""

    def convert(text: str) -> T:
        try:
            return reader(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"{text[:80]!r}: {error}") from None

    return convert
