"""Running the body pumps of the hops that ask for it, within a time slice in each turn.

A hop asks when it has collected a portion, or very many chunks. Those that have less to show are
found by a sweep, so that a head or a small event reaches its sink soon although no more follows.
Clients take turns, so one with costly bodies delays another by one step at most.
"""

from collections import OrderedDict, deque
from collections.abc import Callable
from time import monotonic

from mhs.engine.body import meter
from mhs.engine.body.pump import BodyPump, decode_without_pump
from mhs.engine.body.readers import SlowReaders
from mhs.engine.body.store import Store
from mhs.engine.curl.driver import CurlDriver
from mhs.engine.curl.handle import Handle
from mhs.engine.curl.shared import LARGEST_PORTION
from mhs.engine.queue_records import OriginQueue
from mhs.engine.transfer import ClientState, Transfer
from mhs.errors import TransferError
from mhs.http.hops import HopFailure
from mhs.net.loop import Loop, Timer
from mhs.result import Progress, Result

_SMALLEST_PORTION = 16 * 1024
_SWEEP_EVERY = 0.03  # seconds. A hop that is younger than this is left to end by itself.
_BREAKS = ("truncated", "reset", "stalled", "timeout")


class Pumps:
    def __init__(
        self,
        loop: Loop,
        driver: CurlDriver,
        store: Store,
        max_memory: int,
        *,
        others_wait: Callable[[OriginQueue], bool],
        end_hop: Callable[[Handle], None],
        finish: Callable[[Transfer, Result], None],
    ) -> None:
        self.of: dict[Handle, BodyPump] = {}
        self.readers = SlowReaders(
            loop, store, others_wait=self._others_wait_for, attend=self._attend_soon, finish=finish
        )
        self._loop = loop
        self._driver = driver
        self._shared = driver.shared
        self._shared.overflow = lambda handle: self._pump_of(handle).intake.overflow()
        self._store = store
        self._max_memory = max_memory
        self._others_wait = others_wait
        self._end_hop = end_hop
        self._due: OrderedDict[ClientState, deque[Handle]] = OrderedDict()
        self._short_of_memory: dict[ClientState, dict[Handle, None]] = {}
        self._turn = 0  # the loop's, for which the next figure holds
        self._seconds_spent = 0.0
        self._worked_until = 0.0
        self._sweep_timer: Timer | None = None
        self._next_turn: Timer | None = None

    def attend(self) -> None:
        """Call whenever libcurl has been at work."""
        running, flagged, due = self._driver.running, self._shared.flagged, self._due
        if running and not self._sweep_timer:
            self._sweep_timer = self._loop.call_later(_SWEEP_EVERY, self._sweep)
        if self._store.in_memory:
            self._store.yield_memory()
        # Portions shrink as transfers multiply.
        share = self._max_memory // (8 * len(running) + 1)
        self._shared.portion = max(_SMALLEST_PORTION, min(LARGEST_PORTION, share))
        while flagged:
            handle = flagged.popleft()
            if handle.flagged:  # or else its hop has ended since
                due.setdefault(handle.transfer.client, deque()).append(handle)
        while due and self._has_time():
            client, handles = due.popitem(last=False)
            handle = handles.popleft()
            if handles:
                due[client] = handles
            if handle.flagged and handle.transfer.client is client:
                began = monotonic()
                self._attend_safely(handle)
                self._note_work(began)
        if due and not (self._next_turn and self._next_turn.pending):
            self._next_turn = self._loop.call_later(self._rest(), self._driver.touch)

    def _has_time(self) -> bool:
        if self._turn != self._loop.turns and not self._rest():
            self._turn, self._seconds_spent = self._loop.turns, 0.0
        return self._seconds_spent < self._loop.time_slice

    def _rest(self) -> float:
        """How long to leave the loop to others, after a step that was longer than the slice.

        Brotli fills its window in one step, which can take 30 ms.
        """
        overrun = self._seconds_spent - 2 * self._loop.time_slice
        return max(0.0, self._worked_until + overrun - monotonic()) if overrun > 0 else 0.0

    def _note_work(self, began: float) -> None:
        self._worked_until = monotonic()
        self._seconds_spent += self._worked_until - began

    def _sweep(self) -> None:
        self._sweep_timer = None
        born_by = self._loop.now - _SWEEP_EVERY
        with_news = [
            handle
            for handle in self._driver.running.values()
            if len(handle.lines) + handle.size != handle.attended_at
        ]
        for handle in with_news:
            if handle.began < born_by:
                handle.flag()
        for client in self._short_of_memory:
            self._try_memory_again(client)
        if with_news:
            self._driver.touch()

    def _attend_soon(self, handle: Handle) -> None:
        handle.flag()
        self._driver.touch()

    def _attend_safely(self, handle: Handle) -> None:
        client = handle.transfer.client
        try:
            self._attend(handle)
        except TransferError as error:
            handle.fail(HopFailure.of(error))
            self._end_hop(handle)
            self._driver.touch()
        except Exception as error:
            client.on_error(error)

    def _pump_of(self, handle: Handle) -> BodyPump:
        pump = self.of.get(handle)
        if pump is None:
            pump = self.of[handle] = BodyPump(handle, self._store)
        return pump

    def _attend(self, handle: Handle) -> None:
        pump = self._pump_of(handle)
        handle.unflag()
        pump.sample()
        if not pump.inspect() or not (pump.unwanted or self.readers.may_write(handle)):
            return
        pump.pump(self._shared.portion)
        if self.of.get(handle) is not pump:  # its sink has cancelled it
            return
        self._note_memory_wait(handle, pump.short_of_memory)
        if pump.short_of_memory:
            return
        if pump.has_work:
            self._attend_soon(handle)
        elif pump.received_all:
            self._end_hop(handle)
            self._driver.touch()
        elif handle.paused and (lead := handle.lead()) > 0:
            self._loop.call_later(lead, self._end_bandwidth_wait, handle, pump)
        elif handle.paused:
            handle.resume()

    def _end_bandwidth_wait(self, handle: Handle, pump: BodyPump) -> None:
        if self.of.get(handle) is pump:
            self._attend_soon(handle)

    def finish(self, handle: Handle, head: bytes) -> tuple[bytes, int] | None:
        """At a hop's end: the rest of its body, and the whole size. None: it ends again later."""
        began, portion = monotonic(), self._shared.portion if self._has_time() else 0
        try:
            page = None if handle in self.of else decode_without_pump(handle, head, portion)
            end = self._pump_of(handle).finish(portion) if page is None else (page, len(page))
        except TransferError as error:
            handle.fail(HopFailure.of(error))
            return b"", handle.size
        finally:
            if portion:
                self._note_work(began)
        if end is None:
            self._attend_soon(handle)
        return end

    def pass_on_remains(self, handle: Handle) -> bool:
        """Give a sink what came before a hop broke off, so that a download can go on from there.

        False if the transfer has been cancelled meanwhile.
        """
        transfer, failure = handle.transfer, handle.failure
        # Whoever wants the bytes as sent gets them all, however few.
        least = _SMALLEST_PORTION if transfer.plan.decode else 1
        broke_off = failure and failure.name in _BREAKS and handle.size >= least
        if broke_off and not transfer.holds_body:
            try:
                pump = self._pump_of(handle)
                if pump.inspect() and not pump.decodes and self.readers.may_write(handle):
                    pump.pump(self._shared.portion)
            except TransferError:
                pass  # the hop has its failure already
            except Exception as error:
                transfer.client.on_error(error)
        return self._driver.running.get(transfer) is handle

    def forget(self, handle: Handle) -> None:
        self.of.pop(handle).close()
        self.readers.end_stall(handle)
        if not handle.transfer.streamed_attempt:  # it failed before its spool got anything
            self.readers.drop_spool(handle.transfer)
        if self._short_of_memory:
            self._note_memory_wait(handle, False)
            for client in self._short_of_memory:
                self._try_memory_again(client)

    def _note_memory_wait(self, handle: Handle, waits: bool) -> None:
        client = handle.transfer.client
        if waits:
            self._short_of_memory.setdefault(client, {})[handle] = None
        elif handle in self._short_of_memory.get(client, ()):
            del self._short_of_memory[client][handle]
            if self._short_of_memory[client]:
                self._try_memory_again(client)
            else:
                del self._short_of_memory[client]

    def _try_memory_again(self, client: ClientState) -> None:
        """Only the first in line. If it gets its room, the next is tried.

        Those that wait for their reader are passed over: they are attended to when that wait ends.
        """
        for handle in self._short_of_memory[client]:
            if not self.readers.is_stalled(handle):
                self._attend_soon(handle)
                return

    def _others_wait_for(self, handle: Handle) -> bool:
        """Whether a hop that doesn't move keeps something from others."""
        if self._short_of_memory and self.of[handle].decoder_bytes:
            return True
        assert handle.transfer.queue
        return self._others_wait(handle.transfer.queue)

    def progress(self, handle: Handle) -> Progress:
        if not handle.lines:
            return Progress("connected" if handle.is_connected else "connecting", 0, None, 0)
        rate = meter.rate(self._history(handle), monotonic())
        return Progress("receiving", handle.received(), handle.announced_length(), rate)

    def trend(self, handle: Handle) -> str:
        return meter.trend(self._history(handle), monotonic())

    def _history(self, handle: Handle) -> list[meter.Sample]:
        samples = list(self.of[handle].samples) if handle in self.of else [(handle.began, 0)]
        if handle.size:
            samples.append((handle.last_write_at, handle.received()))
        return samples
