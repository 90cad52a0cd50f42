"""From a transfer's record to what its rules and its owner get to see of it."""

import math
from time import monotonic

from mhs import heads
from mhs.engine.curl.handle import Handle
from mhs.engine.rules.base import Answer, Hop, Reply, Resend
from mhs.engine.transfer import Transfer
from mhs.hops import HopFailure
from mhs.result import Facts, RedirectResponse, Result, memory_of


def hop_of(transfer: Transfer) -> Hop:
    deadline = transfer.plan.deadline
    return Hop(
        transfer.target,
        transfer.origin,
        transfer.request,
        transfer.attempts,
        len(transfer.redirects),
        transfer.submitted + deadline - monotonic() if deadline else math.inf,
    )


def keep_redirects(transfer: Transfer, redirects: tuple[RedirectResponse, ...]) -> None:
    """They count against the client's account until the transfer ends."""
    growth = memory_of(redirects) - memory_of(transfer.redirects)
    transfer.redirects = redirects
    transfer.request_bytes += growth
    transfer.client.account.add(0, growth)


def end_recording(
    transfer: Transfer, reply: Reply, handle: Handle | None
) -> Answer | Resend | None:
    """Give the hop's recorder what it has yet to see. What it puts in the reply's place, if any."""
    recorder, transfer.recorder = transfer.recorder, None
    assert recorder
    if handle and reply.status and not heads.defect(reply.head):
        recorder.begin(reply.head, handle.contact())
        recorder.write(b"".join(handle.chunks))
    transfer.request = recorder.asked
    return recorder.end(reply)


def qualify(transfer: Transfer, result: Result, failure: HopFailure | None) -> None:
    """Give a result its error, if any, and take away a body that isn't wanted."""
    if failure:
        result.error, result.message, transfer.code = failure.name, failure.message, failure.code
    elif result.status > 399:
        result.error, result.message = "http_status", f"HTTP status {result.status}"
    if failure or transfer.plan.discard_body:
        result.body = b""


def result_without_hop(
    transfer: Transfer, answer: Answer, body: bytes, size: int, failure: HopFailure | None
) -> Result:
    """For a request whose last hop never reached libcurl, or was answered in its place."""
    now = monotonic()
    facts = Facts(
        size=size,
        attempts=transfer.attempts if transfer.started else 0,
        queued=((transfer.started or now) - transfer.submitted) * 1e6,
        total=(now - transfer.submitted) * 1e6,
        final_url=transfer.target.encode(),
    )
    result = Result(transfer.url, heads.status(answer.head), None, "", answer.head, body, facts)
    result.cache = answer.source
    qualify(transfer, result, failure)
    return result
