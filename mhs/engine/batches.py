"""How many transfers to start, sockets to serve, and results to pass on, at a time.

A longer run of the same work is cheaper. But with a client's whole window in one batch, a server
and that client would take turns where they can overlap. And a batch of large bodies should fit the
CPU's cache, from which it is copied for the client.
"""

from mhs.net.loop import TIME_SLICE, Loop

BATCH_ALONE = 128
BATCH_IN_A_SERVER = 25
_LARGEST_AMONG_MANY = 96
FEW_TRANSFERS = 4  # a client with no more must not wait behind the batches of others


def batch_among(transfers: int, usual: int, loop: Loop) -> int:
    """Larger among many transfers, which is cheaper, and still leaves a client work to do."""
    if loop.time_slice <= TIME_SLICE:  # other clients would wait for it
        return usual
    return max(usual, min(_LARGEST_AMONG_MANY, transfers // 4))
