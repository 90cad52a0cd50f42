"""mhs, a parallel pull engine. See docs/python.md.

with mhs.embedded() as client:
    for page in client.fetch_all(urls):
        print(page.url, page.status, len(page.body))
"""

from mhs.version import VERSION

__version__ = VERSION
__all__ = [
    "BodySource",
    "Client",
    "ConfigError",
    "ConversionError",
    "Cookie",
    "Error",
    "FetchError",
    "Headers",
    "Progress",
    "Queue",
    "RedirectResponse",
    "Reply",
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

# The names are imported on first use. So a command takes over Ctrl-C before any slow import, and
# only the users of `aio` pay for asyncio.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from mhs import aio
    from mhs.body_source import BodySource
    from mhs.client.blocking import Client, Queue, Reply, connect, embedded
    from mhs.cookies import Cookie
    from mhs.errors import (
        ConfigError,
        ConversionError,
        Error,
        FetchError,
        RequestError,
        ServerError,
    )
    from mhs.request import Request
    from mhs.result import Headers, Progress, RedirectResponse, Result, Timings
else:
    _HOMES = {
        "mhs.body_source": ("BodySource",),
        "mhs.client.blocking": ("Client", "Queue", "Reply", "connect", "embedded"),
        "mhs.cookies": ("Cookie",),
        "mhs.errors": (
            "ConfigError",
            "ConversionError",
            "Error",
            "FetchError",
            "RequestError",
            "ServerError",
        ),
        "mhs.request": ("Request",),
        "mhs.result": ("Headers", "Progress", "RedirectResponse", "Result", "Timings"),
    }

    def __getattr__(name):
        from importlib import import_module
        from importlib.util import find_spec

        for module, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(module), name)
                return globals()[name]
        if name.isidentifier() and find_spec(f"mhs.{name}"):
            return import_module(f"mhs.{name}")
        raise AttributeError(f"module 'mhs' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
