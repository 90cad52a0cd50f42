"""The `Referer` that a browser sends, by the W3C's Referrer Policy. URLs here are normalised."""

from collections.abc import Iterable

_LONGEST = 4096
_NOTHING, _ORIGIN, _URL = range(3)
# What goes to the page's own origin, to another one, and from https to http.
_POLICIES = {
    "no-referrer": (_NOTHING, _NOTHING, _NOTHING),
    "no-referrer-when-downgrade": (_URL, _URL, _NOTHING),
    "same-origin": (_URL, _NOTHING, _NOTHING),
    "origin": (_ORIGIN, _ORIGIN, _ORIGIN),
    "strict-origin": (_ORIGIN, _ORIGIN, _NOTHING),
    "origin-when-cross-origin": (_URL, _ORIGIN, _ORIGIN),
    "strict-origin-when-cross-origin": (_URL, _ORIGIN, _NOTHING),
    "unsafe-url": (_URL, _URL, _URL),
}
_DEFAULT = "strict-origin-when-cross-origin"


def policy_of(values: Iterable[str]) -> str:
    """The last known policy in a page's headers and `<meta>` tags. Empty if they name none."""
    names = [name.strip() for value in values for name in value.lower().split(",")]
    return next((name for name in reversed(names) if name in _POLICIES), "")


def referer_for(page: str, target: str, policy: str = "") -> str | None:
    """The header's value in a request for `target`, which `page` refers to."""
    if not (page.startswith("http") and target.startswith("http")):
        return None
    page = page.partition("#")[0]
    origin = page[: page.index("/", len("https://")) + 1]
    own, other, downgraded = _POLICIES[policy or _DEFAULT]
    if target.startswith(origin):
        sent = own
    else:
        sent = downgraded if page.startswith("https:") and target.startswith("http:") else other
    if sent == _NOTHING:
        return None
    return page if sent == _URL and len(page) <= _LONGEST else origin
