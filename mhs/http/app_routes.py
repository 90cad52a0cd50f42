"""Fragments such as `#/guide`, which name a page of an app and no place in a page."""

import re
from collections.abc import Iterable

import ada_url

_ROUTE = re.compile(r"#[/!][^#]*")
_HEADING = re.compile(r"\?id=[^&]*\Z")  # docsify's way to name a place in the route's page
_HOME = ("#/", "#!", "#!/")


def route_of(url: str) -> str:
    """The URL's route, with its `#`. Empty if it has none, or just that of the app's home page."""
    start = url.find("#")
    found = _ROUTE.match(url.rstrip(), start) if start >= 0 else None
    if not found:
        return ""
    route: str = ada_url.URL(f"http://host/{_HEADING.sub('', found[0])}").hash
    return "" if route in _HOME else route


def route_after(url: str, locations: Iterable[str]) -> str:
    """The route that a browser has after redirects to `locations`. Each may bring a fragment."""
    for location in locations:
        if "#" in location:
            url = location
    return route_of(url)
