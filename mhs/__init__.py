"""mhs, a parallel pull engine. See docs/python.md.

with mhs.embedded() as client:
    for page in client.fetch_all(urls):
        print(page.url, page.status, len(page.body))
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from mhs.client.blocking import Client, connect, embedded
from mhs.errors import ConfigError, Error, RequestError, ServerError
from mhs.request import Request
from mhs.result import Headers, Progress, RedirectResponse, Result, Timings
from mhs.version import VERSION

__version__ = VERSION
__all__ = [
    "Client",
    "ConfigError",
    "Error",
    "Headers",
    "Progress",
    "RedirectResponse",
    "Request",
    "RequestError",
    "Result",
    "ServerError",
    "Timings",
    "__version__",
    "aio",
    "connect",
    "embedded",
]

if TYPE_CHECKING:
    from mhs import aio
else:

    def __getattr__(name: str) -> ModuleType:
        if name != "aio":
            raise AttributeError(f"module 'mhs' has no attribute {name!r}")
        return importlib.import_module("mhs.aio")  # only its users pay for importing asyncio
