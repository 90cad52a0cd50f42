"""An async httpx script. Arguments: the server's address, and URLs."""

import asyncio
import sys

import httpx

import mhs


async def main(server, *urls):
    async with httpx.AsyncClient(transport=mhs.adapters.httpx.AsyncTransport(server)) as client:
        for response in await asyncio.gather(*(client.get(url, timeout=60) for url in urls)):
            print(response.status_code, response.url)


asyncio.run(main(*sys.argv[1:]))
