"""A client's own record of its session's cookies. It outlives instances and engines.

Each engine that works for the client has a jar. What one of them is given by a response comes
here, and goes on to the others. A new one starts with all that is here.
"""

from collections.abc import Callable, Iterable
from itertools import groupby

from mhs.cookies import Cookie, CookieJar, check_cookie
from mhs.errors import RequestError


class SessionCookies:
    def __init__(self) -> None:
        self.jar = CookieJar()
        self.switched_on = False  # whether requests use the jar unless they say otherwise

    def rebuild(self) -> None:
        """For a new back end. Ctrl-C may have left the jar halfway through a change."""
        jar = CookieJar()
        for cookie in self.jar:
            jar.add(cookie, self.jar.is_given(cookie))
        self.jar = jar

    def give(self, cookies: list[Cookie]) -> None:
        """Take the user's own cookies."""
        self.switched_on = True
        for cookie in cookies:
            self.jar.add(cookie, given=True)

    def copy_to(self, set_cookies: Callable[[list[Cookie], bool], None]) -> None:
        """Fill a new engine's jar. The flag marks the user's own, and switches cookies on."""
        for given, cookies in groupby(self.jar, self.jar.is_given):
            set_cookies(list(cookies), given)
        if self.switched_on:
            set_cookies([], True)


def check_cookies(cookies: Iterable[Cookie]) -> list[Cookie]:
    if not isinstance(cookies, Iterable) or isinstance(cookies, Cookie):
        raise RequestError("expected a list of mhs.Cookie")
    checked, trial = [check_cookie(cookie) for cookie in cookies], CookieJar()
    for cookie in checked:
        trial.add(cookie, given=True)
    if trial.evicted:
        raise RequestError(f"{len(checked)} cookies are more than a jar holds: 3,000, or 4 MiB")
    return checked
