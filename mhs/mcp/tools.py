"""The tools. The SDK shows their docstrings and their arguments' descriptions to the model."""

from inspect import cleandoc
from typing import Annotated, Any

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, InputRequiredResult, TextContent, ToolAnnotations
from mcp.types import Tool as ListedTool
from pydantic import Field

from mhs.content.reading import Wanted
from mhs.mcp.answers import batch_answers, page_answer
from mhs.mcp.failures import failure_answer
from mhs.mcp.pages import ReadFailure, ReadPage
from mhs.mcp.reader import Reader
from mhs.text import suggest
from mhs.version import VERSION

_MOST_URLS = 50
_MOST_CHARACTERS = 999_999

URL = Annotated[
    str,
    Field(
        max_length=16_000,
        description="A whole URL, with https:// or http://. A #fragment gives only that section, "
        "and #page=8 that page of a PDF",
    ),
]
Length = Annotated[
    int, Field(ge=1, le=_MOST_CHARACTERS, description="The most characters of page text to return")
]
StartIndex = Annotated[
    int, Field(ge=0, description="The character to start at, as an earlier answer gave it")
]
Raw = Annotated[bool, Field(description="Return the page's source, such as HTML, not Markdown")]
Find = Annotated[
    str,
    Field(
        max_length=1000,
        description="A few words or names: return only the passages that best match them",
    ),
]
WantsOutline = Annotated[
    bool, Field(description="Return only the headings, each with its start_index and size")
]
WholePage = Annotated[
    bool, Field(description="Include menus, sidebars and all else around the main content")
]
Links = Annotated[bool, Field(description="False leaves out link targets and images")]


class Tools:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    async def fetch(
        self,
        url: URL,
        max_length: Length = 5000,
        start_index: StartIndex = 0,
        raw: Raw = False,
        find: Find = "",
        outline: WantsOutline = False,
        whole_page: WholePage = False,
        links: Links = True,
    ) -> CallToolResult:
        """Fetch a web page and return its main content as Markdown. It also reads text, JSON and
        PDF. A long page is cut, and the answer says how to continue. To look something up, give
        find in the first call. For several pages, fetch_many is faster.
        """
        find = find.strip()
        if outline and (find or raw):
            raise ToolError(f"Give outline or {'find' if find else 'raw'}, not both.")
        wanted = self._wanted(raw, whole_page, links)._replace(
            find=find, outline=outline, start=start_index, length=max_length
        )
        return _single(await self._reader.read(url, wanted), max_length)

    async def fetch_many(
        self,
        urls: Annotated[list[URL], Field(min_length=1, max_length=_MOST_URLS)],
        context: Context,
        max_length: Length = 40_000,
        raw: Raw = False,
        whole_page: WholePage = False,
        links: Links = True,
    ) -> CallToolResult:
        """Fetch several web pages in parallel, and return each as Markdown, in the order given.
        The pages share max_length fairly, and a page that is cut can be continued with fetch.
        A page that fails doesn't affect the others.
        """
        wanted = self._wanted(raw, whole_page, links)
        outcomes = await self._reader.read_many(urls, wanted, context.report_progress)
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
        whole_page: WholePage = False,
        links: Links = True,
    ) -> CallToolResult:
        """Race several URLs that have the same content, such as mirrors, and return the first that
        succeeds as Markdown. The others are cancelled. A cut page can be continued with fetch.
        """
        wanted, report = self._wanted(raw, whole_page, links), context.report_progress
        return _single(
            await self._reader.read_first(urls, hedge or None, wanted, report), max_length
        )

    def _wanted(self, raw: bool, whole_page: bool, links: bool) -> Wanted:
        """The arguments, on top of the command's flags."""
        options = self._reader.policy.markdown
        if whole_page and not raw:
            options = options._replace(whole=True, select=None)
        if not (links or raw):
            options = options._replace(links=False)
        return Wanted(options, raw)


class _StrictServer(MCPServer):
    """The SDK ignores an unknown argument, so a model would believe that it had been obeyed."""

    async def list_tools(self) -> list[ListedTool]:
        tools = await super().list_tools()
        for tool in tools:
            tool.input_schema = tool.input_schema | {"additionalProperties": False}
        return tools

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        schemas = {tool.name: tool.input_schema for tool in await self.list_tools()}
        known = schemas[name]["properties"] if name in schemas else arguments
        for argument in arguments:
            if argument not in known:
                raise ToolError(
                    f"Unknown argument {argument[:40]!r}. {name} takes {', '.join(known)}"
                    f"{suggest(argument, known) or '.'}"
                )
        return await super().call_tool(name, arguments, context)


def make_server(reader: Reader) -> MCPServer:
    server = _StrictServer("mhs", version=VERSION, log_level=None, subscriptions=False)
    tools = Tools(reader)
    for tool in (tools.fetch, tools.fetch_many, tools.fetch_first):
        server.add_tool(
            tool,
            description=cleandoc(tool.__doc__ or "").replace("\n", " "),
            annotations=ToolAnnotations(read_only_hint=True, open_world_hint=True),
            structured_output=False,  # a second copy of each page would double its cost
        )
    return server


def _single(outcome: ReadPage | ReadFailure, length: int) -> CallToolResult:
    if isinstance(outcome, ReadFailure):
        return _result([failure_answer(outcome)], is_error=True)
    return _result([page_answer(outcome, length)], is_error=False)


def _result(answers: list[str], is_error: bool) -> CallToolResult:
    return CallToolResult(content=[TextContent(text=text) for text in answers], is_error=is_error)
