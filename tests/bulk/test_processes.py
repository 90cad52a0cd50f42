"""`--processes`: several fetchers on one machine, which share the hosts."""

import os
import signal
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from mhs.bulk.model import ListEntry, Settings
from mhs.bulk.names import item_for
from mhs.bulk.storage.lock import Lock
from mhs.bulk.workers import processes
from mhs.client.choice import EngineChoice
from tests.support import gone, wait_for


@pytest.fixture
def origins(make_origin):
    return [make_origin(f"127.0.0.{number}") for number in range(1, 5)]


def children(process):
    return [each for each in psutil.Process(process.pid).children() if "-c" in each.cmdline()]


def start_held(fetch, origins, *arguments):
    """A run whose transfers are all held, midway. Gives it, the gates, and the right bodies."""
    gates = [origin.gate(size=400_000, after=300_000) for origin in origins]
    bodies = {f"{gate.url}&n={number}": gate.body for number in range(6) for gate in gates}
    arguments = (*fetch.list(bodies), "--processes", 2, "--per-host", 2, *arguments)
    process = fetch.start(*arguments)
    for gate in gates:
        gate.wait(2)
    return process, arguments, gates, bodies


def test_each_host_keeps_its_limit_and_a_killed_process_loses_no_page(fetch, origins):
    process, _, gates, bodies = start_held(fetch, origins)
    [child] = children(process)
    assert len(child.net_connections("tcp")) == 2  # the others are the first process's
    assert [origin.peak for origin in origins] == [2] * 4
    child.kill()
    wait_for(lambda: sum(len(gate.arrived) for gate in gates) > 8)
    for gate in gates:
        gate.release()
    assert f"lost the process {child.pid}" in fetch.finish(process)
    assert fetch.bodies == bodies


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_children_end_with_their_run_and_the_next_finishes_it(fetch, origins, number):
    process, arguments, gates, bodies = start_held(fetch, origins)
    [child] = children(process)
    process.send_signal(number)
    fetch.finish(process, -9 if number == signal.SIGKILL else 130)  # which waits for its stderr
    wait_for(lambda: gone(child.pid))
    for gate in gates:
        gate.release()
    fetch(*arguments)
    assert fetch.bodies == bodies
    assert not (fetch.folder / ".mhs").exists()


def test_parallel_holds_for_all_processes_together(fetch, origins):
    gates = [origin.gate() for origin in origins]
    urls = [f"{gate.url}&n={number}" for number in range(10) for gate in gates]
    process = fetch.start(*fetch.list(urls), "--processes", 2, "--parallel", 6)
    wait_for(lambda: children(process) and children(process)[0].net_connections("tcp"))
    wait_for(lambda: sum(len(gate.arrived) for gate in gates) >= 6)
    assert sum(len(gate.arrived) for gate in gates) == 6
    for gate in gates:
        gate.release()
    fetch.finish(process)


def test_a_crawl_and_warc_files_in_two_processes(crawl, origins):
    starts = []
    for origin in origins:
        origin.page("/leaf", "leaf")
        starts.append(origin.page("/", '<a href="leaf">', headers={"Content-Type": "text/html"}))
    crawl(*starts, "--processes", 2, "--format", "warc")
    assert sorted(crawl.manifest) == sorted([*starts, *(start + "leaf" for start in starts)])
    assert len({record["path"] for record in crawl.manifest.values()}) == 2


@pytest.mark.parametrize(
    ("busy", "hosts", "settings", "expected"),
    [
        (True, 4, {}, 1),
        (False, 4, {}, 0),
        (True, 1, {}, 0),
        (True, 4, {"engine": EngineChoice(cookies=[])}, 0),
        (True, 4, {"rate": 1000}, 1),
    ],
)
def test_a_process_is_added_only_where_it_can_help(
    tmp_path, origins, monkeypatch, busy, hosts, settings, expected
):
    now = [0.0]
    clock = SimpleNamespace(monotonic=lambda: now[0], thread_time=lambda: now[0] * busy)
    monkeypatch.setattr(processes, "time", clock)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1}, raising=False)
    gates, lock = [origin.gate() for origin in origins[:hosts]], Lock(str(tmp_path))
    settings = Settings(str(tmp_path), per_host=1, **settings)
    with closing(processes.Processes(settings, lock, pytest.fail)) as team:
        for number in range(400):
            team.add(item_for(ListEntry(None, f"{gates[number % hosts].url}&n={number}")))
        for _ in range(4):
            now[0] += 1
            team.wait(0)
        assert len(team._children) == expected
    lock.release()


@pytest.mark.parametrize(
    ("busy", "longest", "expected"),
    [(True, 40, 30), (True, 400, 20), (True, 10, 40), (False, 40, 40)],
)
def test_a_busy_run_keeps_only_the_slots_that_let_it_end_sooner(
    tmp_path, monkeypatch, busy, longest, expected
):
    now = [0.0]
    clock = SimpleNamespace(monotonic=lambda: now[0], thread_time=lambda: now[0] * busy)
    monkeypatch.setattr(processes, "time", clock)
    limits = []
    monkeypatch.setattr(processes.Fetcher, "limit_parallel", lambda _, count: limits.append(count))
    monkeypatch.setattr(processes.Fetcher, "wait", lambda *_: [])  # so nothing is sent
    lock = Lock(str(tmp_path))
    settings = Settings(str(tmp_path), parallel=40, per_host=4, processes=1)
    hosts = [2 + number % 26 for number in range(208)] + [1] * longest
    with closing(processes.Processes(settings, lock, pytest.fail)) as team:
        for number, host in enumerate(hosts):
            team.add(item_for(ListEntry(None, f"http://127.0.0.{host}/{number}")))
        now[0] += 1
        team.wait(0)
    lock.release()
    assert limits[-1] == expected


@pytest.mark.parametrize(("of_first_host", "moved"), [(1, ["127.0.0.3"]), (400, ["127.0.0.2"])])
def test_the_longest_host_keeps_its_process(tmp_path, monkeypatch, of_first_host, moved):
    monkeypatch.setattr(processes.Fetcher, "wait", lambda *_: [])  # so nothing is sent
    moves = []
    monkeypatch.setattr(processes.HostSharder, "move", lambda _, host, *__: moves.append(host))
    lock = Lock(str(tmp_path))
    with closing(
        processes.Processes(Settings(str(tmp_path), per_host=1), lock, pytest.fail)
    ) as team:
        team._is_reviewed = True
        monkeypatch.setattr(team, "_review", lambda: None)
        for number, host in enumerate([1] * of_first_host + [2] * 300 + [3] * 200):
            team.add(item_for(ListEntry(None, f"http://127.0.0.{host}/{number}")))
        team.wait(0)
        team._grow_to(2)
    lock.release()
    assert moves == moved


@pytest.mark.slow
@pytest.mark.parametrize("how", ["redirect", "mirror"])
def test_a_host_that_others_lead_to_keeps_its_limit_over_the_processes(fetch, origins, how):
    shared, *others = origins
    entries = []
    for number in range(120):
        origin, target = others[number % 3], shared.url("/delay/0.02", n=number)
        mirrors = {"first": [origin.url("/status/404", n=number), target]}
        entries.append(origin.url("/redirect", to=target) if how == "redirect" else mirrors)
    fetch(*fetch.list(entries), "--processes", 3, "--per-host", 2)
    assert (shared.peak, len(shared.requests)) == (2, 120)


def test_a_post_is_not_sent_again_when_its_process_is_killed(fetch, origins):
    gates = [origin.gate() for origin in origins]
    posts = [{"url": gate.url, "body": "pay"} for gate in gates]
    process = fetch.start(*fetch.list(posts), "--list-options", "--processes", 2)
    for gate in gates:
        gate.wait()
    [child] = children(process)
    lost = len(child.net_connections("tcp"))
    child.kill()
    fetch.wait_for_lines(lost)
    for gate in gates:
        gate.release()
    fetch.finish(process, 1)
    errors = [record["error"] for record in fetch.manifest.values()]
    assert errors.count("instance_lost") == lost == 4 - errors.count(None) > 0
    assert [len(origin.requests) for origin in origins] == [1] * 4


def test_a_rerun_waits_for_the_children_of_a_killed_run(fetch, origins):
    process, arguments, gates, bodies = start_held(fetch, origins)
    [child] = children(process)
    child.suspend()
    try:
        process.kill()
        process.wait()
        for gate in gates:
            gate.release()
        rerun = fetch.start(*arguments)

        def is_waiting():
            files = psutil.Process(rerun.pid).open_files()
            return any(file.path.endswith("/workers") for file in files)

        wait_for(is_waiting)
        assert sum(len(gate.arrived) for gate in gates) == 8
    finally:
        child.resume()
    fetch.finish(process, -9)
    fetch.finish(rerun)
    assert fetch.bodies == bodies


@pytest.mark.parametrize("other", [["--cookies"], ["--dask", "tcp://127.0.0.1:1"]])
def test_what_doesnt_go_with_processes(fetch, origin, other):
    assert "--processes" in fetch.here(origin.url(), "--processes", 2, *other, status=2)
