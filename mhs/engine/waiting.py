"""What a queued transfer waits for: in words when its time has run out, and by host for a client
that keeps a long list of its own, and wants to send only what has a chance to start.
"""

from collections import Counter
from collections.abc import Generator
from time import monotonic

from mhs.engine.queue import FairQueue
from mhs.engine.queue_records import OriginQueue
from mhs.engine.rules import client_quota
from mhs.engine.transfer import ClientState, Transfer
from mhs.result import Backlogged

REPORT_EVERY = 0.25  # seconds. A transfer that has waited this long is a sign of a backlog.
_TRANSFERS_IN_A_STEP = 200


def awaited(transfer: Transfer, fair_queue: FairQueue) -> str:
    """The words that follow "it waited for"."""
    queue = transfer.queue
    if queue is None:
        return (transfer.rule_check and transfer.rule_check.waits_for) or "its turn"
    if queue.client.paused:
        return "its own client to read earlier results"
    if queue.byte_quota and queue.byte_quota.left <= 0:
        return client_quota.WAITS_FOR
    limit = _host_limit(queue)
    if not limit.cause:
        return _obstacle(queue, fair_queue)
    if limit.is_learned and limit.seconds >= 1:
        return f"{limit.cause} from {limit.host}, which has {limit.seconds:.0f} s to go"
    is_crawl_delay = queue.lease.lane.crawl_delay and limit.seconds
    return f"{limit.cause} {'of' if is_crawl_delay else 'at'} {limit.host}"


def find_backlogs(client: ClientState) -> Generator[None, None, list[Backlogged]]:
    """The hosts at which the client's transfers have to wait, found in steps."""
    long_ago = monotonic() - REPORT_EVERY
    waiting: Counter[str] = Counter()
    examples: dict[str, OriginQueue | None] = {}
    for count, transfer in enumerate(list(client.transfers), 1):
        queue = transfer.queue
        # One request that waits its turn is no backlog, and a list may have thousands of those.
        is_notable = queue and (queue.lease.wait or len(queue.waiting) > 1)
        if transfer.rule_check or (is_notable and queue and transfer in queue.waiting):
            host = transfer.origin.host
            waiting[host] += not transfer.redirects  # the client counts that under its first host
            if not examples.get(host) and (
                transfer.queued_at < long_ago or (queue and _is_slowed(queue))
            ):
                examples[host] = queue
        if count % _TRANSFERS_IN_A_STEP == 0:
            yield
    return [
        (_host_limit(queue) if queue else Backlogged(host))._replace(waiting=waiting[host])
        for host, queue in examples.items()
        if queue or waiting[host] > 1
    ]


def _is_slowed(queue: OriginQueue) -> bool:
    return bool(queue.lease.watch or (queue.ramp and queue.ramp.is_slowing))


def _host_limit(queue: OriginQueue) -> Backlogged:
    """Without a cause, unless one of its host's limits holds the queue back."""
    lease, ramp = queue.lease, queue.ramp
    host, wait = lease.lane.host, lease.wait
    if wait and queue in lease.waiting:
        seconds = max(0.0, lease.wait_ends - monotonic())
        return Backlogged(host, 0, wait.cause, seconds, wait.is_learned)
    if ramp and (ramp.is_slowing or queue.share.running >= ramp.at_once):
        return Backlogged(host, 0, ramp.cause(), 0, ramp.is_slowing)
    return Backlogged(host)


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
