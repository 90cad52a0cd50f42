"""Keeping the pauses of Python's garbage collector short.

A collection can't be interrupted, and takes time for each object that it looks at. Transfers form
no cycles, so there is little to find. Young objects are looked at in small batches, and all objects
together preferably when the process holds few. This is for mhs's own processes: an embedded
client leaves the collector alone.
"""

import contextlib
import gc
from time import monotonic

_YOUNG_BATCH = 20_000
_BATCHES_UNTIL_FORCED = 200  # for a process that is never quiet
_QUIET_PAGES = 2000
_QUIET_BYTES = 8 << 20
# With full tables of hosts, a collection takes tenths of a second. So while clients are connected,
# each is followed by a rest of this many times its length, and few of their requests meet one.
_REST = 500


def tune_collector() -> None:
    gc.freeze()  # what imports, or a fork, have brought along
    gc.set_threshold(_YOUNG_BATCH, 0, _BATCHES_UNTIL_FORCED)


class FullCollector:
    def __init__(self) -> None:
        self._rests_until = 0.0

    def collect_if_quiet(self, pages: int, pinned_bytes: int, has_clients: bool) -> None:
        has_new_survivors = gc.get_count()[2] > 0
        is_quiet = pages < _QUIET_PAGES and pinned_bytes < _QUIET_BYTES
        began = monotonic()
        if has_new_survivors and is_quiet and not (has_clients and began < self._rests_until):
            gc.collect()
            self._rests_until = began + _REST * (monotonic() - began)


def return_free_memory() -> None:
    """Give the system back what a past load has left free. glibc would keep most of it for good."""
    with contextlib.suppress(ImportError, OSError, AttributeError):  # other C libraries lack this
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)
