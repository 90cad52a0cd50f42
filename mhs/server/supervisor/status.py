"""The state of the whole server: as data for frontends, and as the admin report."""

import os
import socket
import time
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from mhs.config import ClientSettings
from mhs.config.clients import QUOTA_KEYS
from mhs.engine.stats import Stats, errors_to_show
from mhs.limits.broker import SlowedHost
from mhs.limits.client_ledger import ClientLedger
from mhs.net.loop import Loop, Timer
from mhs.server import messages
from mhs.server.supervisor.child import Child, Generation
from mhs.server.supervisor.client_table import ClientTable
from mhs.server.supervisor.host_table import HostTable
from mhs.version import VERSION

Status = dict[str, Any]

_LONGEST_WAIT_FOR_REPORT = 0.25  # for an instance's fresh report; after that its last one is used
_SLOWED_HOSTS_LOOKED_AT = 200


class Census:
    """Gathers fresh reports on demand, and keeps the counts, which so outlive the instances."""

    def __init__(
        self,
        loop: Loop,
        children: Collection[Child],
        current: Callable[[], Generation],
        slowed_hosts: Callable[[int], list[SlowedHost]],
        ledger: ClientLedger,
    ) -> None:
        self.events = dict.fromkeys(("started", "retired", "lost", "reloads"), 0)
        self._loop = loop
        self._children = children
        self._current = current
        self._slowed_hosts = slowed_hosts
        self._ledger = ledger
        self._begun = loop.now
        self._counters = Counter(Stats().counters() | {"log_dropped": 0, "lost": 0})
        self._hosts = HostTable()
        self._clients = ClientTable(lambda name: bool(current().config.server.client(name)))
        self._failures: Counter[str] = Counter()
        self._errors: list[dict[str, Any]] = []
        self._waiters: list[Callable[[Status], None]] = []
        self._awaited: set[Child] = set()
        self._timer: Timer | None = None

    def ask(self, callback: Callable[[Status], None]) -> None:
        self._waiters.append(callback)
        if self._timer is None:
            self._awaited = {c for c in self._children if c.ready and not c.missed}
            for child in self._awaited:
                child.link.send(messages.Ping(is_heartbeat=False))
            self._timer = self._loop.call_later(
                _LONGEST_WAIT_FOR_REPORT if self._awaited else 0, self._answer
            )

    def heard_from(self, child: Child) -> None:
        self._awaited.discard(child)
        if self._timer and not self._awaited:
            self._answer()

    def add_counts(self, child: Child, counts: messages.Counts) -> None:
        self._hosts.add(counts.hosts, self._loop.now)
        self._clients.add(counts.clients, self._loop.now)
        child.report.update(counts.totals)

    def note_loss(self, child: Child, cause: str) -> None:
        """An instance has ended unasked."""
        self.events["lost"] += 1
        self._counters["lost"] += child.pages
        pages = "1 page" if child.pages == 1 else f"{child.pages} pages"
        message = f"instance {child.port} was lost with {pages}: {cause}"
        nobody = {"client": "", "address": "", "url": ""}
        self._errors.append(
            {"time": time.time(), **nobody, "error": "instance_lost", "message": message}
        )

    def bury(self, child: Child) -> None:
        self._counters.update(child.report.get("counters", {}))
        self._failures.update(child.report.get("failures", {}))
        self._errors = errors_to_show([*self._errors, *child.report.get("errors", ())])
        self.heard_from(child)

    def _answer(self) -> None:
        if self._timer:
            self._timer.cancel()
        waiters, self._waiters, self._timer = self._waiters, [], None
        status = self._status()
        for waiter in waiters:
            waiter(status)

    def _status(self) -> Status:
        current = self._current()
        settings = current.config.scheduler
        counters, failures = self._counters.copy(), self._failures.copy()
        errors, instances = list(self._errors), []
        transfers: list[dict[str, Any]] = []
        for child in self._children:
            report = child.report
            counters.update(report.get("counters", {}))
            failures.update(report.get("failures", {}))
            errors += report.get("errors", ())
            transfers += ({**t, "instance": child.port} for t in report.get("transfers", ()))
            if child.ready:
                outgoing = child.leaving or child.generation is not current
                state = "unresponsive" if child.missed else "leaving" if outgoing else "serving"
                figures = {k: report.get(k, 0) for k in ("running", "held_bytes", "spilled_bytes")}
                load = {"connections": child.connections, "pages": child.pages}
                instances.append(
                    {"port": child.port, "pid": child.pid, "state": state, **load, **figures}
                )
        hosts = (row for child in self._children for row in child.usage.hosts)
        clients = (row for child in self._children for row in child.usage.clients)
        slowed = self._slowed_hosts(_SLOWED_HOSTS_LOOKED_AT)
        return {
            "version": VERSION,
            "hostname": socket.gethostname(),
            "pid": os.getpid(),
            "uptime": round(self._loop.now - self._begun, 3),
            "ports": current.ports.numbers,
            "has_token": current.config.server.has_tokens,
            "instance_min": settings.instance_min,
            "instance_max": settings.instance_max,
            "load": settings.load,
            "instances": instances,
            "counters": dict(counters),
            "failures": dict(failures),
            "events": dict(self.events),
            **self._hosts.status(hosts, current.config.host_limits, slowed, self._loop.now),
            **self._clients.status(clients, self._loop.now),
            "named_clients": list(map(self._named_client, current.config.server.clients)),
            "transfers": sorted(transfers, key=lambda t: -t["seconds"]),
            "errors": errors_to_show(errors),
        }

    def _named_client(self, client: ClientSettings) -> dict[str, Any]:
        row: dict[str, Any] = {"name": client.name, "share": client.share}
        row |= self._clients.totals_of(client.name)
        for key in QUOTA_KEYS:
            row[key] = None
            if quota := self._ledger.left(client.name, key):
                renews_at = quota.renews_in and round(time.time() + quota.renews_in, 3)
                row[key] = {"limit": quota.limit, "left": quota.left, "renews_at": renews_at}
        return row


def admin_report(status: Status, peer: str) -> str:
    instances, ports = status["instances"], status["ports"]
    fewest, most = status["instance_min"], status["instance_max"]
    lines = [
        f"MultiHttpServer {status['version']}",
        f"running on {status['hostname']}.",
        f"You are connecting from {peer}.",
        f"Adminport is {ports['admin']}, userport is {ports['user']}.",
        f"From {fewest} up to {most} MHS instances can be created.",
        f"Critical load is {status['load']}.",
        "",
        f"{len(instances)} instances running:",
        *(f"{i['port']}: {i['connections']} connections, {i['pages']} pages." for i in instances),
        "",
        f"Scheduler pid is {status['pid']}.",
        *(f"Instance {i['port']} has pid {i['pid']}." for i in instances),
    ]
    return "\n".join(lines) + "\n"
