"""A renderer for blocking code. It runs in a thread, and leaves its requests to its owner.

Whichever thread runs a client's loop also runs the sinks of all its calls, and those of the owner
are not made for that. So the requests wait here until the owner calls `exchange`.
"""

import asyncio
import threading
from collections import deque
from concurrent.futures import Future

from mhs.client.blocking_calls import BlockingCalls
from mhs.client.calls import Call, Calls
from mhs.client.driver import Driver
from mhs.render.renderer import Renderer
from mhs.render.shared import SharedResources
from mhs.render.values import PlainPage, RenderedPage, RenderSettings
from mhs.request import Options
from mhs.result import Result

_POLL = 0.002  # seconds


class BlockingRenderer:
    def __init__(
        self, settings: RenderSettings, driver: Driver, loads_everything: bool = False
    ) -> None:
        self._renderer = Renderer(settings, self._fetch, loads_everything)
        self._shared = SharedResources()
        self._calls = BlockingCalls(driver)
        self._calls.calls.waits_when_empty = True
        self._unsent: deque[tuple[str, Options, asyncio.Future[Result]]] = deque()
        self._has_cancelled = False
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="mhs-render")
        self._thread.daemon = True
        self._thread.start()

    def submit(self, page: PlainPage) -> "Future[RenderedPage]":
        """It gets on only while the owner runs the client's loop, and calls `exchange`."""
        work = self._renderer.render(page, self._shared)
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def exchange(self) -> None:
        """Send the browser's new requests, and give it the results that have come."""
        if self._unsent or self._has_cancelled:
            self._calls.do(self._send)
        self._deliver(self._calls.calls.take())

    def render(self, page: PlainPage) -> RenderedPage:
        """For an owner that has nothing else to do."""
        future = self.submit(page)
        while not future.done():
            self.exchange()
            self._deliver(self._calls.wait(_POLL))
        return future.result()

    def close(self) -> None:
        self._calls.close()
        asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _send(self, calls: Calls) -> None:
        while self._unsent:
            url, options, answer = self._unsent.popleft()
            calls.add(url, options, answer)
        if self._has_cancelled:
            self._has_cancelled = False
            calls.drop(lambda call: call.tag.cancelled())

    def _deliver(self, calls: list[Call]) -> None:
        for call in calls:
            self._loop.call_soon_threadsafe(_settle, call.tag, call.result)

    # In the thread

    async def _fetch(self, url: str, options: Options) -> Result:
        answer: asyncio.Future[Result] = self._loop.create_future()
        self._unsent.append((url, options, answer))
        try:
            return await answer
        except asyncio.CancelledError:
            self._has_cancelled = True
            raise

    async def _shut_down(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        self._renderer.close()
        await asyncio.sleep(0)  # in which the pipe's transport closes its socket


def _settle(answer: "asyncio.Future[Result]", result: Result) -> None:
    if not answer.done():
        answer.set_result(result)
