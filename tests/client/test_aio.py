"""What only the asyncio client does."""

import asyncio

import pytest

import mhs
from tests.support import content


@pytest.fixture(params=["connect", "embedded"])
def run(request, server):
    """Runs `main(client)`."""

    async def with_client(main):
        remote = request.param == "connect"
        async with (
            mhs.aio.connect(port=server.user_port) if remote else mhs.aio.embedded() as client
        ):
            await main(client)

    return lambda main: asyncio.run(with_client(main))


def test_tasks_share_a_client(run, origin):
    async def main(client):
        pages = await asyncio.gather(*(client.fetch(origin.url(f"/bytes/{n}")) for n in range(50)))
        assert [page.body for page in pages] == [content(n) for n in range(50)]

    run(main)


@pytest.mark.parametrize("method", ["fetch", "first", "fetch_all", "download"])
def test_cancelling_a_task_cancels_its_transfers(run, origin, tmp_path, method):
    gate = origin.gate()

    async def use(client):
        match method:
            case "fetch":
                await client.fetch(gate.url)
            case "first":
                await client.first([gate.url])
            case "download":
                await client.download(gate.url, tmp_path / "f")
            case _:
                async for _ in client.fetch_all([gate.url]):
                    pass

    async def main(client):
        task = asyncio.create_task(use(client))
        await asyncio.to_thread(gate.wait)
        task.cancel()
        await asyncio.to_thread(gate.wait_for_hangup)
        assert task.cancelled() and not list(tmp_path.iterdir())
        assert (await client.fetch(origin.url())).ok

    run(main)


def test_break_cancels_the_rest(run, origin):
    gate = origin.gate()

    async def main(client):
        async for _ in client.fetch_all([gate.url, origin.url()]):
            await asyncio.to_thread(gate.wait)
            break
        await asyncio.to_thread(gate.wait_for_hangup)
        assert len(origin.hangups) == 1

    run(main)


def test_results_come_while_an_async_input_waits(run, origin):
    async def main(client):
        found = asyncio.Queue()
        found.put_nowait(1)

        async def urls():
            while (size := await found.get()) < 5:
                yield origin.url(f"/bytes/{size}")

        sizes = []
        async for page in client.fetch_all(urls(), concurrency=2):
            sizes.append(page.size)
            found.put_nowait(page.size + 1)
        assert sizes == [1, 2, 3, 4]

    run(main)


def test_an_async_input_that_raises_loses_no_result(run, origin):
    async def urls():
        yield origin.url()
        raise KeyError("input")

    async def main(client):
        pages = client.fetch_all(urls())
        assert (await anext(pages)).ok
        with pytest.raises(KeyError):
            await anext(pages)

    run(main)


def test_closing_wakes_the_tasks_that_wait(run, origin):
    gate = origin.gate()

    async def main(client):
        task = asyncio.create_task(client.fetch(gate.url))
        await asyncio.to_thread(gate.wait)
        await client.close()
        with pytest.raises(mhs.Error, match="closed"):
            await task

    run(main)


def test_a_client_can_be_awaited(origin):
    async def main():
        client = await mhs.aio.embedded()
        assert (await client.fetch(origin.url())).ok
        await client.close()

    asyncio.run(main())
