"""From URLs to pages of text, under the policy that the user chose and the model can't change."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import anyio

from mhs.client.aio import Client
from mhs.client.refresh import Refreshes
from mhs.content.markdown import MarkdownOptions
from mhs.content.reading import FetchedBody, Wanted, accept_header, fragment_of
from mhs.content.shells import is_shell
from mhs.download import fail_unless_page
from mhs.errors import ConfigError, ServerError, TransferError
from mhs.mcp.converter import Converter
from mhs.mcp.pages import KeptPage, PageStore, ReadFailure, ReadPage
from mhs.render.reading import as_fetched, as_plain, may_need_browser, of_rendered
from mhs.render.shared import SharedResources
from mhs.render.values import AUTO, RenderSettings
from mhs.request import Options, with_defaults
from mhs.result import Result, failed

if TYPE_CHECKING:
    from mhs.render.renderer import Renderer

_PAGES_AT_ONCE = 200  # over all calls; each may hold a whole body
_REUSED_FOR = 15 * 60  # seconds, for a call that has no start_index

Report = Callable[[float, float, str], Awaitable[None]]  # the progress, its total, and a message


@dataclass(frozen=True)
class Policy:
    chosen: Options  # by the command's flags
    allow_private: bool
    markdown: MarkdownOptions = field(default_factory=MarkdownOptions)
    render: RenderSettings = field(default_factory=RenderSettings)

    def options(self, wanted: Wanted) -> Options:
        """They go with each request, so they hold whatever a shared server's config says."""
        fixed = Options(
            method="GET",
            headers={"Accept": accept_header(wanted)},
            cookies=False,
            egress=None if self.allow_private else "public",
        )
        return with_defaults(self.chosen, fixed)


class _Share(NamedTuple):
    """What the pages of one call have in common. No two calls share any state of the browser."""

    workers: anyio.Semaphore
    resources: SharedResources


class Reader:
    def __init__(self, client: Client, policy: Policy, converter: Converter) -> None:
        self.policy = policy
        self._store = PageStore()
        self._client = client
        self._converter = converter
        self._room = anyio.Semaphore(_PAGES_AT_ONCE)
        self._renderer: Renderer | None = None

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()

    async def read(self, url: str, wanted: Wanted) -> ReadPage | ReadFailure:
        share = self._new_share()
        return await self._read(url, wanted, share, with_error_page=True)

    async def read_many(
        self, urls: Sequence[str], wanted: Wanted, report: Report
    ) -> list[ReadPage | ReadFailure]:
        """In the order of `urls`, each once."""
        urls = list(dict.fromkeys(urls))
        outcomes: dict[str, ReadPage | ReadFailure] = {}
        share = self._new_share()
        in_order = anyio.Lock()  # progress must rise
        # The sections of one page take turns, so that the first one fetches it for all.
        turns: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)

        async def read_one(url: str) -> None:
            async with turns[url.partition("#")[0]]:
                outcome = await self._read(url, wanted, share, with_error_page=False)
            async with in_order:
                outcomes[url] = outcome
                await report(len(outcomes), len(urls), f"{len(outcomes)} of {len(urls)} pages")

        async with anyio.create_task_group() as tasks:
            for url in urls:
                tasks.start_soon(read_one, url)
        return [outcomes[url] for url in urls]

    async def read_first(
        self, urls: Sequence[str], hedge: float | None, wanted: Wanted, report: Report
    ) -> ReadPage | ReadFailure:
        await report(0, 2, f"Racing {len(urls)} mirrors")
        async with self._room:
            race = self._client.first(urls, hedge, **self.policy.options(wanted).given)
            result = await _result_of(race, urls[0])
            await report(1, 2, "A mirror has answered" if result.ok else "Every mirror failed")
            wanted, share = _with_fragment(wanted, result.url), self._new_share()
            outcome = await self._read_result(result, wanted, share, with_error_page=False)
        await report(2, 2, "Done")
        return outcome

    async def _read(
        self, url: str, wanted: Wanted, share: _Share, with_error_page: bool
    ) -> ReadPage | ReadFailure:
        wanted = _with_fragment(wanted, url)
        async with self._room:
            kept = self._store.get(url, wanted.raw)
            if kept and self._may_reuse(kept, wanted):
                return await self._read_kept(url, kept, wanted, share)
            result = await self._fetch(url, self.policy.options(wanted))
            return await self._read_result(result, wanted, share, with_error_page)

    def _new_share(self) -> _Share:
        return _Share(self._converter.new_share(), SharedResources())

    async def _page_of(
        self, result: Result, options: Options, wanted: Wanted, share: _Share
    ) -> FetchedBody:
        """The result's page, rendered if the user has asked for that. Raises TransferError."""
        page, settings = as_fetched(result), self.policy.render
        if wanted.raw or not may_need_browser(settings, page):
            return page
        shell_test = is_shell, page.body, page.content_type, page.url
        if settings.mode == AUTO and not await self._converter.in_worker(
            share.workers, *shell_test
        ):
            return page
        try:
            if not self._renderer:
                from mhs.render.renderer import Renderer

                self._renderer = Renderer(settings, self._fetch)
            return of_rendered(
                await self._renderer.render(as_plain(result, options), share.resources)
            )
        except ConfigError as error:
            raise TransferError("render", str(error)) from None

    def _may_reuse(self, kept: KeptPage, wanted: Wanted) -> bool:
        """A call that asks for no particular part or form wants the page as it is now."""
        is_particular = wanted.needs_layout or wanted.options != self.policy.markdown
        return wanted.start > 0 or (is_particular and kept.age < _REUSED_FOR)

    async def _fetch(self, url: str, options: Options) -> Result:
        return await _result_of(self._client.fetch(url, **options.given), url)

    async def _read_kept(
        self, url: str, kept: KeptPage, wanted: Wanted, share: _Share
    ) -> ReadPage | ReadFailure:
        try:
            reading = await self._converter.read(kept.fetched, wanted, kept.texts, share.workers)
        except TransferError as error:
            return ReadFailure(url, error.name, str(error), kept.fetched.url, kept.status)
        self._store.add_text(url, kept, reading)
        return ReadPage(url, kept.fetched.url, kept.status, wanted, reading, kept.age)

    async def _read_result(
        self, result: Result, wanted: Wanted, share: _Share, with_error_page: bool
    ) -> ReadPage | ReadFailure:
        url, refreshes = result.url, Refreshes(self.policy.options(wanted))
        while _has_the_page(result, refreshes.options):
            try:
                fetched = await self._page_of(result, refreshes.options, wanted, share)
                reading = await self._converter.read(fetched, wanted, {}, share.workers)
                if target := reading.page.refresh_url:
                    refreshes.follow(result, target)
                    result = await self._fetch(target, refreshes.options)
                    continue
            except TransferError as error:
                return ReadFailure(url, error.name, str(error), result.final_url, result.status)
            texts = {reading.options: reading.page}
            self._store.add(url, KeptPage(fetched, result.status, wanted.raw, texts))
            return ReadPage(url, result.final_url, result.status, wanted, reading)
        assert result.error
        retry_after, error_page = result.headers.get("retry-after", ""), ""
        if with_error_page and result.body:
            with suppress(TransferError):  # the status matters more
                plain = Wanted(raw=wanted.raw)
                reading = await self._converter.read(as_fetched(result), plain, {}, share.workers)
                error_page = reading.page.markdown
        return ReadFailure(
            url,
            result.error,
            result.message,
            result.final_url,
            result.status,
            retry_after,
            error_page,
        )


def _has_the_page(result: Result, options: Options) -> bool:
    """A success that isn't the page, such as a firewall's 202, becomes a failure here."""
    fail_unless_page(result, options)
    return result.ok


def _with_fragment(wanted: Wanted, url: str) -> Wanted:
    return wanted if wanted.raw else wanted._replace(fragment=fragment_of(url))


async def _result_of(transfer: Awaitable[Result], url: str) -> Result:
    try:
        return await transfer
    except ServerError as error:  # the next call connects anew
        return failed(url, "server", str(error))
