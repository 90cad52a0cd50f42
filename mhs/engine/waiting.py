"""What a queued transfer waits for, in words. Asked only when its time has run out."""

from time import monotonic

from mhs.engine.queue import FairQueue, OriginQueue
from mhs.engine.transfer import Transfer
from mhs.limits.leases import Host


def awaited(transfer: Transfer, fair_queue: FairQueue) -> str:
    """The words that follow "it waited for"."""
    queue = transfer.queue
    if queue is None:
        return (transfer.rule_check and transfer.rule_check.waits_for) or "its turn"
    host = queue.host
    if queue.client.paused:
        return "its own client to read earlier results"
    if host.pause:
        left = max(0.0, host.pause.when - monotonic())
        return f"a Retry-After from {host.name}, which has {left:.0f} s to go"
    if host.limited and queue in host.waiting:
        if (delay := fair_queue.leases.crawl_delay(host)) and not host.out_of_slots:
            return f"the Crawl-delay ({delay:g} s) of {host.name}"
        return _host_limit(host, *fair_queue.leases.limits(host.name))
    return _obstacle(queue, fair_queue)


def _host_limit(host: Host, at_once: int, rate: float) -> str:
    if not rate or (at_once and (host.running >= at_once or host.out_of_slots)):
        return f"per_host ({at_once}) at {host.name}"
    return f"per_host_rate ({rate:g} a second) at {host.name}"


def _obstacle(queue: OriginQueue, fair_queue: FairQueue) -> str:
    now, route = monotonic(), queue.route
    unknown = [named.name for named in route.lookups if named.expires <= now]
    lookup = next(iter(queue.waiting)).lookup
    is_looking_up = lookup and not lookup.ended
    if fair_queue.was_full and not is_looking_up:
        return f"max_transfers ({fair_queue.capacity})"
    if queue.met_per_origin and not is_looking_up:
        return f"its client's per_origin ({queue.client.per_origin})"
    if unknown:
        return f"the lookup of {unknown[0][:255]}"
    if not route.handshake_done:
        return f"the first TLS handshake with {route.name}"
    return "its turn"
