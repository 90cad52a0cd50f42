"""The clients' `download`, as steps. A client repeats these until there is a `result`:

    job.work()           all that touches the disk. Any thread may do it, one at a time.
    job.report()         call the user's `progress`
    job.proceed(calls)   inside the back end; then wait for news of `calls`

So a slow disk or callback holds up no other transfer.
"""

import os
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from time import monotonic
from typing import Any

from mhs.client.arguments import Arguments
from mhs.client.buffered import BufferedCall
from mhs.client.calls import Calls, OnProgress
from mhs.client.calls import split as url_and_options
from mhs.client.download import MOST_SPLIT
from mhs.client.download.destination import Destination, Target
from mhs.client.download.sink import PartialFile
from mhs.errors import RequestError
from mhs.http.heads import NOT_MODIFIED
from mhs.request import FOR_A_FILE, Options, Request, with_defaults
from mhs.result import Progress, Result, failed

Sources = str | Request | Iterable[str | Request]

_MOST_MIRRORS = 1000
_REPORT_EVERY = 0.25  # seconds
_SHORTEST_TIME = 1e-6  # seconds, so that a rate is never divided by zero


def make_job(
    sources: Sources,
    destination: Destination,
    on_progress: OnProgress | None,
    sha256: str | None,
    split: int | None,
    arguments: Arguments,
    calls: Calls,
) -> "Job":
    """Check the arguments. Nothing is opened yet."""
    if sha256 is not None and not (
        isinstance(sha256, str) and re.fullmatch("[0-9a-fA-F]{64}", sha256)
    ):
        raise RequestError("sha256 must be a string of 64 hex digits")
    if split is not None and (type(split) is not int or not 1 <= split <= MOST_SPLIT):
        raise RequestError(f"split must be a whole number from 1 to {MOST_SPLIT}")
    is_one = isinstance(sources, str | bytes) or not isinstance(sources, Iterable)
    given: Any = [sources] if is_one else sources
    mirrors = list(arguments.apply_to_all(given))
    if not 0 < len(mirrors) <= _MOST_MIRRORS:
        raise RequestError(f"a download needs from 1 to {_MOST_MIRRORS} URLs")
    common = with_defaults(arguments.options, FOR_A_FILE)
    for mirror in mirrors:
        _, options = url_and_options(mirror, common)
        if options.discard_body or options.method == "HEAD":
            raise RequestError("a download needs a body: leave out discard_body and HEAD")
    if is_one and sha256 is None and split is None:
        return _PlainJob(destination, on_progress, calls, mirrors[0], common)
    return _MirroredJob(destination, on_progress, calls, mirrors, common, sha256, split)


class Job(ABC):
    needs_callers_thread = False

    def __init__(self, destination: Destination, on_progress: OnProgress | None) -> None:
        self.result: Result | None = None
        self._destination = destination
        self._on_progress = on_progress
        self._target: Target | None = None
        self._cleanup = ExitStack()
        self._lock = threading.Lock()  # a cancelled task closes the job while a thread works
        self._closed = False

    def work(self) -> None:
        with self._lock:
            if self._closed:
                return
            if not self._target:
                self._target = Target(self._destination, self._cleanup)
                self._open(self._target)
            self.result = self._work(self._target)

    def report(self) -> None:
        if not self._on_progress:
            return
        if progress := self._news():
            self._on_progress(progress)
        if (result := self.result) and result.ok:
            rate = round(result.size / max(result.timings.total, _SHORTEST_TIME))
            self._on_progress(Progress("received", result.size, result.size, rate))

    def close(self) -> None:
        with self._lock, suppress(OSError):
            self._closed = True
            self._cleanup.close()

    @abstractmethod
    def proceed(self, calls: Calls) -> None: ...

    @abstractmethod
    def _open(self, target: Target) -> None: ...

    @abstractmethod
    def _work(self, target: Target) -> Result | None: ...

    @abstractmethod
    def _news(self) -> Progress | None: ...


class _PlainJob(Job):
    """One request, whose body is written as it comes."""

    def __init__(
        self,
        destination: Destination,
        on_progress: OnProgress | None,
        calls: Calls,
        request: str | Request,
        common: Options,
    ) -> None:
        super().__init__(destination, on_progress)
        # Such an object may feed the caller's event loop, and need not be thread-safe.
        self.needs_callers_thread = not isinstance(destination, str | os.PathLike)
        url, options = url_and_options(request, common)
        self._call = BufferedCall(calls, url, options, getattr(request, "tag", None), on_progress)

    def proceed(self, calls: Calls) -> None:
        self._call.proceed(calls)

    def _open(self, target: Target) -> None:
        self._sink = target.make_sink()

    def _work(self, target: Target) -> Result | None:
        call, sink = self._call, self._sink
        finished = call.finished  # first, since another thread may be adding events
        try:
            while call.events:
                event = call.take()
                if isinstance(event, bytes):
                    sink.write(event)
                else:
                    sink.begin(event)
            if finished and call.result.ok:
                sink.end(call.result)
                sink.flush()
                if isinstance(sink, PartialFile) and call.result.status != NOT_MODIFIED:
                    target.put(sink.path)
        except OSError as error:
            result = call.result if finished else failed(call.url, "storage", "")
            result.tag = call.tag
            return _unstored(result, error)
        return call.result if finished else None

    def _news(self) -> Progress | None:
        unseen = self._call.unseen_progress
        return unseen.pop() if unseen else None


class _MirroredJob(Job):
    """The destination gets the file only when that is whole and verified."""

    def __init__(
        self,
        destination: Destination,
        on_progress: OnProgress | None,
        calls: Calls,
        mirrors: list[str | Request],
        common: Options,
        sha256: str | None,
        split: int | None,
    ) -> None:
        super().__init__(destination, on_progress)
        self._calls, self._mirrors, self._common = calls, mirrors, common
        self._checksum = sha256 and f"sha256:{sha256.lower()}"
        self._split = split
        self._reported_at = monotonic()

    def proceed(self, calls: Calls) -> None:
        self._file.proceed(calls)
        if self._file.hashing:
            calls.notify()  # it is `work` that waits for this

    def _open(self, target: Target) -> None:
        from concurrent.futures import ThreadPoolExecutor

        from mhs.client.download.mirrors import MirroredFile

        resumes = self._split is not None and not target.is_open
        folder = target.make_folder(lasting=resumes)
        threads = self._cleanup.enter_context(ThreadPoolExecutor(2, "mhs-download"))
        self._file = MirroredFile(
            self._mirrors,
            self._common,
            folder,
            self._calls,
            threads.submit,
            checksum=self._checksum,
            most_calls=self._split or 1,
            keeps_partial=resumes,
        )
        self._cleanup.callback(self._file.close)

    def _work(self, target: Target) -> Result | None:
        from concurrent.futures import wait

        file = self._file
        if file.hashing:
            wait([file.hashing], _REPORT_EVERY)
        file.work()
        if file.result and file.result.ok and file.path:
            try:
                target.put(file.path)
            except OSError as error:
                return _unstored(file.result, error)
        return file.result

    def _news(self) -> Progress | None:
        due = self._reported_at + _REPORT_EVERY
        if self.result or monotonic() < due:
            return None
        # By the beat, or a call's own report that comes a little early would halve the pace.
        self._reported_at = max(due, monotonic() - _REPORT_EVERY)
        return self._file.progress()


def _unstored(result: Result, error: OSError) -> Result:
    result.error, result.message = "storage", f"can't write the body: {error.strerror or error}"
    return result
