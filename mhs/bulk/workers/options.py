"""The options of an item's request: its own, over those of the run."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from mhs.bulk.model import Find, WorkItem
from mhs.http.hops import HARMLESS_HEADERS
from mhs.request import Options, with_defaults


def options_for(item: WorkItem, common: Options) -> Options:
    options = _without_secrets(common) if item.foreign else common
    if item.options is not None:
        options = _merged(item.options, options)
    if item.browser_headers:
        options = _with_headers(options, item.browser_headers)
    if item.find and Find.REDIRECT in item.find:
        options = changed(options, follow_redirects=False)
    if item.retries_used:
        options = changed(options, retries=max(0, (options.retries or 0) - item.retries_used))
    return options


@lru_cache(maxsize=64)
def changed(options: Options, **changes: Any) -> Options:
    return replace(options, **changes)


@lru_cache(maxsize=16)
def _merged(own: Options, common: Options) -> Options:
    """A line of a list can't loosen what the command demands."""
    options = with_defaults(own, common)
    if common.max_body and not 0 < (options.max_body or 0) <= common.max_body:
        options = replace(options, max_body=common.max_body)
    if common.robots and not options.robots:
        options = replace(options, robots=True)
    return options


@lru_cache(maxsize=64)
def _with_headers(options: Options, headers: tuple[tuple[str, str], ...]) -> Options:
    return with_defaults(options, Options(headers=headers))


@lru_cache(maxsize=4)
def _without_secrets(options: Options) -> Options:
    """With only the headers that would follow a redirect to another origin."""
    pairs = options.given.get("headers", ())
    return replace(options, headers=[pair for pair in pairs if pair[0].lower() in HARMLESS_HEADERS])
