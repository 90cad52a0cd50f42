"""Where the heads go that a command's -v asks for."""

import contextlib
import sys


def show_trace(text: str) -> None:
    with contextlib.suppress(OSError):  # a closed stderr is no reason to fail a transfer
        sys.stderr.write(text)
        sys.stderr.flush()
