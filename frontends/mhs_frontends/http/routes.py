"""Each path, and what answers it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from mhs import RequestError
from mhs_frontends.http import metrics, openapi, orders, page
from mhs_frontends.http.batch import Batch
from mhs_frontends.http.reply import Refusal, Reply, as_json

_GET = (b"GET", b"HEAD")
_POST = (b"POST",)


class Route(NamedTuple):
    methods: tuple[bytes, ...]
    answer: Callable[[Reply, bytearray], Batch | None]  # may raise Refusal before it replies
    public: bool = False  # needs no token


def _fetch(reply: Reply, body: bytearray, *, race: bool) -> Batch:
    if not reply.transport.channel.reserve(orders.weigh(body)):
        raise Refusal(503, "max_memory has no room for this request now")
    try:
        batch = Batch(reply, orders.read_order(body, race=race))
        if race:
            batch.run_race()
        else:
            batch.run_all()
    except RequestError as error:
        raise Refusal(400, str(error)) from None
    return batch


def _status(reply: Reply, _: bytearray) -> None:
    reply.transport.status(lambda status: reply.whole(as_json(status)))


def _metrics(reply: Reply, _: bytearray) -> None:
    reply.transport.status(lambda status: reply.whole(metrics.render(status), metrics.TYPE))


def _health(reply: Reply, _: bytearray) -> None:
    reply.whole(as_json({"status": "ok"}))


def _openapi(reply: Reply, _: bytearray) -> None:
    reply.whole(as_json(openapi.DESCRIPTION))


def _page(reply: Reply, _: bytearray) -> None:
    reply.whole(page.HTML, "text/html; charset=utf-8", headers=page.HEADERS)


ROUTES = {
    "/v1/fetch": Route(_POST, partial(_fetch, race=False)),
    "/v1/first": Route(_POST, partial(_fetch, race=True)),
    "/v1/status": Route(_GET, _status),
    "/metrics": Route(_GET, _metrics),
    "/healthz": Route(_GET, _health, public=True),
    "/openapi.json": Route(_GET, _openapi),
    "/": Route(_GET, _page, public=True),
}


def find_route(method: bytes, target: bytes) -> Route:
    route = ROUTES.get(target.partition(b"?")[0].decode("latin-1"))
    if route is None:
        raise Refusal(404, f"no such path; there are {', '.join(ROUTES)}")
    if method not in route.methods:
        allowed = b", ".join(route.methods).decode()
        raise Refusal(405, f"this path takes only {allowed}", [("Allow", allowed)])
    return route
