"""Running the body pumps of the hops that ask for it, at the pace of their clients."""

from collections.abc import Callable
from time import monotonic

from mhs.engine.body import meter
from mhs.engine.body.pump import SMALLEST_PORTION, BodyPump
from mhs.engine.body.store import Store
from mhs.engine.curl.driver import CurlDriver
from mhs.engine.curl.handle import LARGEST_PORTION, Handle
from mhs.engine.transfer import ClientState, Transfer
from mhs.errors import TransferError
from mhs.hops import HopFailure
from mhs.net.loop import Loop
from mhs.result import Progress


class Pumps:
    def __init__(
        self, loop: Loop, driver: CurlDriver, store: Store, end_hop: Callable[[Handle], None]
    ) -> None:
        self.of: dict[Handle, BodyPump] = {}
        self._loop = loop
        self._driver = driver
        self._shared = driver.shared
        self._store = store
        self._end_hop = end_hop
        # Hops whose data waits for their client to read.
        self._stalled: dict[ClientState, dict[Handle, None]] = {}

    def attend(self) -> None:
        flagged = self._shared.flagged
        # Portions shrink as transfers multiply.
        share = self._store.max_memory // (4 * len(self._driver.running) + 1)
        self._shared.portion = max(SMALLEST_PORTION, min(LARGEST_PORTION, share))
        for _ in range(len(flagged)):
            handle = flagged.popleft()
            if not handle.flagged:  # its hop has ended since
                continue
            transfer = handle.transfer
            try:
                self._attend(transfer, handle)
            except TransferError as error:
                handle.fail(HopFailure(error.name, str(error)))
                self._end_hop(handle)
                self._driver.touch()
            except Exception as error:
                transfer.client.on_error(error)

    def _pump_of(self, handle: Handle) -> BodyPump:
        pump = self.of.get(handle)
        if pump is None:
            pump = self.of[handle] = BodyPump(handle, self._store)
        return pump

    def _attend(self, transfer: Transfer, handle: Handle) -> None:
        pump = self._pump_of(handle)
        if handle.unflag() or len(pump.samples) == 1:
            pump.sample()
        pump.inspect()
        reads = transfer.holds_body or not (transfer.paused or transfer.client.queue.paused)
        if not (reads or pump.unwanted):
            self._stalled.setdefault(transfer.client, {})[handle] = None
            return
        pump.pump(self._shared.portion)
        if self.of.get(handle) is not pump:  # its sink has cancelled it
            return
        if pump.received_all:
            self._end_hop(handle)
            self._driver.touch()
        elif pump.has_work:
            self._attend_again(transfer)
        elif handle.paused and (lead := handle.lead()) > 0:
            self._loop.call_later(lead, self._attend_again, transfer)
        elif handle.paused:
            handle.resume()

    def _attend_again(self, transfer: Transfer) -> None:
        handle = self._driver.running.get(transfer)
        if handle in self.of:
            assert handle
            handle.flag()
            self._driver.touch()

    def finish(self, handle: Handle, status: int) -> tuple[bytes, int] | None:
        """At a hop's end: the rest of its body, and the whole size. None: it ends again later."""
        try:
            end = self._pump_of(handle).finish(status, self._shared.portion)
        except TransferError as error:
            handle.fail(HopFailure(error.name, str(error)))
            return b"", handle.size
        if end is None:
            self._attend_again(handle.transfer)
        return end

    def forget(self, handle: Handle) -> None:
        del self.of[handle]
        client = handle.transfer.client
        if client in self._stalled:
            self._stalled[client].pop(handle, None)
            if not self._stalled[client]:
                del self._stalled[client]

    def resume_client(self, client: ClientState) -> None:
        for handle in self._stalled.pop(client, ()):
            self._attend_again(handle.transfer)

    def resume_transfer(self, transfer: Transfer) -> None:
        self._attend_again(transfer)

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
