"""mhs get --render."""

from typing import TYPE_CHECKING

from mhs.client.driver import Driver
from mhs.content.media import is_cheap_to_parse
from mhs.content.reading import FetchedBody
from mhs.content.shells import is_shell
from mhs.content.workers import WorkerPool
from mhs.render.reading import as_fetched, as_plain, may_need_browser, of_rendered
from mhs.render.values import AUTO, RenderSettings
from mhs.request import Options
from mhs.result import Result

if TYPE_CHECKING:
    from mhs.render.blocking import BlockingRenderer


class OnePageRenderer:
    def __init__(self, settings: RenderSettings, driver: Driver) -> None:
        self._settings = settings
        self._driver = driver
        self._renderer: BlockingRenderer | None = None

    def page_of(self, result: Result, options: Options, workers: WorkerPool) -> FetchedBody:
        """The result's page, rendered if the settings ask for that. Raises TransferError."""
        page = as_fetched(result)
        if not may_need_browser(self._settings, page):
            return page
        if self._settings.mode == AUTO and not _is_shell(page, workers):
            return page
        if not self._renderer:
            from mhs.render.blocking import BlockingRenderer

            self._renderer = BlockingRenderer(self._settings, self._driver)
        return of_rendered(self._renderer.render(as_plain(result, options)))

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()


def _is_shell(page: FetchedBody, workers: WorkerPool) -> bool:
    arguments = page.body, page.content_type, page.url
    if is_cheap_to_parse(page.body):
        return is_shell(*arguments)
    return bool(workers.submit(is_shell, *arguments).result())
