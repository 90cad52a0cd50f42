"""The same job on a Dask cluster. This is the driver's side; lane.py is the worker's.

Each worker runs one long-lived Fetcher. Dask tasks would not do: a task ends with its slowest URL,
drops its connections, and may run twice at once, which would break a host's limits. Dask supplies
the workers, the transport (`Client.run`) and the news of who has come and gone.

A host belongs to one worker until that worker is lost. Jobs go out and records come back; bodies
go from the worker straight to the shared folder. The driver keeps every job until its record has
come, so a lost worker's jobs just go back into the queue. That happens once the scheduler has
dropped the worker, or once its lease has run out, so that it has stopped by itself.
"""

import logging
import queue
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mhs.bulk import lane
from mhs.bulk.hosts import HostQueue
from mhs.bulk.model import Job, Record, Running, Settings
from mhs.errors import ConfigError, Error
from mhs.files import new_token
from mhs.version import VERSION

_PATIENCE = 10  # seconds, for the scheduler
_WITHOUT_WORKERS = 120  # seconds
_REMEMBERED_HOSTS = 100_000


class ClusterError(Error):
    """The cluster can't be reached, or can't do the job."""


class _Link(threading.Thread):
    """Talks to the lane on one worker, and passes what it hears to `news`."""

    def __init__(self, client: Any, worker: str, opening: tuple[Any, ...], news: Any) -> None:
        super().__init__(name=f"mhs-{new_token()}", daemon=True)
        self.worker = worker
        self.jobs: dict[str, Job] = {}  # that owe their record
        self.hosts: Counter[str] = Counter()  # of those
        self.running: list[Running] = []
        self.outbox: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self.heard = time.monotonic()
        self.ended = False
        self.usable = True
        self._client = client
        self._opening = opening
        self._news = news

    def call(self, function: Any, *arguments: Any) -> Any:
        return self._client.run(function, self.name, *arguments, workers=[self.worker])[self.worker]

    def run(self) -> None:
        try:
            if problem := self.call(lane.mhs_open, *self._opening):
                self._news.put((self, lane.Report([], [], problem)))
                return
            while not self.ended:
                report = self.call(lane.mhs_exchange, self._new_jobs())
                self.heard = time.monotonic()
                self._news.put((self, report))
                if report is None:
                    return
        except OSError:
            pass  # the worker is out of reach, and will be dropped for its silence
        except Exception as error:
            self._news.put((self, lane.Report([], [], repr(error))))

    def _new_jobs(self) -> list[Job]:
        jobs = []
        with suppress(queue.Empty):
            jobs.append(self.outbox.get(timeout=0.005 if self.jobs else 1))
            while True:
                jobs.append(self.outbox.get_nowait())
        return jobs


class Cluster:
    def __init__(
        self, address: str, settings: Settings, token: str, note: Callable[[str], None]
    ) -> None:
        self._client = _connect(address)
        self._address = address
        self._opening = settings, token, VERSION
        self._note = note
        # A worker needs enough of a host's jobs for the time until its next exchange.
        ahead = 64 * min(settings.per_host or settings.parallel, settings.parallel)
        self._queue = HostQueue(min(ahead, 4 + int(4 * settings.rate)) if settings.rate else ahead)
        self._most_hosts = 8 * settings.parallel
        self._most_jobs = 256 * settings.parallel
        self._links: dict[str, _Link] = {}
        self._lost: set[str] = set()  # workers that were given up, but are still registered
        self._owners: OrderedDict[str, _Link] = OrderedDict()
        self._news: queue.SimpleQueue[tuple[_Link, lane.Report | None]] = queue.SimpleQueue()
        self._owed = 0
        self._next_census = 0.0
        self._alone_since: float | None = None
        self._fatal: ClusterError | None = None

    def __len__(self) -> int:
        return self._owed

    @property
    def hungry(self) -> bool:
        wanting = (
            len(link.hosts) < self._most_hosts and len(link.jobs) < self._most_jobs
            for link in self._usable()
        )
        return self._queue.has_room and (any(wanting) or not self._owed)

    def add(self, job: Job) -> None:
        self._owed += 1
        self._queue.add(job)

    def wait(self, timeout: float) -> list[Record]:
        if self._fatal:
            raise self._fatal
        if time.monotonic() >= self._next_census:
            self._take_census()
        self._hand_out()
        records: list[Record] = []
        with suppress(queue.Empty):
            records += self._hear(*self._news.get(timeout=timeout))
            for _ in range(self._news.qsize()):
                records += self._hear(*self._news.get())
        self._hand_out()
        self._owed -= len(records)
        return records

    def running(self) -> list[Running]:
        return [transfer for link in self._links.values() for transfer in link.running]

    def close(self) -> None:
        def end(link: _Link) -> None:
            with suppress(Exception):  # a lane that can't be told stops when its lease ends
                link.call(lane.mhs_close)

        for link in self._links.values():
            link.ended = True
        enders = [threading.Thread(target=end, args=[x], daemon=True) for x in self._usable()]
        for ender in enders:
            ender.start()
        deadline = time.monotonic() + lane.LEASE
        for ender in enders:
            ender.join(max(0, deadline - time.monotonic()))
        with suppress(Exception):
            self._client.close(timeout=2)
        self._queue.close()

    def _usable(self) -> list[_Link]:
        return [link for link in self._links.values() if link.usable]

    def _hand_out(self) -> None:
        links = self._usable()
        while links and (job := self._queue.pop()):
            link = self._owners.get(job.host)
            if link is None or link.ended:
                link = min(links, key=lambda link: (len(link.hosts), len(link.jobs)))
                self._forget_an_idle_host()
                self._owners[job.host] = link
            self._owners.move_to_end(job.host)
            link.jobs[job.id] = job
            link.hosts[job.host] += 1
            link.outbox.put(job)

    def _forget_an_idle_host(self) -> None:
        # An idle host stays with its worker for a while, which knows when it was last asked.
        while len(self._owners) > _REMEMBERED_HOSTS + self._most_hosts * 2 * len(self._links):
            host, link = self._owners.popitem(last=False)
            if not link.ended and host in link.hosts:
                self._owners[host] = link
                return

    def _hear(self, link: _Link, report: lane.Report | None) -> list[Record]:
        if link.ended:
            return []
        if report is None:
            self._drop(link)
            return []
        if report.error:
            self._fatal = ClusterError(f"the Dask worker {link.worker} failed: {report.error}")
        link.usable, link.running = True, report.running
        for record in report.records:
            job = link.jobs.pop(record["id"])
            self._queue.done(job)
            link.hosts[job.host] -= 1
            if not link.hosts[job.host]:
                del link.hosts[job.host]
        return report.records

    def _drop(self, link: _Link) -> None:
        link.ended = True
        del self._links[link.worker]
        self._lost.add(link.worker)
        for job in reversed(link.jobs.values()):
            self._queue.put_back(job)
        if link.jobs:
            self._note(f"lost the Dask worker {link.worker}; its URLs go to the others")
        link.jobs, link.hosts = {}, Counter()

    def _take_census(self) -> None:
        try:
            workers = self._client.nthreads(callback_timeout=_PATIENCE)
        except Exception:
            self._links.clear()
            raise ClusterError(f"lost the Dask scheduler at {self._address}") from None
        now = time.monotonic()
        self._next_census = now + 0.5
        for link in list(self._links.values()):
            if link.worker not in workers or now - link.heard > 2 * lane.LEASE:
                self._drop(link)
        for worker in workers.keys() - self._links.keys():
            link = self._links[worker] = _Link(self._client, worker, self._opening, self._news)
            link.usable = worker not in self._lost  # or else not until it answers
            link.start()
        self._lost &= workers.keys()
        if self._usable():
            self._alone_since = None
        elif self._alone_since is None:
            self._alone_since = now
            self._note(f"waiting for a worker to join the Dask cluster at {self._address}")
        elif now - self._alone_since > _WITHOUT_WORKERS:
            raise ClusterError(f"the Dask cluster has had no worker for {_WITHOUT_WORKERS} s")


def _connect(address: str) -> Any:
    try:
        from distributed import Client
        from distributed.comm.addressing import resolve_address
    except ImportError:
        raise ConfigError('--dask needs Dask: pip install "dask[distributed]"') from None
    # Its tracebacks for a lost worker would bury this program's one line.
    for name in "distributed", "distributed.client":
        logging.getLogger(name).setLevel(logging.CRITICAL)
    connect: Any = Client
    try:
        resolve_address(address)  # a Client with a malformed one takes 20 s to give up
        return connect(address, timeout=_PATIENCE, set_as_default=False)
    except OSError:
        raise ClusterError(
            f"no Dask scheduler answers at {address}; `dask scheduler` starts one"
        ) from None
    except (ValueError, TypeError) as error:
        raise ConfigError(f"--dask {address}: {error}") from None
