"""Each path, and what answers it."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from mhs_frontends.http import metrics, openapi, page
from mhs_frontends.http.reply import HttpReply, Refusal, as_json
from mhs_frontends.http.runner import OrderRunner

_GET = (b"GET", b"HEAD")
_POST = (b"POST",)


class Endpoint(NamedTuple):
    methods: tuple[bytes, ...]
    answer: Callable[[HttpReply, bytearray], OrderRunner | None]  # a runner is yet to be started
    public: bool = False  # needs no token


def _with_status(reply: HttpReply, answer: Callable[[dict[str, Any]], None]) -> None:
    silent = Refusal(503, "the scheduler does not answer")
    reply.transport.status(answer, partial(reply.refuse, silent))


def _status(reply: HttpReply, _: bytearray) -> None:
    def answer(status: dict[str, Any]) -> None:
        # An open status page would keep a replaced instance alive, and its old token in force.
        leaving = [each["pid"] for each in status["instances"] if each["state"] == "leaving"]
        reply.last = reply.last or os.getpid() in leaving
        reply.whole(as_json(status))

    _with_status(reply, answer)


def _metrics(reply: HttpReply, _: bytearray) -> None:
    _with_status(reply, lambda status: reply.whole(metrics.render(status), metrics.TYPE))


def _health(reply: HttpReply, _: bytearray) -> None:
    _with_status(reply, lambda _: reply.whole(as_json({"status": "ok"})))


def _openapi(reply: HttpReply, _: bytearray) -> None:
    reply.whole(as_json(openapi.DESCRIPTION))


def _page(reply: HttpReply, _: bytearray) -> None:
    reply.whole(page.HTML, "text/html; charset=utf-8", headers=page.HEADERS)


ENDPOINTS = {
    "/v1/fetch": Endpoint(_POST, partial(OrderRunner, race=False)),
    "/v1/first": Endpoint(_POST, partial(OrderRunner, race=True)),
    "/v1/status": Endpoint(_GET, _status),
    "/metrics": Endpoint(_GET, _metrics),
    "/healthz": Endpoint(_GET, _health, public=True),
    "/openapi.json": Endpoint(_GET, _openapi),
    "/": Endpoint(_GET, _page, public=True),
}


def find_endpoint(method: bytes, target: bytes) -> Endpoint:
    endpoint = ENDPOINTS.get(target.partition(b"?")[0].decode("latin-1"))
    if endpoint is None:
        raise Refusal(404, f"no such path; there are {', '.join(ENDPOINTS)}")
    if method not in endpoint.methods:
        allowed = b", ".join(endpoint.methods).decode()
        raise Refusal(405, f"this path takes only {allowed}", [("Allow", allowed)])
    return endpoint
