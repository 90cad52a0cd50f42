"""The scheduler's tables of hosts and clients: their verdicts, their windows and their bounds."""

import tracemalloc

import pytest

from mhs.limits.broker import SlowedHost
from mhs.server.supervisor.client_table import ClientTable
from mhs.server.supervisor.host_table import HostTable


def counts_of(host, sent=100, seconds=0.01, problems=None):
    counts = {"sent": sent, "failed": 0, "retries": 0, "answers": sent}
    counts["microseconds"] = round(sent * seconds * 1e6)
    return {
        "host": host,
        "counts": counts,
        "problems": problems or {},
        "message": "",
        "clients": {},
    }


def status_of(table, now=0.0, live=(), slowed=()):
    return table.status(live, lambda host: (0, 0, True), list(slowed), now)


@pytest.mark.parametrize(
    ("problems", "trouble"),
    [
        ({"404": 100}, None),
        ({"too_large": 50, "robots": 50}, None),
        ({"500": 1}, None),
        ({"429": 1}, "throttling"),
        ({"403": 100}, "refusing"),
        ({"connect": 100}, "refusing"),
        ({"502": 3, "timeout": 3}, "failing"),
        ({"dns": 100}, "dns"),
        ({"certificate": 100}, "tls"),
    ],
)
def test_which_problems_are_trouble(problems, trouble):
    table = HostTable()
    table.add([counts_of("h", problems=problems)], 0)
    assert status_of(table)["hosts"][0]["trouble"] == trouble


@pytest.mark.parametrize(("is_holding_back", "trouble"), [(True, "throttling"), (False, None)])
def test_a_stated_limit_is_trouble_only_when_it_holds_requests_back(is_holding_back, trouble):
    [host] = status_of(HostTable(), slowed=[SlowedHost("h", "a limit", 0, is_holding_back)])[
        "hosts"
    ]
    assert (host["trouble"], host["slowed"]) == (trouble, "a limit")


def test_a_host_that_has_never_answered_is_slow():
    live = {"host": "h", "running": 1, "queued": 0, "silent_for": 9, "clients": {}}
    [host] = status_of(HostTable(), live=[live])["hosts"]
    assert (host["trouble"], host["response_time"]) == ("slow", 9)


def test_a_steady_rate_shows_as_steady_and_trouble_passes():
    table = HostTable()
    for quarter in range(200):
        table.add([counts_of("h", sent=25, problems={"429": 1})], quarter / 4)
        if quarter > 45:
            assert status_of(table, quarter / 4)["hosts"][0]["rate"] == pytest.approx(100, rel=0.03)
    assert status_of(table, 100)["hosts"][0]["trouble"] == "throttling"
    assert status_of(table, 111)["hosts"] == []


def test_many_dead_hosts_hide_neither_the_busiest_nor_each_other_for_ever():
    table, labelled = HostTable(), set()
    tracemalloc.start()
    try:
        for step in range(60):
            dead = [counts_of(f"{step}.{n}.test", 10, problems={"dns": 10}) for n in range(50)]
            table.add([*dead, counts_of("busy"), counts_of("slow", 20, seconds=2)], step / 4)
        size, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert size < 6e6
    status = status_of(table, 15)
    assert [status["hosts"][n]["host"] for n in (0, -1)] == ["slow", "busy"]
    assert len(status["hosts"]) == 20 and 200 < status["hosts_not_shown"] < 1000
    for n in range(1, 300):
        table.add([counts_of(f"h{n}.test")], 100 * n)
        labelled |= {row["host"] for row in status_of(table, 100 * n)["hosts"] if row["in_metrics"]}
    assert len(labelled) == 100 - 20


def test_totals_by_name_never_fall_and_their_number_is_bounded():
    table = ClientTable()
    for n in range(12_000):
        row = {"name": f"c{n % 400}", "address": str(n), "counts": {"requests": 1}, "hosts": {}}
        table.add([row], 0)
    status = table.status([], 0)
    assert (len(status["clients"]), status["clients_not_shown"]) == (250, 9750)
    assert [each["requests"] for each in status["totals_by_name"].values()] == [30] * 250
