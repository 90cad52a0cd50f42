"""The settings (sections.py), and reading them from a file (file.py)."""

from mhs.config.clients import ClientSettings
from mhs.config.sections import (
    SECTIONS,
    Config,
    EngineSettings,
    HostLimits,
    HostRule,
    LimitSettings,
    SchedulerSettings,
    ServerSettings,
)

__all__ = [
    "SECTIONS",
    "ClientSettings",
    "Config",
    "EngineSettings",
    "HostLimits",
    "HostRule",
    "LimitSettings",
    "SchedulerSettings",
    "ServerSettings",
]
