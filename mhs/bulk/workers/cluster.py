"""The same run on a Dask cluster. This is the driver's side; see also dask_worker.py.

Each worker runs one long-lived Fetcher. Dask tasks would not do: a task ends with its slowest URL,
drops its connections, and may run twice at once, which would break a host's limits. Dask supplies
the workers, the transport (`Client.run`) and the news of who has come and gone.

Orders go out and reports come back (protocol.py); bodies go from the worker
straight to the shared folder or the object store. A worker counts as lost once the scheduler has
dropped it, or once its lease has run out, so that it has stopped by itself.
"""

import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from mhs.bulk.model import Outcome, Running, Settings, WorkItem
from mhs.bulk.workers import dask_worker
from mhs.bulk.workers.protocol import WorkerState, WorkOrder, WorkReport, flush_all
from mhs.bulk.workers.sharder import HostSharder
from mhs.errors import ConfigError, Error
from mhs.extras import install_command
from mhs.files import new_token
from mhs.result import Backlogged
from mhs.version import VERSION

_SCHEDULER_TIMEOUT = 10  # seconds
_WITHOUT_WORKERS = 120  # seconds
_CENSUS_INTERVAL = 0.5  # seconds between two requests for the list of workers
_IDLE_EXCHANGE = 1.0  # seconds between two orders for a worker that has nothing to do
# What a worker is given, for each transfer that it may run. It must last until the next exchange.
_HOSTS_PER_SLOT = 8
_ITEMS_PER_SLOT = 256
_ITEMS_PER_HOST_SLOT = 64


class ClusterError(Error):
    """The cluster can't be reached, or can't do the work."""


class _WorkerProxy(WorkerState):
    """Its thread takes `orders` to the fetcher on one worker, and passes the reports to `news`."""

    def __init__(self, client: Any, worker: str, parallel: int, news: Any) -> None:
        super().__init__(parallel)
        self.name = f"mhs-{new_token()}"
        self.worker = worker
        self.orders: queue.SimpleQueue[WorkOrder | None] = queue.SimpleQueue()  # None ends it
        self.awaits_order = False
        self.heard = time.monotonic()
        self.usable = True
        self._client = client
        self._news = news

    @property
    def hungry(self) -> bool:
        """Exchanges are too rare to go by its last report."""
        has_few_hosts = len(self.hosts) < _HOSTS_PER_SLOT * self.parallel
        return has_few_hosts and len(self.items) < _ITEMS_PER_SLOT * self.parallel

    def call(self, function: Any, *arguments: Any) -> Any:
        return self._client.run(function, self.name, *arguments, workers=[self.worker])[self.worker]

    def run(self, *opening: Any) -> None:
        try:
            problem = self.call(dask_worker.mhs_open, *opening)
            self._tell(WorkReport(error=Error(problem) if problem else None))
            while order := self.orders.get():
                self._tell(self.call(dask_worker.mhs_exchange, order))
        except OSError:
            pass  # the worker is out of reach, and will be dropped for its silence
        except Exception as error:
            self._tell(WorkReport(error=Error(repr(error))))

    def _tell(self, report: WorkReport | None) -> None:
        self.heard = time.monotonic()
        if report and report.error:
            error = ClusterError(f"the Dask worker {self.worker} failed: {report.error}")
            report = report._replace(error=error)
        self._news.put((self, report))


class Cluster:
    def __init__(
        self, address: str, settings: Settings, token: str, note: Callable[[str], None]
    ) -> None:
        self._client = _connect(address)
        self._address = address
        self._opening = settings, token, VERSION
        self._note = note
        self._parallel = settings.parallel
        self._sharder = HostSharder(settings, _ITEMS_PER_HOST_SLOT)
        self._proxies: dict[str, _WorkerProxy] = {}
        self._lost: set[str] = set()  # workers that were given up, but are still registered
        self._news: queue.SimpleQueue[tuple[_WorkerProxy, WorkReport | None]] = queue.SimpleQueue()
        self._owed = 0
        self._next_census = 0.0
        self._alone_since: float | None = None

    def __len__(self) -> int:
        return self._owed

    @property
    def hungry(self) -> bool:
        wanting = not self._owed or any(proxy.hungry for proxy in self._usable())
        return wanting and self._sharder.queue.has_room

    def add(self, item: WorkItem) -> None:
        self._owed += 1
        self._sharder.queue.add(item)

    def wait(self, timeout: float) -> list[Outcome]:
        if self._sharder.fatal:
            raise self._sharder.fatal
        outcomes = self._take_census() if time.monotonic() >= self._next_census else []
        self._send_orders()
        with suppress(queue.Empty):
            outcomes += self._hear(*self._news.get(timeout=timeout))
            for _ in range(self._news.qsize()):
                outcomes += self._hear(*self._news.get())
        self._owed -= len(outcomes)
        return outcomes

    def flush(self) -> bool:
        return flush_all(self._usable())

    def running(self) -> list[Running]:
        return [each for proxy in self._proxies.values() for each in proxy.report.running]

    def take_delays(self) -> list[Backlogged]:
        return self._sharder.take_delays()

    def close(self) -> None:
        def end(proxy: _WorkerProxy) -> None:
            with suppress(Exception):  # a fetcher that can't be told stops when its lease ends
                proxy.call(dask_worker.mhs_close)

        for proxy in self._proxies.values():
            proxy.orders.put(None)
        enders = [threading.Thread(target=end, args=[x], daemon=True) for x in self._usable()]
        for ender in enders:
            ender.start()
        deadline = time.monotonic() + dask_worker.LEASE
        for ender in enders:
            ender.join(max(0, deadline - time.monotonic()))
        with suppress(Exception):
            self._client.close(timeout=2)
        self._sharder.queue.close()

    def _usable(self) -> list[_WorkerProxy]:
        return [proxy for proxy in self._proxies.values() if proxy.usable]

    def _send_orders(self) -> None:
        self._sharder.hand_out(self._usable())
        for proxy in self._proxies.values():
            is_due = (
                proxy.items or proxy.is_to_flush or time.monotonic() > proxy.heard + _IDLE_EXCHANGE
            )
            if proxy.awaits_order and is_due:
                proxy.awaits_order = False
                proxy.orders.put(proxy.next_order())

    def _hear(self, proxy: _WorkerProxy, report: WorkReport | None) -> Sequence[Outcome]:
        if proxy.is_lost:
            return []
        if report is None:
            return self._drop(proxy)
        proxy.usable = proxy.awaits_order = True
        self._sharder.hear(proxy, report)
        return report.outcomes

    def _drop(self, proxy: _WorkerProxy) -> list[Outcome]:
        proxy.orders.put(None)
        del self._proxies[proxy.worker]
        self._lost.add(proxy.worker)
        if proxy.items:
            self._note(f"lost the Dask worker {proxy.worker}; its URLs go to the others")
        return self._sharder.take_back(proxy)

    def _take_census(self) -> list[Outcome]:
        """Gives the failures that lost workers have left."""
        try:
            workers = self._client.nthreads(callback_timeout=_SCHEDULER_TIMEOUT)
        except Exception:
            self._proxies.clear()
            raise ClusterError(f"lost the Dask scheduler at {self._address}") from None
        now = time.monotonic()
        self._next_census = now + _CENSUS_INTERVAL
        failures = []
        for proxy in list(self._proxies.values()):
            if proxy.worker not in workers or now - proxy.heard > 2 * dask_worker.LEASE:
                failures += self._drop(proxy)
        for worker in workers.keys() - self._proxies.keys():
            proxy = self._proxies[worker] = _WorkerProxy(
                self._client, worker, self._parallel, self._news
            )
            proxy.usable = worker not in self._lost  # or else not until it answers
            threading.Thread(
                target=proxy.run, args=self._opening, name=proxy.name, daemon=True
            ).start()
        self._lost &= workers.keys()
        if self._usable():
            self._alone_since = None
        elif self._alone_since is None:
            self._alone_since = now
            self._note(f"waiting for a worker to join the Dask cluster at {self._address}")
        elif now - self._alone_since > _WITHOUT_WORKERS:
            raise ClusterError(f"the Dask cluster has had no worker for {_WITHOUT_WORKERS} s")
        return failures


def _connect(address: str) -> Any:
    try:
        from distributed import Client
        from distributed.comm.addressing import resolve_address
    except ImportError:
        raise ConfigError(f"--dask needs Dask: {install_command('dask[distributed]')}") from None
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
