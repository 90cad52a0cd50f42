"""Judging what the soak's hostile neighbours cost the bystander."""

import re
from collections import Counter

from benchmarks.neighbours.section import MOST_WAIT
from benchmarks.neighbours.wire import RIGHT
from benchmarks.report import Table, milliseconds, percentile
from benchmarks.soak_neighbours import INTERVAL, NEIGHBOURS


def neighbours_table(reports, log, struck):
    """`struck` has the ids of the instances that the soak killed, or froze for good."""
    table = Table("Soak: hostile neighbours", "Neighbour", "Its requests", "Rounds cut off")
    for kind, report in reports.items():
        verdicts, cut_off_by = Counter(report["verdicts"]), report["cut_off_by"]
        outcome = ", ".join(f"{count:,} {name}" for name, count in verdicts.most_common())
        table.row(kind, outcome, len(cut_off_by))
        allowed = NEIGHBOURS[kind][1]
        sound = verdicts and verdicts.keys() <= allowed and set(cut_off_by) <= struck
        table.target(f"{kind}: each ends as {' or '.join(sorted(allowed))}", outcome, sound)
    lost = set(map(int, re.findall(r"lost instance \d+ \(pid (\d+)\)", log))) - struck
    table.target("no instance is lost but those that the soak strikes", len(lost), not lost)
    return table


def waits_table(records, outages):
    """`outages` has (pid, start, end) for each time that the soak stopped or killed an instance."""

    def is_undisturbed(pid, began, ended, verdict):
        return not any(pid == p and began <= end and start <= ended for p, start, end in outages)

    undisturbed = [record for record in records if is_undisturbed(*record)]
    caption = (
        f"A client asks each instance for a small page, {INTERVAL * 1e3:.0f} ms after its last "
        "answer. A long wait also counts for each request that it kept from being sent. The second "
        "row leaves out the requests that met an instance while the soak had it frozen or killed."
    )
    columns = "Requests", "Sent", "Median", "99th percentile", "Worst"
    table = Table("Soak: a well-behaved client's waits", *columns, caption=caption)
    for name, chosen in ("all", records), ("but for the soak's own strikes", undisturbed):
        waits = _waits(chosen)
        figures = (milliseconds(percentile(waits, percent)) for percent in (50, 99, 100))
        table.row(name, f"{len(chosen):,}", *figures)
    tail = percentile(_waits(undisturbed), 99)
    what = f"but for those strikes, the 99th percentile is under {MOST_WAIT * 1e3:.0f} ms"
    table.target(what, milliseconds(tail), tail < MOST_WAIT)
    failed = sum(verdict != RIGHT for *_, verdict in undisturbed)
    table.target("but for those strikes, none fails", failed, not failed)
    return table


def _waits(records):
    """Without the added ones, an instance that stood for a second would be one slow request."""
    waits = (ended - began for _, began, ended, _ in records)
    return [wait - n * INTERVAL for wait in waits for n in range(max(1, int(wait / INTERVAL)))]
