"""Sharing a few tabs out among the pages. The browser starts when the first page needs it."""

import asyncio
import os
from contextlib import suppress

from mhs.errors import TransferError
from mhs.http import urls
from mhs.render.browser import Browser
from mhs.render.devtools import BrowserGone, CommandFailed
from mhs.render.program import find_browser
from mhs.render.requests import PageRequests
from mhs.render.shared import SharedResources
from mhs.render.tab import Tab
from mhs.render.values import Fetch, PlainPage, RenderedPage, RenderSettings
from mhs.request import header_pairs
from mhs.version import VERSION

_TABS = min(8, max(4, os.cpu_count() or 1))
_PAGES_PER_TAB = 100
_PAGES_PER_BROWSER = 1000
_LONGEST_IDLE = 60  # seconds, after which the browser ends
_LONGEST_OPENING = 60
_LONGEST_CLEARING = 2


class Renderer:
    def __init__(
        self, settings: RenderSettings, fetch: Fetch, loads_everything: bool = False
    ) -> None:
        """With `loads_everything`, pages get their images too, and tell what they have loaded."""
        self._program = find_browser(settings.browser)
        self._fetch = fetch
        self._loads_everything = loads_everything
        self._room = asyncio.Semaphore(_TABS)
        self._starting = asyncio.Lock()
        self._second_try = asyncio.Lock()
        self._browser: Browser | None = None  # the one that gets new pages
        self._busy: set[Tab] = set()
        self._idle: list[Tab] = []  # all of `_browser`
        self._idle_timer: asyncio.TimerHandle | None = None

    async def render(self, page: PlainPage, shared: SharedResources) -> RenderedPage:
        """Raises TransferError for this page, and ConfigError if the browser can't start."""
        async with self._room:
            with suppress(BrowserGone):
                return await self._render(page, shared)
            # Any page that was open may be to blame. They take turns, so the others get through.
            async with self._second_try:
                with suppress(BrowserGone):
                    return await self._render(page, shared)
        raise TransferError("render", "the browser crashed twice with this page")

    def close(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        for browser in {tab.browser for tab in self._busy}:
            browser.close()
        self._retire()

    async def _render(self, page: PlainPage, shared: SharedResources) -> RenderedPage:
        headers = {name.lower(): value for name, value in header_pairs(page.options)}
        # What a tab keeps of one page must not reach a page that is fetched as somebody else.
        login = page.options.auth or urls.parse(page.asked_url)[2]
        owner = shared, urls.origin_of(page.url), urls.origin_of(page.asked_url), login, headers
        browser = await self._running_browser()
        tab = next((tab for tab in self._idle if tab.owner == owner), None)
        if tab:
            self._idle.remove(tab)
        elif self._idle and len(self._idle) + len(self._busy) >= _TABS:
            self._idle.pop(0).close()
        tab, is_reusable = tab or Tab(browser, owner), False
        self._busy.add(tab)
        try:
            if not tab.pages_begun:
                await _open(tab, headers.get("user-agent", f"mhs/{VERSION}"))
            requests = PageRequests(page, self._fetch, shared, self._loads_everything)
            rendered = await tab.render(page, requests)
            with suppress(asyncio.TimeoutError, BrowserGone, CommandFailed):
                await asyncio.wait_for(tab.clear(), _LONGEST_CLEARING)
                is_reusable = tab.pages_begun < _PAGES_PER_TAB
            return rendered
        finally:
            self._put_back(tab, is_reusable)

    async def _running_browser(self) -> Browser:
        async with self._starting:
            if self._idle_timer:
                self._idle_timer.cancel()
            browser = self._browser
            if not browser or browser.is_gone or browser.pages_begun >= _PAGES_PER_BROWSER:
                self._retire()
                browser = Browser()
                await browser.start(self._program, self._loads_everything)
                self._browser = browser
            return browser

    def _put_back(self, tab: Tab, is_reusable: bool) -> None:
        self._busy.remove(tab)
        if is_reusable and tab.browser is self._browser:
            self._idle.append(tab)
        else:
            tab.close()
            self._end_if_unused(tab.browser)
        if not self._busy and not self._starting.locked():
            if self._idle_timer:
                self._idle_timer.cancel()
            self._idle_timer = asyncio.get_running_loop().call_later(_LONGEST_IDLE, self._retire)

    def _retire(self) -> None:
        """The browser gets no more pages, and ends with the last that it has."""
        browser, self._browser, self._idle = self._browser, None, []
        if browser:
            self._end_if_unused(browser)

    def _end_if_unused(self, browser: Browser) -> None:
        if browser is not self._browser and all(tab.browser is not browser for tab in self._busy):
            browser.close()


async def _open(tab: Tab, user_agent: str) -> None:
    try:
        await asyncio.wait_for(tab.open(user_agent), _LONGEST_OPENING)
    except (asyncio.TimeoutError, CommandFailed):
        tab.browser.close()  # one that can't open a tab is as good as crashed
        raise BrowserGone from None
