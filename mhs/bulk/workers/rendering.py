"""The pipeline's step that replaces a page's HTML by what its scripts make of it."""

import hashlib
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mhs.bulk.formats.base import Format
from mhs.bulk.found import Find
from mhs.bulk.model import Settings
from mhs.bulk.processors.base import Extracts, Processor
from mhs.bulk.processors.links import IN_A_LISTING
from mhs.bulk.processors.shells import refuse_shell
from mhs.bulk.validators import without_validators
from mhs.bulk.workers.downloads import keep_if_same
from mhs.bulk.workers.options import options_for
from mhs.bulk.workers.tasks import Process
from mhs.client.driver import Driver
from mhs.content.charset import WINDOW
from mhs.content.media import kind_of
from mhs.content.shells import may_be_shell
from mhs.http import heads
from mhs.http.app_routes import route_after
from mhs.render.values import ALWAYS, RENDERED_TYPE, PlainPage, RenderedPage
from mhs.request import Options

if TYPE_CHECKING:
    from concurrent.futures import Future

    from mhs.render.blocking import BlockingRenderer

_LARGEST_PAGE = 32 << 20
_CONTENT_TYPE = re.compile(rb"^content-type:.*\n", re.IGNORECASE | re.MULTILINE)


def is_probe(step: Process) -> bool:
    """Whether the page is outside a check's scope, and only searched for anchors."""
    find = step.page.item.find
    return bool(find) and Find.LINKS not in find


class Rendering:
    """Its length counts the pages that wait for the browser."""

    def __init__(
        self, settings: Settings, format: Format | None, driver: Driver, options: Options
    ) -> None:
        self._settings = settings.render
        self._format = format
        self._is_archive = bool(format and format.is_archive)
        self._driver = driver
        self._options = options
        self._renderer: BlockingRenderer | None = None
        self._pending: set[Future[RenderedPage]] = set()

    def __len__(self) -> int:
        return len(self._pending)

    def is_due(self, step: Process) -> bool:
        """Whether the page goes to the browser, whatever its HTML has."""
        return self._settings.mode == ALWAYS and not is_probe(step) and self._may_render(step)

    def shell_test(self, step: Process) -> Sequence[Processor]:
        """What makes a shell fail as `needs_javascript`, if the format's processors don't."""
        item, body = step.page.item, step.page.body
        # A refresh without --render must not put the shell in place of the rendered page.
        is_wanted = self._settings.is_on or (item.stored and item.stored.rendered)
        if not is_wanted or (self._format and self._format.keeps_text and step.is_to_store):
            return ()
        is_suspect = (body.file or may_be_shell(body.data)) and self._may_render(step)
        return (refuse_shell,) if is_suspect else ()

    def would_mend(self, step: Process, extracts: Extracts) -> bool:
        is_shell = extracts.failure and extracts.failure[0] == "needs_javascript"
        return bool(is_shell) and self._settings.is_on and self._may_render(step)

    def submit(self, step: Process) -> "Future[RenderedPage]":
        if not self._renderer:
            from mhs.render.blocking import BlockingRenderer

            self._renderer = BlockingRenderer(self._settings, self._driver, self._is_archive)
        item, body = step.page.item, step.page.body
        options = options_for(item._replace(browser_headers=()), self._options)
        locations = (each.headers.get("location", "") for each in step.page.result.redirects)
        url = body.url + route_after(item.address, locations)
        page = PlainPage(item.url, options, url, body.head, body.read())
        future = self._renderer.submit(page)
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        return future

    def with_rendered(self, step: Process, rendered: RenderedPage) -> Process:
        """The page as the processors and the format are to get it."""
        item, result, plain, record = step.page
        head = _CONTENT_TYPE.sub(b"", plain.head).rstrip()
        head += f"\r\nContent-Type: {RENDERED_TYPE}\r\n".encode()
        body = plain._replace(
            url=rendered.url.partition("#")[0],
            head=head,
            data=rendered.html,
            file="",
            is_rendered=True,
        )
        # The HTML's validators say nothing about what its scripts load, so a refresh renders anew.
        record = without_validators(record).replace(rendered=True)
        if self._is_archive:  # which keeps what came over the wire
            plain = plain._replace(resources=rendered.resources)
            return Process(step.page._replace(body=plain, record=record), True, body)
        if not self._format:
            return Process(step.page._replace(body=body, record=record), False, body)
        record.size, record.sha256 = len(body.data), hashlib.sha256(body.data).hexdigest()
        record.checksum = item.checksum  # of the HTML that came
        return keep_if_same(item, result, body, record)._replace(rendered=body)

    def exchange(self) -> None:
        if self._renderer:
            self._renderer.exchange()

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()

    def _may_render(self, step: Process) -> bool:
        item, result, body, record = step.page
        return (
            not (step.rendered or item.is_requisite or item.find & IN_A_LISTING)
            and not (record.error or record.location)
            and result.status == heads.OK
            and body.is_whole
            and result.size <= _LARGEST_PAGE
            and body.url.startswith("http")
            and kind_of(body.read(WINDOW), body.content_type) == "html"
        )
