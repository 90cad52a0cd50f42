"""Which engine a command uses, as a value that can be sent to another process."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from mhs.cookies import Cookie

if TYPE_CHECKING:
    from mhs.client.driver import Driver


class EngineChoice(NamedTuple):
    server: tuple[str, int] | None = None  # None: an embedded engine
    config: Mapping[str, Any] = {}  # an embedded engine's keys
    cookies: list[Cookie] | None = None  # to start with. None: keep no cookies
    verbose: bool = False

    def open(self, **config: Any) -> "Driver":
        """The keywords are further keys for an embedded engine."""
        from mhs.client.blocking import Client
        from mhs.client.driver import embedded_driver, server_driver

        if self.server:
            driver = server_driver(*self.server, verbose=self.verbose)
        else:
            driver = embedded_driver({**self.config, **config}, verbose=self.verbose)
        if self.cookies is not None:
            Client(driver).set_cookies(self.cookies)
        return driver
