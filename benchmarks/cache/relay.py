"""A reverse proxy that hands each request to mhs, and passes the response on unchanged."""

import asyncio
import sys
from contextlib import closing, suppress

import h11

from mhs import aio

_FOR_THE_RELAY = {b"connection", b"content-length", b"host", b"transfer-encoding"}
_NO_RESPONSE = b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n"


def serve(origin, settings):
    """In a worker: yields its URL, and relays until stdin closes."""

    async def start():
        client = await aio.embedded(**settings)
        return await asyncio.start_server(lambda *ends: _relay(client, origin, *ends), "127.0.0.1")

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(start())
    yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    loop.add_reader(sys.stdin, loop.stop)
    loop.run_forever()


async def _relay(client, origin, reader, writer):
    with suppress(ConnectionError), closing(writer):
        while message := await _read_request(reader):
            request, body = message
            page = await _fetch(client, origin, request, body)
            if page.error not in (None, "http_status"):
                writer.write(_NO_RESPONSE)
            elif request.method == b"HEAD" or page.status in (204, 304):
                writer.write(page.head)
            elif page.headers.get("transfer-encoding") == "chunked":  # mhs has joined the chunks
                chunk = b"%x\r\n%b\r\n" % (len(page.body), page.body) if page.body else b""
                writer.write(page.head + chunk + b"0\r\n\r\n")
            else:
                writer.write(page.head + page.body)
                if "content-length" not in page.headers:
                    return


def _fetch(client, origin, request, body):
    return client.fetch(
        origin + request.target.decode(),
        method=request.method.decode(),
        headers=[
            (name.decode(), value.decode("latin-1"))
            for name, value in request.headers.raw_items()
            if name.lower() not in _FOR_THE_RELAY
        ],
        body=body or None,
        exact_headers=True,
        decode=False,
        follow_redirects=False,
        cookies=False,
        retries=0,
    )


async def _read_request(reader):
    """The request and its body, or None once the client has closed."""
    parser, request, body = h11.Connection(h11.SERVER), None, b""
    while not isinstance(event := parser.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            parser.receive_data(await reader.read(65536))
        elif isinstance(event, h11.ConnectionClosed):
            return None
        elif isinstance(event, h11.Request):
            request = event
        else:
            body += event.data
    return request, body
