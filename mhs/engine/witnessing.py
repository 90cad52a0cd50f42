"""Telling a hop's Witness how the hop has ended."""

from mhs.engine.curl.handle import Handle
from mhs.engine.rules.base import Answer, HopReply, NextStep, Resend, Retry, Witness
from mhs.engine.transfer import Transfer
from mhs.http.hops import Redirect


def witness_end(
    transfer: Transfer, reply: HopReply, handle: Handle | None, step: NextStep, has_stand_in: bool
) -> None:
    """Where the client is to get an answer, the witness stays for `witness_answer`."""
    witness = transfer.witness
    assert witness
    goes_on = isinstance(step, Redirect | Retry)
    if isinstance(step, Resend):
        witness.start_over()
    elif goes_on or not (has_stand_in or (reply.is_answer and not step)):
        transfer.witness = None
        if handle and not reply.failure:  # or else the client never gets the rest
            _show_rest(witness, handle)
        witness.end(reply, is_retried=isinstance(step, Retry))


def witness_answer(transfer: Transfer, answer: Answer) -> Answer:
    witness, transfer.witness = transfer.witness, None
    return witness.pass_on(answer) if witness else answer


def witness_cancel(transfer: Transfer, handle: Handle) -> None:
    witness, transfer.witness = transfer.witness, None
    if witness:
        _show_rest(witness, handle)
        witness.cancel(handle.head() if handle.has_final_head else b"")


def _show_rest(witness: Witness, handle: Handle) -> None:
    rest = b"".join(handle.chunks)
    if witness.size + len(rest) == handle.size:  # or else bytes that overflowed lie in between
        witness.write(rest)
