"""An argument parser whose complaint is short, and names the word that was probably meant."""

import argparse
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NoReturn

from mhs.text import one_line, suggest

_BAD_USAGE = 2


class Parser(argparse.ArgumentParser):
    _words: Sequence[str] = ()

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self._words = args or ()
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        # A mistyped flag comes first, since it is often why another seems to be missing.
        if message.startswith(("unrecognized", "the following")):
            message = self._unknown_flag() or message
        self.exit(_BAD_USAGE, f"{self.prog}: {one_line(message)}\nSee `{self.prog} --help`.\n")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            known = list(map(str, action.choices))
            kind = action.option_strings[-1] if action.option_strings else action.dest
            hint = suggest(str(value), known) or f"; choose from {', '.join(known)}"
            self.error(f"unknown {kind} {str(value)[:40]!r}{hint}")

    def _unknown_flag(self) -> str | None:
        flags = list(self._option_string_actions)
        for word in takewhile("--".__ne__, self._words):
            name = word.partition("=")[0]
            if name.startswith("--") and not any(flag.startswith(name) for flag in flags):
                return f"unknown option {name[:40]}{suggest(name, flags)}"
        return None
