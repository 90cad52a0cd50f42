"""The server's status in Prometheus's text format."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from mhs.errors import FAILURES

TYPE = "text/plain; version=0.0.4; charset=utf-8"

_STATES = ("serving", "leaving", "unresponsive")
_SUMS = {
    "connections": ("connections", "Open connections from clients."),
    "pages": ("pages", "Pages that are queued, running, or held for a client."),
    "running_transfers": ("running", "Transfers in progress."),
    "held_bytes": ("held_bytes", "Bytes of held pages in memory."),
    "spilled_bytes": ("spilled_bytes", "Bytes of held pages on disk."),
}
_OF_A_HOST = {
    "host_running": ("running", "Transfers in progress."),
    "host_queued": ("queued", "Transfers that wait."),
    "host_request_rate": ("rate", "Requests a second, over the last ten seconds."),
    "host_recent_errors": ("errors", "Failures in the last minute."),
    "host_paused_until_seconds": ("paused_until", "When its Retry-After ends, or 0."),
    "host_response_seconds": ("response_time", "Mean time to the first byte, in the last minute."),
    "host_recent_retries": ("retries", "Retries in the last minute."),
}
_CACHE = "cache_"
_OF_A_CLIENT = {
    "client_pages": ("pages", "Pages that are queued, running or held."),
    "client_request_rate": ("rate", "Requests a second, over the last ten seconds."),
}
_CLIENT_COUNTERS = {
    "requests": "Requests, with redirects, retries and those that the cache answered.",
    "bytes": "Bytes of bodies, from hosts and from the cache.",
    "cache_hits": "Results that came from the cache.",
    "failed": "Transfers that failed.",
    "cancelled": "Transfers that were cancelled.",
}


def render(status: dict[str, Any]) -> bytes:
    return generate_latest(_Snapshot(status))


class _Snapshot(Collector):
    def __init__(self, status: dict[str, Any]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        yield from _counters(self._status)
        yield from _gauges(self._status)
        yield from _busiest(self._status)
        yield from _troubles(self._status)
        yield from _quotas(self._status)


def _counters(status: dict[str, Any]) -> Iterator[Metric]:
    family, counters, events = CounterMetricFamily, status["counters"], status["events"]
    outcomes = {name: counters[name] for name in ("succeeded", "failed", "cancelled")}
    yield _by(family, "transfers", "Transfers that have ended.", "outcome", outcomes)
    # A series that appears only with its first failure would hide that one from rate().
    failures = dict.fromkeys(FAILURES, 0) | status["failures"]
    yield _by(family, "failures", "Failed transfers.", "error", failures)
    yield family("mhs_retries", "Attempts after the first.", counters["retries"])
    uses = {name[len(_CACHE) :]: n for name, n in counters.items() if name.startswith(_CACHE)}
    yield _by(family, "cache_requests", "Hops that asked the cache.", "outcome", uses)
    yield family("mhs_received_bytes", "Bytes of bodies, after decoding.", counters["bytes"])
    yield family("mhs_access_log_dropped", "Lines that were lost.", counters["log_dropped"])
    yield family("mhs_lost_pages", "Pages of instances that were lost.", counters["lost"])
    for key, help in _CLIENT_COUNTERS.items():
        totals = {name: counts[key] for name, counts in status["totals_by_name"].items()}
        yield _by(family, f"client_{key}", help, "client", totals)
    changes = {name: events[name] for name in ("started", "retired", "lost")}
    yield _by(family, "instance_events", "Instances that came or went.", "event", changes)
    yield family("mhs_reloads", "Times that a new config was taken on.", events["reloads"])


def _gauges(status: dict[str, Any]) -> Iterator[Metric]:
    family, instances = GaugeMetricFamily, status["instances"]
    states = {state: sum(i["state"] == state for i in instances) for state in _STATES}
    yield _by(family, "instances", "Running instances.", "state", states)
    yield family("mhs_instances_max", "The setting instance_max.", status["instance_max"])
    yield family("mhs_load_threshold", "The setting load.", status["load"])
    for name, (key, help) in _SUMS.items():
        yield family(f"mhs_{name}", help, sum(instance[key] for instance in instances))
    yield family("mhs_uptime_seconds", "Time since the server started.", status["uptime"])
    yield _by(family, "build_info", "Always 1.", "version", {status["version"]: 1})


def _busiest(status: dict[str, Any]) -> Iterator[Metric]:
    for rows, member, label, gauges in (
        (status["hosts"], "host", "host", _OF_A_HOST),
        (status["clients"], "name", "client", _OF_A_CLIENT),
    ):
        for name, (key, help) in gauges.items():
            values: dict[str, float] = defaultdict(float)  # clients may share a name
            for row in rows:
                if row["in_metrics"]:
                    values[row[member]] += row[key] or 0
            yield _by(GaugeMetricFamily, name, help, label, values)


def _troubles(status: dict[str, Any]) -> Iterator[Metric]:
    family, labels = GaugeMetricFamily, ["host", "kind"]
    yield _by(family, "hosts_in_trouble", "Hosts in trouble.", "kind", status["hosts_in_trouble"])
    trouble = family("mhs_host_trouble", "1 while the host is in trouble.", labels=labels)
    problems = family("mhs_host_recent_problems", "Bad attempts in the last minute.", labels=labels)
    for row in status["hosts"]:
        if row["in_metrics"]:
            if row["trouble"]:
                trouble.add_metric([row["host"], row["trouble"]], 1)
            for kind, count in row["problems"].items():
                problems.add_metric([row["host"], kind], count)
    yield trouble
    yield problems


def _quotas(status: dict[str, Any]) -> Iterator[Metric]:
    for key in "quota_requests", "quota_bytes":
        left = {row["name"]: row[key]["left"] for row in status["named_clients"] if row[key]}
        yield _by(
            GaugeMetricFamily, f"client_{key}_left", f"What is left of {key}.", "client", left
        )


def _by(
    family: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    help: str,
    label: str,
    values: Mapping[str, float],
) -> Metric:
    metric = family(f"mhs_{name}", help, labels=[label])
    for key, value in values.items():
        metric.add_metric([key], value)
    return metric
