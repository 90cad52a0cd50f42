"""A blocking face for the SDK's client, and reading its answers."""

import contextlib
import os
import re
import sys
from functools import partial

from mcp import Client, StdioServerParameters

from mhs import aio
from mhs.content.markdown import MarkdownOptions
from mhs.mcp.converter import Converter
from mhs.mcp.reader import Policy, Reader
from mhs.mcp.tools import make_server
from mhs.request import Options
from tests.support.helpers import PATIENCE

COMMAND = [sys.executable, "-m", "mhs.cli.main", "mcp"]
HTML = {"Content-Type": "text/html"}


def stdio(*arguments):
    words = [*COMMAND[1:], *map(str, arguments)]
    return StdioServerParameters(command=COMMAND[0], args=words, env=dict(os.environ))


class Answer:
    def __init__(self, result):
        self.failed = result.is_error
        self.parts = [part.text for part in result.content]
        self.text = "\n".join(self.parts)
        frames = re.findall(r"^<(page-\w+)>\n(.*?)\n</\1>$", self.text, re.M | re.S)
        self.pages = [text for _, text in frames]


class Agent:
    def __init__(self, portal, client):
        self.portal = portal
        self.client = client
        self.progress = []

    def start(self, tool, **arguments):
        """A future of the SDK's result."""

        async def note(progress, total, _):
            self.progress.append((progress, total))

        call = partial(self.client.call_tool, tool, arguments, progress_callback=note)
        return self.portal.start_task_soon(call)

    def call(self, tool, **arguments):
        return Answer(self.start(tool, **arguments).result(PATIENCE))


@contextlib.contextmanager
def connected(portal, server, mode="auto"):
    with portal.wrap_async_context_manager(Client(server, mode=mode)) as client:
        yield Agent(portal, client)


@contextlib.contextmanager
def agent_with(portal, deadline=30, markdown=None, robots=None, **bounds):
    options = Options(deadline=deadline, max_body=8 << 20, user_agent="test", robots=robots)
    policy = Policy(options, True, markdown or MarkdownOptions())
    with (
        portal.wrap_async_context_manager(aio.embedded()) as client,
        contextlib.closing(portal.call(lambda: Converter(**bounds))) as converter,
    ):
        server = portal.call(lambda: make_server(Reader(client, policy, converter)))
        with connected(portal, server) as agent:
            yield agent
