"""Keeping the pauses of Python's garbage collector short.

A collection can't be interrupted, and takes time for each object that it looks at. Transfers form
no cycles, so there is little to find. Young objects are looked at in small batches, and all objects
together preferably when the process holds few. This is for mhs's own processes: an embedded
client leaves the collector alone.
"""

import contextlib
import gc
import sys
from time import monotonic

_YOUNG_BATCH = 20_000
_BATCHES_UNTIL_FORCED = 200  # for a process that is never quiet
_QUIET_PAGES = 2000
_QUIET_BYTES = 8 << 20
# With full tables of hosts, a full collection takes tenths of a second. So each is followed by a
# rest of this many times its length, and few requests meet one.
_REST = 2000
_SPARE_BLOCKS_WHILE_BUSY = 4_000_000  # of Python's allocator: a few hundred megabytes
_NEVER = 1 << 30


def tune_collector(batches_until_forced: int = _BATCHES_UNTIL_FORCED) -> None:
    gc.freeze()  # what imports, or a fork, have brought along
    gc.set_threshold(_YOUNG_BATCH, 0, batches_until_forced)


class GarbageCollector:
    """For a process whose clients wait while it collects. Make it once all is set up."""

    def __init__(self) -> None:
        tune_collector(batches_until_forced=_NEVER)
        self._rests_until = 0.0
        self._blocks = sys.getallocatedblocks()  # after the last full collection

    def collect(self, pages: int, pinned_bytes: int, has_clients: bool) -> None:
        """Call every few seconds.

        Python counts new objects less freed ones. Where a full table drops an entry for each new
        one, it would put off the young ones until they are most of the heap.
        """
        is_quiet = pages < _QUIET_PAGES and pinned_bytes < _QUIET_BYTES
        if not is_quiet:
            most_blocks = 2 * self._blocks + _SPARE_BLOCKS_WHILE_BUSY
        elif has_clients:
            most_blocks = 2 * self._blocks
        else:
            most_blocks = self._blocks + _YOUNG_BATCH
        has_rested = is_quiet and monotonic() >= self._rests_until
        if has_rested or sys.getallocatedblocks() > most_blocks:
            self._collect_all()
        else:
            gc.collect(generation=1)

    def _collect_all(self) -> None:
        began = monotonic()
        gc.collect()
        self._rests_until = began + _REST * (monotonic() - began)
        self._blocks = sys.getallocatedblocks()


def return_free_memory() -> None:
    """Give the system back what a past load has left free. glibc would keep most of it for good."""
    with contextlib.suppress(ImportError, OSError, AttributeError):  # other C libraries lack this
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)
