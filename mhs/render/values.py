"""What a rendering takes and gives. A command that renders nothing imports only this."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from mhs.errors import TransferError
from mhs.request import Options
from mhs.result import Result

NEVER, AUTO, ALWAYS = MODES = ("never", "auto", "always")  # each renders more than the one before
RENDERED_TYPE = "text/html; charset=utf-8"

Fetch = Callable[[str, Options], Awaitable[Result]]


class NoSuchPage(TransferError):
    """The app's request for the page's content has got a 404, and the app shows just that."""

    status = 404

    def __init__(self, message: str) -> None:
        super().__init__("http_status", message)


class RenderSettings(NamedTuple):
    mode: str = NEVER
    browser: str = ""  # the program's path. Empty: the one that is on the machine

    @property
    def is_on(self) -> bool:
        return self.mode != NEVER


class PlainPage(NamedTuple):
    """A page as the engine has fetched it."""

    asked_url: str  # before any redirects. Only its origin gets the secrets among `options`.
    options: Options
    url: str  # the final one, with the fragment that the page's scripts are to see
    head: bytes
    body: bytes


class LoadedResource(NamedTuple):
    """One request that a page has made, and its response."""

    options: Options
    result: Result
    ended_at: float  # in seconds since 1970


class RenderedPage(NamedTuple):
    url: str  # against which its links are resolved. A script may have changed it.
    html: bytes  # of the type RENDERED_TYPE
    resources: Sequence[LoadedResource] = ()
