"""The clients' `download`, as steps. A client repeats these until there is a `result`:

    job.work()           all that touches the disk. Any thread may do it, one at a time.
    job.report()         call the user's `progress`
    job.proceed(calls)   inside the back end; then wait for news of `calls`

So a slow disk or callback holds up no other transfer.
"""

import os
import re
import threading
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack, suppress
from time import monotonic
from typing import TYPE_CHECKING, Any

from mhs.client.arguments import Arguments
from mhs.client.buffered import DownloadCalls
from mhs.client.calls import Calls, OnProgress
from mhs.client.calls import split as url_and_options
from mhs.download import MOST_SPLIT, Destination
from mhs.errors import RequestError
from mhs.http.heads import NOT_MODIFIED
from mhs.request import FOR_A_FILE, Request, with_defaults
from mhs.result import Progress, Result

if TYPE_CHECKING:
    from mhs.download.download import Download

Sources = str | Request | Iterable[str | Request]

_MOST_MIRRORS = 1000
_REPORT_EVERY = 0.2  # seconds at least. Each request reports four times a second.
_SHORTEST_TIME = 1e-6  # seconds, so that a rate is never divided by zero


class DownloadJob:
    def __init__(
        self,
        sources: Sources,
        destination: Destination,
        on_progress: OnProgress | None,
        sha256: str | None,
        split: int | None,
        arguments: Arguments,
        calls: Calls,
    ) -> None:
        """Check the arguments. Nothing is opened yet."""
        from mhs.download.pieces import Mirror

        if sha256 is not None and not (
            isinstance(sha256, str) and re.fullmatch("[0-9a-fA-F]{64}", sha256)
        ):
            raise RequestError("sha256 must be a string of 64 hex digits")
        if split is not None and (type(split) is not int or not 1 <= split <= MOST_SPLIT):
            raise RequestError(f"split must be a whole number from 1 to {MOST_SPLIT}")
        is_one = isinstance(sources, str | bytes) or not isinstance(sources, Iterable)
        given: Any = [sources] if is_one else sources
        common = with_defaults(arguments.options, FOR_A_FILE)
        self._mirrors = [
            Mirror(*url_and_options(request, common), getattr(request, "tag", None))
            for request in arguments.apply_to_all(given)
        ]
        if not 0 < len(self._mirrors) <= _MOST_MIRRORS:
            raise RequestError(f"a download needs from 1 to {_MOST_MIRRORS} URLs")
        if any(m.options.discard_body or m.options.method == "HEAD" for m in self._mirrors):
            raise RequestError("a download needs a body: leave out discard_body and HEAD")
        self.result: Result | None = None
        self._streams = is_one and sha256 is None and split is None
        # Such an object may feed the caller's event loop, and need not be thread-safe.
        self.needs_callers_thread = self._streams and not isinstance(destination, str | os.PathLike)
        self._destination = destination
        self._on_progress = on_progress
        self._checksum = sha256 and f"sha256:{sha256.lower()}"
        self._split = split
        self._calls = DownloadCalls(calls)
        self._download: Download | None = None
        self._reported_at = 0.0
        self._cleanup = ExitStack()
        self._lock = threading.Lock()  # a cancelled task closes the job while a thread works
        self._closed = False

    def work(self) -> None:
        with self._lock:
            if self._closed:
                return
            download = self._download = self._download or self._open()
            if download.hashing:
                with suppress(Exception):  # the download meets it too
                    download.hashing.result(_REPORT_EVERY)
                download.has_progress = True
            download.work()
            result = download.result
            if result and result.ok and result.status != NOT_MODIFIED and download.file.path:
                try:
                    self._target.put(download.file.path)
                except OSError as error:
                    result.error = "storage"
                    result.message = f"can't write the body: {error.strerror or error}"
            self.result = result

    def report(self) -> None:
        download, result = self._download, self.result
        if not (self._on_progress and download):
            return
        if result and result.ok:
            rate = round(result.size / max(result.timings.total, _SHORTEST_TIME))
            self._on_progress(Progress("received", result.size, result.size, rate))
        elif download.has_progress and not result:
            download.has_progress = False
            if monotonic() - self._reported_at >= _REPORT_EVERY:
                self._reported_at = monotonic()
                self._on_progress(download.progress())

    def proceed(self, calls: Calls) -> None:
        self._calls.proceed(calls)
        if self._download and self._download.hashing:
            calls.notify()  # it is `work` that waits for this

    def close(self) -> None:
        with self._lock, suppress(OSError):
            self._closed = True
            self._cleanup.close()

    async def run_in_asyncio(self, proceed_and_wait: Callable[[], Awaitable[object]]) -> Result:
        """All the steps, with the disk kept off the event loop."""
        import asyncio

        try:
            while True:
                if self.needs_callers_thread:
                    self.work()
                else:
                    await asyncio.to_thread(self.work)
                self.report()
                if self.result:
                    return self.result
                await proceed_and_wait()
        finally:
            if self.needs_callers_thread:
                self.close()
            else:
                await asyncio.shield(asyncio.to_thread(self.close))

    def _open(self) -> "Download":
        from concurrent.futures import ThreadPoolExecutor

        from mhs.download.destination import Target
        from mhs.download.download import Download

        threads = ThreadPoolExecutor(2, "mhs-download")
        self._target = Target(self._destination, self._cleanup)
        file = self._target.make_file(
            threads.submit, self._checksum, resumes=self._split is not None, streams=self._streams
        )
        self._cleanup.enter_context(threads)
        download = Download(self._mirrors, file, self._calls, most_calls=self._split or 1)
        self._cleanup.callback(download.close)
        return download
