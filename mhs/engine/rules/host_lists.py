"""allow_hosts and deny_hosts: which names a hop may go to."""

from collections.abc import Sequence
from functools import lru_cache

from mhs.config.hosts import PatternIndex
from mhs.engine.rules.base import Hop, HopControl, HopRule
from mhs.http.hops import ClientHosts, HopFailure, place_of

_LONGEST_NAME = 255


class HostListsRule(HopRule):
    def __init__(self, allow: Sequence[str], deny: Sequence[str], client: str = "") -> None:
        self._of_client = f" of [client:{client}]" if client else ""
        self._allow = PatternIndex(allow) if allow else None
        self._deny = PatternIndex(deny)
        self.refusal = lru_cache(maxsize=1024)(self._judge)

    def before(self, hop: Hop, control: HopControl) -> HopFailure | None:
        request = hop.request
        # A Host header or a proxy of the request's own would otherwise be a way around the lists.
        hosts = [hop.origin.host]
        if request.headers:
            hosts.append(place_of(hop.url, hop.origin, request).host)
        if request.access and request.access.proxy:
            hosts.append(request.access.proxy.origin.host)
        return next(filter(None, map(self.refusal, hosts)), None)

    def _judge(self, host: str) -> HopFailure | None:
        if len(host) > _LONGEST_NAME:
            return HopFailure("blocked", "the host's name is too long to be on any list")
        if self._deny.matches(host):
            return HopFailure("blocked", f"{host} is in deny_hosts{self._of_client}")
        if self._allow and not self._allow.matches(host):
            return HopFailure("blocked", f"{host} is not in allow_hosts{self._of_client}")
        return None


@lru_cache(maxsize=1024)
def rule_for_client(hosts: ClientHosts) -> HostListsRule:
    return HostListsRule(hosts.allow, hosts.deny, hosts.client)
