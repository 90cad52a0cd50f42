"""The line protocol of 1999, and stream mode. See docs/protocol.md and docs/stream.md."""

import re
from dataclasses import dataclass

from mhs.frontend import Connection, Frontend, Transport
from mhs.settings import setting
from mhs_frontends.line.connection import LineConnection


def _ok_line(value: str) -> str:
    if not re.fullmatch(r"-[!-~]{1,30}", value) or value == "-Error-":
        raise ValueError("expected a short word that starts with a dash, such as -Ok- or -0k-")
    return value


@dataclass(frozen=True)
class LineSettings:
    ok_line: str = setting("-Ok-", _ok_line, "The line that ends a good reply.")


class LineFrontend(Frontend):
    Settings = LineSettings

    def connect(self, transport: Transport) -> Connection:
        return LineConnection(transport, self.server.limits, self.settings.ok_line)

    def refusal(self, reason: str) -> bytes:
        return f"{reason}\n-Error-\n".encode()
