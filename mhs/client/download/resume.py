"""A partial file that a later request can continue.

The bytes go to a folder of their own, with the response's head beside them if it has a validator.
A later request asks for the rest with Range and If-Range. The answer is checked here too, because
some servers honour the first header and not the second. In any doubt the file starts again from 0.

The engine's own retry would start over as well. If the file is worth keeping, it ends the call
instead, and its owner continues it with a new one.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from mhs.client.calls import EndCall
from mhs.client.download.digests import Digests, InThread
from mhs.client.download.sink import PartialFile
from mhs.files import listing, new_token
from mhs.http.heads import OK, PARTIAL_CONTENT, RANGE_NOT_SATISFIABLE, location
from mhs.request import Options, with_defaults
from mhs.result import Headers, Progress, Result

HEAD_FILE = "head"
_WORTH_KEEPING = 64 << 10
_CONTENT_RANGE = re.compile(r"bytes (?P<first>\d{1,19})-\d+/(?P<total>\d{1,19})")


def may_continue(options: Options) -> bool:
    """Whether such a request is for a whole file, of which a part can be asked for instead."""
    for name, _ in options.given.get("headers", ()):
        if name.lower() == "range":
            return False
    return options.effective_method == "GET"


def validator(headers: Headers) -> str | None:
    """What If-Range can name this response by, if its bytes on disk are those on the wire."""
    if headers.get("content-encoding", "identity") != "identity":
        return None
    etag, modified = headers.get("etag"), headers.get("last-modified")
    # A weak tag vouches for no bytes, and nor does a date in the very second of the response.
    chosen = etag or (modified != headers.get("date") and modified)
    return chosen if chosen and chosen.isprintable() and not chosen.startswith("W/") else None


def continued_size(old: Headers, new: Headers, offset: int) -> int | None:
    """The whole file's size, if the response `new` continues `old` from `offset`."""
    span = _CONTENT_RANGE.fullmatch(new.get("content-range", ""))
    if (
        span
        and int(span["first"]) == offset
        and old.get("content-length", span["total"]) == span["total"]
        and new.get("content-encoding", "identity") == "identity"
        and new.get("etag") == old.get("etag")
        and new.get("last-modified") in (None, old.get("last-modified"))
    ):
        return int(span["total"])
    return None


class ResumableFile(PartialFile):
    """`path` is empty while nothing is on disk, and stays so for a body that fits the buffer."""

    head = b""  # of the response that began the file
    offset = 0  # where the request's Range starts
    total: int | None = None  # the whole size, if this call has continued the file
    begun = False
    stale = False  # whether the server's answer doesn't continue the file
    may_break_off = False  # whether a new call could stand in for the engine's retry
    broke_off = False
    digests: Digests | None = None
    last_progress: Progress | None = None
    _resumable = False
    _restarted = False  # whether an attempt has replaced the earlier call's bytes

    def __init__(self, folder: str, algorithms: Iterable[str], in_thread: InThread) -> None:
        self._folder = folder
        self._algorithms = algorithms
        self._in_thread = in_thread

    def take_over(self, options: Options) -> Options:
        """Claim what an earlier call left. Gives the options that ask for the rest, if any can."""
        if not os.access(self._folder, os.F_OK):
            return options
        tag = self._claim(options.max_body)
        if not tag:
            self._clear_folder()
            return options
        headers = {"Range": f"bytes={self.offset}-", "If-Range": tag, "Accept-Encoding": "identity"}
        room = options.max_body - self.offset if options.max_body else None
        return with_defaults(Options(headers=headers, max_body=room), options)

    def progress(self, progress: Progress) -> None:
        """Pass the call's progress here, so that a slow body reaches the disk as it comes."""
        self.last_progress = progress
        if progress.state == "queued":
            self._forestall_retry()
        with suppress(OSError):  # kept in `error`, and met again at the next write
            self._save()

    def conclude(self, result: Result) -> None:
        """The call is over. Afterwards `stale` and `error` tell whether the file is of use."""
        try:
            if result.ok:
                self.end(result)
                if self.path and not self.stale:
                    self.flush()
        except OSError:
            return
        if result.error == "too_large":
            self._resumable = False
        short = result.ok and self.total not in (None, self.size)
        self.stale |= bool(self.offset) and (short or result.status == RANGE_NOT_SATISFIABLE)

    def flush(self) -> None:
        super().flush()
        if not self.digests:
            self.digests = Digests(self.path, self._algorithms, self._in_thread)
        self.digests.grown_to(self.size)

    def set_aside(self) -> None:
        """The transfer has failed or was interrupted. Keep what a later call can use."""
        with suppress(OSError):
            self._save()
        self._drop_digests()
        if not self._resumable:
            self.discard()

    def discard(self) -> None:
        self._drop_digests()
        if self.path:
            super().discard()
            # Any other name in there belongs to whoever has taken over.
            if listing(self._folder) in ([], [HEAD_FILE]):
                self._clear_folder()

    def _claim(self, max_size: int | None) -> str | None:
        """Make the folder's file this one's, if it can be continued. Gives its validator."""
        names = [name for name in listing(self._folder) if name != HEAD_FILE]
        if len(names) != 1:
            return None
        path = f"{self._folder}/{new_token()}"
        try:
            os.rename(f"{self._folder}/{names[0]}", path)
            with open(f"{self._folder}/{HEAD_FILE}", "rb") as file:
                head = file.read()
            # Ask for the last byte again: a file that is whole already then needs no 416.
            offset = os.path.getsize(path) - 1
        except OSError:
            return None
        tag = validator(Headers(head))
        if not tag or offset <= 0 or (max_size and offset >= max_size):
            return None
        self.path, self.head, self.offset, self._resumable = path, head, offset, True
        return tag

    def _forestall_retry(self) -> None:
        """The call is to begin, or to begin again. End it if that would lose what it has won."""
        if self.may_break_off and self._resumable and self.size - self.offset >= _WORTH_KEEPING:
            self.broke_off = True
            raise EndCall

    def _start(self, head: Result) -> None:
        self._forestall_retry()  # it may have come between two reports of progress
        if self.offset and location(head.status, head.head):
            # The file is kept for now, since its owner may follow the redirect.
            self.stale = True
            self._wanted = False
            return
        self.begun = True
        self._drop_digests()
        if head.status == PARTIAL_CONTENT and self.offset:
            self._continue(head.headers)
        else:
            self.discard()
            self._cut_to(0)
            self.head, self.total = head.head, None
            self._resumable = head.status == OK and bool(validator(head.headers))
            self._restarted = True

    def _continue(self, headers: Headers) -> None:
        total = continued_size(Headers(self.head), headers, self.offset)
        if total is None or self._restarted:
            self.stale = True
            self._chunks = []
            raise OSError("the server's answer does not continue the partial file")
        self.total = total
        self._cut_to(self.offset)

    def _save(self) -> None:
        """Put the buffer on disk, if a later call would gain by it."""
        if self.begun and self._resumable and self.size >= _WORTH_KEEPING and self._chunks:
            self.flush()

    def _open(self) -> int:
        if self.path:
            return super()._open()
        self._clear_folder()
        os.makedirs(self._folder, exist_ok=True)
        if self._resumable:
            with open(f"{self._folder}/{HEAD_FILE}", "wb") as file:
                file.write(self.head)
        path = f"{self._folder}/{new_token()}"
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        self.path = path
        return descriptor

    def _clear_folder(self) -> None:
        with suppress(OSError):
            for name in listing(self._folder):
                os.unlink(f"{self._folder}/{name}")
            os.rmdir(self._folder)

    def _drop_digests(self) -> None:
        if self.digests:
            self.digests.abandoned = True
        self.digests = None
