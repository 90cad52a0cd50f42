"""Every setting, declared once. mhs.config.file reads them from a file."""

import contextlib
import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from mhs import settings as s
from mhs.config.clients import (
    HASH_PREFIX,
    ClientSettings,
    problem_with_clients,
    read_token,
    token_digest,
)
from mhs.config.hosts import PatternIndex, host_patterns
from mhs.errors import ConfigError, RequestError
from mhs.settings import Network, setting
from mhs.text import suggest
from mhs.version import VERSION


def _host(value: str) -> str:
    host = value.strip("[]").lower()
    if not re.fullmatch(r"[a-z0-9._-]+|[0-9a-f.]*:[0-9a-f.]*:[0-9a-f:.]*", host):
        raise ValueError("expected an address or a host name, without a port")
    return host


def _frontends(value: str) -> tuple[str, ...]:
    names = [name if ":" in name else name.lower() for name in s.words(value)]
    if not names:
        raise ValueError("expected at least one name, such as line")
    return tuple(dict.fromkeys(names))


def _load(value: str) -> int:
    return s.positive(s.count)(value.lower().removesuffix("pps").strip())


def _heartbeat(value: str) -> float:
    seconds = s.seconds(value)
    if seconds < 0.01:
        raise ValueError("expected at least 0.01 seconds")
    return seconds


def _max_transfers(value: str) -> int:
    try:
        return 0 if value.lower() == "auto" else s.positive(s.count)(value)
    except ValueError:
        raise ValueError("expected auto, or a whole number from 1 to 999999999") from None


def _proxy(value: str) -> str:
    if value.lower() in ("", "env"):
        return value.lower()
    from mhs.http.proxies import parse_proxy  # it imports the URL parser, which takes time

    with contextlib.suppress(RequestError):
        # libcurl gets the value as it is, and takes neither spaces nor international names.
        if parse_proxy(value) and value.isascii() and " " not in value:
            return value
    raise ValueError("expected env, or a URL such as http://HOST:PORT or socks5h://HOST:PORT")


def _permission(value: str) -> bool | None:
    try:
        return None if value.lower() == "auto" else s.boolean(value)
    except ValueError:
        raise ValueError("expected yes, no or auto") from None


def _name_server(word: str) -> str:
    """`word` as ADDRESS:PORT, with brackets around IPv6."""
    with_port = re.fullmatch(r"(\[.*\]|[^:]*):([^:]*)", word)
    text, port = with_port.groups() if with_port else (word, "53")
    address, number = ipaddress.ip_address(text.strip("[]")), s.positive(s.port)(port)
    return f"[{address}]:{number}" if address.version == 6 else f"{address}:{number}"


def _name_servers(value: str) -> tuple[str, ...]:
    try:
        return tuple(map(_name_server, s.words(value)))
    except ValueError:
        raise ValueError(
            "expected addresses, such as 192.0.2.53, 127.0.0.1:5353, [::1]:53"
        ) from None


def _header_names(value: str) -> tuple[str, ...]:
    names = {word.lower() for word in s.words(value)}
    if not all(re.fullmatch(r"[a-z0-9_.-]+", name) for name in names):
        raise ValueError("expected names of headers, such as X-Job-Id, with no colon or wildcard")
    return tuple(sorted(names))


@dataclass(frozen=True)
class ServerSettings:
    host: str = setting("127.0.0.1", _host, "The address that every port listens on.")
    user_port: int = setting("2000", s.port, "Tells a client its instance's port.", alias="User")
    admin_port: int = setting("2001", s.port, "Writes the admin report.", alias="Admin")
    instance_ports: range = setting(
        "", s.port_range, "A range such as 2100-2199, for a firewall. Empty: any free port."
    )
    unix_socket: str = setting(
        "", s.output_file, "A Unix socket for the line protocol, which needs no token."
    )
    frontends: tuple[str, ...] = setting(
        "line", _frontends, "The ways in, by name or as module:attribute."
    )
    token: str = setting(
        "", read_token, "The operator's secret, which callers must send.", secret=True
    )
    trusted_networks: tuple[Network, ...] = setting(
        "", s.networks, "Clients here need no token. Without a token, all others are refused."
    )
    drain_timeout: float = setting("10", s.seconds, "How long sessions may go on after SIGTERM.")
    access_log: str = setting("", s.output_file, "A file that gets a line for each transfer.")
    clients: tuple[ClientSettings, ...] = ()  # from the sections [client:NAME]

    @property
    def has_tokens(self) -> bool:
        return bool(self.token or self.clients)

    @property
    def plain_token(self) -> str:
        """The operator's token, unless the config has only its hash."""
        return "" if self.token.startswith(HASH_PREFIX) else self.token

    @cached_property
    def token_owners(self) -> dict[str, ClientSettings | None]:
        """By the SHA-256 of their tokens. None stands for the operator."""
        operator = {token_digest(self.token): None} if self.token else {}
        return {**operator, **{token_digest(client.token): client for client in self.clients}}

    def client(self, name: str) -> ClientSettings | None:
        """The client that has this name, in upper or lower case."""
        return self._clients_by_name.get(name.casefold())

    @cached_property
    def _clients_by_name(self) -> dict[str, ClientSettings]:
        return {client.name.casefold(): client for client in self.clients}

    @property
    def loopback_only(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


@dataclass(frozen=True)
class SchedulerSettings:
    instance_min: int = setting("1", s.positive(s.count), "Fewest instances.", alias="Instancemin")
    instance_max: int = setting("10", s.positive(s.count), "Most instances.", alias="Instancemax")
    load: int = setting("50", _load, "Fork when every instance has this many pages.", alias="Load")
    heartbeat: float = setting(
        "3", _heartbeat, "Time between checks. An instance that misses 3 is replaced."
    )
    retire_after: float = setting("30", s.seconds, "Time without a client before retiring.")


@dataclass(frozen=True)
class EngineSettings:
    selector: str = setting(
        "selectors2", s.choice("selectors2", "stdlib"), "The loop's library: selectors2 or stdlib."
    )
    max_transfers: int = setting(
        "auto",
        _max_transfers,
        "Transfers at once in an instance. auto: what descriptors allow, at most 20000.",
    )
    per_host: int = setting("0", s.count, "Transfers at once to a host, over all instances.")
    per_host_rate: float = setting(
        "0", s.rate, "Requests to a host, likewise: N a second, or N/m, N/h."
    )
    adapt: bool = setting(
        "yes", s.boolean, "Slow down for a host that shows overload or states a rate limit."
    )
    retries: int = setting("0", s.count, "Further attempts after a transient failure.")
    max_retries: int = setting("10", s.count, "The most retries that a request may ask for.")
    retry_delay: float = setting(
        "0.5", s.seconds, "The wait before the first retry. It doubles each time, up to 30 s."
    )
    max_retry_after: float = setting(
        "120", s.seconds, "The longest pause that a host can ask for. 0 ignores such headers."
    )
    timeout: float = setting("0", s.seconds, "The longest that one attempt may take.")
    stall_timeout: float = setting("0", s.seconds, "The longest that a transfer may stall.")
    connect_timeout: float = setting(
        "30", s.positive(s.seconds), "The longest that lookup, connecting and TLS may take."
    )
    resolver: str = setting(
        "auto",
        s.choice("auto", "ares", "system"),
        "Who looks names up: ares, system, or auto (ares, but system for names beyond DNS).",
    )
    dns_servers: tuple[str, ...] = setting(
        "", _name_servers, "Name servers, each as ADDRESS[:PORT]. Empty: the system's."
    )
    dns_timeout: float = setting("10", s.positive(s.seconds), "The longest wait for one name.")
    max_body: int = setting("1GiB", s.size, "The largest body, after decoding.")
    max_redirects: int = setting("20", s.positive(s.count), "The most redirects in an attempt.")
    bandwidth: int = setting("0", s.size, "Bytes a second that each transfer may receive.")
    http_version: str = setting(
        "2", s.choice("1.1", "2", "3"), "The highest to try over TLS: 1.1, 2 or 3."
    )
    user_agent: str = setting(f"mhs/{VERSION}", s.text, "Sent unless a request has its own.")
    cookies: bool = setting("no", s.boolean, "Keep cookies, in a separate jar for each session.")
    proxy: str = setting(
        "",
        _proxy,
        "An HTTP or SOCKS proxy's URL, or env to use http_proxy and its kin.",
        secret=True,
    )
    no_proxy: tuple[str, ...] = setting("", s.words, "Domains and networks reached directly.")
    allow_proxy: bool | None = setting(
        "auto", _permission, "Whether a request may name a proxy. auto: only when embedded."
    )
    allow_insecure: bool | None = setting(
        "auto", _permission, "Whether a request may skip the check of certificates. auto: likewise."
    )
    ca_file: str = setting("", s.file, "Certificates to trust, in place of the system's.")
    client_cert: str = setting("", s.file, "A PEM certificate for servers that ask for one.")
    client_key: str = setting("", s.file, "Its key, unless that is in the same file.")
    egress: str = setting(
        "auto",
        s.choice("any", "public", "auto"),
        "What may be fetched: any, public, or auto (any while host is loopback).",
    )
    egress_allow: tuple[Network, ...] = setting("", s.networks, "Allowed although not public.")
    egress_deny: tuple[Network, ...] = setting("", s.networks, "Refused in every case.")
    allow_hosts: tuple[str, ...] = setting(
        "", host_patterns, "The only hosts that may be fetched, such as *.example.org. Empty: all."
    )
    deny_hosts: tuple[str, ...] = setting("", host_patterns, "Hosts that are refused.")
    robots: bool = setting("no", s.boolean, "Obey robots.txt, in every request.")
    cache_dir: str = setting("", s.own_folder, "The cache's folder. Empty: no cache.")
    cache_size: int = setting("1GiB", s.positive(s.size), "The most disk that the cache takes.")
    cache_ignore_headers: tuple[str, ...] = setting(
        "", _header_names, "Further request headers that don't change an answer."
    )
    record: str = setting("", s.output_file, "A WARC file to write every exchange to.")
    replay: str = setting(
        "", s.file_or_folder, "A WARC file, or a folder of them, to answer every request from."
    )
    spill_dir: str = setting("", s.folder, "Where held pages spill to. Empty: the temp folder.")


@dataclass(frozen=True)
class LimitSettings:
    max_line: int = setting("64KiB", s.positive(s.size), "The longest command line or URL.")
    max_post: int = setting("16MiB", s.positive(s.size), "The largest request body.")
    max_header: int = setting(
        "128KiB", s.positive(s.size), "The largest block of headers, sent or received."
    )
    max_pages: int = setting("50000", s.positive(s.count), "Pages at once in a session.")
    max_connections: int = setting("1000", s.positive(s.count), "Clients at once in an instance.")
    max_tunnels: int = setting(
        "10000", s.positive(s.count), "The proxy's tunnels in an instance, besides those clients."
    )
    max_memory: int = setting(
        "128MiB", s.positive(s.size), "Memory for pages, requests and decoders in an instance."
    )
    max_disk: int = setting("8GiB", s.size, "Disk for bodies beyond max_memory.")
    idle_timeout: float = setting(
        "3600", s.seconds, "Close a connection after this long with no traffic or transfer."
    )


@dataclass(frozen=True)
class HostRule:
    """A [host:PATTERN] section. None keeps the value from [engine]."""

    pattern: str
    per_host: int | None = None
    per_host_rate: float | None = None
    adapt: bool | None = None


class HostLimits(NamedTuple):
    """What the config says about one host."""

    per_host: int
    per_host_rate: float
    adapt: bool


@dataclass(frozen=True)
class Config:
    server: ServerSettings = field(default_factory=ServerSettings)
    scheduler: SchedulerSettings = field(default_factory=SchedulerSettings)
    engine: EngineSettings = field(default_factory=EngineSettings)
    limits: LimitSettings = field(default_factory=LimitSettings)
    hosts: tuple[HostRule, ...] = ()
    # Still text: only a frontend knows its own keys.
    frontend_sections: Mapping[str, Mapping[str, str]] = field(default_factory=dict, repr=False)
    path: str = ""

    @property
    def where(self) -> str:
        """What opens a message about this config."""
        return f"{self.path}: " if self.path else ""

    @property
    def needs_one_instance(self) -> bool:
        """A recording has one order, which several instances couldn't keep."""
        return bool(self.engine.record or self.engine.replay)

    def host_limits(self, host: str) -> HostLimits:
        """Each from the first section that matches and sets it."""
        limits = self._usual_limits
        for place in reversed(self._host_index.matches(host)) if self.hosts else ():
            given = {key: getattr(self.hosts[place], key) for key in HostLimits._fields}
            limits = limits._replace(**{k: v for k, v in given.items() if v is not None})
        return limits

    @cached_property
    def _usual_limits(self) -> HostLimits:
        return HostLimits(self.engine.per_host, self.engine.per_host_rate, self.engine.adapt)

    @cached_property
    def _host_index(self) -> PatternIndex:
        return PatternIndex([rule.pattern for rule in self.hosts])

    def overridden(self, values: Mapping[str, object]) -> "Config":
        """A copy with [engine] and [limits] keys set from Python values."""
        texts = {key: _as_text(value) for key, value in values.items() if value is not None}
        known = s.declared(EngineSettings) | s.declared(LimitSettings)
        for key in texts.keys() - known.keys():
            raise ConfigError(f"unknown key {key!r}{suggest(key, known)}")
        limits = {key: texts.pop(key) for key in s.declared(LimitSettings) if key in texts}
        changed = replace(
            self,
            engine=replace(self.engine, **s.read_values(EngineSettings, texts, "")),
            limits=replace(self.limits, **s.read_values(LimitSettings, limits, "")),
        )
        changed.check()
        return changed

    def for_embedding(self) -> "Config":
        """A copy for an engine in its user's own process, who needs no permission."""
        engine = replace(
            self.engine,
            allow_proxy=self.engine.allow_proxy is not False,
            allow_insecure=self.engine.allow_insecure is not False,
        )
        return replace(self, engine=engine)

    def check(self) -> None:
        """Raise ConfigError if settings that are each fine don't go together."""
        server, scheduler = self.server, self.scheduler
        problem = ""
        if scheduler.instance_min > scheduler.instance_max:
            problem = (
                f"instance_min ({scheduler.instance_min}) is above "
                f"instance_max ({scheduler.instance_max})"
            )
        elif server.user_port and server.user_port == server.admin_port:
            problem = f"user_port and admin_port are both {server.user_port}"
        elif 0 < len(server.instance_ports) < scheduler.instance_min:
            problem = f"instance_ports has fewer ports than instance_min ({scheduler.instance_min})"
        elif not (server.loopback_only or server.has_tokens or server.trusted_networks):
            problem = (
                f"host = {server.host} listens beyond loopback, so [server] needs a token "
                "or trusted_networks"
            )
        elif self.engine.client_key and not self.engine.client_cert:
            problem = "client_key is set, but client_cert is not"
        elif self.engine.dns_servers and self.engine.resolver == "system":
            problem = "dns_servers is set, but resolver = system can't use it"
        elif self.engine.record and self.engine.replay:
            problem = "record and replay are both set"
        elif self.needs_one_instance and scheduler.instance_min > 1:
            problem = "record and replay need instance_min = 1, to keep requests in order"
        problem = problem or problem_with_clients(server.clients, server.token)
        if problem:
            raise ConfigError(self.where + problem)


SECTIONS = {
    "server": ServerSettings,
    "scheduler": SchedulerSettings,
    "engine": EngineSettings,
    "limits": LimitSettings,
}


def _as_text(value: object) -> str:
    if isinstance(value, list | tuple | set):
        return ", ".join(map(str, value))
    return str(value)
