"""The engine: makes its parts, connects them, and is what their users hold.

What happens to a transfer is in lifecycle.py.
"""

from collections.abc import Callable
from functools import partial

from mhs.config import Config
from mhs.engine.account import Account
from mhs.engine.batches import BATCH_ALONE, BATCH_IN_A_SERVER
from mhs.engine.body.pump import head_so_far
from mhs.engine.body.pumps import Pumps
from mhs.engine.body.store import Store
from mhs.engine.clock import Clock
from mhs.engine.curl.driver import CurlDriver
from mhs.engine.curl.multi import IDLE_CONNECTIONS
from mhs.engine.feedback import HostFeedback
from mhs.engine.gate import RouteGate
from mhs.engine.guard import Guard
from mhs.engine.internal_requests import InternalRequests
from mhs.engine.lifecycle import Lifecycle
from mhs.engine.queue import FairQueue
from mhs.engine.replay import Replays
from mhs.engine.rule_runner import RuleRunner
from mhs.engine.rules.base import Services
from mhs.engine.rules.book import RuleBook
from mhs.engine.stats import Stats
from mhs.engine.transfer import ClientState, Transfer
from mhs.engine.waiting import awaited
from mhs.engine.watchdog import Watchdog
from mhs.engine.witnessing import witness_cancel
from mhs.limits.messages import Coordinator, FromBroker, FromElector
from mhs.limits.single_flight import SingleFlight
from mhs.net.backlog import Backlog
from mhs.net.descriptors import raise_descriptor_limit
from mhs.net.loop import TIME_SLICE, Loop
from mhs.net.threads import Threads
from mhs.result import Progress, Result

_MOST_TRANSFERS = 20_000
_SLICE_FOR_ONE_CLIENT = 0.015
_CONNECTIONS_FOR_A_TRANSFER = 5
_QUEUED = Progress("queued", 0, None, 0)
_LOOKING_UP = Progress("connecting", 0, None, 0)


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
        batch = BATCH_IN_A_SERVER if coordinator else BATCH_ALONE
        self._lifecycle = lifecycle = Lifecycle(self)
        self.submit, self.finish, self.abort = lifecycle.submit, lifecycle.finish, lifecycle.abort
        self.gate = gate = RouteGate(
            loop,
            clock,
            config.engine,
            unpark=lambda queue: self.queue.unpark(queue),
            on_lookup=lifecycle.lookup_begins,
            on_failure=self.abort,
        )
        self.queue: FairQueue = FairQueue(
            loop,
            config,
            capacity,
            batch,
            coordinator,
            gate.admit,
            lifecycle.start,
            lambda: self.account.clients > 1 and self.driver.is_behind(),
        )
        self.driver: CurlDriver = CurlDriver(
            loop,
            clock,
            config,
            self.guard,
            connections,
            batch,
            on_ended=lifecycle.hop_ended,
            on_handshake=partial(gate.handshake_ends, for_good=True),
            on_settled=lambda: self.pumps.attend(),
        )
        self.feedback = HostFeedback(self.queue.leases, config.engine)
        self.running = self.driver.running
        # For tunnels, which open their connections themselves:
        self.resolver, self.curl_options = gate.resolver, self.driver.shared.options
        self.tunnels = 0  # that are open or opening
        self.stats = Stats(self.running.values())
        self._threads = Threads(loop)
        self._flights = SingleFlight(loop, coordinator)
        self.replays = Replays(
            loop,
            self._threads,
            self.store,
            finish=self.finish,
            on_lost=lifecycle.queue_again,
            on_room=lambda client: self.rule_runner.resume(client),
        )
        self.rule_runner: RuleRunner = RuleRunner(
            loop,
            self.queue,
            batch,
            lifecycle.end_unsent,
            self.replays.is_behind,
            lambda: self.account.clients > 1,
        )
        self.pumps: Pumps = Pumps(
            loop,
            self.driver,
            self.store,
            config.limits.max_memory,
            others_wait=self.queue.others_wait_for,
            end_hop=lifecycle.hop_ended,
            finish=self.finish,
        )
        self.watchdog = Watchdog(
            loop,
            clock,
            self.driver,
            self.pumps,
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

    # For a transfer's owner

    def note_clients(self) -> None:
        """Their number has changed. Longer slices are cheaper, while they keep no other waiting."""
        self.loop.time_slice = TIME_SLICE if self.account.clients > 1 else _SLICE_FOR_ONE_CLIENT

    def cancel(self, transfer: Transfer) -> None:
        self._lifecycle.cancel(transfer)

    def count_deadline_from(self, transfer: Transfer, when: float) -> None:
        if transfer.timer:
            transfer.submitted = when
            self.watchdog.arm(transfer)

    def set_transfer_paused(self, transfer: Transfer, paused: bool) -> None:
        transfer.paused = paused
        if not paused:
            self._reads_again(transfer.client)

    def set_client_paused(self, client: ClientState, paused: bool) -> None:
        self.queue.set_paused(client.queue, paused)
        if not paused:
            self._reads_again(client)

    def _reads_again(self, client: ClientState) -> None:
        self.pumps.readers.resume(client)
        self.replays.resume(client)
        self.rule_runner.resume(client)

    def progress(self, transfer: Transfer) -> Progress:
        handle = self.running.get(transfer)
        if handle:
            return self.pumps.progress(handle)
        if replay := self.replays.of.get(transfer):
            return replay.progress()
        return _LOOKING_UP if transfer.lookup else _QUEUED

    def trend(self, transfer: Transfer) -> str:
        handle = self.running.get(transfer)
        return self.pumps.trend(handle) if handle else "constant"

    def head(self, transfer: Transfer) -> Result | None:
        handle = self.running.get(transfer)
        return head_so_far(transfer, handle.head()) if handle and handle.has_final_head else None

    def close(self) -> None:
        for transfer, handle in self.running.items():
            witness_cancel(transfer, handle)
        self.gate.close()
        self.driver.close()
        self.replays.close()
        self.rule_book.close()
        self._threads.close()
        self.store.close()
