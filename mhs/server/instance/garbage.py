"""Keeping the pauses of Python's garbage collector short.

A collection can't be interrupted, and takes time for each object that it looks at. Transfers form
no cycles, so there is little to find. Young objects are looked at in small batches, and all objects
together preferably when the instance holds few.
"""

import gc

from mhs.engine.account import Account

_YOUNG_BATCH = 20_000
_BATCHES_UNTIL_FORCED = 200  # for an instance that is never quiet
_QUIET_PAGES = 2000
_QUIET_BYTES = 8 << 20


def tune_collector() -> None:
    gc.freeze()  # what the fork brought along
    gc.set_threshold(_YOUNG_BATCH, 0, _BATCHES_UNTIL_FORCED)


def collect_if_quiet(account: Account) -> None:
    has_new_survivors = gc.get_count()[2] > 0
    if has_new_survivors and account.pages < _QUIET_PAGES and account.pinned_bytes < _QUIET_BYTES:
        gc.collect()
