"""What follows a task's last call: the body passes its processors, the format and the storage.

Whatever may take long is done beside the transfers: parsing in the bounded workers, other work in
threads, and writing small files in batches.
"""

import errno
import os
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from mhs.bulk.formats import format_class
from mhs.bulk.formats.base import FetchedPage
from mhs.bulk.found import Find, Found
from mhs.bulk.model import FolderError, Outcome, Settings, WorkItem
from mhs.bulk.processors.base import Extracts, Processor, process
from mhs.bulk.processors.image import CheckImage
from mhs.bulk.processors.links import FindLinks, is_worth_reading
from mhs.bulk.record import OPTED_OUT, REJECTIONS
from mhs.bulk.storage.base import Storage
from mhs.bulk.storage.folder import FolderStorage
from mhs.bulk.workers.records import record_of
from mhs.bulk.workers.rendering import Rendering, is_probe
from mhs.bulk.workers.tasks import Again, InThread, Process, Step, Task, failed
from mhs.client.driver import Driver
from mhs.content.media import is_cheap_to_parse
from mhs.content.shells import NEEDS_SCRIPTS, STILL_EMPTY
from mhs.errors import Error, RequestError, TransferError
from mhs.http import urls
from mhs.http.app_routes import route_of
from mhs.http.robots import product_token
from mhs.render.values import NoSuchPage, RenderedPage
from mhs.request import Options, header_pairs

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

    from mhs.bulk.workers.batches import Batches
    from mhs.content.workers import WorkerPool

_MAX_THREADS = 4
_FEWEST_PARSERS, _MOST_PARSERS = 2, 8  # with two, one bad page holds up no other
_MOST_REFRESHES = 5
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_NO_EXTRACTS = Extracts()


class Pipeline:
    """Its length counts the pages that wait for a thread or a worker."""

    def __init__(self, settings: Settings, driver: Driver, options: Options) -> None:
        """A browser's requests go to `driver`, with the run's `options`."""
        folder = FolderStorage(settings.folder, settings.shard_size)
        self.storage: Storage = folder
        if settings.store:
            from mhs.bulk.storage.s3.objects import ObjectStorage

            self.storage = ObjectStorage.for_worker(settings)
        stores = settings.output != "none"
        self.format = format_class(settings.output)(settings, self.storage) if stores else None
        self.fatal: FolderError | None = None  # why the whole run must stop
        self.ends: list[Outcome | Again] = []  # until `collect` gives them
        self._folder, self._format_name = settings.folder, settings.output
        headers = {name.lower(): value for name, value in header_pairs(settings.options)}
        self._token = product_token(headers.get("user-agent", "mhs"))
        self._image_check = CheckImage(self._token) if settings.expect else None
        self._writer = folder.file_writer()
        self._waiting: dict[Future[Any], tuple[Task, int, Callable[[Any], Step | None]]] = {}
        self._done: deque[Future[Any]] = deque()
        self.rendering = Rendering(settings, self.format, driver, options)
        self._render_mode = settings.render.mode if settings.render.is_on else None
        self._closers: list[Callable[[], None]] = [self.rendering.close]

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting or self._writer)

    def run(self, task: Task, status: int, work: Callable[..., Step | None], value: Any) -> None:
        """Follow the step that `work(value)` gives. An exception fails only the task's item."""
        try:
            step = work(value)
            if isinstance(step, Process):
                self._process(task, status, step)
            elif isinstance(step, InThread):
                self._await(self.in_thread(step.work), task, status, lambda step: step)
            elif step:
                self.ends.append(step)
        except Exception as error:
            task.abandon()
            self.fail(task.item, error, status)

    def collect(self) -> list[Outcome | Again]:
        """Move things on, and give what has come to an end."""
        self.rendering.exchange()
        if self._image_check:
            self._batches.advance()
        while self._done:
            future = self._done.popleft()
            task, status, then = self._waiting.pop(future)
            self.run(task, status, partial(_with_result, then), future)
        for (item, outcome), number in self._writer.finished() if self._writer else ():
            if number:
                self.fail(item, OSError(number, os.strerror(number)), outcome.record.status)
            else:
                self.ends.append(outcome)
        ends, self.ends = self.ends, []
        return ends

    def fail(self, item: WorkItem, error: Exception, status: int = 0) -> None:
        """Whatever goes wrong with one page, the run goes on. A rerun would only meet it again."""
        if isinstance(error, RequestError):
            name, message = "bad_request", str(error)
        elif isinstance(error, TransferError):
            name, message = error.name, str(error)
            status = error.status if isinstance(error, NoSuchPage) else status
        elif isinstance(error, Error):
            raise error  # the server is gone, which is no page's fault
        elif isinstance(error, OSError):
            reason = error.strerror or str(error)
            name, message = "storage", f"can't write the file: {reason}"
            if error.errno in _DISK_FULL:
                self.fatal = FolderError(f"can't write to {self._folder}: {reason}")
        else:
            name, message = "internal", f"{type(error).__name__}: {error}"
        self.ends.append(failed(item, name, message, status))

    def in_thread(self, function: Callable[..., Any], *arguments: Any) -> "Future[Any]":
        return self._threads.submit(function, *arguments)

    def close(self) -> None:
        for task, _, _ in self._waiting.values():
            task.interrupt()
        self._writer.close()
        if self.format:
            self.format.close()
        for close in self._closers:
            close()

    def _process(self, task: Task, status: int, step: Process) -> None:
        item, result, body, record = step.page
        may_render = self._render_mode or (item.stored and item.stored.rendered)
        if may_render and self.rendering.is_due(step):
            self._render(task, status, step)
            return
        body = step.rendered or body
        if self.format and item.stored and record.path and not self.format.is_current(record):
            step = step._replace(is_to_store=True)  # the body is the same, but not what is kept
        if self._image_check and record.path and not record.width:
            step = step._replace(is_to_store=True)  # it was stored without the check
        processors: Sequence[Processor] = ()
        if self.format and step.is_to_store:
            processors = self.format.processors
        if (
            item.find
            and not (record.error or record.location)
            and is_worth_reading(item.find, result)
        ):
            processors = (FindLinks(item.find, self._token), *processors)
        image_check = None if item.find else self._image_check  # which a sitemap is spared
        if image_check:
            processors = (image_check, *processors)
        if may_render:
            processors = (*processors, *self.rendering.shell_test(step))
        if not processors:
            self._store(task, status, step, _NO_EXTRACTS)
        elif image_check and not body.file:
            future = self._batches.submit(processors, body)
            self._await(future, task, status, partial(self._store, task, status, step))
        elif not body.file and is_cheap_to_parse(body.data):
            self._store(task, status, step, process(processors, body))
        else:
            future = self._parsers.submit(process, processors, body)
            self._await(future, task, status, partial(self._store, task, status, step))

    def _render(self, task: Task, status: int, step: Process) -> None:
        def go_on(rendered: RenderedPage) -> Process:
            following = self.rendering.with_rendered(step, rendered)
            if not following.page.body.file:
                task.release()
            return following

        self._await(self.rendering.submit(step), task, status, go_on)

    def _store(self, task: Task, status: int, step: Process, extracts: Extracts) -> None:
        if extracts.image:
            _, step.page.record.width, step.page.record.height = extracts.image
        if extracts.failure and extracts.failure[0] in REJECTIONS:
            task.release()
            self._reject(step.page.item, *extracts.failure, status)
        elif extracts.failure and self.rendering.would_mend(step, extracts):
            if is_probe(step):  # its anchors stay unknown, and so no link to them counts as dead
                self._conclude(task, step, _NO_EXTRACTS, None)
            else:
                self._render(task, status, step)
        elif extracts.failure or extracts.leads_to:
            task.release()
            if step.rendered and extracts.failure == ("needs_javascript", NEEDS_SCRIPTS):
                extracts.failure = "render", STILL_EMPTY
            self.ends.append(_without_content(step.page, extracts, bool(self._render_mode)))
        elif not (self.format and step.is_to_store):
            self._conclude(task, step, extracts, None)
        elif self.format.is_slow or step.page.body.file:  # even to replace a file can take a sync
            future = self.in_thread(self.format.put, step.page, extracts)
            self._await(future, task, status, partial(self._conclude, task, step, extracts))
        else:
            self._conclude(task, step, extracts, self.format.put(step.page, extracts))

    def _reject(self, item: WorkItem, error: str, message: str, status: int) -> None:
        """A stored copy outlasts this only if it has passed the check, and may still be used."""
        if self.format and item.stored and (error == OPTED_OUT or not item.stored.width):
            self.format.discard(item)
            item = item._replace(stored=None)
        self.ends.append(failed(item, error, message, status))

    def _conclude(self, task: Task, step: Process, extracts: Extracts, data: bytes | None) -> None:
        item, _, body, record = step.page
        record.render = self._render_mode or record.render
        found = extracts.found or (Found() if item.find else None)
        outcome = Outcome(record, found, None if step.is_to_store else item.stored)
        if body.file:
            task.release()
        if step.is_to_store and record.stored_as != self._format_name:
            record.format = self._format_name
        if data is None:
            self.ends.append(outcome)
        else:
            record.file_size = None
            if len(data) != record.size_on_disk:
                record.file_size = len(data)
            if data is not body.data:
                record.crc32 = zlib.crc32(data)
            self._writer.add(record.path or "", data, (item, outcome))

    def _await(
        self, future: "Future[Any]", task: Task, status: int, then: Callable[[Any], Step | None]
    ) -> None:
        self._waiting[future] = task, status, then
        future.add_done_callback(self._done.append)

    # These are slow to import, and a run of small files needs neither.

    @cached_property
    def _threads(self) -> "ThreadPoolExecutor":
        from concurrent.futures import ThreadPoolExecutor

        threads = ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1), "mhs-store")
        self._closers.append(partial(threads.shutdown, cancel_futures=True))
        return threads

    @cached_property
    def _parsers(self) -> "WorkerPool":
        from mhs.content.workers import WorkBounds, WorkerPool

        size = max(_FEWEST_PARSERS, min(os.cpu_count() or 1, _MOST_PARSERS))
        pool = WorkerPool(size, WorkBounds())
        self._closers.append(pool.close)
        return pool

    @cached_property
    def _batches(self) -> "Batches":
        from mhs.bulk.workers.batches import Batches

        return Batches(self._parsers)


def _without_content(page: FetchedPage, extracts: Extracts, has_routes: bool) -> Outcome | Again:
    """The end of a page that a processor has failed, or that only refreshes to another."""
    item, status = page.item, page.result.status
    if extracts.failure:
        return failed(item, *extracts.failure, status)._replace(found=extracts.found)
    target = urls.parse_fully(extracts.leads_to)[0]
    route = route_of(extracts.leads_to) if has_routes else ""
    if Find.REDIRECT in item.find:
        return Outcome(record_of(item, page.result, None, None).replace(location=target + route))
    if len(item.refreshes) == _MOST_REFRESHES:
        message = f"more than {_MOST_REFRESHES} pages in a row only refresh to another"
        return failed(item, "too_many_redirects", message, status)
    refreshes = *item.refreshes, target + route
    return Again(item._replace(refreshes=refreshes, mirrors=(), checksum=None))


def _with_result(then: Callable[[Any], Step | None], future: "Future[Any]") -> Step | None:
    return then(future.result())
