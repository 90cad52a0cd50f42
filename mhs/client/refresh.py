"""Following a page that does nothing but refresh to another, under the rules of a redirect."""

from mhs.errors import TransferError
from mhs.http import urls
from mhs.http.hops import HARMLESS_HEADERS
from mhs.request import Options, header_pairs
from mhs.result import Result

_MOST_REFRESHES = 5


class Refreshes:
    """One chain of them. Its `options` are for the next request."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self._followed = 0

    def follow(self, result: Result, target: str) -> None:
        """Make ready to fetch `target`, to which `result` refreshes. Raises TransferError."""
        self._followed += 1
        if self._followed > _MOST_REFRESHES:
            message = f"more than {_MOST_REFRESHES} pages that only refresh to another"
            raise TransferError("too_many_redirects", message)
        _, origin, login = urls.parse(result.url)
        given = dict(self.options.given)
        if not origin == urls.origin_of(result.final_url) == urls.origin_of(target):
            pairs = header_pairs(self.options)
            given["headers"] = [pair for pair in pairs if pair[0].lower() in HARMLESS_HEADERS]
            given.pop("auth", None)
        elif login:
            given["auth"] = tuple(part.decode(errors="replace") for part in login)
        self.options = Options(**given)
