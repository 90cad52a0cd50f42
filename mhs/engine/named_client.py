"""The config's named clients as an engine knows them, and who is behind one channel."""

from collections.abc import Callable
from dataclasses import replace

from mhs.config import ClientSettings, Config
from mhs.engine.plan import Plan
from mhs.engine.queue_records import ClientQueue
from mhs.engine.rules.base import HopRule, Rules
from mhs.engine.rules.client_quota import ByteQuotaRule, RequestQuotaRule
from mhs.http.hops import ClientHosts
from mhs.limits.client_lease import QuotaLease
from mhs.limits.messages import QuotaReport
from mhs.net.loop import Loop
from mhs.request import Options, with_defaults
from mhs.text import client_name

_PUBLIC_ONLY = Options(egress="public")
_OBEY_ROBOTS = Options(robots=True)


class NamedClient:
    """One for all the connections that a client has to this engine."""

    def __init__(
        self, loop: Loop, settings: ClientSettings, to_ledger: Callable[[QuotaReport], None]
    ) -> None:
        self.requests = QuotaLease(loop, to_ledger, settings.name, "quota_requests", price=1)
        self.bytes = QuotaLease(loop, to_ledger, settings.name, "quota_bytes", price=0)
        self.leases = {"quota_requests": self.requests, "quota_bytes": self.bytes}
        self.configure(settings)

    def configure(self, settings: ClientSettings) -> None:
        self.settings = settings
        hosts = ClientHosts(settings.name, settings.allow_hosts, settings.deny_hosts)
        self.hosts = hosts if hosts.allow or hosts.deny else None
        self.requests.configure(settings.quota_requests)
        self.bytes.configure(settings.quota_bytes)

    def charge(self, plan: Plan) -> Plan:
        """Count one request. Gives the plan that it is to go by, or raises TransferError."""
        if self.bytes.left <= 0 and (refusal := self.bytes.refusal()):
            raise refusal.as_error()
        if self.requests.take():
            return plan
        if refusal := self.requests.refusal():
            raise refusal.as_error()
        return replace(plan, rules=Rules(RequestQuotaRule(self.requests), *plan.rules.all))


class ChannelUser:
    """Who uses a channel now, and what follows from that. On HTTP, it may change often."""

    def __init__(self, config: Config) -> None:
        self.client: NamedClient | None = None  # whom its token has shown it to be
        self.is_forwarded = False  # it has come through a proxy, so it is no local one
        self.claimed_name = ""
        self.is_reserved_name: Callable[[str], bool] = _never
        self._config = config

    @property
    def public_only(self) -> bool:
        """Whether it is held to `egress = public`, even where the server as a whole isn't."""
        own = self.client.settings.egress if self.client else "any"
        if self.is_forwarded:
            return own != "any" or self._config.engine.egress == "auto"
        return own == "public" or (own == "auto" and not self._config.server.loopback_only)

    @property
    def hosts(self) -> ClientHosts | None:
        return self.client.hosts if self.client else None

    @property
    def rules(self) -> tuple[HopRule, ...]:
        client, engine = self.client, self._config.engine
        if client and client.settings.quota_bytes and (engine.cache_dir or engine.replay):
            return (ByteQuotaRule(client.bytes),)
        return ()

    def tightened(self, options: Options) -> Options:
        if self.public_only:
            options = with_defaults(_PUBLIC_ONLY, options)
        if self.client and self.client.settings.robots:
            options = with_defaults(_OBEY_ROBOTS, options)
        return options

    def label(self, queue: ClientQueue) -> None:
        """Make the queue's later transfers this user's."""
        name, client = self.claimed_name, self.client
        if client:
            name = client.settings.name
        elif self.is_reserved_name(name):
            name = client_name(f"(not) {name}")
        queue.identity = queue.identity._replace(name=name)
        queue.party = name or queue.own_party
        queue.weight = client.settings.share if client else 1
        queue.byte_quota = client.bytes if client else None


def _never(name: str) -> bool:
    return False
