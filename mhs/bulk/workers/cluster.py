"""The same run on a Dask cluster. This is the driver's side; see also dask_worker.py.

Each worker runs one long-lived Fetcher. Dask tasks would not do: a task ends with its slowest URL,
drops its connections, and may run twice at once, which would break a host's limits. Dask supplies
the workers, the transport (`Client.run`) and the news of who has come and gone.

The workers are a team (team.py). Items go out and outcomes come back; bodies go from the worker
straight to the shared folder. A worker counts as lost once the scheduler has dropped it, or once
its lease has run out, so that it has stopped by itself.
"""

import logging
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mhs.bulk.model import Outcome, Running, Settings, WorkItem
from mhs.bulk.workers import dask_worker
from mhs.bulk.workers.team import Member, Team
from mhs.errors import ConfigError, Error
from mhs.files import new_token
from mhs.version import VERSION

_SCHEDULER_TIMEOUT = 10  # seconds
_WITHOUT_WORKERS = 120  # seconds
_CENSUS_INTERVAL = 0.5  # seconds between two requests for the list of workers
# What a worker is given, for each transfer that it may run. It must last until the next exchange.
_HOSTS_PER_SLOT = 8
_ITEMS_PER_SLOT = 256
_ITEMS_PER_HOST_SLOT = 64


class ClusterError(Error):
    """The cluster can't be reached, or can't do the work."""


class _WorkerProxy(Member):
    """Its thread talks to the fetcher on one worker, and passes what it hears to `news`."""

    def __init__(self, client: Any, worker: str, opening: tuple[Any, ...], news: Any) -> None:
        super().__init__()
        self.name = f"mhs-{new_token()}"
        self.worker = worker
        self._outbox: queue.SimpleQueue[WorkItem] = queue.SimpleQueue()
        self.heard = time.monotonic()
        self.ended = False
        self.usable = True
        self._client = client
        self._opening = opening
        self._news = news

    def give(self, item: WorkItem) -> None:
        self._outbox.put(item)

    def call(self, function: Any, *arguments: Any) -> Any:
        return self._client.run(function, self.name, *arguments, workers=[self.worker])[self.worker]

    def run(self) -> None:
        try:
            if problem := self.call(dask_worker.mhs_open, *self._opening):
                self._news.put((self, dask_worker.Report([], [], problem)))
                return
            while not self.ended:
                report = self.call(dask_worker.mhs_exchange, self._new_items())
                self.heard = time.monotonic()
                self._news.put((self, report))
                if report is None:
                    return
        except OSError:
            pass  # the worker is out of reach, and will be dropped for its silence
        except Exception as error:
            self._news.put((self, dask_worker.Report([], [], repr(error))))

    def _new_items(self) -> list[WorkItem]:
        items = []
        with suppress(queue.Empty):
            items.append(self._outbox.get(timeout=0.005 if self.items else 1))
            while True:
                items.append(self._outbox.get_nowait())
        return items


class Cluster:
    def __init__(
        self, address: str, settings: Settings, token: str, note: Callable[[str], None]
    ) -> None:
        self._client = _connect(address)
        self._address = address
        self._opening = settings, token, VERSION
        self._note = note
        self._team = Team(settings, _ITEMS_PER_HOST_SLOT)
        self._most_hosts = _HOSTS_PER_SLOT * settings.parallel
        self._most_items = _ITEMS_PER_SLOT * settings.parallel
        self._proxies: dict[str, _WorkerProxy] = {}
        self._lost: set[str] = set()  # workers that were given up, but are still registered
        self._news: queue.SimpleQueue[tuple[_WorkerProxy, dask_worker.Report | None]] = (
            queue.SimpleQueue()
        )
        self._owed = 0
        self._next_census = 0.0
        self._alone_since: float | None = None
        self._fatal: ClusterError | None = None

    def __len__(self) -> int:
        return self._owed

    @property
    def hungry(self) -> bool:
        wanting = (
            len(proxy.hosts) < self._most_hosts and len(proxy.items) < self._most_items
            for proxy in self._usable()
        )
        return self._team.queue.has_room and (any(wanting) or not self._owed)

    def add(self, item: WorkItem) -> None:
        self._owed += 1
        self._team.queue.add(item)

    def wait(self, timeout: float) -> list[Outcome]:
        if self._fatal:
            raise self._fatal
        if time.monotonic() >= self._next_census:
            self._take_census()
        self._team.hand_out(self._usable())
        outcomes: list[Outcome] = []
        with suppress(queue.Empty):
            outcomes += self._hear(*self._news.get(timeout=timeout))
            for _ in range(self._news.qsize()):
                outcomes += self._hear(*self._news.get())
        self._team.hand_out(self._usable())
        self._owed -= len(outcomes)
        return outcomes

    def running(self) -> list[Running]:
        return [transfer for proxy in self._proxies.values() for transfer in proxy.running]

    def close(self) -> None:
        def end(proxy: _WorkerProxy) -> None:
            with suppress(Exception):  # a fetcher that can't be told stops when its lease ends
                proxy.call(dask_worker.mhs_close)

        for proxy in self._proxies.values():
            proxy.ended = True
        enders = [threading.Thread(target=end, args=[x], daemon=True) for x in self._usable()]
        for ender in enders:
            ender.start()
        deadline = time.monotonic() + dask_worker.LEASE
        for ender in enders:
            ender.join(max(0, deadline - time.monotonic()))
        with suppress(Exception):
            self._client.close(timeout=2)
        self._team.queue.close()

    def _usable(self) -> list[_WorkerProxy]:
        return [proxy for proxy in self._proxies.values() if proxy.usable]

    def _hear(self, proxy: _WorkerProxy, report: dask_worker.Report | None) -> list[Outcome]:
        if proxy.ended:
            return []
        if report is None:
            self._drop(proxy)
            return []
        if report.error:
            self._fatal = ClusterError(f"the Dask worker {proxy.worker} failed: {report.error}")
        proxy.usable, proxy.running = True, report.running
        for outcome in report.outcomes:
            self._team.settle(proxy, outcome)
        return report.outcomes

    def _drop(self, proxy: _WorkerProxy) -> None:
        proxy.ended = True
        del self._proxies[proxy.worker]
        self._lost.add(proxy.worker)
        if proxy.items:
            self._note(f"lost the Dask worker {proxy.worker}; its URLs go to the others")
        self._team.take_back(proxy)

    def _take_census(self) -> None:
        try:
            workers = self._client.nthreads(callback_timeout=_SCHEDULER_TIMEOUT)
        except Exception:
            self._proxies.clear()
            raise ClusterError(f"lost the Dask scheduler at {self._address}") from None
        now = time.monotonic()
        self._next_census = now + _CENSUS_INTERVAL
        for proxy in list(self._proxies.values()):
            if proxy.worker not in workers or now - proxy.heard > 2 * dask_worker.LEASE:
                self._drop(proxy)
        for worker in workers.keys() - self._proxies.keys():
            proxy = self._proxies[worker] = _WorkerProxy(
                self._client, worker, self._opening, self._news
            )
            proxy.usable = worker not in self._lost  # or else not until it answers
            threading.Thread(target=proxy.run, name=proxy.name, daemon=True).start()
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
        return connect(address, timeout=_SCHEDULER_TIMEOUT, set_as_default=False)
    except OSError:
        raise ClusterError(
            f"no Dask scheduler answers at {address}; `dask scheduler` starts one"
        ) from None
    except (ValueError, TypeError) as error:
        raise ConfigError(f"--dask {address}: {error}") from None
