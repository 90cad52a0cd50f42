"""A transfer's life: the engine takes it from the queue to libcurl and back, hop by hop.

    submit -> rules: before -> queue, route gate -> start -> libcurl -> hop_ended -> finish
                    ^                                                      |
                    +-------------- rules: after (redirect, retry) --------+

A page that simply arrives takes `submit`, `start`, `hop_ended` and `finish` alone, and every line
in those shows in the benchmarks. Other cases branch off early.
"""

from collections.abc import Callable
from time import monotonic
from typing import Protocol

from mhs.config import Config
from mhs.engine.account import NO_ROOM_FOR_HEAD, ORDINARY_HEAD, Account
from mhs.engine.batches import FEW_TRANSFERS
from mhs.engine.body.pump import deliver_end
from mhs.engine.body.pumps import Pumps
from mhs.engine.body.store import Store
from mhs.engine.clock import Clock
from mhs.engine.curl.driver import CurlDriver
from mhs.engine.curl.handle import Handle
from mhs.engine.feedback import SIGN_OF_A_LIMIT, HostFeedback
from mhs.engine.gate import RouteGate
from mhs.engine.outcomes import (
    end_recording,
    keep_redirects,
    next_step,
    qualify,
    result_without_hop,
)
from mhs.engine.plan import request_for_url
from mhs.engine.queue import FairQueue
from mhs.engine.queue_records import OriginQueue
from mhs.engine.replay import Replays
from mhs.engine.rule_runner import RuleRunner
from mhs.engine.rules.base import Answer, HopReply, NextStep, Resend, Retry
from mhs.engine.shortages import is_our_fault
from mhs.engine.stats import Stats
from mhs.engine.transfer import Transfer
from mhs.engine.watchdog import Watchdog
from mhs.engine.witnessing import witness_answer, witness_cancel, witness_end
from mhs.errors import FAILURES
from mhs.http import heads, urls
from mhs.http.hops import HopFailure, HopRequest, Redirect
from mhs.net.loop import Loop
from mhs.result import Facts, RedirectResponse, Result, failed
from mhs.tuples import new_tuple

_SHORTAGE_DELAY = 0.1
_NO_ANSWER = Answer(b"", b"")
_ENCODED = b"\ncontent-encoding:"


class EngineParts(Protocol):
    account: Account
    clock: Clock
    config: Config
    driver: CurlDriver
    feedback: HostFeedback
    gate: RouteGate
    loop: Loop
    on_result: Callable[[Transfer, Result], None] | None
    pumps: Pumps
    queue: FairQueue
    replays: Replays
    rule_runner: RuleRunner
    running: dict[Transfer, Handle]
    stats: Stats
    store: Store
    watchdog: Watchdog


class Lifecycle:
    """The engine's parts call its public methods, as a transfer reaches each stage."""

    def __init__(self, engine: EngineParts) -> None:
        self._engine = engine

    def submit(self, transfer: Transfer) -> None:
        """Begin an attempt. Raises TransferError for a URL that won't do."""
        target, origin, credentials = urls.parse(transfer.url)
        plan = transfer.plan
        request, terms = plan.request, plan.terms
        if credentials or "%" in target or request.exact_url or target[0] == "f":  # FTP
            request = request_for_url(request, transfer.url, target, origin, credentials)
            terms = plan.terms_for(request)
        transfer.target, transfer.origin, transfer.request = target, origin, request
        if plan.rules.before:
            self._engine.rule_runner.submit(transfer, first=False)
        else:
            queue, client = self._engine.queue, transfer.client.queue
            transfer.queue = queue.add(transfer, client, origin, request.access, False, terms)
        if plan.deadline:
            self._engine.watchdog.arm(transfer)

    def lookup_begins(self, transfer: Transfer) -> None:
        transfer.started = transfer.started or monotonic()
        if transfer.plan.first_check:
            self._engine.watchdog.arm(transfer)

    def start(self, queue: OriginQueue, count: int) -> None:
        engine = self._engine
        route, now = queue.route, monotonic()
        take, start = queue.waiting.popitem, engine.driver.start
        engine.driver.touch()
        if not engine.watchdog.is_sweeping:
            engine.watchdog.sweep_later()
        if not route.handshake_done:
            engine.gate.handshake_begins(route)
        # A client with a few transfers must not wait until others' thousands have been served.
        own = queue.client.running + len(queue.waiting) - count
        favoured = own <= FEW_TRANSFERS and engine.account.clients > 1
        for _ in range(count):
            transfer = take(False)[0]
            if not transfer.started:
                transfer.started = now
            start(transfer, route, now, favoured)
            if transfer.plan.first_check:
                engine.watchdog.arm_at_start(transfer)

    def hop_ended(self, handle: Handle) -> None:
        pumps, transfer, size = self._engine.pumps, handle.transfer, handle.size
        status, head = handle.conclude()
        lower_head = head.lower()  # searched with rfind, since `in` is slow on bytes
        if handle.failure:
            body = b""
            if not pumps.pass_on_remains(handle):
                return
        elif size and (handle in pumps.of or lower_head.rfind(_ENCODED) > 0):
            end = pumps.finish(handle, head)
            if end is None:
                return
            body, size = end
        else:
            body = b"".join(handle.chunks)
        failure, queue, plan = handle.failure, transfer.queue, transfer.plan
        assert queue
        first_byte = handle.microseconds_to_first_byte() if head or size else 0
        host_time = 0 if transfer.upload else first_byte  # sending a body isn't the host's time
        is_watched = queue.lease.watch or (queue.ramp and queue.ramp.is_reached)
        has_news = failure or status > 399 or is_watched or lower_head.rfind(SIGN_OF_A_LIMIT) > 0
        if not has_news:
            queue.route.answers += 1
        has_rules = status > 299 or plan.rules.after_success
        if has_news or has_rules or transfer.recorder or transfer.witness:
            goes_on, failure = self._review(handle, status, head, tell_feedback=bool(has_news))
            if goes_on:
                self._engine.stats.note_hop(queue.whose, 0, host_time)
                return
        submitted = transfer.submitted
        lookup = transfer.lookup_seconds * 1e6 if transfer.lookup else 0
        facts = (
            size,
            transfer.attempts,
            0,
            (transfer.started - submitted) * 1e6,
            lookup + handle.microseconds_to_connect() if handle.connects else 0,
            lookup + first_byte if head or size else 0,
            (monotonic() - submitted) * 1e6,
            transfer.target.encode(),
        )
        self._release(handle, queue, size, host_time)
        result = Result(transfer.url, status, None, "", head, body, new_tuple(Facts, facts))
        if failure or status > 399 or plan.discard_body:
            qualify(transfer, result, failure)
        self.finish(transfer, result)

    def _release(self, handle: Handle, queue: OriginQueue, size: int, host_time: int = 0) -> None:
        """Take a hop away from libcurl, and its slot away from the transfer."""
        engine = self._engine
        handle.transfer.queue = None
        if handle in engine.pumps.of:
            engine.pumps.forget(handle)
        engine.stats.note_hop(queue.whose, size, host_time)
        engine.driver.release(handle)
        if not queue.route.handshake_done:
            engine.gate.handshake_ends(queue.route, for_good=False)
        engine.queue.release(queue, size)

    def finish(self, transfer: Transfer, result: Result) -> None:
        """Hand over a transfer's one result, unless it has been cancelled."""
        engine = self._engine
        if transfer.streamed_attempt and engine.pumps.readers.keeps_back(transfer, result):
            return
        if not self._close_books(transfer):
            return
        result.redirects = transfer.redirects
        try:
            body = None
            if transfer.holds_body or transfer.streamed_attempt:
                body = deliver_end(transfer, result, engine.store)
            transfer.result, transfer.sink = result, None
            if result.error:
                transfer.code = transfer.code or FAILURES[result.error].code
                engine.stats.note_failure(result, transfer.whose)
            else:
                engine.stats.succeeded += 1
            if result.cache:
                engine.stats.note_cache_hit(result, transfer.whose)
            if engine.on_result:
                engine.on_result(transfer, result)
            transfer.on_done(transfer.tag, result, body)
        except Exception as error:
            transfer.client.on_error(error)

    def _close_books(self, transfer: Transfer) -> bool:
        """False if that has been done."""
        client = transfer.client
        if transfer not in client.transfers:
            return False
        client.transfers.remove(transfer)
        client.account.add(-1, -transfer.request_bytes)
        if transfer.timer:
            self._engine.watchdog.disarm(transfer)
        if transfer.upload:
            transfer.upload.close()
        if client.watched:
            client.watched.pop(transfer, None)
        return True

    # The rules

    def _review(
        self, handle: Handle, status: int, head: bytes, tell_feedback: bool
    ) -> tuple[bool, HopFailure | None]:
        """Show a hop's end to those who pace its host, and then `_ask_after`."""
        engine, transfer, failure = self._engine, handle.transfer, handle.failure
        if failure and is_our_fault(failure, handle, engine.clock, engine.config.engine):
            self._redo_after_shortage(transfer)
            return True, None
        if failure or status > 399:
            assert transfer.queue
            engine.stats.traffic_of(transfer.queue.whose).note_problem(status, failure)
        retry_after = engine.feedback.note(handle, status, head, failure) if tell_feedback else 0.0
        return self._ask_after(transfer, HopReply(status, head, failure, retry_after), handle)

    def _ask_after(
        self, transfer: Transfer, reply: HopReply, handle: Handle | None
    ) -> tuple[bool, HopFailure | None]:
        """Whether the request goes on, with another hop or an answer. If not, its failure."""
        stand_in = end_recording(transfer, reply, handle) if transfer.recorder else None
        step: NextStep
        if isinstance(stand_in, Resend):
            step, stand_in = stand_in, None
        else:
            step = next_step(transfer, reply)
        if transfer.witness:
            witness_end(transfer, reply, handle, step, has_stand_in=bool(stand_in))
        goes_on, failure = self._take_step(transfer, step, reply)
        if stand_in and not goes_on:
            self._leave(transfer)
            self._engine.watchdog.arm(transfer)
            self._end_without_hop(transfer, stand_in)
            return True, None
        return goes_on, failure

    def _take_step(
        self, transfer: Transfer, step: NextStep, reply: HopReply
    ) -> tuple[bool, HopFailure | None]:
        engine = self._engine
        if isinstance(step, Redirect):
            size = len(reply.head)  # which is kept for the result
            if size > ORDINARY_HEAD and not transfer.client.account.has_room(size):
                return False, NO_ROOM_FOR_HEAD
            self._follow(transfer, reply, step)
        elif isinstance(step, Resend):
            self._send_next(transfer, transfer.target, transfer.origin, step.request)
        elif isinstance(step, Retry):
            self._leave(transfer)
            engine.watchdog.disarm(transfer)
            transfer.timer = engine.loop.call_later(step.delay, self._retry, transfer)
            engine.stats.begin_retry_wait(transfer, transfer.whose)
        else:
            return False, step or reply.failure
        return True, None

    def _follow(self, transfer: Transfer, reply: HopReply, redirect: Redirect) -> None:
        response = RedirectResponse(transfer.target, reply.status, reply.head)
        keep_redirects(transfer, (*transfer.redirects, response))
        self._send_next(transfer, *redirect)

    def _send_next(
        self, transfer: Transfer, url: str, origin: urls.Origin, request: HopRequest
    ) -> None:
        handle = self._engine.running.get(transfer)
        transfer.seconds_spent += transfer.lookup_seconds + (handle.age() if handle else 0)
        self._leave(transfer)
        transfer.target, transfer.origin, transfer.request = url, origin, request
        self.queue_again(transfer)

    def queue_again(self, transfer: Transfer) -> None:
        engine = self._engine
        engine.rule_runner.submit(transfer, first=True)
        engine.watchdog.arm(transfer)

    def _retry(self, transfer: Transfer) -> None:
        engine = self._engine
        engine.stats.end_retry_wait(transfer)
        engine.stats.retries += 1
        transfer.attempts += 1
        transfer.seconds_spent = 0.0
        keep_redirects(transfer, ())
        transfer.queued_at = monotonic()
        if transfer.holds_body:
            transfer.sink = None
        self.submit(transfer)

    # Other ends of a hop

    def abort(self, transfer: Transfer, failure: HopFailure) -> None:
        """End the present hop with a failure, wherever it stands."""
        engine = self._engine
        handle = engine.running.get(transfer)
        if handle:
            handle.fail(failure)
            self.hop_ended(handle)
            engine.driver.touch()
        elif is_our_fault(failure, None, engine.clock, engine.config.engine):
            self._redo_after_shortage(transfer)
        else:
            self.end_unsent(transfer, failure)

    def end_unsent(self, transfer: Transfer, outcome: Answer | HopFailure) -> None:
        """The hop has ended without reaching libcurl: in the queue, in a lookup, or at a rule."""
        failure = outcome if isinstance(outcome, HopFailure) else None
        self._engine.stats.note_unsent(transfer.whose, failure)
        self._end_without_hop(transfer, outcome)

    def _end_without_hop(self, transfer: Transfer, outcome: Answer | HopFailure) -> None:
        """End a hop that libcurl never had, or whose reply a rule has replaced."""
        if transfer not in transfer.client.transfers:
            return
        answer, failure = (outcome, None) if isinstance(outcome, Answer) else (_NO_ANSWER, outcome)
        if not (transfer.started or (failure and failure.name == "deadline")):
            transfer.started = monotonic()
        status = heads.status(answer.head)
        has_rules = failure or status > 299 or transfer.plan.rules.after_success
        if has_rules or transfer.recorder or transfer.witness:
            reply = HopReply(status, answer.head, failure, is_answer=not failure)
            goes_on, failure = self._ask_after(transfer, reply, None)
            if goes_on:
                return
        if failure:
            self._leave(transfer)
            self.finish(transfer, result_without_hop(transfer, answer, b"", 0, failure))
        else:
            self._engine.replays.deliver(transfer, witness_answer(transfer, answer))

    def _redo_after_shortage(self, transfer: Transfer) -> None:
        engine = self._engine
        self._leave(transfer)
        engine.driver.spare_descriptors()
        engine.watchdog.disarm(transfer)
        transfer.timer = engine.loop.call_later(_SHORTAGE_DELAY, self.queue_again, transfer)

    def _leave(self, transfer: Transfer) -> None:
        """Take the present hop away from wherever it is."""
        engine = self._engine
        handle = engine.running.get(transfer)
        if handle:
            assert transfer.queue
            self._release(handle, transfer.queue, handle.size)
            engine.driver.touch()
        elif transfer.queue:
            engine.queue.withdraw(transfer, transfer.queue)
        elif transfer.rule_check:
            transfer.rule_check.cancel()
        elif transfer in engine.replays.of:
            engine.replays.drop(transfer)
        else:
            engine.stats.end_retry_wait(transfer)
        if recorder := transfer.recorder:
            transfer.request = recorder.asked
            recorder.abandon()
        transfer.queue = transfer.rule_check = transfer.lookup = transfer.recorder = None

    def cancel(self, transfer: Transfer) -> None:
        engine = self._engine
        if self._close_books(transfer):
            handle = engine.running.get(transfer)
            if handle and handle.has_final_head:  # which is all that a link checker waits for
                head = handle.head()
                engine.feedback.note(handle, heads.status(head), head, None)
            if handle:
                witness_cancel(transfer, handle)
            self._leave(transfer)
            engine.pumps.readers.drop_spool(transfer)
            transfer.sink = None
            if transfer.result:  # it had failed at submission
                engine.stats.note_failure(transfer.result, transfer.whose)
            else:
                engine.stats.note_cancel(transfer.whose)
            if engine.on_result:
                engine.on_result(transfer, transfer.result or failed(transfer.url, "cancelled", ""))
