"""The resolver: chooses a source for each name, merges equal lookups, and remembers the answers."""

from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from mhs.config import EngineSettings
from mhs.engine.clock import Clock
from mhs.engine.resolver.source import Addresses, AddressSource, Outcome, Problem
from mhs.engine.resolver.system import SystemSource
from mhs.http.hops import HopFailure
from mhs.net.loop import Loop, Timer

_REMEMBERED = 10_000
_MOST_ADDRESSES = 32  # of each IP version
_SHORTEST_TTL = 1.0  # so that a list of URLs on one host doesn't ask for each
_LONGEST_TTL = 3600.0
_ABSENCE_TTL = 10.0
_STALE_TTL = 10.0  # for old addresses that stand in while the name server fails
_STALE_UP_TO = 3600.0
_TICK = 0.05
# A lookup counts against this bound until it is answered, or has waited that long. So the name
# server sets the pace, and yet names that it never answers hold up no others.
_MOST_RECENT = 512
_RECENT_FOR = 0.25
_LONGEST_NAME = 253  # without a final dot


class Resolution(NamedTuple):
    addresses: tuple[str, ...]
    expires: float  # in the loop's time
    failure: HopFailure | None = None


class _RunningLookup:
    __slots__ = ("callbacks", "deadline", "retries", "source")

    def __init__(self, source: AddressSource, deadline: float) -> None:
        self.source = source
        self.deadline = deadline
        self.retries = 0
        self.callbacks: list[Callable[[Resolution], None]] = []


class Resolver:
    def __init__(
        self, loop: Loop, clock: Clock, settings: EngineSettings, on_room: Callable[[], None]
    ) -> None:
        """`on_room` is called when `has_room` may have turned true."""
        self._loop = loop
        self._clock = clock
        self._settings = settings
        self._on_room = on_room
        self._timeout = min(settings.dns_timeout, settings.connect_timeout)
        self._sources: dict[str, AddressSource] = {}  # made on first use, so after any fork
        # Oldest first, and in plain tuples, which the garbage collector skips.
        self._cache: OrderedDict[str, tuple[tuple[str, ...], float, HopFailure | None]]
        self._cache = OrderedDict()
        self._lookups: OrderedDict[str, _RunningLookup] = OrderedDict()  # oldest first
        self._recent: OrderedDict[str, float] = OrderedDict()  # when each began
        self._ticker: Timer | None = None

    def known(self, name: str) -> Resolution | None:
        """The answer for `name`, if that needs no lookup."""
        if name in self._cache and (resolution := self._remembered(name)).expires > self._loop.now:
            return resolution
        # RFC 7686 keeps Tor's names away from DNS.
        if len(name.removesuffix(".")) > _LONGEST_NAME or name.endswith((".onion", ".onion.")):
            return _failed(name, Problem.NO_SUCH_NAME, self._loop.now)
        return None

    def _remembered(self, name: str) -> Resolution:
        return Resolution(*self._cache[name])

    def _remember(self, name: str, resolution: Resolution) -> None:
        self._cache[name] = resolution[:]
        self._cache.move_to_end(name)
        if len(self._cache) > _REMEMBERED:
            self._cache.popitem(last=False)

    def is_under_way(self, name: str) -> bool:
        return name in self._lookups

    def source_for(self, name: str) -> str:
        """Either "ares" or "system"."""
        settings = self._settings
        if settings.resolver != "auto":
            return settings.resolver
        # Multicast DNS, NetBIOS and containers' names are known to the system alone.
        beyond_dns = name.endswith((".local", ".local.")) or not (
            "." in name or settings.dns_servers
        )
        return "system" if beyond_dns else "ares"

    def has_room(self, source_name: str, share: float) -> bool:
        """Whether a lookup may begin, for a caller who may fill that share of the source."""
        source = self._sources.get(source_name)
        if len(self._recent) >= _MOST_RECENT:
            return False
        return source is None or source.under_way < source.capacity * share

    def resolve(self, name: str, callback: Callable[[Resolution], None]) -> None:
        """Look `name` up, or join its lookup. The callback comes later, within dns_timeout."""
        lookup = self._lookups.get(name)
        if lookup is None:
            if known := self.known(name):
                self._loop.call_later(0, callback, known)
                return
            try:
                source = self._source(self.source_for(name))
            except OSError:
                failure = _failed(name, Problem.UNREACHABLE, self._loop.now)
                self._loop.call_later(0, callback, failure)
                return
            lookup = self._lookups[name] = _RunningLookup(source, self._clock.now() + self._timeout)
            self._recent[name] = self._loop.now
            self._ticker = self._ticker or self._loop.call_later(_TICK, self._tick)
            source.ask(name)
        lookup.callbacks.append(callback)

    def _source(self, kind: str) -> AddressSource:
        if kind not in self._sources:
            if kind == "system":
                self._sources[kind] = SystemSource(self._loop, self._hear)
            else:
                from mhs.engine.resolver.ares import AresSource

                self._sources[kind] = AresSource(
                    self._loop, self._settings.dns_servers, self._timeout, self._hear
                )
        return self._sources[kind]

    def _hear(self, name: str, outcome: Outcome) -> None:
        lookup, now = self._lookups.get(name), self._loop.now
        if lookup is None:  # given up
            self._on_room()
        elif outcome is Problem.NO_ANSWER:
            lookup.source.ask(name)
        elif _may_improve(outcome) and lookup.retries < len(lookup.source.retry_delays):
            delay = lookup.source.retry_delays[lookup.retries]
            lookup.retries += 1
            self._loop.call_later(delay, self._ask_again, name, lookup)
        elif isinstance(outcome, Addresses):
            ttl = min(max(outcome.ttl, _SHORTEST_TTL), _LONGEST_TTL)
            self._end(name, Resolution(_bounded(outcome.addresses), now + ttl))
        else:
            self._end(name, _failed(name, outcome, now))

    def _ask_again(self, name: str, lookup: _RunningLookup) -> None:
        if self._lookups.get(name) is lookup:
            lookup.source.ask(name)

    def _end(self, name: str, resolution: Resolution) -> None:
        lookup, now = self._lookups.pop(name), self._loop.now
        self._recent.pop(name, None)
        if resolution.failure and resolution.failure.transient:
            # Old addresses are better than none (RFC 8767), and may have open connections.
            old = self._remembered(name) if name in self._cache else None
            if old and old.addresses and now < old.expires + _STALE_UP_TO:
                resolution = Resolution(old.addresses, now + _STALE_TTL)
        else:
            self._remember(name, resolution)
        for callback in lookup.callbacks:
            callback(resolution)
        self._on_room()

    def _tick(self) -> None:
        recent, lookups, now = self._recent, self._lookups, self._clock.now()
        for source in self._sources.values():
            source.tick()
        while recent and next(iter(recent.values())) < self._loop.now - _RECENT_FOR:
            recent.popitem(last=False)
        while lookups and next(iter(lookups.values())).deadline <= now:
            name = next(iter(lookups))
            self._end(name, self._timed_out(name))
        self._ticker = self._loop.call_later(_TICK, self._tick) if lookups else None
        for source in () if lookups else self._sources.values():
            source.rest()
        self._on_room()

    def _timed_out(self, name: str) -> Resolution:
        error = "dns" if self._timeout == self._settings.dns_timeout else "timeout"
        message = f"can't resolve {name}: {Problem.NO_ANSWER.value} within {self._timeout:g} s"
        return Resolution((), self._loop.now, HopFailure(error, message, transient=True))

    def close(self) -> None:
        for source in self._sources.values():
            source.close()


def _may_improve(outcome: Outcome) -> bool:
    return outcome.ipv4_failed if isinstance(outcome, Addresses) else outcome.is_transient


def _failed(name: str, problem: Problem, now: float) -> Resolution:
    message = f"can't resolve {name[:_LONGEST_NAME]}: {problem.value}"
    return Resolution((), now + _ABSENCE_TTL, HopFailure("dns", message, problem.is_transient))


def _bounded(addresses: tuple[str, ...]) -> tuple[str, ...]:
    if len(addresses) <= _MOST_ADDRESSES:
        return addresses
    version_6 = [address for address in addresses if ":" in address]
    version_4 = [address for address in addresses if ":" not in address]
    return (*version_6[:_MOST_ADDRESSES], *version_4[:_MOST_ADDRESSES])
