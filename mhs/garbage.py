"""Keeping the pauses of Python's garbage collector short.

A collection can't be interrupted, and takes time for each object that it looks at. Transfers form
no cycles, so there is little to find. Young objects are looked at in small batches, and all objects
together preferably when the process holds few. This is for mhs's own processes: an embedded
client leaves the collector alone.
"""

import contextlib
import gc

_YOUNG_BATCH = 20_000
_BATCHES_UNTIL_FORCED = 200  # for a process that is never quiet
_QUIET_PAGES = 2000
_QUIET_BYTES = 8 << 20


def tune_collector() -> None:
    gc.freeze()  # what imports, or a fork, have brought along
    gc.set_threshold(_YOUNG_BATCH, 0, _BATCHES_UNTIL_FORCED)


def collect_if_quiet(pages: int, pinned_bytes: int) -> None:
    has_new_survivors = gc.get_count()[2] > 0
    if has_new_survivors and pages < _QUIET_PAGES and pinned_bytes < _QUIET_BYTES:
        gc.collect()


def return_free_memory() -> None:
    """Give the system back what a past load has left free. glibc would keep most of it for good."""
    with contextlib.suppress(ImportError, OSError, AttributeError):  # other C libraries lack this
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)
