"""One hop that goes to the origin, and what its response does to the cache."""

import enum
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from mhs.cache import policy
from mhs.cache.answers import Hit, answer
from mhs.cache.bodies import BLOCK
from mhs.cache.entry import LARGEST_INLINE_BODY, MOST_ADDRESSES, Entry
from mhs.cache.fields import Head, joined
from mhs.cache.handover import Handover
from mhs.cache.query import Query
from mhs.cache.store import EntryStore
from mhs.cache.writer import PendingBody
from mhs.http import heads

Trusts = Callable[[str], bool]

_MOST_BUFFERED = 64 * 1024 * 1024


class ResponseAction(enum.Enum):
    STORE = enum.auto()  # the body is to be given to `write`
    PASS = enum.auto()  # the response isn't kept
    REPLACE = enum.auto()  # the client gets the Hit of `finish` instead


@dataclass
class MissContext:
    """What all the misses of one cache share."""

    store: EntryStore
    clock: Callable[[], float]
    on_loop: Callable[[Callable[[], None]], None]
    buffered: int = 0  # bytes of bodies that are short of a block


class _Arrival(NamedTuple):
    head: Head
    address: str
    time: float
    seconds_taken: float


def is_usable(entry: Entry, query: Query, trusts: Trusts | None) -> bool:
    """An entry that isn't doesn't exist for this request, even to be validated."""
    return (trusts is None or all(map(trusts, entry.addresses))) and policy.accepts(query, entry)


class Miss:
    def __init__(
        self,
        context: MissContext,
        url: str,
        query: Query,
        trusts: Trusts | None,
        validators: tuple[tuple[str, str], ...] = (),
        flight_key: str | None = None,
    ) -> None:
        self.validators = validators  # headers to add to the request
        self.flight_key = flight_key  # equal for requests that could share one answer
        self.handover: Handover | None = None  # after `finish`, if others needn't wait for the disk
        self._context, self._store = context, context.store
        self._url, self._query, self._trusts = url, query, trusts
        self._asked_at = time.time()  # like the times of invalidations, by the real clock
        self._not_modified: _Arrival | None = None
        self._is_failure = False  # whether a stale answer is to replace an error
        self._entry: Entry | None = None  # while its body is wanted
        self._buffer = bytearray()
        self._size = 0
        self._upload: PendingBody | None = None

    def begin(self, head: bytes, address: str, seconds_taken: float) -> ResponseAction:
        """The final head has come, so long after the request went out.

        `address` is where from, or all the places that it may be from, with spaces between.
        """
        self.abandon()
        parsed, query, now = Head.parse(head), self._query, self._context.clock()
        if query.is_unsafe:
            for url in policy.invalidated_urls(self._url, parsed):
                self._store.invalidate(url)
            return ResponseAction.PASS
        self._asked_at = max(self._asked_at, time.time() - seconds_taken)
        if parsed.status == heads.NOT_MODIFIED:
            self._not_modified = _Arrival(parsed, address, now, seconds_taken)
            return ResponseAction.REPLACE if self.validators else ResponseAction.PASS
        if parsed.status in policy.SERVER_FAILURES and self._stand_in():
            self._is_failure = True
            return ResponseAction.REPLACE
        if not query.is_head and policy.may_store(parsed, query, now) and self._may_fit(parsed):
            self._entry = policy.entry_for(parsed, address, now, seconds_taken)
            return ResponseAction.STORE
        name, old = self._find()
        if old and policy.supersedes(parsed, old, query):
            self._store.remove(name)
        return ResponseAction.PASS

    def write(self, data: bytes) -> bool:
        """False once it has given up, because the body is too large or can't be written."""
        if self._entry is None:
            return False
        self._size += len(data)
        if self._size > self._store.largest_body or self._context.buffered > _MOST_BUFFERED:
            return self._give_up()
        self._buffer += data
        self._context.buffered += len(data)
        while len(self._buffer) >= BLOCK:
            if not self._send_block():
                return self._give_up()
        return True

    def finish(self, on_stored: Callable[[bool], None] | None) -> Hit | None:
        """The response is whole. After REPLACE, this gives the Hit, unless its entry has gone.

        `on_stored` is called once, on the loop, when other processes can see the outcome. It is
        told whether those who waited will find an answer. Pass None if nobody waits.
        """

        def report(shareable: bool) -> None:
            if on_stored:
                self._context.on_loop(partial(on_stored, shareable))

        hit = None
        if self._not_modified:
            hit = self._freshen(self._not_modified, report)
        elif not self._is_overtaken() and (entry := self._whole_entry()):
            upload, self._upload = self._upload, None
            name = self._store.name_of(self._url, self._query)
            entry = entry._replace(variant=self._store.variant_of(name, self._query, entry.vary))
            self._put(self._store.place_for(name, entry), entry, upload, report)
        else:
            hit = self.stale_for_failure() if self._is_failure else None
            report(False)
        self.abandon()
        return hit

    def stale_for_failure(self) -> Hit | None:
        """The origin can't be reached: a stale answer, if stale-if-error allows one."""
        found = None if self._query.is_unsafe else self._stand_in()
        return self._hit(*found, "stale") if found else None

    def abandon(self) -> None:
        """Drop whatever hasn't been finished."""
        if self._upload:
            self._store.discard(self._upload)
        self._entry = self._upload = self._not_modified = None
        self._is_failure, self._size = False, 0
        self._context.buffered -= len(self._buffer)
        self._buffer.clear()

    def _find(self) -> tuple[str, Entry | None]:
        name, entry, _ = self._store.find(self._store.name_of(self._url, self._query), self._query)
        return name, entry if entry and is_usable(entry, self._query, self._trusts) else None

    def _stand_in(self) -> tuple[str, Entry] | None:
        name, entry = self._find()
        if entry and policy.stands_in_for_error(entry, self._query, self._context.clock()):
            return name, entry
        return None

    def _is_overtaken(self) -> bool:
        """Whether the answer to a later request has been stored while this one was under way."""
        stored = self._entry and self._find()[1]
        if not (self._entry and stored):
            return False
        return self._entry.asked < stored.asked <= self._context.clock()

    def _may_fit(self, head: Head) -> bool:
        length = head.first(b"content-length")
        return not length.isdigit() or float(length) <= self._store.largest_body

    def _send_block(self) -> bool:
        if self._upload is None:
            name = self._store.name_of(self._url, self._query)
            self._upload = PendingBody(name.partition("/")[0])
        block = bytes(self._buffer[:BLOCK])
        del self._buffer[:BLOCK]
        self._context.buffered -= len(block)
        return self._store.add_block(self._upload, block)

    def _give_up(self) -> bool:
        """What is stored must go all the same, since there is something newer."""
        name, old = self._find()
        if old:
            self._store.remove(name)
        self.abandon()
        return False

    def _whole_entry(self) -> Entry | None:
        entry = self._entry and policy.with_length(self._entry, self._size)
        if entry is None:
            return None
        if self._size > LARGEST_INLINE_BODY and self._buffer and not self._send_block():
            self._give_up()
            return None
        body_id = self._upload.id if self._upload else ""
        return entry._replace(
            stored=self._context.clock(), body_id=body_id, body=bytes(self._buffer)
        )

    def _freshen(self, arrival: _Arrival, report: Callable[[bool], None]) -> Hit | None:
        name, old = self._find()
        if old is None or not self._is_confirmed(old, arrival.head):
            report(False)
            return None
        if policy.names_another_version(old, arrival.head):
            self._store.remove(name)
            report(False)
            return None
        head = policy.updated_head(old, arrival.head)
        entry = policy.entry_for(
            head, arrival.address, arrival.time, arrival.seconds_taken, old.set_cookie
        )._replace(
            size=old.size,
            body_id=old.body_id,
            body=old.body,
            stored=self._context.clock(),
            # Each has given it some fields.
            addresses=tuple({*old.addresses, *arrival.address.split(" ")}),
        )
        first_name = self._store.name_of(self._url, self._query)
        entry = entry._replace(variant=self._store.variant_of(first_name, self._query, entry.vary))
        is_in_place = name == first_name or entry.vary == old.vary
        fits = len(entry.addresses) <= MOST_ADDRESSES
        if is_in_place and fits and policy.may_store(head, self._query, arrival.time):
            self._put(name, entry, None, report)
        else:
            self._store.remove(name)
            report(False)
        if not self.validators:
            return None  # the conditions were the client's own, and so is the 304
        cookies = joined(head.lines_of(policy.COOKIE_FIELDS))
        return self._hit(name, entry._replace(head=entry.head + cookies), "revalidated")

    def _is_confirmed(self, entry: Entry, not_modified: Head) -> bool:
        """Another response may have taken the place of the one that we asked about."""
        if self.validators:
            return policy.validators(entry) == self.validators
        return bool(policy.validators(entry)) and policy.is_same_version(entry, not_modified)

    def _put(
        self, name: str, entry: Entry, upload: PendingBody | None, report: Callable[[bool], None]
    ) -> None:
        shareable = policy.is_shareable(entry) and policy.accepts(self._query, entry)
        # A body in a file of its own is there only if an earlier change has been written.
        is_at_hand = not (upload or (entry.body_id and self._store.is_writing(name)))
        if shareable and is_at_hand:
            self.handover = Handover(name, entry)
        self._store.put(name, entry, upload, self._asked_at, lambda ok: report(ok and shareable))

    def _hit(self, name: str, entry: Entry, source: str) -> Hit:
        head, body = answer(entry, self._query, self._context.clock())
        return Hit(head, self._store.body(name, entry, body), source, False)
