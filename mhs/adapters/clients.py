"""The mhs clients behind an adapter: of a server or embedded, and opened on first use."""

import asyncio
import os
import threading
import weakref
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from mhs.client import aio, blocking
from mhs.errors import ConfigError, RequestError
from mhs.warc.recording_file import RecordingFile, open_recording

_MOST_ENGINES = 16  # of one adapter, which needs one for each set of certificates
# An adapter's engines come and go, and each would start a recording afresh that nobody has open.
# These are no fields of AdapterTarget, since that must pickle.
_recordings: dict[int, RecordingFile] = {}


class Certificates(NamedTuple):
    """Paths, named like the config's keys. None leaves the choice to the config."""

    ca_file: str | None = None
    client_cert: str | None = None
    client_key: str | None = None

    @classmethod
    def of(cls, verify: Any, cert: Any) -> "Certificates":
        """From the arguments that httpx and requests call so."""
        if not isinstance(verify, bool | str | os.PathLike | None):
            raise ConfigError("mhs can't use an SSLContext: give verify a PEM file's path")
        bundle = os.fspath(verify) if verify and verify is not True else None
        if bundle and os.path.isdir(bundle):
            raise ConfigError("mhs can't use a folder for verify: give a file, or set SSL_CERT_DIR")
        files = cert if isinstance(cert, tuple | list) else [cert]
        if any(files[2:]):
            raise ConfigError("mhs can't use a client key that has a password")
        return cls(bundle, *(os.fspath(file) if file else None for file in files[:2]))


CONFIGURED = Certificates()


@dataclass
class AdapterTarget:
    """Where an adapter's requests go: to the server at `address`, or else to an embedded engine."""

    address: str | None
    name: str | None = None
    token: str | None = field(default=None, repr=False)
    settings: dict[str, Any] = field(default_factory=dict, repr=False)  # for `mhs.embedded`

    def __post_init__(self) -> None:
        if self.address is not None:
            self._server()
            if self.settings:
                names = ", ".join(self.settings)
                raise ConfigError(f"{names}: only for an embedded engine; a server has its config")
            return
        if self.token is not None:
            raise ConfigError("a token is for a server, and no address was given")
        if "config" not in self.settings:
            self.settings = {"http_version": "1.1"} | self.settings  # as in all three libraries
        from mhs.client.local import local_config  # a server's clients need no engine

        settings = self.settings.copy()
        config = local_config(settings.pop("config", None), settings)  # a mistake shows now
        if config.engine.record:
            _recordings[id(self)] = open_recording(config.engine.record)
            weakref.finalize(self, _recordings.pop, id(self))

    def _server(self) -> dict[str, Any]:
        if self.address and self.address.startswith(("/", "./", "../")):
            return {"path": self.address, "name": self.name}
        try:
            parts = urlsplit(f"//{self.address}")
            host, port = parts.hostname, parts.port
        except ValueError:
            host = port = None
        if not (host and port and parts.netloc == self.address):
            raise ConfigError(
                "the server's address must be HOST:PORT, such as 127.0.0.1:2000, or a socket's path"
            )
        return {"host": host, "port": port, "name": self.name, "token": self.token}

    def check(self, certificates: Certificates) -> None:
        if self.address and certificates.ca_file:
            raise ConfigError(
                f"a server can't use this program's CA bundle, {certificates.ca_file}: "
                "set ca_file in the server's config instead, or embed mhs"
            )
        if self.address and certificates.client_cert:
            raise ConfigError(
                "a server can't use this program's client certificate: "
                "set client_cert in the server's config instead, or embed mhs"
            )

    def _engine(self, certificates: Certificates) -> dict[str, Any]:
        files = zip(Certificates._fields, certificates, strict=True)
        return self.settings | {key: os.path.abspath(path) for key, path in files if path}

    def open(self, certificates: Certificates) -> blocking.Client:
        self.check(certificates)
        if self.address:
            return blocking.connect(**self._server())
        return blocking.embedded(**self._engine(certificates))

    async def open_async(self, certificates: Certificates) -> aio.Client:
        self.check(certificates)
        if self.address:
            return await aio.connect(**self._server())
        return await aio.embedded(**self._engine(certificates))


class Lease:
    """Keeps a client open for as long as anybody holds this.

    A response may be read after its session is closed, so it holds the lease too.
    """

    def __init__(self, client: blocking.Client) -> None:
        self.client = client
        # Not at exit: a program's own exit handlers may still fetch.
        weakref.finalize(self, client.close).atexit = False


class BlockingClients:
    """For any number of threads. It can be used again after `close`, and be pickled."""

    def __init__(self, destination: AdapterTarget) -> None:
        self.destination = destination
        self._leases: dict[Certificates, Lease] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockingClients, (self.destination,)

    def lease(self, certificates: Certificates) -> Lease:
        if lease := self._leases.get(certificates):
            return lease
        with self._lock:
            if certificates not in self._leases:
                lease = Lease(self.destination.open(certificates))
                if len(self._leases) == _MOST_ENGINES:
                    del self._leases[next(iter(self._leases))]
                self._leases[certificates] = lease
            return self._leases[certificates]

    def close(self) -> None:
        with self._lock:
            self._leases.clear()


class AsyncClients:
    """One for each event loop, since a program may call `asyncio.run` more than once."""

    def __init__(self, destination: AdapterTarget, certificates: Certificates = CONFIGURED) -> None:
        self.destination = destination
        self._certificates = certificates
        self._clients: dict[asyncio.AbstractEventLoop, aio.Client] = {}
        self._locks: dict[asyncio.AbstractEventLoop, asyncio.Lock] = {}

    async def get(self) -> aio.Client:
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            raise RequestError("mhs runs on asyncio, and no asyncio loop is running") from None
        if loop not in self._clients:
            async with self._locks.setdefault(loop, asyncio.Lock()):
                if loop not in self._clients:
                    await self._close_those_of(None)
                    self._clients[loop] = await self.destination.open_async(self._certificates)
        return self._clients[loop]

    async def close(self) -> None:
        if self._locks:
            await self._close_those_of(asyncio.get_running_loop())

    async def _close_those_of(self, wanted: asyncio.AbstractEventLoop | None) -> None:
        """And those of loops that are closed."""
        for loop in list(self._locks):
            if loop is wanted or loop.is_closed():
                self._locks.pop(loop, None)
                if client := self._clients.pop(loop, None):
                    await client.close()
