"""Running the tools over stdio or Streamable HTTP."""

import os
import socket
import sys
from contextlib import AbstractAsyncContextManager, closing

import anyio
from mcp.server import MCPServer

from mhs.client.aio import Client
from mhs.errors import Error
from mhs.mcp.converter import Converter
from mhs.mcp.reader import Policy, Reader
from mhs.mcp.tools import make_server

_HOST = "127.0.0.1"  # for which the SDK checks Host and Origin
_GRACE = 1  # seconds that open calls get after a signal


async def serve(
    opening: AbstractAsyncContextManager[Client], policy: Policy, http_port: int | None
) -> None:
    async with opening as client:
        converter = Converter()
        reader = Reader(client, policy, converter)
        server = make_server(reader)
        listener = None if http_port is None else _listen(http_port)
        with closing(converter), closing(reader):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(converter.warm_up)
                await (_serve_http(server, listener) if listener else server.run_stdio_async())


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        raise Error(f"can't listen on {_HOST}:{port}: {os.strerror(error.errno or 0)}") from None


async def _serve_http(server: MCPServer, listener: socket.socket) -> None:
    import uvicorn

    app = server.streamable_http_app(host=_HOST)
    config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=_GRACE)
    port = listener.getsockname()[1]
    print(f"mhs mcp: serving http://{_HOST}:{port}/mcp", file=sys.stderr, flush=True)
    await uvicorn.Server(config).serve([listener])
