"""`record`: every hop goes into a WARC file, whoever has answered it.

What is recorded is what the client got. So a page from the cache is there whole, also after a 304,
and so is a refusal by another rule.
"""

import re
import time
from collections.abc import Callable
from functools import partial

from mhs.config import EngineSettings
from mhs.engine.rules.base import (
    Answer,
    Hop,
    HopControl,
    HopReply,
    HopRule,
    Parked,
    Services,
    StoredBody,
    Verdict,
)
from mhs.http import heads
from mhs.http.hops import HopFailure
from mhs.http.streamed_body import StreamedBody
from mhs.warc.notes import ExchangeNote, NotedFailure
from mhs.warc.recording_writer import EndedExchange, RecordingWriter
from mhs.warc.spool import BodySpool, SpooledBody

_LONGEST_BACKLOG = 1000  # exchanges that wait for the disk. Past this, new hops wait too.
_LENGTH = re.compile(rb"\ncontent-length:[ \t]*(\d{1,18})\s", re.IGNORECASE)
_GIVEN_UP = HopFailure("cancelled", "the client gave up here when this was recorded")


class Recording:
    """An engine has one, which its rules share."""

    def __init__(self, settings: EngineSettings, services: Services) -> None:
        self.writer = RecordingWriter(settings.record)
        self.spool = BodySpool(settings.spill_dir)
        self._post = services.threads.mailbox.post
        self._waiting: set[HopControl] = set()

    def rule_for(self, is_internal: bool) -> HopRule:
        return RecordRule(self, is_internal)

    def admit(self, control: HopControl) -> Verdict:
        if self.writer.error:
            return HopFailure("storage", self.writer.error)
        if self.writer.backlog < _LONGEST_BACKLOG:
            return None
        if not self._waiting:
            self.writer.call_when_written(partial(self._post, self._caught_up))
        self._waiting.add(control)
        return Parked(partial(self._waiting.discard, control), "the recording's disk")

    def _caught_up(self) -> None:
        waiting, self._waiting = self._waiting, set()
        for control in waiting:
            control.resume(partial(self.admit, control))

    def close(self) -> None:
        self.writer.close()
        self.spool.close()


class RecordRule(HopRule):
    def __init__(self, recording: Recording, is_internal: bool) -> None:
        self._recording = recording
        self._is_internal = is_internal

    def before(self, hop: Hop, control: HopControl) -> Verdict:
        control.set_witness(partial(_ExchangeWitness, self._recording, hop, self._is_internal))
        return self._recording.admit(control)


class _ExchangeWitness:
    def __init__(self, recording: Recording, hop: Hop, is_internal: bool) -> None:
        self._recording = recording
        self._hop = hop
        self._is_internal = is_internal
        self._began = time.time()
        self._sent = SpooledBody(recording.spool)
        self._received = SpooledBody(recording.spool)
        if isinstance(hop.request.body, StreamedBody):
            hop.request.body.watch(self._sent.add)

    @property
    def size(self) -> int:
        return self._received.size

    def write(self, data: bytes) -> None:
        self._received.add(data)

    def start_over(self) -> None:
        self._received = SpooledBody(self._recording.spool)

    def end(self, reply: HopReply, is_retried: bool) -> None:
        is_whole = not (reply.failure or reply.is_answer)  # nobody has read that answer's body
        self._record(reply.head, reply.failure, is_whole, is_retried)

    def cancel(self, head: bytes) -> None:
        # A client that has the whole body may leave before libcurl has reported the end.
        length = _LENGTH.search(head)
        is_whole = bool(length and int(length[1]) == self.size)
        self._record(head, None if is_whole else _GIVEN_UP, is_whole)

    def pass_on(self, answer: Answer) -> Answer:
        self.start_over()
        if isinstance(answer.body, bytes):
            self.write(answer.body)
            self._record(answer.head, None, is_whole=True)
            return answer
        size = answer.body.size

        def closed() -> None:
            self._record(answer.head, None if self.size == size else _GIVEN_UP, self.size == size)

        return answer._replace(body=_CopiedBody(answer.body, self.write, closed))

    def _record(
        self, head: bytes, failure: HopFailure | None, is_whole: bool, is_retried: bool = False
    ) -> None:
        url, request = self._hop.url, self._hop.request
        note = ExchangeNote(failure=NotedFailure.of(failure) if failure else None)
        if self._is_internal or is_retried:
            note.unseen = "internal" if self._is_internal else "retried"
        if isinstance(request.body, StreamedBody):
            note.request_cut = not request.body.is_exhausted
        elif request.body:
            self._sent.add(request.body)
            request = request._replace(body=b"")  # so that it waits on the disk alone
        head = b"" if heads.defect(head) else head
        self._recording.writer.add(
            EndedExchange(
                url, request, self._sent, head, self._received, is_whole, self._began, note
            )
        )


class _CopiedBody:
    """A stored body that is recorded as its client reads it."""

    def __init__(
        self, body: StoredBody, copy: Callable[[bytes], None], on_close: Callable[[], None]
    ) -> None:
        self.size = body.size
        self._body = body
        self._copy = copy
        self._on_close = on_close
        self._is_open = False  # if it never was, the hop is made anew or has been cancelled

    def open(self) -> bool:
        self._is_open = self._body.open()
        return self._is_open

    def read(self, most: int) -> bytes:
        data = self._body.read(most)
        self._copy(data)
        return data

    def close(self) -> None:
        self._body.close()
        if self._is_open:
            self._is_open = False
            self._on_close()
