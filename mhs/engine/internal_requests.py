"""Requests that the engine makes for its own rules: a robots.txt, or refreshing a stored page.

They are transfers like any other, of a client called "mhs". So they keep to the host limits, meet
the guard, and show in the status and the access log.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Protocol

from mhs.config import Config
from mhs.cookies import CookieJar
from mhs.engine.account import Account, ClientAccount
from mhs.engine.body.store import Body, Store
from mhs.engine.plan import NO_LIMIT, make_plan
from mhs.engine.queue_records import Identity
from mhs.engine.rules.book import RuleBook
from mhs.engine.transfer import ClientState, Control, Transfer
from mhs.http.hops import HopRequest
from mhs.request import Options
from mhs.result import Result


class _EngineInterface(Control, Protocol):
    account: Account
    config: Config
    rule_book: RuleBook
    store: Store

    def submit(self, transfer: Transfer) -> None: ...


class _PrefixSink:
    """A sink that holds the start of a body, and ends its transfer when it has enough."""

    def __init__(self, store: Store, most: int, on_done: Callable[[Result], None]) -> None:
        self.transfer: Transfer | None = None
        self._body = Body(store)
        self._most = most
        self._on_done = on_done
        self._head: Result | None = None

    def begin(self, head: Result) -> None:
        self._head = head
        self._body.begin(head)

    def write(self, data: bytes) -> None:
        self._body.write(data)
        if len(self._body) >= self._most and self.transfer and self._head:
            self.cancel()
            self.done(None, self._head, None)

    def cancel(self) -> None:
        transfer, self.transfer = self.transfer, None  # or the two would keep each other alive
        if transfer:
            transfer.cancel()

    def done(self, tag: object, result: Result, body: Body | None) -> None:
        self.transfer = None
        result.body = (bytes(self._body) + result.body)[: self._most]
        self._on_done(result)


class InternalRequests:
    def __init__(self, engine: _EngineInterface) -> None:
        self._engine = engine

    @cached_property
    def _client(self) -> ClientState:
        account = ClientAccount(self._engine.account, counts_as_client=False)
        client = ClientState(self._engine, account, _reraise)
        client.queue.identity = Identity("mhs")
        return client

    def fetch(
        self,
        url: str,
        request: HopRequest,
        options: Options,
        on_done: Callable[[Result], None],
        most: int = NO_LIMIT,
    ) -> Callable[[], None]:
        """Gives the function that cancels it. With `most`, a larger body is cut there.

        `request` says what is sent, and `options` say the rest.
        """
        engine, client = self._engine, self._client
        plan = make_plan(
            options,
            engine.config,
            engine.rule_book,
            CookieJar(),
            is_internal=True,
            client_hosts=request.client_hosts,
        )
        start = _PrefixSink(engine.store, most, on_done)
        transfer = start.transfer = Transfer(client, url, start.done, None, start)
        max_body = plan.max_body if most == NO_LIMIT else NO_LIMIT
        transfer.plan = replace(
            plan, request=request, max_body=max_body, terms=plan.terms_for(request)
        )
        transfer.request_bytes = len(url)
        client.transfers.add(transfer)
        client.account.add(1, len(url))
        engine.submit(transfer)
        return start.cancel


def _reraise(error: Exception) -> None:
    raise error
