"""Asking the rules whether a hop may go, for the plans that have such rules.

An answer can end a request on the spot, and a rule can release thousands of parked hops at once.
So hops wait here to be asked about: clients take turns, within a slice of time, and nothing of a
client's is asked about while it doesn't read its results.
"""

from collections import OrderedDict
from collections.abc import Callable
from time import monotonic

from mhs.engine.batches import FEW_TRANSFERS
from mhs.engine.outcomes import hop_of
from mhs.engine.queue import FairQueue
from mhs.engine.rules.base import Answer, Decision, Parked, Proceed, Verdict, Witness
from mhs.engine.transfer import ClientState, Transfer
from mhs.http.hops import HopFailure
from mhs.net.loop import Loop
from mhs.net.round_robin import RoundRobin


class RuleCheck:
    """One hop's way past the rules. They see it as their HopControl."""

    __slots__ = (
        "_crawl_delay",
        "_decide",
        "_next_rule",
        "_rule_runner",
        "first",
        "parked",
        "transfer",
    )

    def __init__(self, rule_runner: "RuleRunner", transfer: Transfer, first: bool) -> None:
        self.transfer = transfer
        self.first = first  # whether it goes to the front of each queue
        self.parked: Parked | None = None  # until the rule that parked it has decided
        self._rule_runner = rule_runner
        self._next_rule = 0
        self._decide: Decision | None = None
        self._crawl_delay = 0.0

    @property
    def seconds_spent(self) -> float:
        return self.transfer.seconds_spent

    @seconds_spent.setter
    def seconds_spent(self, seconds: float) -> None:
        self.transfer.seconds_spent = seconds

    @property
    def is_queued(self) -> bool:
        queue = self.transfer.queue
        return bool(queue and self.transfer in queue.waiting)

    def resume(self, decide: Decision) -> None:
        if self.transfer.rule_check is self:
            self._decide = decide
            self._rule_runner.wait_for_turn(self)

    def hurry(self) -> bool:
        transfer, self.first = self.transfer, True
        queue = transfer.queue
        if queue and transfer in queue.waiting:
            queue.waiting.move_to_end(transfer, last=False)
            if 0 < queue.client.per_origin <= queue.share.running:
                return False
        elif transfer.rule_check is self and self._decide:
            self._rule_runner.wait_for_turn(self)
        return not (transfer.paused or transfer.client.queue.paused)

    def set_witness(self, make: Callable[[], Witness]) -> None:
        self.transfer.witness = self.transfer.witness or make()

    def cancel(self) -> None:
        self._rule_runner.forget(self)
        parked, self.parked, self._decide = self.parked, None, None
        if parked:
            parked.on_cancel()

    @property
    def waits_for(self) -> str:
        return self.parked.reason if self.parked and not self._decide else ""

    def ask(self) -> Answer | HopFailure | Parked | float:
        """What keeps the hop from going. If nothing does, its Crawl-delay."""
        transfer = self.transfer
        rules, hop = transfer.plan.rules.before, hop_of(transfer)
        while self._next_rule < len(rules):
            decide, self._decide, self.parked = self._decide, None, None
            verdict: Verdict = decide() if decide else rules[self._next_rule].before(hop, self)
            if isinstance(verdict, Proceed):
                self._crawl_delay = verdict.crawl_delay or self._crawl_delay
                if verdict.recorder:
                    transfer.recorder, transfer.request = verdict.recorder, verdict.recorder.sent
            elif verdict is not None:
                if isinstance(verdict, Parked):
                    self.parked = verdict
                return verdict
            self._next_rule += 1
        return self._crawl_delay


class RuleRunner:
    def __init__(
        self,
        loop: Loop,
        fair_queue: FairQueue,
        batch: int,
        end_without_hop: Callable[[Transfer, Answer | HopFailure], None],
        is_behind: Callable[[ClientState], bool],
        is_shared: Callable[[], bool],
    ) -> None:
        """A client `is_behind` while too many of its answers wait to be passed on.

        The engine `is_shared` while it has several clients.
        """
        self._is_shared = is_shared
        self._fair_queue = fair_queue
        self._end_without_hop = end_without_hop
        self._is_behind = is_behind
        self._waiting: dict[ClientState, OrderedDict[RuleCheck, None]] = {}
        self._turns = RoundRobin(loop, self._serve, batch)
        self._light_turns = RoundRobin(loop, self._serve, batch)  # of clients with few transfers

    def submit(self, transfer: Transfer, first: bool) -> None:
        """Queue the present hop in the end, unless a rule wants otherwise."""
        if transfer.plan.rules.before:
            check = transfer.rule_check = RuleCheck(self, transfer, first)
            self.wait_for_turn(check)
        else:
            self._queue(transfer, first, 0)

    def wait_for_turn(self, check: RuleCheck) -> None:
        client = check.transfer.client
        waiting = self._waiting.get(client)
        if waiting is None:
            waiting = self._waiting[client] = OrderedDict()
            self.resume(client)
        waiting[check] = None
        if check.first:
            waiting.move_to_end(check, last=False)

    def forget(self, check: RuleCheck) -> None:
        client = check.transfer.client
        waiting = self._waiting.get(client)
        if waiting and check in waiting:
            del waiting[check]
            if not waiting:
                del self._waiting[client]

    def resume(self, client: ClientState) -> None:
        """The client may have room for results again."""
        if client not in self._waiting:
            return
        if len(client.transfers) <= FEW_TRANSFERS and self._is_shared():
            self._light_turns.add(client, in_this_turn=True)
        else:
            # Not in this turn: an embedded client that kept getting answers so would never come
            # to poll its sockets.
            self._turns.add(client)

    def _serve(self, client: ClientState) -> None:
        waiting = self._waiting.get(client)
        if not waiting or client.queue.paused or self._is_behind(client):
            return
        check = waiting.popitem(last=False)[0]
        if waiting:
            self.resume(client)
        else:
            del self._waiting[client]
        self._ask(check)

    def _ask(self, check: RuleCheck) -> None:
        transfer, verdict = check.transfer, check.ask()
        if isinstance(verdict, Parked):
            return
        transfer.rule_check = None
        if isinstance(verdict, tuple):
            self._end_without_hop(transfer, verdict)
        else:
            self._queue(transfer, check.first, verdict)

    def _queue(self, transfer: Transfer, first: bool, crawl_delay: float) -> None:
        transfer.queued_at = monotonic()
        client, access = transfer.client.queue, transfer.request.access
        terms = transfer.plan.terms_for(transfer.request, crawl_delay)
        origin = transfer.origin
        transfer.queue = self._fair_queue.add(transfer, client, origin, access, first, terms)
