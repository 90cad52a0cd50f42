"""From URLs to pages of text, under the policy that the user chose and the model can't change."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import anyio

from mhs.client.aio import Client
from mhs.errors import ServerError, TransferError
from mhs.mcp.converter import Converter
from mhs.mcp.pages import ConvertedPage, PageStore, ReadFailure
from mhs.mcp.worker import Converted
from mhs.request import Options, with_defaults
from mhs.result import Result, failed

_ACCEPT = "text/markdown, text/html;q=0.9, text/plain;q=0.8, */*;q=0.5"
_ACCEPT_RAW = "text/html, */*;q=0.8"
_PAGES_AT_ONCE = 200  # over all calls; each may hold a whole body

Report = Callable[[float, float, str], Awaitable[None]]  # the progress, its total, and a message


@dataclass(frozen=True)
class Policy:
    chosen: Options  # by the command's flags
    allow_private: bool

    def options(self, raw: bool) -> dict[str, Any]:
        """They go with each request, so they hold whatever a shared server's config says."""
        fixed = Options(
            method="GET",
            headers={"Accept": _ACCEPT_RAW if raw else _ACCEPT},
            cookies=False,
            egress=None if self.allow_private else "public",
        )
        return with_defaults(self.chosen, fixed).given


class Reader:
    def __init__(self, client: Client, policy: Policy, converter: Converter) -> None:
        self.store = PageStore()
        self._client = client
        self._policy = policy
        self._converter = converter
        self._room = anyio.Semaphore(_PAGES_AT_ONCE)

    async def read(self, url: str, raw: bool) -> ConvertedPage | ReadFailure:
        return await self._read(url, raw, self._converter.new_share(), with_error_page=True)

    async def read_many(
        self, urls: Sequence[str], raw: bool, report: Report
    ) -> list[ConvertedPage | ReadFailure]:
        """In the order of `urls`, each once."""
        urls = list(dict.fromkeys(urls))
        outcomes: dict[str, ConvertedPage | ReadFailure] = {}
        share = self._converter.new_share()
        in_order = anyio.Lock()  # progress must rise

        async def read_one(url: str) -> None:
            outcome = await self._read(url, raw, share, with_error_page=False)
            async with in_order:
                outcomes[url] = outcome
                await report(len(outcomes), len(urls), f"{len(outcomes)} of {len(urls)} pages")

        async with anyio.create_task_group() as tasks:
            for url in urls:
                tasks.start_soon(read_one, url)
        return [outcomes[url] for url in urls]

    async def read_first(
        self, urls: Sequence[str], hedge: float | None, raw: bool, report: Report
    ) -> ConvertedPage | ReadFailure:
        await report(0, 2, f"Racing {len(urls)} mirrors")
        async with self._room:
            race = self._client.first(urls, hedge, **self._policy.options(raw))
            result = await _result_of(race, urls[0])
            await report(1, 2, "A mirror has answered" if result.ok else "Every mirror failed")
            share = self._converter.new_share()
            outcome = await self._outcome(result, raw, share, with_error_page=False)
        await report(2, 2, "Done")
        return outcome

    async def _read(
        self, url: str, raw: bool, share: anyio.Semaphore, with_error_page: bool
    ) -> ConvertedPage | ReadFailure:
        async with self._room:
            result = await _result_of(self._client.fetch(url, **self._policy.options(raw)), url)
            return await self._outcome(result, raw, share, with_error_page)

    async def _outcome(
        self, result: Result, raw: bool, share: anyio.Semaphore, with_error_page: bool
    ) -> ConvertedPage | ReadFailure:
        error, message = result.error, result.message
        content: Converted | None = None
        if result.ok or (with_error_page and result.body):
            content_type = result.headers.get("content-type", "")
            try:
                content = await self._converter.convert(
                    result.body, content_type, result.final_url, raw, share
                )
            except TransferError as trouble:
                error, message = error or trouble.name, message or str(trouble)
        if error:
            retry_after = result.headers.get("retry-after", "")
            return ReadFailure(
                result.url, error, message, result.final_url, result.status, retry_after, content
            )
        assert content
        page = ConvertedPage(result.url, result.final_url, result.status, raw, content)
        self.store.add(page)
        return page


async def _result_of(transfer: Awaitable[Result], url: str) -> Result:
    try:
        return await transfer
    except ServerError as error:  # the next call connects anew
        return failed(url, "server", str(error))
