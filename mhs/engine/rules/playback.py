"""`replay`: every hop is answered from a recording, or fails. None gets as far as a lookup."""

from functools import partial

from mhs.engine.rules.base import (
    Answer,
    Hop,
    HopControl,
    HopReply,
    HopRule,
    Parked,
    Retry,
    Services,
    Verdict,
)
from mhs.errors import BROKEN_BODY
from mhs.http import heads
from mhs.http.hops import HopFailure, place_of
from mhs.http.streamed_body import StreamedBody
from mhs.warc.playlist import Playlist
from mhs.warc.redaction import BodyDigest, redacted_url
from mhs.warc.stored_exchanges import (
    ReplayedBody,
    StoredExchange,
    StoredRequest,
    selection_of,
    warc_files,
)

_RETRIED = HopFailure("not_recorded", "only an attempt that was then retried is recorded")


class PlaybackRule(HopRule):
    """An engine has one, for all its requests."""

    def __init__(self, path: str, services: Services) -> None:
        """Raises ConfigError."""
        self.playlist: Playlist | None = None  # once it has been read
        self._waiting: dict[HopControl, Hop] = {}
        services.threads.run(partial(Playlist, warc_files(path)), self._loaded)

    def _loaded(self, playlist: Playlist) -> None:
        self.playlist, waiting, self._waiting = playlist, self._waiting, {}
        for control, hop in waiting.items():
            control.resume(partial(self.before, hop, control))

    def before(self, hop: Hop, control: HopControl) -> Verdict:
        if self.playlist is None:
            self._waiting[control] = hop
            return Parked(partial(self._forget, control), "the recording to be read")
        body, digest = hop.request.body, BodyDigest()
        answer = partial(_answer, self.playlist, hop, digest)
        if isinstance(body, StreamedBody):
            body.watch(digest.update)
            body.drain(partial(control.resume, answer))
            return Parked(lambda: None, "the request's body")
        digest.update(body or b"")
        return answer()

    def _forget(self, control: HopControl) -> None:
        self._waiting.pop(control, None)

    def after(self, hop: Hop, reply: HopReply) -> Retry | None:
        """Attempts are repeated as they were, but without the waits."""
        return Retry(0) if reply.failure is _RETRIED else None


def _answer(playlist: Playlist, hop: Hop, digest: BodyDigest) -> Answer | HopFailure:
    request, url = hop.request, redacted_url(hop.url)
    selection = selection_of({name.lower(): value for name, value in request.headers})
    asked = StoredRequest(request.method, digest.digest(), selection)
    while exchange := playlist.take(url, asked):
        if request.jar:
            request.jar.store(place_of(hop.url, hop.origin, request), exchange.head)
        if not exchange.was_retried:
            return _outcome_of(exchange)
        if not isinstance(request.body, StreamedBody):  # which can't be read again
            return _RETRIED
    return HopFailure("not_recorded", playlist.explain_miss(url, asked))


def _outcome_of(exchange: StoredExchange) -> Answer | HopFailure:
    head, failure = exchange.head, exchange.failure
    if failure is None:
        return Answer(head, ReplayedBody(exchange) if exchange.size else b"")
    is_redirect = heads.status(head) in heads.REDIRECTS
    if not head or failure.name == "not_recorded":
        return failure
    if is_redirect and failure.name not in BROKEN_BODY:  # it wasn't followed then either
        return failure
    return Answer(head, ReplayedBody(exchange))
