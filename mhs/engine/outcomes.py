"""From a transfer's record to what its rules and its owner get to see of it."""

import math
from time import monotonic

from mhs.engine.curl.handle import Handle
from mhs.engine.rules.base import Answer, Hop, HopReply, NextStep, Resend, Retry
from mhs.engine.transfer import Transfer
from mhs.http import heads
from mhs.http.hops import HopFailure, Redirect
from mhs.http.streamed_body import StreamedBody
from mhs.result import Facts, RedirectResponse, Result, memory_of
from mhs.text import redact
from mhs.tuples import new_tuple


def hop_of(transfer: Transfer) -> Hop:
    deadline = transfer.plan.deadline
    seconds_left = transfer.submitted + deadline - monotonic() if deadline else math.inf
    where = transfer.target, transfer.origin, transfer.request
    attempt = transfer.attempts - transfer.excuses.attempts
    return new_tuple(Hop, (*where, attempt, len(transfer.redirects), seconds_left))


def keep_redirects(transfer: Transfer, redirects: tuple[RedirectResponse, ...]) -> None:
    """They count against the client's account until the transfer ends."""
    growth = memory_of(redirects) - memory_of(transfer.redirects)
    transfer.redirects = redirects
    transfer.request_bytes += growth
    transfer.client.account.add(0, growth)


def end_recording(
    transfer: Transfer, reply: HopReply, handle: Handle | None
) -> Answer | Resend | None:
    """Give the hop's recorder what it has yet to see. What it puts in the reply's place, if any."""
    recorder, transfer.recorder = transfer.recorder, None
    assert recorder
    if handle and reply.status and not heads.defect(reply.head):
        recorder.begin(reply.head, handle.contact())
        recorder.write(b"".join(handle.chunks))
    transfer.request = recorder.asked
    return recorder.end(reply)


def next_step(transfer: Transfer, reply: HopReply) -> NextStep:
    """What the first rule that has anything to say makes of the reply."""
    hop, rules = hop_of(transfer), transfer.plan.rules
    for rule in rules.after if reply.failure or reply.status > 299 else rules.after_success:
        verdict = rule.after(hop, reply)
        if verdict and transfer.upload and transfer.upload.taken:
            verdict = _without_resending(verdict, reply, transfer.upload)
        if verdict:
            return verdict
    return None


def _without_resending(
    verdict: Redirect | Resend | Retry | HopFailure, reply: HopReply, body: StreamedBody
) -> Redirect | Resend | HopFailure | None:
    """What is left of a rule's verdict, once a part of the request's streamed body has gone out."""
    if isinstance(verdict, Retry):
        return None
    if isinstance(verdict, HopFailure) or verdict.request.body is None:
        return verdict
    if isinstance(verdict, Resend):
        is_unread = reply.failure and reply.failure.resendable
        return verdict if is_unread and body.can_rewind else None
    message = f"redirected with status {reply.status}, but a streamed body is sent only once"
    return HopFailure("upload", f"{message}; send it to {redact(verdict.url)}")


def qualify(transfer: Transfer, result: Result, failure: HopFailure | None) -> None:
    """Give a result its error, if any, and take away a body that isn't wanted."""
    if failure:
        result.error, result.message, transfer.code = failure.name, failure.message, failure.code
        result.finer_cause = failure.cause
    elif result.status > 399:
        result.error, result.message = "http_status", f"HTTP status {result.status}"
    if failure or transfer.plan.discard_body:
        result.body = b""


def result_without_hop(
    transfer: Transfer, answer: Answer, body: bytes, size: int, failure: HopFailure | None
) -> Result:
    """For a request whose last hop never reached libcurl, or was answered in its place."""
    now, started = monotonic(), transfer.started
    attempts = transfer.attempts if started else 0
    queued, total = ((started or now) - transfer.submitted) * 1e6, (now - transfer.submitted) * 1e6
    facts = new_tuple(Facts, (size, attempts, 0, queued, 0, 0, total, transfer.target.encode()))
    head, _, source = answer
    result = Result(transfer.url, heads.status(head), None, "", head, body, facts)
    result.cache = source
    if failure or result.status > 399 or transfer.plan.discard_body:
        qualify(transfer, result, failure)
    return result
