"""Asking name servers with c-ares, whose sockets are on the engine's loop.

The hosts file and the search domains come from local_files.py. No other source that nsswitch.conf
names is read.
"""

import socket
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import pycares
from pycares import errno

from mhs.engine.resolver.local_files import HostsFile, SearchDomains
from mhs.engine.resolver.source import Addresses, OnOutcome, Outcome, Problem, lacks_ipv4, with_ipv4
from mhs.net.loop import READ, WRITE, Loop

# c-ares fits its timeout to the answers so far, down to a quarter of a second, and doubles it with
# each try. It drops an answer to an earlier try. So a name that is slow is also asked for on a
# patient channel: one that is too new to have shortened its timeout, and never tries again.
_TRIES = 7
_FIRST_TIMEOUT = 1.0
_SLOW_AFTER = 0.5
_PATIENT_TIMEOUT = 5.0  # the most that c-ares allows. It only looks when another answer comes.
_SECONDS_PER_PATIENT_CHANNEL = 0.5
_RECEIVE_BUFFER = 4 << 20
_UNSORTED = 1 << 7  # ARES_AI_NOSORT: sorting opens a socket for each address
# A channel has an unbounded cache of its own, reads resolv.conf only once, and keeps one source
# port, which a forger would have time to find. So each serves for a while only.
_LOOKUPS_PER_CHANNEL = 2000
_SECONDS_PER_CHANNEL = 30.0
_TTL_PAST_A_FAILURE = 10.0  # the candidate whose name server failed may be the right one
_NO_SOCKET = pycares.ARES_SOCKET_BAD
# After these, the next candidate is tried. The later in this list, the graver.
_SEARCH_GOES_ON = Problem.NO_SUCH_NAME, Problem.NO_ADDRESS, Problem.SERVER_FAILED
_PROBLEMS = {
    errno.ARES_ENOTFOUND: Problem.NO_SUCH_NAME,
    errno.ARES_EBADNAME: Problem.NO_SUCH_NAME,
    errno.ARES_ENONAME: Problem.NO_SUCH_NAME,
    errno.ARES_ENODATA: Problem.NO_ADDRESS,
    errno.ARES_ETIMEOUT: Problem.NO_ANSWER,
    errno.ARES_ECONNREFUSED: Problem.UNREACHABLE,
}


class _Search(NamedTuple):
    """How far the lookup of one name has come."""

    name: str
    candidates: list[str]  # the first is being asked for
    problem: Problem = Problem.NO_SUCH_NAME  # the gravest that an earlier one had
    ipv6: Addresses | None = None  # the first one's, while IPv4 is asked for again


class _AresChannel:
    """A c-ares channel and its sockets. Outcomes are only collected, since it forbids much more."""

    def __init__(
        self, loop: Loop, servers: Sequence[str], on_outcome: OnOutcome, patient: bool = False
    ) -> None:
        self.asked = 0
        self.pending: Counter[str] = Counter()
        self.opened_at = self.asked_at = loop.now
        self._loop = loop
        self._on_outcome = on_outcome
        self._sockets: set[int] = set()
        self._closed = False
        self._search_domains = SearchDomains()
        open_channel = partial(
            pycares.Channel,
            servers=list(servers),
            tries=1 if patient else _TRIES,
            timeout=_PATIENT_TIMEOUT if patient else _FIRST_TIMEOUT,
            sock_state_cb=self._watch,
            socket_receive_buffer_size=_RECEIVE_BUFFER,
        )
        # No EDNS: as with glibc, a long answer comes by TCP. And no STAYOPEN: after a fork, pycares
        # lacks the thread that destroys channels, so their sockets would stay open for ever.
        # With no other server to turn to, c-ares would answer a refusal with all its tries at once.
        self._ares = open_channel(flags=pycares.ARES_FLAG_NOCHECKRESP)
        if len(self._ares.servers) > 1:
            self._ares.close()
            self._ares = open_channel(flags=0)

    def ask(self, name: str) -> None:
        self.asked += 1
        self.asked_at = self._loop.now
        self.pending[name] = self.pending.get(name, 0) + 1
        self._query(_Search(name, self._search_domains.candidates(name)), socket.AF_UNSPEC)

    def _query(self, search: _Search, family: socket.AddressFamily) -> None:
        if not self._closed:
            # With a final dot, c-ares neither searches nor finds the name in the hosts file.
            name = search.candidates[0].removesuffix(".") + "."
            done = partial(self._collect, search, family)
            self._ares.getaddrinfo(
                name, None, family=family, type=socket.SOCK_STREAM, flags=_UNSORTED, callback=done
            )

    def _collect(self, search: _Search, family: int, result: Any, error: int | None) -> None:
        if self._closed:
            return
        outcome = _outcome_of(result, error)
        if family == socket.AF_UNSPEC and lacks_ipv4(outcome):
            # c-ares reports one outcome for both versions, which can hide a failure for IPv4.
            again = search._replace(ipv6=outcome if isinstance(outcome, Addresses) else None)
            self._loop.call_soon(partial(self._query, again, socket.AF_INET))
            return
        if search.ipv6:
            outcome = with_ipv4(search.ipv6, outcome)
        elif family == socket.AF_INET and outcome is Problem.NO_ADDRESS:
            # Then it can have hidden a failure for IPv6 just as well.
            self._loop.call_soon(partial(self._query, search, socket.AF_INET6))
            return
        if isinstance(outcome, Addresses):
            if search.problem is Problem.SERVER_FAILED:
                outcome = outcome._replace(ttl=min(outcome.ttl, _TTL_PAST_A_FAILURE))
        elif outcome in _SEARCH_GOES_ON:
            outcome = max(outcome, search.problem, key=_SEARCH_GOES_ON.index)
            if rest := search.candidates[1:]:
                further = _Search(search.name, rest, outcome)
                self._loop.call_soon(partial(self._query, further, socket.AF_UNSPEC))
                return
        if others := self.pending.pop(search.name) - 1:
            self.pending[search.name] = others
        self._on_outcome(search.name, outcome)

    def _watch(self, fd: int, readable: bool, writable: bool) -> None:
        if self._closed:  # pycares destroys a channel later, and in a thread of its own
            return
        if readable or writable:
            self._sockets.add(fd)
            self._loop.watch(fd, READ * bool(readable) | WRITE * bool(writable), self._ready)
        else:
            self._sockets.discard(fd)
            self._loop.unwatch(fd)

    def _ready(self, fd: int, events: int) -> None:
        if fd in self._sockets:
            readable, writable = events & READ, events & WRITE
            self._ares.process_fd(fd if readable else _NO_SOCKET, fd if writable else _NO_SOCKET)

    def check_timeouts(self) -> None:
        self._ares.process_fd(_NO_SOCKET, _NO_SOCKET)

    def close(self) -> None:
        self._closed = True
        while self._sockets:
            self._loop.unwatch(self._sockets.pop())
        self._ares.cancel()
        self._ares.close()


def _outcome_of(result: Any, error: int | None) -> Outcome:
    if error is None and result.nodes:
        addresses = tuple([node.addr[0].decode() for node in result.nodes])
        return Addresses(addresses, min([r.ttl for r in (*result.nodes, *result.cnames)]))
    return _PROBLEMS.get(error or errno.ARES_ENODATA, Problem.SERVER_FAILED)


class AresSource:
    capacity = 4096
    retry_delays: tuple[float, ...] = (0.2, 1.0)

    def __init__(
        self, loop: Loop, servers: Sequence[str], longest_wait: float, on_outcome: OnOutcome
    ) -> None:
        self._longest_wait = longest_wait
        self._loop = loop
        self._servers = servers
        self._on_outcome = on_outcome
        self._channels: list[_AresChannel] = []  # the last takes new lookups
        self._leftover_channels: list[_AresChannel] = []  # for names that outlast their channel
        self._patient_channels: list[_AresChannel] = []
        self._not_yet_slow: dict[str, float] = {}  # when each was sent
        self._hosts = HostsFile()
        self._unsent: list[str] = []
        self._outcomes: list[tuple[str, Outcome]] = []
        self.under_way = 0

    def ask(self, name: str) -> None:
        # Together, when the turn settles: a run of the same work is much cheaper.
        if not self._unsent:
            self._loop.call_soon(self._send_all)
        self._unsent.append(name)
        self.under_way += 1

    def _send_all(self) -> None:
        names, self._unsent = self._unsent, []
        self._hosts.refresh()
        for name in names:
            if addresses := self._hosts.addresses_of(name):
                self._collect(name, Addresses(addresses, ttl=0))
            else:
                self._not_yet_slow.setdefault(name, self._loop.now)
                self._send(name, self._channels)

    def _send(self, name: str, channels: list[_AresChannel]) -> None:
        try:
            if not channels or self._has_served(channels[-1]):
                channels.append(_AresChannel(self._loop, self._servers, self._collect))
        except pycares.AresError:  # such as for want of a descriptor
            self._collect(name, Problem.UNREACHABLE)
        else:
            channels[-1].ask(name)

    def _has_served(self, channel: _AresChannel) -> bool:
        age = self._loop.now - channel.opened_at
        return channel.asked >= _LOOKUPS_PER_CHANNEL or age > _SECONDS_PER_CHANNEL

    def _ask_patiently(self, name: str) -> None:
        channels = self._patient_channels
        if not channels or self._loop.now - channels[-1].opened_at > _SECONDS_PER_PATIENT_CHANNEL:
            try:
                channels.append(_AresChannel(self._loop, self._servers, self._collect_late, True))
            except pycares.AresError:
                return
        channels[-1].ask(name)

    def _collect_late(self, name: str, outcome: Outcome) -> None:
        # Failures are left to the name's first lookup, which is still trying.
        if isinstance(outcome, Addresses) or outcome is Problem.NO_SUCH_NAME:
            self._loop.call_soon(partial(self._on_outcome, name, outcome))

    def _collect(self, name: str, outcome: Outcome) -> None:
        self._not_yet_slow.pop(name, None)
        if not self._outcomes:
            self._loop.call_soon(self._pass_on)
        self._outcomes.append((name, outcome))

    def _pass_on(self) -> None:
        outcomes, self._outcomes = self._outcomes, []
        self.under_way -= len(outcomes)
        for name, outcome in outcomes:
            self._on_outcome(name, outcome)

    def tick(self) -> None:
        now, patient = self._loop.now, self._patient_channels
        for channel in self._channels[:-1]:
            # Its cache takes megabytes, which a few dead names must not keep for half a minute.
            if now - channel.asked_at > _SLOW_AFTER:
                self._channels.remove(channel)
                channel.close()
                for name in channel.pending.elements():
                    self._send(name, self._leftover_channels)
        for channel in self._leftover_channels[:-1]:
            if not channel.pending:
                self._leftover_channels.remove(channel)
                channel.close()
        for channel in (*self._channels, *self._leftover_channels):
            channel.check_timeouts()
        while patient and now - patient[0].opened_at > min(
            self._longest_wait, _SECONDS_PER_CHANNEL
        ):
            patient.pop(0).close()
        for name in [name for name, sent in self._not_yet_slow.items() if now - sent > _SLOW_AFTER]:
            del self._not_yet_slow[name]
            self._ask_patiently(name)

    def rest(self) -> None:
        # What is still under way has been given up, and can't be cancelled one by one.
        current = self._channels[-1] if self._channels else None
        self._close_all_but(None if current is None or current.pending else current)

    def close(self) -> None:
        self._unsent.clear()
        self._close_all_but(None)

    def _close_all_but(self, kept: _AresChannel | None) -> None:
        for channel in (*self._channels, *self._leftover_channels):
            self.under_way -= channel.pending.total()
        for channel in (*self._channels, *self._leftover_channels, *self._patient_channels):
            if channel is not kept:
                channel.close()
        self._channels = [kept] if kept else []
        self._leftover_channels, self._patient_channels, self._not_yet_slow = [], [], {}
