"""The access log: a line of JSON for each transfer. See docs/operation.md."""

import json
import time
from datetime import datetime, timezone

from mhs.engine.engine import Engine
from mhs.engine.reports import ReportedTransfer
from mhs.engine.stats import shown, shown_message
from mhs.engine.transfer import Transfer
from mhs.net.loop import Timer
from mhs.result import Result
from mhs.server.instance.log_writer import LogWriter

_HAND_OVER_EVERY = 0.05
# With these bounds a line has under 4096 bytes, which a pipe on Linux takes whole or not at all.
_LONGEST_URL = 302
_LONGEST_TEXT = 200
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class AccessLog:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._writer = LogWriter()
        self._lines: list[bytes] = []
        self._timer: Timer | None = None

    @property
    def dropped(self) -> int:
        return self._writer.dropped

    def open(self, path: str) -> None:
        """Write to whatever file has this path now, or with an empty one, to none."""
        self._hand_over()
        self._writer.open(path)
        self._engine.on_result = self._note if path else None

    def close(self) -> None:
        self._hand_over()
        self._writer.close()

    def _note(self, transfer: Transfer, result: Result) -> None:
        self._lines.append(_encode(_entry(transfer, result)).encode() + b"\n")
        if not self._timer:
            self._timer = self._engine.loop.call_later(_HAND_OVER_EVERY, self._hand_over)

    def _hand_over(self) -> None:
        lines, self._lines, self._timer = self._lines, [], None
        if lines:
            self._writer.write(lines)


def _entry(transfer: Transfer, result: Result) -> dict[str, object]:
    identity, facts, now = transfer.client.queue.identity, result.facts, time.monotonic()
    # A request that was refused at once has had no hop.
    first = transfer.plan.request if transfer.host else None
    proxy = first.access.proxy if first and first.access else None
    entry: dict[str, object] = {
        "time": datetime.now(timezone.utc).isoformat(timespec="milliseconds"),
        "client": identity.name,
        "address": identity.address,
        "method": first.method[:20] if first else None,
        "url": shown(transfer.url)[:_LONGEST_URL],
        "final_url": shown(transfer.target)[:_LONGEST_URL] if transfer.redirects else None,
        "host": transfer.host[:_LONGEST_TEXT] or None,
        "proxy": proxy.origin.prefix[:_LONGEST_TEXT] if proxy else None,
        "status": result.status,
        "error": result.error,
        "message": shown_message(result.message)[:_LONGEST_TEXT] if result.message else None,
        "cache": result.cache,
        "size": facts.size,
        "attempts": transfer.attempts if transfer.started else 0,
        "queued": round((transfer.started or now) - transfer.submitted, 4),
        "total": round(now - transfer.submitted, 4),
    }
    if isinstance(transfer, ReportedTransfer) and transfer.tunnel:
        entry["sent"] = transfer.tunnel.sent
    return entry
