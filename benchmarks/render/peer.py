"""Crawl4AI's part, run by its own environment's Python: peer.py BROWSER URLS OUTPUT.

It gets the settings that suit the job best: no delay between pages, no cache on disk, and the
selector that tells when a page is ready. Its slow imports are outside the clock.
"""

import asyncio
import json
import sys
import time
from pathlib import Path

from crawl4ai import AsyncWebCrawler, BrowserConfig, CacheMode, CrawlerRunConfig
from crawl4ai.async_dispatcher import SemaphoreDispatcher
from crawl4ai.browser_manager import BrowserManager

TABS = 8


def use_browser(path):
    """Crawl4AI has no setting for the browser's path."""
    usual = BrowserManager._build_browser_args  # noqa: SLF001

    def with_path(manager):
        return usual(manager) | {"executable_path": path, "channel": None}

    BrowserManager._build_browser_args = with_path  # noqa: SLF001


async def crawl(urls):
    config = CrawlerRunConfig(
        cache_mode=CacheMode.BYPASS,
        wait_for="css:main h1",
        delay_before_return_html=0,
        verbose=False,
    )
    async with AsyncWebCrawler(config=BrowserConfig(light_mode=True, verbose=False)) as crawler:
        dispatcher = SemaphoreDispatcher(semaphore_count=TABS, max_session_permit=TABS)
        results = await crawler.arun_many(urls, config, dispatcher=dispatcher)
    return {result.url: str(result.markdown or result.error_message) for result in results}


if __name__ == "__main__":
    browser, urls, output = sys.argv[1:]
    use_browser(browser)
    began = time.perf_counter()
    texts = asyncio.run(crawl(Path(urls).read_text().split()))
    Path(output).write_text(json.dumps({"seconds": time.perf_counter() - began, "texts": texts}))
