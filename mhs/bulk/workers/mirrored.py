"""The task that stores a body from several mirrors, or in several ranges.

Unlike other tasks it makes its own calls, any number of them. Each takes a place at its mirror's
host, as an item would, so the run's limits hold for all calls together.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from mhs.bulk.hosts import HostQueue
from mhs.bulk.model import Running, Settings, WorkItem
from mhs.bulk.processors.base import ReceivedBody
from mhs.bulk.storage.lock import PARTS
from mhs.bulk.workers.downloads import if_changed, keep, not_modified
from mhs.bulk.workers.manners import SlowStart
from mhs.bulk.workers.options import options_for
from mhs.bulk.workers.records import examine_digests
from mhs.bulk.workers.tasks import InThread, Step, Task, failed
from mhs.client.blocking_calls import BlockingCalls
from mhs.client.calls import Call, Calls
from mhs.client.download import digests
from mhs.client.download.mirrors import MirroredFile
from mhs.errors import TransferError
from mhs.http import urls
from mhs.http.heads import NOT_MODIFIED
from mhs.result import Result
from mhs.text import redact


class MirroredDownload(Task):
    def __init__(
        self,
        item: WorkItem,
        settings: Settings,
        calls: Calls,
        in_thread: digests.InThread,
        may_start: "Callable[[MirroredDownload, str], bool]",
    ) -> None:
        self.item = item
        self.options = if_changed(item, options_for(item, settings.options))
        self.error: Exception | None = None  # that has ended it before its file had a result
        self.open_calls: list[str] = []  # the URL of each
        # A HostQueue counts items, so each mirror's calls go by a copy that names its host.
        self.places = {url: item._replace(host=_host_of(url)) for url in item.mirrors}
        self.places[item.url] = item
        self.file = MirroredFile(
            list(dict.fromkeys([item.url, *item.mirrors])),
            self.options,
            f"{settings.folder}/{PARTS}/{item.id}",
            calls,
            in_thread,
            checksum=item.checksum,
            algorithms=["sha256"],
            most_calls=settings.split,
            call_tag=self,
            may_start=partial(may_start, self),
        )

    def running(self) -> Running | None:
        progress = self.file.progress()
        if progress.state != "receiving":
            return None
        return Running(redact(self.item.url), progress.received, progress.total, self.file.resumed)

    def release(self) -> None:
        self.file.close()

    def abandon(self) -> None:
        self.file.set_aside()

    def finish(self, result: Result) -> Step:
        if self.file.error:
            raise self.file.error
        return InThread(partial(self._conclude, result))  # even to close the file can take a sync

    def _conclude(self, result: Result) -> Step:
        step: Step
        if result.error:
            step = failed(self.item, result.error, result.message, result.status)
        elif result.status == NOT_MODIFIED:
            step = not_modified(self.item, result)
        else:
            return self._keep(result)
        self.file.close()
        return step

    def _keep(self, result: Result) -> Step:
        item, file = self.item, self.file
        record = examine_digests(item, result, result.size, file.digests)
        if item.mirrors:
            record.served_by = list(map(redact, file.sources))
        return keep(
            item, result, ReceivedBody(result.final_url, result.head, file=file.path), record
        )


class MirroredDownloads:
    """Those that a fetcher is running. Each takes one of its slots, and one for a further call."""

    def __init__(
        self,
        settings: Settings,
        calls: BlockingCalls,
        queue: HostQueue,
        slow_start: SlowStart | None,
        free_slots: Callable[[], int],
    ) -> None:
        self.tasks: dict[MirroredDownload, None] = {}  # a set in order: the oldest asks first
        self.slots = 0
        self._settings = settings
        self._calls = calls
        self._queue = queue
        self._slow_start = slow_start
        self._free_slots = free_slots
        self._unused_place: WorkItem | None = None  # that of the item which is just starting

    @property
    def needs_polling(self) -> bool:
        """Whether a task waits for something other than its calls or its hosts."""
        return any(task.file.hashing or _has_ended(task) for task in self.tasks)

    def start(self, item: WorkItem, in_thread: digests.InThread) -> None:
        """Take over an item that the queue has handed out, with its place at its host."""
        calls = self._calls.calls
        task = MirroredDownload(item, self._settings, calls, in_thread, self._may_start)
        self.tasks[task] = None
        self.slots += 1
        self._unused_place = item
        self._advance([task])
        if self._unused_place:
            self._unused_place = None
            self._queue.done(item)

    def advance(self) -> list[MirroredDownload]:
        """Give each task a turn. Gives those that have ended, with a result or an `error`."""
        self._queue.end_rests()
        self._advance(list(self.tasks))
        ended = list(filter(_has_ended, self.tasks))
        for task in ended:
            for url in list(task.open_calls):  # they have just been cancelled
                self._release(task, url)
            del self.tasks[task]
            self.slots -= 1
        return ended

    def call_ended(self, call: Call) -> None:
        """Its file reads the result by itself."""
        task = call.tag
        if task in self.tasks:
            if self._slow_start:
                self._slow_start.note(task.places[call.url], call.result)
            self._release(task, call.url)

    def _advance(self, tasks: list[MirroredDownload]) -> None:
        def proceed(calls: Calls) -> None:
            for task in tasks:
                _guarded(task, task.file.proceed, calls)
                if task.error:
                    task.abandon()
                    _guarded(task, task.file.proceed, calls)  # which ends its calls

        for task in tasks:
            if not task.error:
                _guarded(task, task.file.work)
        self._calls.do(proceed)

    def _may_start(self, task: MirroredDownload, url: str) -> bool:
        place = task.places[url]
        if task.open_calls and self._free_slots() <= 0:
            return False
        if self._unused_place and self._unused_place.host == place.host:
            self._unused_place = None
        elif not self._queue.admit(place):
            return False
        elif self._settings.rate:
            self._queue.keep_pace(place, self._settings.rate)
        self.slots += bool(task.open_calls)
        task.open_calls.append(url)
        return True

    def _release(self, task: MirroredDownload, url: str) -> None:
        task.open_calls.remove(url)
        self.slots -= bool(task.open_calls)
        self._queue.done(task.places[url])


def _has_ended(task: MirroredDownload) -> bool:
    return bool(task.error or task.file.result)


def _guarded(task: MirroredDownload, action: Callable[..., None], *arguments: object) -> None:
    """An exception fails this task alone."""
    try:
        action(*arguments)
    except Exception as error:
        task.error = task.error or error


def _host_of(url: str) -> str:
    with suppress(TransferError):
        return urls.parse(url)[1].host
    return ""  # its call will fail as bad_url, and drop the mirror
