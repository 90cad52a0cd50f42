"""The engine: takes transfers from the queue to libcurl and back, hop by hop.

    submit -> rules: before -> queue, route gate -> _start -> libcurl -> _hop_ended -> finish
                    ^                                                        |
                    +--------------- rules: after (redirect, retry) ---------+

A page that simply arrives takes `submit`, `_start`, `_hop_ended` and `finish` alone, and every line
in those shows in the benchmarks. Other cases branch off early.
"""

from collections.abc import Callable
from functools import partial
from time import monotonic

from mhs.config import Config
from mhs.engine.account import NO_ROOM_FOR_HEAD, ORDINARY_HEAD, Account
from mhs.engine.body.pump import deliver_end, head_so_far
from mhs.engine.body.pumps import Pumps
from mhs.engine.body.store import Store
from mhs.engine.clock import Clock
from mhs.engine.curl.driver import CurlDriver
from mhs.engine.curl.handle import Handle
from mhs.engine.curl.multi import IDLE_CONNECTIONS
from mhs.engine.feedback import SIGN_OF_A_LIMIT, HostFeedback
from mhs.engine.gate import RouteGate
from mhs.engine.guard import Guard
from mhs.engine.internal_requests import InternalRequests
from mhs.engine.outcomes import (
    end_recording,
    keep_redirects,
    next_step,
    qualify,
    result_without_hop,
)
from mhs.engine.queue import FairQueue
from mhs.engine.queue_records import OriginQueue
from mhs.engine.replay import Replays
from mhs.engine.rule_runner import RuleRunner
from mhs.engine.rules.base import Answer, HopReply, HopRule, NextStep, Resend, Retry, Services
from mhs.engine.rules.book import RuleBook
from mhs.engine.shortages import is_our_fault
from mhs.engine.stats import Stats
from mhs.engine.transfer import ClientState, Transfer
from mhs.engine.waiting import awaited
from mhs.engine.watchdog import Watchdog
from mhs.engine.witnessing import witness_answer, witness_cancel, witness_end
from mhs.errors import FAILURES, TransferError
from mhs.http import heads, urls
from mhs.http.hops import HopFailure, HopRequest, Redirect, with_exact_url, with_verbatim_url
from mhs.limits.messages import Coordinator, FromBroker, FromElector
from mhs.limits.single_flight import SingleFlight
from mhs.net.backlog import Backlog
from mhs.net.descriptors import raise_descriptor_limit
from mhs.net.loop import TIME_SLICE, Loop
from mhs.net.threads import Threads
from mhs.result import Facts, Progress, RedirectResponse, Result, failed

_MOST_TRANSFERS = 20_000
# Transfers to start, sockets to serve, and results to pass on, at a time. A longer run of the same
# work is cheaper. But with a client's whole window in one batch, a server and that client would
# take turns where they can overlap.
_BATCH_ALONE = 128
_BATCH_IN_A_SERVER = 34
_SLICE_FOR_ONE_CLIENT = 0.015
_CONNECTIONS_FOR_A_TRANSFER = 5
_FEW_TRANSFERS = 4
_SHORTAGE_DELAY = 0.1
_NO_ANSWER = Answer(b"", b"")
_QUEUED = Progress("queued", 0, None, 0)
_LOOKING_UP = Progress("connecting", 0, None, 0)
_ENCODED = b"\ncontent-encoding:"
_new_tuple = tuple.__new__  # makes a named tuple in half the time


class Engine:
    def __init__(self, loop: Loop, config: Config, coordinator: Coordinator | None = None) -> None:
        """Without a `coordinator`, host limits hold for this engine alone."""
        self.loop = loop
        self.backlog = Backlog(loop)
        self.config = config
        self.clock = clock = Clock()
        self.account = Account(config.limits)
        self.guard = Guard(config)
        self.store = Store(loop, config, self.account)
        # A third of the descriptors stays free for clients, lookups and second tries at IPv4.
        fitting = max(1, (raise_descriptor_limit() - 24) * 2 // 3)
        capacity = min(config.engine.max_transfers or _MOST_TRANSFERS, fitting)
        # With no more connections than transfers, each would be closed as its transfer ends.
        connections = max(
            capacity, min(_CONNECTIONS_FOR_A_TRANSFER * capacity, IDLE_CONNECTIONS, fitting)
        )
        batch = _BATCH_IN_A_SERVER if coordinator else _BATCH_ALONE
        self._gate = gate = RouteGate(
            loop,
            clock,
            config.engine,
            unpark=lambda queue: self.queue.unpark(queue),
            on_lookup=self._lookup_begins,
            on_failure=self.abort,
        )
        self.queue: FairQueue = FairQueue(
            loop,
            config,
            capacity,
            batch,
            coordinator,
            gate.admit,
            self._start,
            lambda: self.account.clients > 1 and self._driver.is_behind(),
        )
        self._driver: CurlDriver = CurlDriver(
            loop,
            clock,
            config,
            self.guard,
            connections,
            batch,
            on_ended=self._hop_ended,
            on_handshake=partial(gate.handshake_ends, for_good=True),
            on_settled=lambda: self._pumps.attend(),
        )
        self._feedback = HostFeedback(self.queue.leases, config.engine)
        self.running = self._driver.running
        # For tunnels, which open their connections themselves:
        self.resolver, self.curl_options = gate.resolver, self._driver.shared.options
        self.tunnels = 0  # that are open or opening
        self.stats = Stats(self.running.values())
        self._threads = Threads(loop)
        self._flights = SingleFlight(loop, coordinator)
        self._replays = Replays(
            loop,
            self._threads,
            self.store,
            finish=self.finish,
            on_lost=self._queue_again,
            on_room=lambda client: self._rule_runner.resume(client),
        )
        self._rule_runner: RuleRunner = RuleRunner(
            loop, self.queue, batch, self._end_unsent, self._replays.is_behind
        )
        self._pumps: Pumps = Pumps(
            loop,
            self._driver,
            self.store,
            config.limits.max_memory,
            others_wait=self.queue.others_wait_for,
            end_hop=self._hop_ended,
            finish=self.finish,
        )
        self._watchdog = Watchdog(
            loop,
            clock,
            self._driver,
            self._pumps,
            self.abort,
            partial(awaited, fair_queue=self.queue),
        )
        # Told of the end of every transfer, also of one that is cancelled.
        self.on_result: Callable[[Transfer, Result], None] | None = None
        services = Services(
            loop,
            self.clock,
            self._threads,
            self._flights,
            InternalRequests(self).fetch,
            self.guard.address_test,
            self.stats.add_to_counter,
        )
        self.rule_book: RuleBook = RuleBook(config.engine, services)

    def receive(self, message: FromBroker | FromElector) -> None:
        """A message from the coordinator."""
        if isinstance(message, FromElector):
            self._flights.receive(message)
        else:
            self.queue.receive(message)

    # The way of a request

    def submit(self, transfer: Transfer) -> None:
        """Begin an attempt. Raises TransferError for a URL that won't do."""
        target, origin, credentials = urls.parse(transfer.url)
        plan = transfer.plan
        request = plan.request
        if credentials and not request.auth:
            request = request._replace(auth=credentials)
        if origin.scheme[0] == "f" and (request.method not in ("GET", "HEAD") or request.body):
            raise TransferError("bad_request", "FTP takes only GET and HEAD, without a body")
        if request.exact_url:
            request = with_exact_url(request, transfer.url, target, origin)
        elif "%" in target:
            request = with_verbatim_url(request, target)
        transfer.target, transfer.origin, transfer.request = target, origin, request
        if plan.rules.before:
            self._rule_runner.submit(transfer, first=False)
        else:
            terms = plan.terms if request is plan.request else plan.terms_for(request)
            client = transfer.client.queue
            transfer.queue = self.queue.add(transfer, client, origin, request.access, False, terms)
        if plan.deadline:
            self._watchdog.arm(transfer)

    def _lookup_begins(self, transfer: Transfer) -> None:
        transfer.started = transfer.started or monotonic()
        if transfer.plan.first_check:
            self._watchdog.arm(transfer)

    def _start(self, queue: OriginQueue, count: int) -> None:
        route, now = queue.route, monotonic()
        take, start = queue.waiting.popitem, self._driver.start
        self._driver.touch()
        if not self._watchdog.is_sweeping:
            self._watchdog.sweep_later()
        if not route.handshake_done:
            self._gate.handshake_begins(route)
        # A client with a few transfers must not wait until others' thousands have been served.
        own = queue.client.running + len(queue.waiting) - count
        favoured = own <= _FEW_TRANSFERS and self.account.clients > 1
        for _ in range(count):
            transfer = take(False)[0]
            if not transfer.started:
                transfer.started = now
            start(transfer, route, now, favoured)
            if transfer.plan.first_check:
                self._watchdog.arm_at_start(transfer)

    def _hop_ended(self, handle: Handle) -> None:
        transfer = handle.transfer
        plan, size = transfer.plan, handle.size
        status, head = handle.conclude()
        lower_head = head.lower()  # searched with rfind, since `in` is slow on bytes
        if handle.failure:
            body = b""
            if not self._pumps.pass_on_remains(handle):
                return
        elif size and (handle in self._pumps.of or lower_head.rfind(_ENCODED) > 0):
            end = self._pumps.finish(handle)
            if end is None:
                return
            body, size = end
        else:
            body = b"".join(handle.chunks)
        failure, queue = handle.failure, transfer.queue
        assert queue
        if failure and is_our_fault(failure, handle, self.clock, self.config.engine):
            self._redo_after_shortage(transfer)
            return
        went_wrong = failure or status > 399
        first_byte = handle.microseconds_to_first_byte() if head or size else 0
        if self.stats.traffic is not None:
            traffic = self.stats.traffic[queue.whose]
            if first_byte and not transfer.upload:  # which would count as the host's time
                traffic.answers += 1
                traffic.microseconds += first_byte
            if went_wrong:
                traffic.note_problem(status, failure)
        is_measured = queue.lease.watch or (queue.ramp and queue.ramp.is_reached)
        if went_wrong or is_measured or lower_head.rfind(SIGN_OF_A_LIMIT) > 0:
            retry_after = self._feedback.note(handle, status, head, failure)
        else:
            retry_after = 0.0
            queue.route.answers += 1
        rules = plan.rules.after if failure or status > 299 else plan.rules.after_success
        if rules or transfer.recorder or transfer.witness:
            reply = HopReply(status, head, failure, retry_after)
            goes_on, failure = self._ask_after(transfer, rules, reply, handle)
            if goes_on:
                return
        submitted, before_hop = transfer.submitted, 0.0
        if transfer.lookup:
            before_hop = transfer.lookup_seconds * 1e6
        facts = (
            size,
            transfer.attempts,
            0,
            (transfer.started - submitted) * 1e6,
            before_hop + handle.microseconds_to_connect() if handle.connects else 0,
            before_hop + first_byte if head or size else 0,
            (monotonic() - submitted) * 1e6,
            transfer.target.encode(),
        )
        self._release(transfer, handle, size)
        result = Result(transfer.url, status, None, "", head, body, _new_tuple(Facts, facts))
        if failure or status > 399 or plan.discard_body:
            qualify(transfer, result, failure)
        self.finish(transfer, result)

    def _release(self, transfer: Transfer, handle: Handle, size: int) -> None:
        """Take a hop away from libcurl, and its slot away from the transfer."""
        queue, transfer.queue = transfer.queue, None
        assert queue
        if handle in self._pumps.of:
            self._pumps.forget(handle)
        self.stats.bytes += size
        if self.stats.traffic is not None:
            self.stats.traffic[queue.whose].bytes += size
        self._driver.release(handle)
        if not queue.route.handshake_done:
            self._gate.handshake_ends(queue.route, for_good=False)
        self.queue.release(queue, size)

    def finish(self, transfer: Transfer, result: Result) -> None:
        """Hand over a transfer's one result, unless it has been cancelled."""
        if transfer.streamed_attempt and self._pumps.readers.keeps_back(transfer, result):
            return
        if not self._close_books(transfer):
            return
        result.redirects = transfer.redirects
        try:
            body = None
            if transfer.holds_body or transfer.streamed_attempt:
                body = deliver_end(transfer, result, self.store)
            transfer.result, transfer.sink = result, None
            if result.error:
                transfer.code = transfer.code or FAILURES[result.error].code
                self.stats.note_failure(result, transfer.whose)
            else:
                self.stats.succeeded += 1
            if result.cache:
                self.stats.note_cache_hit(result, transfer.whose)
            if self.on_result:
                self.on_result(transfer, result)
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
            self._watchdog.disarm(transfer)
        if transfer.upload:
            transfer.upload.close()
        if client.watched:
            client.watched.pop(transfer, None)
        return True

    # The rules

    def _ask_after(
        self, transfer: Transfer, rules: tuple[HopRule, ...], reply: HopReply, handle: Handle | None
    ) -> tuple[bool, HopFailure | None]:
        """Whether the request goes on, with another hop or an answer. If not, its failure."""
        stand_in = end_recording(transfer, reply, handle) if transfer.recorder else None
        step: NextStep
        if isinstance(stand_in, Resend):
            step, stand_in = stand_in, None
        else:
            step = next_step(transfer, rules, reply)
        if transfer.witness:
            witness_end(transfer, reply, handle, step, has_stand_in=bool(stand_in))
        goes_on, failure = self._take_step(transfer, step, reply)
        if stand_in and not goes_on:
            self._leave(transfer)
            self._watchdog.arm(transfer)
            self._end_without_hop(transfer, stand_in)
            return True, None
        return goes_on, failure

    def _take_step(
        self, transfer: Transfer, step: NextStep, reply: HopReply
    ) -> tuple[bool, HopFailure | None]:
        if isinstance(step, Redirect):
            size = len(reply.head)  # which is kept for the result
            if size > ORDINARY_HEAD and not transfer.client.account.has_room(size):
                return False, NO_ROOM_FOR_HEAD
            self._follow(transfer, reply, step)
        elif isinstance(step, Resend):
            self._send_next(transfer, transfer.target, transfer.origin, step.request)
        elif isinstance(step, Retry):
            self._leave(transfer)
            self._watchdog.disarm(transfer)
            transfer.timer = self.loop.call_later(step.delay, self._retry, transfer)
            self.stats.begin_retry_wait(transfer, transfer.whose)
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
        handle = self.running.get(transfer)
        transfer.seconds_spent += transfer.lookup_seconds + (handle.age() if handle else 0)
        self._leave(transfer)
        transfer.target, transfer.origin, transfer.request = url, origin, request
        self._queue_again(transfer)

    def _queue_again(self, transfer: Transfer) -> None:
        self._rule_runner.submit(transfer, first=True)
        self._watchdog.arm(transfer)

    def _retry(self, transfer: Transfer) -> None:
        self.stats.end_retry_wait(transfer)
        self.stats.retries += 1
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
        handle = self.running.get(transfer)
        if handle:
            handle.fail(failure)
            self._hop_ended(handle)
            self._driver.touch()
        elif is_our_fault(failure, None, self.clock, self.config.engine):
            self._redo_after_shortage(transfer)
        else:
            self._end_unsent(transfer, failure)

    def _end_unsent(self, transfer: Transfer, outcome: Answer | HopFailure) -> None:
        """The hop has ended without reaching libcurl: in the queue, in a lookup, or at a rule."""
        if self.stats.traffic is not None:
            traffic = self.stats.traffic[transfer.whose]
            traffic.unsent += 1
            # A deadline that passes in the queue says nothing about the host.
            if isinstance(outcome, HopFailure) and outcome.name != "deadline":
                traffic.note_problem(0, outcome)
        self._end_without_hop(transfer, outcome)

    def _end_without_hop(self, transfer: Transfer, outcome: Answer | HopFailure) -> None:
        """End a hop that libcurl never had, or whose reply a rule has replaced."""
        if transfer not in transfer.client.transfers:
            return
        plan = transfer.plan
        answer, failure = (outcome, None) if isinstance(outcome, Answer) else (_NO_ANSWER, outcome)
        if not (transfer.started or (failure and failure.name == "deadline")):
            transfer.started = monotonic()
        status = heads.status(answer.head)
        rules = plan.rules.after if failure or status > 299 else plan.rules.after_success
        if rules or transfer.recorder or transfer.witness:
            reply = HopReply(status, answer.head, failure, is_answer=not failure)
            goes_on, failure = self._ask_after(transfer, rules, reply, None)
            if goes_on:
                return
        if failure:
            self._leave(transfer)
            self.finish(transfer, result_without_hop(transfer, answer, b"", 0, failure))
        else:
            self._replays.deliver(transfer, witness_answer(transfer, answer))

    def _redo_after_shortage(self, transfer: Transfer) -> None:
        self._leave(transfer)
        self._driver.spare_descriptors()
        self._watchdog.disarm(transfer)
        transfer.timer = self.loop.call_later(_SHORTAGE_DELAY, self._queue_again, transfer)

    def _leave(self, transfer: Transfer) -> None:
        """Take the present hop away from wherever it is."""
        handle = self.running.get(transfer)
        if handle:
            self._release(transfer, handle, handle.size)
            self._driver.touch()
        elif transfer.queue:
            self.queue.withdraw(transfer, transfer.queue)
        elif transfer.rule_check:
            transfer.rule_check.cancel()
        elif transfer in self._replays.of:
            self._replays.drop(transfer)
        else:
            self.stats.end_retry_wait(transfer)
        if recorder := transfer.recorder:
            transfer.request = recorder.asked
            recorder.abandon()
        transfer.queue = transfer.rule_check = transfer.lookup = transfer.recorder = None

    # For a transfer's owner

    def note_clients(self) -> None:
        """Their number has changed. Longer slices are cheaper, while they keep no other waiting."""
        self.loop.time_slice = TIME_SLICE if self.account.clients > 1 else _SLICE_FOR_ONE_CLIENT

    def cancel(self, transfer: Transfer) -> None:
        if self._close_books(transfer):
            handle = self.running.get(transfer)
            if handle and handle.has_final_head:  # which is all that a link checker waits for
                head = handle.head()
                self._feedback.note(handle, heads.status(head), head, None)
            if handle:
                witness_cancel(transfer, handle)
            self._leave(transfer)
            self._pumps.readers.drop_spool(transfer)
            transfer.sink = None
            if transfer.result:  # it had failed at submission
                self.stats.note_failure(transfer.result, transfer.whose)
            else:
                self.stats.note_cancel(transfer.whose)
            if self.on_result:
                self.on_result(transfer, transfer.result or failed(transfer.url, "cancelled", ""))

    def count_deadline_from(self, transfer: Transfer, when: float) -> None:
        if transfer.timer:
            transfer.submitted = when
            self._watchdog.arm(transfer)

    def set_transfer_paused(self, transfer: Transfer, paused: bool) -> None:
        transfer.paused = paused
        if not paused:
            self._reads_again(transfer.client)

    def set_client_paused(self, client: ClientState, paused: bool) -> None:
        self.queue.set_paused(client.queue, paused)
        if not paused:
            self._reads_again(client)

    def _reads_again(self, client: ClientState) -> None:
        self._pumps.readers.resume(client)
        self._replays.resume(client)
        self._rule_runner.resume(client)

    def progress(self, transfer: Transfer) -> Progress:
        handle = self.running.get(transfer)
        if handle:
            return self._pumps.progress(handle)
        if replay := self._replays.of.get(transfer):
            return replay.progress()
        return _LOOKING_UP if transfer.lookup else _QUEUED

    def trend(self, transfer: Transfer) -> str:
        handle = self.running.get(transfer)
        return self._pumps.trend(handle) if handle else "constant"

    def head(self, transfer: Transfer) -> Result | None:
        handle = self.running.get(transfer)
        return head_so_far(transfer, handle.head()) if handle and handle.has_final_head else None

    def close(self) -> None:
        for transfer, handle in self.running.items():
            witness_cancel(transfer, handle)
        self._gate.close()
        self._driver.close()
        self._replays.close()
        self.rule_book.close()
        self._threads.close()
        self.store.close()
