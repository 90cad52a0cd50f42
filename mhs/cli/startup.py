"""Ctrl-C while a command starts. An entry point imports this first, and the rest inside it."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

INTERRUPTED = 130


@contextmanager
def exit_on_interrupt() -> Iterator[None]:
    """Ctrl-C ends the process at once. A command with work to put in order sets its own handler.

    KeyboardInterrupt wouldn't do: an import may turn it into another error, or print and drop it.
    """
    is_ours = False
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        with suppress(ValueError):  # this isn't the main thread
            signal.signal(signal.SIGINT, lambda *_: os._exit(INTERRUPTED))
            is_ours = True
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
