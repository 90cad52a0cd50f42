"""Finding the frontends that a config names, and reading their sections."""

from dataclasses import dataclass, is_dataclass
from importlib import invalidate_caches
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from mhs import settings
from mhs.config import Config
from mhs.config.file import with_paths_beside
from mhs.errors import ConfigError
from mhs.frontend import Frontend
from mhs.text import one_line, suggest

_GROUP = "mhs.frontends"


@dataclass(frozen=True)
class Plugin:
    name: str
    frontend: type[Frontend]
    settings: Any

    @property
    def port(self) -> int | None:
        """Its fixed port, or None if it has the instances' own ports."""
        return getattr(self.settings, "port", None)


def load_plugins(config: Config) -> list[Plugin]:
    """The frontends that are switched on. Raises ConfigError."""
    invalidate_caches()  # at a reload, a frontend may have been installed since the start
    known = {point.name.lower(): point for point in entry_points(group=_GROUP)}
    plugins = [_load(name, known, config) for name in config.server.frontends]
    switched_on = {name.lower() for name in config.server.frontends}
    for name in sorted(config.frontend_sections.keys() - switched_on):
        if ":" not in name:
            _load(name, known, config)  # a mistake shouldn't wait for the day it is switched on
    _check_ports(plugins, config)
    return plugins


def prepare_plugins(config: Config) -> list[Plugin]:
    """Load them for a server that is about to use them. Raises ConfigError."""
    plugins = load_plugins(config)
    for plugin in plugins:
        try:
            plugin.frontend.prepare(plugin.settings)
        except Exception as error:  # a third party's mistake must not end the server at a reload
            kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
            where = f"{config.where}[frontend:{plugin.name}] "
            raise ConfigError(where + one_line(f"{kind}{error}")) from None
    return plugins


def _load(name: str, known: dict[str, EntryPoint], config: Config) -> Plugin:
    if ":" not in name and name not in known:
        listed = ", ".join(sorted(known)) or "none"
        raise ConfigError(
            f"{config.where}unknown frontend {name!r} (known: {listed}){suggest(name, known)}"
        )
    try:
        frontend = (known.get(name) or EntryPoint(name, name, _GROUP)).load()
    except (Exception, SystemExit) as error:
        cause = one_line(f"{type(error).__name__}: {error}")
        raise ConfigError(f"{config.where}can't load the frontend {name!r}: {cause}") from None
    if not (isinstance(frontend, type) and issubclass(frontend, Frontend)):
        raise ConfigError(f"{config.where}{name!r} is not a subclass of mhs.frontend.Frontend")
    section = frontend.Settings or _NoSettings
    values = config.frontend_sections.get(name.lower(), {})
    where = f"{config.where}[frontend:{name}] "
    if not is_dataclass(section):
        raise ConfigError(f"{where}the frontend's Settings is not a dataclass")
    try:
        values = with_paths_beside(config.path, section, dict(values))
        return Plugin(name, frontend, section(**settings.read_values(section, values, where)))
    except ConfigError:
        raise
    except Exception as error:  # a third party's mistake must not end the server at a reload
        raise ConfigError(where + one_line(f"{type(error).__name__}: {error}")) from None


@dataclass(frozen=True)
class _NoSettings:
    pass


def _check_ports(plugins: list[Plugin], config: Config) -> None:
    portless = [plugin.name for plugin in plugins if plugin.port is None]
    if len(portless) > 1:
        names = " and ".join(portless)
        raise ConfigError(f"{config.where}{names} both want the instances' own ports")
    if config.server.unix_socket and not portless:
        raise ConfigError(f"{config.where}unix_socket needs the line frontend")
    owners = {config.server.user_port: "user_port", config.server.admin_port: "admin_port"}
    for plugin in plugins:
        owner = f"the port of [frontend:{plugin.name}]"
        if plugin.port and owners.setdefault(plugin.port, owner) != owner:
            both = f"{owners[plugin.port]} and {owner}"
            raise ConfigError(f"{config.where}{both} are both {plugin.port}")
