"""The worker's end of the transport through Dask: a thread, and the functions that reach it."""

import asyncio
import logging
import queue
import threading
import time
from contextlib import ExitStack, closing, suppress

from mhs.bulk.model import Settings
from mhs.bulk.storage.lock import holder
from mhs.bulk.workers.fetcher import Fetcher
from mhs.bulk.workers.protocol import WorkOrder, WorkReport, work
from mhs.errors import Error
from mhs.version import VERSION

LEASE = 10.0  # seconds without a word from the driver, after which a fetcher stops
_LINGER = 0.1
_REPORT_POLL = 0.01
_FOLDER_CHECK = 0.2  # seconds between two looks at who has the folder

_threads: dict[str, "_FetcherThread"] = {}


class _FetcherThread(threading.Thread):
    def __init__(self, name: str, settings: Settings, token: str) -> None:
        super().__init__(name=name, daemon=True)
        self.orders: queue.SimpleQueue[WorkOrder] = queue.SimpleQueue()
        self.reports: queue.SimpleQueue[WorkReport] = queue.SimpleQueue()
        self.expires = time.monotonic() + LEASE
        self.has_failed = False
        self._settings = settings
        self._token = token
        self._folder_checked = 0.0

    def run(self) -> None:
        try:
            with suppress(EOFError), ExitStack() as stack:
                settings = self._settings
                if settings.store:  # the driver's work folder is on another machine
                    from mhs.bulk.storage.s3.work_folder import work_folder

                    settings = settings._replace(folder=stack.enter_context(work_folder()))
                work(stack.enter_context(closing(Fetcher(settings))), self, _LINGER)
        except Exception as error:
            self.has_failed = True
            self.send(
                WorkReport(error=Error(str(error) if isinstance(error, Error) else repr(error)))
            )
            time.sleep(max(0, self.expires - time.monotonic()))  # for the driver to hear of it
        finally:
            del _threads[self.name]

    def send(self, report: WorkReport) -> None:
        self.reports.put(report)

    def next_order(self) -> WorkOrder | None:
        now = time.monotonic()
        # A store's lock is looked at before each upload instead.
        if not self._settings.store and now - self._folder_checked > _FOLDER_CHECK:
            self._folder_checked = now
            if holder(self._settings.folder) != self._token:
                self.expires = 0  # the driver has died, and another run has the folder
        if now >= self.expires:
            raise EOFError
        return None if self.orders.empty() else self.orders.get()


def _is_worth_logging(record: logging.LogRecord) -> bool:
    # Dask would log each of the ten exchanges a second.
    return "mhs_exchange" not in record.getMessage() or record.levelno > logging.INFO


async def mhs_open(name: str, settings: Settings, token: str, version: str) -> str | None:
    """Start a fetcher, or say why this worker can't."""
    if version != VERSION:
        return f"it has mhs {VERSION}, and this machine has {version}"
    if not settings.store and await asyncio.to_thread(holder, settings.folder) != token:
        return f"it doesn't see {settings.folder}, which all workers must share under that path"
    logging.getLogger("distributed.worker").addFilter(_is_worth_logging)
    _threads[name] = _FetcherThread(name, settings, token)
    _threads[name].start()
    return None


async def mhs_exchange(name: str, order: WorkOrder) -> WorkReport | None:
    """Renew the lease, and wait for the order's report. None if the fetcher has stopped."""
    thread = _threads.get(name)
    if thread is None or time.monotonic() >= thread.expires:
        return None
    thread.expires = time.monotonic() + LEASE
    thread.orders.put(order)
    while thread.reports.empty():
        if not thread.is_alive():
            return None
        await asyncio.sleep(_REPORT_POLL)
    return thread.reports.get()


async def mhs_close(name: str) -> None:
    if thread := _threads.get(name):
        thread.expires = 0
        if not thread.has_failed:
            await asyncio.to_thread(thread.join, LEASE)
