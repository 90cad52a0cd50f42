"""The options of an item's request: its own, over those of the run."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from mhs.bulk import validators
from mhs.bulk.found import Find
from mhs.bulk.model import WorkItem
from mhs.bulk.names import condition_of
from mhs.download import may_continue
from mhs.download.compression import UNCOMPRESSED
from mhs.http import urls
from mhs.http.hops import HARMLESS_HEADERS
from mhs.request import Options, with_defaults

_PACKED = (".gz", ".tgz", ".svgz", ".br", ".zst", ".tzst")


def options_for(item: WorkItem, common: Options) -> Options:
    options = _without_secrets(common) if item.foreign else common
    if item.options is not None:
        options = _merged(item.options, options)
    if item.refreshes:  # which are followed as a redirect with the status 303 is
        options = replace(options, method=None, body=None)
        origin = urls.parse(item.target)[1].prefix
        if not all(url.startswith(f"{origin}/") for url in item.refreshes):
            options = replace(_without_secrets(options), auth=None)
    if item.browser_headers:
        options = _with_headers(options, item.browser_headers)
    if item.find and Find.REDIRECT in item.find:
        options = changed(options, follow_redirects=False)
    return options


def for_a_file(item: WorkItem, options: Options, largest_body: int) -> Options:
    """`options`, for a body that is to be stored in a format that takes up to `largest_body`."""
    is_plain_get = may_continue(options)
    if largest_body and not 0 < (options.max_body or 0) <= largest_body:
        options = changed(options, max_body=largest_body)
    # Compression could do harm to a request that can't be repeated without it, and to bytes that
    # are stored as they come, as an archive's may be.
    if (
        not is_plain_get
        or options.decode is False
        or item.target.partition("?")[0].endswith(_PACKED)
    ):
        options = with_defaults(options, UNCOMPRESSED)
    if item.stored:
        options = changed(options, cache=False)  # only the origin can tell if it has changed
        if is_plain_get and not condition_of(item):
            options = with_defaults(options, validators.conditions(item.stored))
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
    if common.per_host or common.per_host_rate:
        options = replace(options, per_host=common.per_host, per_host_rate=common.per_host_rate)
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
