"""A run's share of one Dask worker: a Fetcher in a thread. cluster.py calls the functions here."""

import asyncio
import logging
import threading
import time
from contextlib import closing
from typing import NamedTuple

from mhs.bulk.fetcher import Fetcher
from mhs.bulk.folder import holder
from mhs.bulk.model import Job, Record, Running, Settings
from mhs.errors import Error
from mhs.version import VERSION

LEASE = 10.0  # seconds without a word from the driver, after which a lane stops
_LINGER = 0.1  # how long an exchange gathers records
_ENOUGH = 250

_lanes: dict[str, "_Lane"] = {}


class Report(NamedTuple):
    records: list[Record]
    running: list[Running]
    error: str | None  # why the whole run must stop


class _Lane(threading.Thread):
    def __init__(self, name: str, settings: Settings, token: str) -> None:
        super().__init__(name=name, daemon=True)
        self.settings = settings
        self.token = token
        self.lock = threading.Lock()
        self.jobs: list[Job] = []
        self.records: list[Record] = []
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
            del _lanes[self.name]

    def _work(self, fetcher: Fetcher) -> None:
        checked = 0.0
        while (now := time.monotonic()) < self.expires:
            if now - checked > 0.2:
                if holder(self.settings.folder) != self.token:
                    return  # the driver has died, and another run has the folder
                checked, self.running = now, fetcher.running()
            with self.lock:
                jobs, self.jobs = self.jobs, []
            for job in jobs:
                fetcher.add(job)
            records = fetcher.wait(0.02)
            with self.lock:
                self.records += records


def _is_worth_logging(record: logging.LogRecord) -> bool:
    # Dask would log each of the ten exchanges a second.
    return "mhs_exchange" not in record.getMessage() or record.levelno > logging.INFO


async def mhs_open(name: str, settings: Settings, token: str, version: str) -> str | None:
    """Start a lane, or say why this worker can't."""
    if version != VERSION:
        return f"it has mhs {VERSION}, and this machine has {version}"
    if await asyncio.to_thread(holder, settings.folder) != token:
        return f"it doesn't see {settings.folder}, which all workers must share under that path"
    logging.getLogger("distributed.worker").addFilter(_is_worth_logging)
    _lanes[name] = _Lane(name, settings, token)
    _lanes[name].start()
    return None


async def mhs_exchange(name: str, jobs: list[Job]) -> Report | None:
    """Hand in jobs, renew the lease and take what is finished. None if the lane has stopped."""
    lane = _lanes.get(name)
    now = time.monotonic()
    if lane is None or now >= lane.expires:
        return None
    lane.expires = now + LEASE
    with lane.lock:
        lane.jobs += jobs
    while time.monotonic() < now + _LINGER and len(lane.records) < _ENOUGH:
        await asyncio.sleep(0.01)
    with lane.lock:
        records, lane.records = lane.records, []
    return Report(records, lane.running, lane.error)


async def mhs_close(name: str) -> None:
    if lane := _lanes.get(name):
        lane.expires = 0
        if not lane.error:
            await asyncio.to_thread(lane.join, LEASE)
