"""The tools. The SDK shows their docstrings and their arguments' descriptions to the model."""

from inspect import cleandoc
from typing import Annotated

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.types import CallToolResult, TextContent, ToolAnnotations
from pydantic import Field

from mhs.mcp.answers import batch_answers, failure_answer, page_answer
from mhs.mcp.pages import ConvertedPage, ReadFailure
from mhs.mcp.reader import Reader
from mhs.version import VERSION

_MOST_URLS = 50
_MOST_CHARACTERS = 999_999
_READ_ANEW = "Note: the page was fetched anew, so it may differ from a part that you read earlier."

URL = Annotated[str, Field(max_length=16_000, description="A whole URL, with https:// or http://")]
Length = Annotated[
    int, Field(ge=1, le=_MOST_CHARACTERS, description="The most characters of page text to return")
]
Raw = Annotated[bool, Field(description="Return the page's source, such as HTML, not Markdown")]


class Tools:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    async def fetch(
        self,
        url: URL,
        max_length: Length = 5000,
        start_index: Annotated[
            int, Field(ge=0, description="The character to start at, to continue a cut answer")
        ] = 0,
        raw: Raw = False,
    ) -> CallToolResult:
        """Fetch a web page and return its main content as Markdown. It also reads text, JSON and
        PDF. A long page is cut, and the answer says how to continue. For several pages, fetch_many
        is faster.
        """
        if start_index and (page := self._reader.store.get(url, raw)):
            return _result([page_answer(page, start_index, max_length)], is_error=False)
        outcome = await self._reader.read(url, raw)
        return _single(outcome, start_index, max_length, _READ_ANEW if start_index else "")

    async def fetch_many(
        self,
        urls: Annotated[list[URL], Field(min_length=1, max_length=_MOST_URLS)],
        context: Context,
        max_length: Length = 40_000,
        raw: Raw = False,
    ) -> CallToolResult:
        """Fetch several web pages in parallel, and return each as Markdown, in the order given.
        The pages share max_length fairly, and a page that is cut can be continued with fetch.
        A page that fails doesn't affect the others.
        """
        outcomes = await self._reader.read_many(urls, raw, context.report_progress)
        all_failed = all(isinstance(outcome, ReadFailure) for outcome in outcomes)
        return _result(batch_answers(outcomes, max_length), is_error=all_failed)

    async def fetch_first(
        self,
        urls: Annotated[list[URL], Field(min_length=1, max_length=_MOST_URLS)],
        context: Context,
        max_length: Length = 5000,
        raw: Raw = False,
        hedge: Annotated[
            float,
            Field(ge=0, le=60, description="Seconds before each further mirror starts; 0: at once"),
        ] = 0,
    ) -> CallToolResult:
        """Race several URLs that have the same content, such as mirrors, and return the first that
        succeeds as Markdown. The others are cancelled. A cut page can be continued with fetch.
        """
        outcome = await self._reader.read_first(urls, hedge or None, raw, context.report_progress)
        return _single(outcome, 0, max_length)


def make_server(reader: Reader) -> MCPServer:
    server = MCPServer("mhs", version=VERSION, log_level=None, subscriptions=False)
    tools = Tools(reader)
    for tool in (tools.fetch, tools.fetch_many, tools.fetch_first):
        server.add_tool(
            tool,
            description=cleandoc(tool.__doc__ or "").replace("\n", " "),
            annotations=ToolAnnotations(read_only_hint=True, open_world_hint=True),
            structured_output=False,  # a second copy of each page would double its cost
        )
    return server


def _single(
    outcome: ConvertedPage | ReadFailure, start: int, length: int, note: str = ""
) -> CallToolResult:
    if isinstance(outcome, ReadFailure):
        return _result([failure_answer(outcome)], is_error=True)
    return _result([page_answer(outcome, start, length, note)], is_error=False)


def _result(answers: list[str], is_error: bool) -> CallToolResult:
    return CallToolResult(content=[TextContent(text=text) for text in answers], is_error=is_error)
