"""A tab, which takes one page at a time from its HTML to its settled DOM.

A page is ready when no request is out, no short timer is set, and the DOM has stopped changing.
The tab has a browser context of its own, so it shares no storage with any other.
"""

import asyncio
import html
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any

from mhs.errors import RequestError, TransferError
from mhs.http.app_routes import route_of
from mhs.render.browser import MOST_MEMORY, Browser
from mhs.render.devtools import BrowserGone, CommandFailed, Message
from mhs.render.requests import PageRequests, has_response
from mhs.render.values import NoSuchPage, PlainPage, RenderedPage

# Seconds. A page's clock stands still while a host's limits keep one of its requests waiting.
_LONGEST_LOAD = 20  # after which the page is taken as it is
_LONGEST_UNREST = 3  # for a DOM that never stops changing, or a page that never stops asking
_LONGEST_EMPTY = 5  # for a page that shows nothing yet, and does nothing that can be seen
_LONGEST_BUSY = 15  # for the page to answer, before it counts as being in an endless loop
_LONGEST_IN_ALL = 600  # by the real clock
_LOOK_EVERY = 0.25

_MOST_REQUESTS = 2000
_MOST_AT_ONCE = 16
_MOST_BYTES = 256 << 20
_LONGEST_HTML = 16 << 20  # characters
_LONGEST_NOTICE = 400  # characters that a page may show, and still be a mere redirect


@cache
def _page_script() -> str:
    return files(__package__).joinpath("page.js").read_text(encoding="utf-8")


class _Visit:
    """What is known of the page that a tab has now."""

    def __init__(self, page: PlainPage, requests: PageRequests) -> None:
        self.page = page
        self.requests = requests
        self.is_served = False  # whether the browser has been given the page's own HTML
        self.leads_to = ""  # where a script has tried to send the tab
        self.failure: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        self.room = asyncio.Semaphore(_MOST_AT_ONCE)
        self.out: set[asyncio.Task[None]] = set()
        self.request_count = 0
        # By the browser's ids. On a busy machine, a request takes a while to get from the page to
        # here, and so does its response on the way back.
        self.unanswered: set[str] = set()  # as the page sees it
        self.intercepted: set[str] = set()
        self.asked: set[str] = set()
        self._began = self._queued_until = self.news_at = self._now()
        self._queued = 0.0

    @property
    def age(self) -> float:
        return self._now() - self._began - self._queued

    @property
    def without_news(self) -> float:
        return self._now() - self.news_at

    def note_answer(self, asked_at: float, queued: float) -> None:
        until = asked_at + queued
        self._queued += max(0, until - max(asked_at, self._queued_until))
        self._queued_until = max(until, self._queued_until)

    def note_traffic(self, event: str, parameters: Message) -> None:
        if event == "Network.requestWillBeSent":
            is_awaited = parameters.get("type") in ("Script", "Stylesheet", "XHR", "Fetch")
            if is_awaited and parameters["request"]["url"].startswith("http"):
                self.unanswered.add(parameters["requestId"])
        elif event in ("Network.responseReceived", "Network.loadingFailed"):
            self.unanswered.discard(parameters["requestId"])

    def fail(self, error: Exception) -> None:
        if not self.failure.done():
            self.failure.set_result(error)

    @staticmethod
    def _now() -> float:
        return asyncio.get_running_loop().time()


class Tab:
    def __init__(self, browser: Browser, owner: object) -> None:
        """Only pages that have the same `owner` may follow each other in it."""
        self.browser = browser
        self.owner = owner
        self.pages_begun = 0
        self.frames: set[str] = set()
        self._devtools = browser.devtools
        self._context = self._session = self._main_frame = ""
        self._visit: _Visit | None = None
        self._memory_kills = 0

    async def open(self, user_agent: str) -> None:
        call, send = self._devtools.call, self._devtools.send
        context = self._context = (await call("Target.createBrowserContext"))["browserContextId"]
        self.browser.tabs[context] = self
        send("Browser.setDownloadBehavior", behavior="deny", browserContextId=context)
        target = await call(
            "Target.createTarget",
            url="about:blank",
            browserContextId=context,
            width=1280,
            height=900,
        )
        self._main_frame = target["targetId"]
        attached = await call("Target.attachToTarget", targetId=self._main_frame, flatten=True)
        session = self._session = attached["sessionId"]
        self.browser.sessions[session] = self
        send("Inspector.enable", session)
        send("Page.enable", session)
        send(
            "Network.enable",
            session,
            maxTotalBufferSize=1,
            maxResourceBufferSize=1,
            maxPostDataSize=1,
        )
        send("Emulation.setUserAgentOverride", session, userAgent=user_agent)
        await call("Page.addScriptToEvaluateOnNewDocument", session, source=_page_script())

    def close(self) -> None:
        self.browser.sessions.pop(self._session, None)
        if self.browser.tabs.pop(self._context, None):
            self._devtools.send("Target.disposeBrowserContext", browserContextId=self._context)

    async def clear(self) -> None:
        """End the page's scripts. After this, even a URL that differs only in its route loads."""
        await self._devtools.call("Page.navigate", self._session, url="about:blank")
        while True:
            with suppress(CommandFailed):
                if await self._evaluate("location.href") == "about:blank":
                    return

    async def render(self, page: PlainPage, requests: PageRequests) -> RenderedPage:
        """Raises TransferError or BrowserGone. The tab is of no use after that."""
        self.pages_begun += 1
        self.browser.pages_begun += 1
        self._memory_kills = self.browser.memory_kills
        self.frames = {self._main_frame}
        visit = self._visit = _Visit(page, requests)
        work = asyncio.create_task(self._load(visit))
        ends: list[asyncio.Future[Any]] = [work, visit.failure, self._devtools.reading]
        try:
            await asyncio.wait(ends, timeout=_LONGEST_IN_ALL, return_when=asyncio.FIRST_COMPLETED)
            if visit.failure.done():
                raise visit.failure.result()
            if work.done():
                return work.result()
            if self.browser.is_gone:
                raise BrowserGone
            raise _failure(f"the page's requests were not answered within {_LONGEST_IN_ALL} s")
        finally:
            self._visit = None
            for task in work, *visit.out:
                task.cancel()
            await asyncio.gather(work, *visit.out, return_exceptions=True)

    # Waiting for the page

    async def _load(self, visit: _Visit) -> RenderedPage:
        try:
            loading = self._devtools.call("Page.navigate", self._session, url=visit.page.url)
            if problem := (await asyncio.wait_for(loading, _LONGEST_LOAD)).get("errorText"):
                raise _failure(f"the browser can't show the page: {problem}")
            await self._settle(visit)
            return _outcome(visit, await self._evaluate(f"__mhs.snapshot({_LONGEST_HTML})"))
        except asyncio.TimeoutError:
            raise _failure(
                f"the page's scripts ran for {_LONGEST_BUSY} s without a pause"
            ) from None
        except CommandFailed as error:
            await asyncio.wait([visit.failure], timeout=1)  # a crash is reported a moment later
            raise _failure(f"the page can't be read: {error}") from None

    async def _settle(self, visit: _Visit) -> None:
        while True:
            if visit.out:
                await asyncio.wait(visit.out)
            if visit.age > _LONGEST_LOAD:
                return
            count, is_arriving = visit.request_count, bool(visit.unanswered)
            try:
                state = await self._evaluate(f"__mhs.state({_LOOK_EVERY * 1000})")
            except CommandFailed:  # the document is being replaced, as in a reload
                await asyncio.sleep(_LOOK_EVERY)
                continue
            except asyncio.TimeoutError:
                if not visit.out:
                    raise
                continue  # a script may be waiting for a synchronous request
            is_empty = state["isEmpty"] and not visit.leads_to
            is_still = state["isSettled"] and count == visit.request_count and not is_arriving
            if is_still and not (is_empty or visit.unanswered):
                return
            patience = _LONGEST_EMPTY if is_empty else _LONGEST_UNREST
            is_asking = visit.out or visit.unanswered - visit.intercepted
            if visit.without_news > patience and not is_asking:
                return

    async def _evaluate(self, expression: str) -> Any:
        asking = self._devtools.call(
            "Runtime.evaluate",
            self._session,
            expression=expression,
            awaitPromise=True,
            returnByValue=True,
        )
        answer = await asyncio.wait_for(asking, _LONGEST_BUSY)
        if "exceptionDetails" in answer:
            raise CommandFailed(answer["result"].get("description", "").partition("\n")[0][:200])
        return answer["result"].get("value")

    # What the browser reports

    def on_event(self, name: str, parameters: Message) -> None:
        if name.startswith("Network."):
            if self._visit:
                self._visit.note_traffic(name, parameters)
        elif name == "Page.frameAttached":
            self.frames.add(parameters["frameId"])
        elif name == "Page.frameDetached":
            self.frames.discard(parameters["frameId"])
        elif name == "Page.javascriptDialogOpening":
            leaves = parameters["type"] == "beforeunload"
            self._devtools.send("Page.handleJavaScriptDialog", self._session, accept=leaves)
        elif name == "Inspector.targetCrashed" and self._visit:
            cause = "crashed its tab"
            if self.browser.memory_kills > self._memory_kills:
                cause = f"took more than {MOST_MEMORY >> 20} MiB of memory"
            self._visit.fail(_failure(f"the page {cause}"))

    def on_request(self, paused: Message) -> None:
        visit, request = self._visit, paused["request"]
        if not visit:
            self.browser.refuse(paused)
            return
        visit.intercepted.add(paused.get("networkId", ""))
        if paused["resourceType"] == "Document" and paused["frameId"] == self._main_frame:
            if not visit.is_served:
                visit.is_served = True
                self._fulfil(paused, visit.requests.response_for_the_page())
                return
            if request["url"] != visit.page.url.partition("#")[0] or request["method"] != "GET":
                # The caller decides whether to go there, as it does for a refresh.
                if request["method"] == "GET":
                    visit.leads_to = request["url"] + request.get("urlFragment", "")
                self.browser.refuse(paused)
                return
        if not visit.requests.is_wanted(paused):
            self.browser.refuse(paused)
            return
        visit.request_count += 1
        if visit.request_count > _MOST_REQUESTS:
            visit.fail(_failure(f"the page made more than {_MOST_REQUESTS:,} requests"))
            self.browser.refuse(paused)
            return
        task = asyncio.create_task(self._answer(visit, paused))
        visit.out.add(task)
        task.add_done_callback(visit.out.discard)

    async def _answer(self, visit: _Visit, paused: Message) -> None:
        now = asyncio.get_running_loop().time
        try:
            async with visit.room:
                asked_at = now()
                loaded = await visit.requests.load(paused)
        except (TransferError, RequestError):
            self.browser.refuse(paused, "Failed")
            return
        except asyncio.CancelledError:
            self.browser.refuse(paused)
            raise
        except Exception as error:  # such as that the server is gone
            visit.fail(error)
            return
        visit.note_answer(asked_at, min(loaded.result.timings.queued, now() - asked_at))
        # A page that polls asks for the same path again and again, and that is no news.
        if (path := paused["request"]["url"].partition("?")[0]) not in visit.asked:
            visit.asked.add(path)
            visit.news_at = now()
        if visit.requests.size > _MOST_BYTES:
            visit.fail(_failure(f"the page loaded more than {_MOST_BYTES >> 20} MiB"))
        elif has_response(loaded):
            self._fulfil(paused, visit.requests.response_for(paused, loaded))
        else:
            self.browser.refuse(paused, "Failed")

    def _fulfil(self, paused: Message, response: Message) -> None:
        self._devtools.send("Fetch.fulfillRequest", requestId=paused["requestId"], **response)


def _outcome(visit: _Visit, shown: Message) -> RenderedPage:
    requests = visit.requests
    if visit.leads_to and shown["textLength"] <= _LONGEST_NOTICE:
        refresh = f'<meta http-equiv="refresh" content="0; url={html.escape(visit.leads_to)}">'
        return RenderedPage(visit.page.url, f"<!DOCTYPE html>{refresh}".encode(), requests.loaded)
    if shown["html"] is None:
        raise TransferError("too_large", f"the rendered page is over {_LONGEST_HTML >> 20} MiB")
    if requests.passing_failure:
        raise requests.passing_failure
    if requests.missed_data and shown["saysNotFound"]:
        raise NoSuchPage(f"the app has no such page: {requests.missed_data}")
    if shown["isEmpty"] and requests.first_failure:
        raise _failure(f"the page stayed empty; {requests.first_failure}")
    url = str(shown["url"])
    url = url.partition("#")[0] + route_of(url) if url.startswith("http") else visit.page.url
    return RenderedPage(url, shown["html"].encode(errors="replace"), requests.loaded)


def _failure(message: str) -> TransferError:
    return TransferError("render", message)
