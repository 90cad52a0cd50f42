"""A run's share of one Dask worker: a Fetcher in a thread. cluster.py calls the functions here."""

import asyncio
import logging
import threading
import time
from contextlib import closing
from typing import NamedTuple

from mhs.bulk.model import Outcome, Running, Settings, WorkItem
from mhs.bulk.storage.lock import holder
from mhs.bulk.workers.fetcher import Fetcher
from mhs.errors import Error
from mhs.version import VERSION

LEASE = 10.0  # seconds without a word from the driver, after which a fetcher stops
_LINGER = 0.1  # how long an exchange gathers outcomes
_ENOUGH = 250  # outcomes, to end an exchange sooner
_LINGER_POLL = 0.01
_FOLDER_CHECK = 0.2  # seconds between two looks at who has the folder
_ITEM_CHECK = 0.02  # the longest that new items wait for the fetcher

_threads: dict[str, "_FetcherThread"] = {}


class Report(NamedTuple):
    outcomes: list[Outcome]
    running: list[Running]
    error: str | None  # why the whole run must stop


class _FetcherThread(threading.Thread):
    def __init__(self, name: str, settings: Settings, token: str) -> None:
        super().__init__(name=name, daemon=True)
        self.settings = settings
        self.token = token
        self.lock = threading.Lock()
        self.items: list[WorkItem] = []
        self.outcomes: list[Outcome] = []
        self.running: list[Running] = []
        self.error: str | None = None
        self.expires = time.monotonic() + LEASE

    def run(self) -> None:
        try:
            with closing(Fetcher(self.settings)) as fetcher:
                self._work(fetcher)
        except Exception as error:
            self.error = str(error) if isinstance(error, Error) else repr(error)
            time.sleep(max(0, self.expires - time.monotonic()))  # for the driver to hear of it
        finally:
            del _threads[self.name]

    def _work(self, fetcher: Fetcher) -> None:
        checked = 0.0
        while (now := time.monotonic()) < self.expires:
            if now - checked > _FOLDER_CHECK:
                if holder(self.settings.folder) != self.token:
                    return  # the driver has died, and another run has the folder
                checked, self.running = now, fetcher.running()
            with self.lock:
                items, self.items = self.items, []
            for item in items:
                fetcher.add(item)
            outcomes = fetcher.wait(_ITEM_CHECK)
            with self.lock:
                self.outcomes += outcomes


def _is_worth_logging(record: logging.LogRecord) -> bool:
    # Dask would log each of the ten exchanges a second.
    return "mhs_exchange" not in record.getMessage() or record.levelno > logging.INFO


async def mhs_open(name: str, settings: Settings, token: str, version: str) -> str | None:
    """Start a fetcher, or say why this worker can't."""
    if version != VERSION:
        return f"it has mhs {VERSION}, and this machine has {version}"
    if await asyncio.to_thread(holder, settings.folder) != token:
        return f"it doesn't see {settings.folder}, which all workers must share under that path"
    logging.getLogger("distributed.worker").addFilter(_is_worth_logging)
    _threads[name] = _FetcherThread(name, settings, token)
    _threads[name].start()
    return None


async def mhs_exchange(name: str, items: list[WorkItem]) -> Report | None:
    """Hand in items, renew the lease and take what is finished. None if the fetcher has stopped."""
    thread = _threads.get(name)
    now = time.monotonic()
    if thread is None or now >= thread.expires:
        return None
    thread.expires = now + LEASE
    with thread.lock:
        thread.items += items
    while time.monotonic() < now + _LINGER and len(thread.outcomes) < _ENOUGH:
        await asyncio.sleep(_LINGER_POLL)
    with thread.lock:
        outcomes, thread.outcomes = thread.outcomes, []
    return Report(outcomes, thread.running, thread.error)


async def mhs_close(name: str) -> None:
    if thread := _threads.get(name):
        thread.expires = 0
        if not thread.error:
            await asyncio.to_thread(thread.join, LEASE)
