"""Telling a leak from a neighbour's visit or a young instance.

Memory and descriptors are judged at rest: when every client and neighbour has left, so that what
remains is what the server keeps. strikes.py sees to it that the instances are equally old at each
rest. An instance's descriptors are mostly kept-alive connections, whose number follows its share
of the load, so only the others count.
"""

from contextlib import suppress
from typing import NamedTuple

import psutil

from benchmarks.report import Table

MOST_GROWTH = 0.05
SUBJECTS = "the whole server", "the scheduler", "the spared instance"


class Rest(NamedTuple):
    requests: int
    memory: tuple[int, int, int]  # of the SUBJECTS
    descriptors: int  # of the scheduler
    unpooled: int  # of the spared instance


def memory_of(scheduler, spared):
    """The resident sizes of the SUBJECTS."""
    sizes = {}
    for process in [scheduler, *scheduler.children()]:
        with suppress(psutil.NoSuchProcess):
            sizes[process] = process.memory_info().rss
    return sum(sizes.values()), sizes[scheduler], sizes.get(spared, 0)


def in_words(memory):
    return "server {:.1f} MB, scheduler {:.1f}, spared instance {:.1f}".format(
        *(size / 1e6 for size in memory)
    )


def unpooled(instance, bases):
    """How many of an instance's descriptors are not connections to an origin."""
    addresses = {base.partition("://")[2] for base in bases}
    return instance.num_fds() - sum(
        connection.status == psutil.CONN_ESTABLISHED
        and f"{connection.raddr.ip}:{connection.raddr.port}" in addresses
        for connection in instance.net_connections("tcp4")
    )


def table(rests):
    caption = (
        "Resident sizes at rest. The server's tables of hosts and pages take about three million "
        "requests to fill, so a shorter run shows them filling."
    )
    columns = *SUBJECTS, "descriptors of the scheduler", "of the spared instance, not to origins"
    table = Table("Soak: memory and descriptors", "After requests", *columns, caption=caption)
    for rest in rests:
        sizes = (f"{size / 1e6:.1f} MB" for size in rest.memory)
        table.row(f"{rest.requests:,}", *sizes, rest.descriptors, rest.unpooled)
    if len(rests) < 2:
        table.target("there are two rests to compare", len(rests), False)
        return table
    middle, last = rests[len(rests) // 2 - 1], rests[-1]
    stretch = f"from {middle.requests:,} to {last.requests:,} requests"
    for subject, before, after in zip(SUBJECTS, middle.memory, last.memory, strict=True):
        growth = after / before - 1 if before and after else float("nan")
        what = f"{stretch}, the memory of {subject} grows under {MOST_GROWTH:.0%}"
        table.target(what, f"{growth:+.1%}", growth < MOST_GROWTH)
    for subject, before, after in (
        ("the scheduler", middle.descriptors, last.descriptors),
        ("the spared instance", middle.unpooled, last.unpooled),
    ):
        table.target(f"{subject} gains no descriptor", f"{after - before:+}", after <= before)
    return table
