"""Sharing a run's items out among workers: local processes, or those of a Dask cluster.

A host belongs to one worker, whose engine can so keep its connections. The sharder keeps every
item until its outcome has come, so those of a lost worker just go back into the queue.
"""

from collections import OrderedDict
from collections.abc import Sequence

from mhs.bulk.hosts import MAX_WAITING, HostQueue
from mhs.bulk.model import Outcome, Settings, WorkItem
from mhs.bulk.workers.options import options_for
from mhs.bulk.workers.protocol import WorkerState, WorkReport
from mhs.bulk.workers.tasks import failed
from mhs.errors import Error
from mhs.request import may_repeat
from mhs.result import Backlogged

_REMEMBERED_HOSTS = 100_000  # besides those that have items out
_FEW_PER_HOST_SLOT = 2
_MAY_HAVE_BEEN_SENT = (
    "its worker was lost; the request may have been sent, and is not safe to repeat"
)


class HostSharder:
    def __init__(self, settings: Settings, items_per_host_slot: int) -> None:
        """What a worker is given of one host must last until it is given more."""
        slots = min(settings.per_host or settings.parallel, settings.parallel)
        self.queue = HostQueue(items_per_host_slot * slots)
        self.fatal: Error | None = None  # that a worker has reported
        self._few = _FEW_PER_HOST_SLOT * slots
        self._options = settings.options
        self._owners: OrderedDict[str, WorkerState] = OrderedDict()
        self._delays: list[Backlogged] = []

    def hand_out(self, workers: Sequence[WorkerState], new_hosts: int = MAX_WAITING) -> int:
        """Begin up to `new_hosts`, and give how many. Each goes to the worker with the fewest."""
        begun = 0
        while workers and (item := self.queue.pop(may_begin=begun < new_hosts)):
            item = self.queue.with_share(item)
            worker = self._owners.get(item.host)
            if worker is None or worker.is_lost:
                worker = min(workers, key=lambda worker: (len(worker.hosts), len(worker.items)))
                if len(self._owners) > _REMEMBERED_HOSTS:
                    self._forget_an_idle_host(workers)
                self._owners[item.host] = worker
            self._owners.move_to_end(item.host)
            worker.items[item.id] = item
            begun += item.host not in worker.hosts
            worker.hosts[item.host] += 1
            worker.unsent.append(item)
            if item.options and not self._may_repeat(item):  # all of these fail with their worker
                self.queue.limit_host(item.host, self._few)
        return begun

    def _forget_an_idle_host(self, workers: Sequence[WorkerState]) -> None:
        # An idle host stays with its worker for a while, which knows when it was last asked.
        busy = sum(len(worker.hosts) for worker in workers)
        while len(self._owners) > _REMEMBERED_HOSTS + busy:
            host, worker = self._owners.popitem(last=False)
            if host in worker.hosts:
                self._owners[host] = worker

    def hear(self, worker: WorkerState, report: WorkReport) -> None:
        worker.report = report
        self.fatal = self.fatal or report.error
        self._delays += report.delays
        for outcome in report.outcomes:
            if item := worker.items.pop(outcome.record.id or "", None):
                self.queue.done(item)
                worker.hosts[item.host] -= 1
                if not worker.hosts[item.host]:
                    del worker.hosts[item.host]

    def take_delays(self) -> list[Backlogged]:
        delays, self._delays = self._delays, []
        return delays

    def move(self, host: str, source: WorkerState, target: WorkerState) -> None:
        """For workers that share their host limits, since both may fetch from it for a while."""
        if self._owners.get(host) is source:
            self._owners[host] = target

    def take_back(self, worker: WorkerState) -> list[Outcome]:
        """The worker is lost, and has stopped. Gives the failures of what can't be sent again."""
        worker.is_lost = True
        unsent, failures = {item.id for item in worker.unsent}, []
        for item in reversed(worker.items.values()):
            if item.id in unsent or self._may_repeat(item):
                self.queue.put_back(item)
            else:
                failures.append(failed(item, "instance_lost", _MAY_HAVE_BEEN_SENT))
            self.queue.done(item)
        for held in worker.items, worker.hosts, worker.unsent:
            held.clear()
        return failures

    def _may_repeat(self, item: WorkItem) -> bool:
        try:
            return may_repeat(options_for(item, self._options))
        except Error:
            return True  # it can't be sent at all
