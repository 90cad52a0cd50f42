"""With a real scheduler and worker processes on loopback."""

import asyncio
import contextlib
import json
import signal
import subprocess
import sys

import psutil
import pytest

from mhs.bulk.model import Settings
from mhs.bulk.workers.dask_worker import mhs_open
from mhs.version import VERSION
from tests.bulk.conftest import html, targets
from tests.bulk.test_fetch_webdataset import bodies
from tests.bulk.test_resume import File
from tests.bulk.test_warc import archived, check_replay
from tests.support.helpers import wait_for
from tests.support.routes import content

pytestmark = pytest.mark.slow


class Cluster:
    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        # The scheduler picks its own port, since a free one may be taken while it starts.
        address_file = folder / "scheduler.json"
        self._start("scheduler", "--port=0", f"--scheduler-file={address_file}", "--no-jupyter")
        options = "--no-nanny", "--nthreads=1", f"--local-directory={folder}"
        options += (f"--scheduler-file={address_file}",)
        self.workers = [self._start("worker", *options) for _ in range(3)]
        wait_for(lambda: self.log.count("Registered to") == 3, 60, lambda: self.log)
        self.address = json.loads(address_file.read_text())["address"]

    def _start(self, kind, *options):
        command = [sys.executable, "-m", f"distributed.cli.dask_{kind}", *options]
        command += ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        with (self._folder / "log").open("ab") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self._folder)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    @property
    def log(self):
        return (self._folder / "log").read_text()

    def talking_to(self, origin):
        """The workers that have a connection to `origin`."""
        return [
            worker
            for worker in self.workers
            if worker.poll() is None
            for connections in [psutil.Process(worker.pid).net_connections()]
            if any(each.raddr == (origin.host, origin.port) for each in connections)
        ]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("dask"), stack)


def test_a_run_moves_between_dask_and_one_machine(fetch, cluster, origin):
    file = File(origin)
    expected = {origin.url(f"/bytes/{size}"): content(size) for size in range(20)}
    listed = fetch.list([*expected, file.url])
    fetch(*list(expected)[:5])
    driver = fetch.start(*listed, "--dask", cluster.address)
    fetch.wait_for_lines(20)
    fetch.wait_for_part(500_000)
    driver.kill()
    driver.wait()
    fetch(*listed)
    assert fetch.bodies == expected | {file.url: file.body}
    assert file.ranges == [False, True] and len(origin.requests) == 22
    wait_for(lambda: not cluster.talking_to(origin), 5, "the dead driver's worker goes on")


def test_warc_files_from_workers_replay(fetch, cluster, origin):
    check_replay(fetch, origin, "--dask", cluster.address)


def test_workers_find_the_links_of_a_crawl(crawl, cluster, origin):
    start = html(origin, "/", "a")
    html(origin, "/a", "text", "/")
    crawl(start, "--dask", cluster.address)
    assert targets(origin) == ["/", "/a", "/text"]
    assert crawl.manifest[origin.url("/text")]["depth"] == 2


def test_a_worker_that_lacks_the_folder_says_so(tmp_path):
    settings = Settings(str(tmp_path))
    assert "all workers must share" in asyncio.run(mhs_open("name", settings, "token", VERSION))


@pytest.mark.parametrize("format", ["files", "warc"])
def test_each_host_has_one_worker_and_losing_it_loses_no_page(fetch, cluster, make_origin, format):
    origins = [make_origin(f"127.0.0.{number}") for number in (1, 2, 3)]
    gates = [origin.gate(1000) for origin in origins]
    expected = {}
    for origin, gate in zip(origins, gates, strict=True):
        expected |= {origin.url(f"/bytes/{size}"): content(size) for size in range(10)}
        expected |= {f"{gate.url}&n={number}": gate.body for number in range(150)}
    arguments = "--dask", cluster.address, "--per-host=2", "--format", format
    driver = fetch.start(*fetch.list(expected), *arguments)
    for gate in gates:
        gate.wait(2)
    owners = [cluster.talking_to(origin) for origin in origins]
    assert [len(workers) for workers in owners] == [1, 1, 1]
    assert len({workers[0] for workers in owners}) > 1
    peers = {each.raddr for each in psutil.Process(driver.pid).net_connections()}
    assert not peers & {(origin.host, origin.port) for origin in origins}

    # The origins must see the old requests end before the new ones come, or they count both.
    driver.send_signal(signal.SIGSTOP)
    owners[0][0].kill()
    orphans = [origin for origin, own in zip(origins, owners, strict=True) if own == owners[0]]
    wait_for(lambda: not any(origin.open for origin in orphans))
    driver.send_signal(signal.SIGCONT)
    gates[0].wait(4)
    for gate in gates:
        gate.release()
    assert "lost the Dask worker" in fetch.finish(driver)
    assert (archived(fetch) if format == "warc" else fetch.bodies) == expected
    assert [origin.peak for origin in origins] == [2, 2, 2]
    assert "mhs_exchange" not in cluster.log


def test_workers_write_samples(fetch, origin, cluster):
    expected = {origin.url(f"/bytes/{size}"): content(size) for size in range(300)}
    fetch(*fetch.list(expected), "--format=webdataset", "--dask", cluster.address)
    assert bodies(fetch) == expected


def test_workers_use_mirrors(fetch, origin, cluster):
    urls = [origin.url("/status/404"), origin.url("/bytes/3000000")]
    fetch(*fetch.list([{"first": urls}]), "--split=2", "--dask", cluster.address)
    assert fetch.bodies == {urls[0]: content(3_000_000)}
