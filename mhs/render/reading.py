"""Rendering for `mhs get` and `mhs mcp`, which pass a page on to content/reading.py."""

from mhs.content.media import kind_of
from mhs.content.reading import FetchedBody
from mhs.content.shells import may_be_shell
from mhs.http.app_routes import route_after
from mhs.render.values import ALWAYS, RENDERED_TYPE, PlainPage, RenderedPage, RenderSettings
from mhs.request import Options
from mhs.result import Result


def as_fetched(result: Result) -> FetchedBody:
    return FetchedBody(result.body, result.headers.get("content-type", ""), result.final_url)


def may_need_browser(settings: RenderSettings, page: FetchedBody) -> bool:
    """With `auto`, it does only if `is_shell` agrees. That parses it, so it is for a worker."""
    return (
        settings.is_on
        and page.url.startswith("http")
        and kind_of(page.body, page.content_type) == "html"
        and (settings.mode == ALWAYS or may_be_shell(page.body))
    )


def as_plain(result: Result, options: Options) -> PlainPage:
    locations = (each.headers.get("location", "") for each in result.redirects)
    url = result.final_url + route_after(result.url, locations)
    return PlainPage(result.url, options, url, result.head, result.body)


def of_rendered(page: RenderedPage) -> FetchedBody:
    return FetchedBody(page.html, RENDERED_TYPE, page.url, is_rendered=True)
