"""What runs in a bounded worker. It imports little, since a run waits for it to start."""

import os
import pickle
import resource
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mhs.errors import TransferError
from mhs.garbage import tune_collector


def main() -> None:
    """Answer each call that comes on standard input, which is a socket."""
    tune_collector()
    _lower_limit(resource.RLIMIT_CORE, 0)
    # The signal's default action ends the process even inside C code, or with no parent left.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    with (
        suppress(EOFError, OSError, MemoryError),
        open(0, "rb") as calls,
        open(0, "wb", closefd=False) as answers,
    ):
        while True:
            answers.write(_answer(*pickle.load(calls)))
            answers.flush()
    os._exit(0)


def _answer(
    function: Callable[..., Any], arguments: tuple[Any, ...], seconds: float, memory: int
) -> bytes:
    _lower_limit(resource.RLIMIT_DATA, memory)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        return pickle.dumps((function(*arguments), None))
    except TransferError as error:
        return pickle.dumps((None, (error.name, str(error))))
    except MemoryError:
        raise  # a new worker gives the memory back
    except Exception as error:  # a parser's fault costs only this page
        return pickle.dumps((None, ("conversion", f"the page couldn't be converted: {error!r}")))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _lower_limit(kind: int, most: int) -> None:
    with suppress(ValueError):  # it is lower already, or this system doesn't have it
        resource.setrlimit(kind, (most, most))
