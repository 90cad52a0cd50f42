"""Transports that run httpx, requests and Scrapy programs on mhs. See docs/adapters.md."""

from importlib import import_module
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    # Each adapter imports its library, which may not be installed.
    if name in ("httpx", "requests", "scrapy"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
