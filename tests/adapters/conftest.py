"""Each adapter's tests run one program with and without mhs, and compare what both ends saw."""

import os
import socket

import pytest

from tests.support import Server, free_port

ODD_HEAD = (
    b"HTTP/1.0 200 Quite  Fine\r\nX-Twice: a\r\nx-twice: b\r\nX-Bytes: caf\xe9\r\nX-Empty:\r\n"
    b"Set-Cookie: a=1\r\nSet-Cookie: b=2\r\n\r\n"
)
# GETs that every library must see alike, with and without mhs.
PATHS = [
    "/text",
    "/bytes/0",
    "/bytes/3000000",
    "/bytes/70000?chunked=1",
    "/gzip/50000",
    "/gzip/50000?chunked=1",
    "/brotli/500",
    "/odd",
    "/status/204",
    "/status/404",
    "/flaky/1",
    "/hops/2",
    "/set-cookie?kept=1&to=/text",
    "/text/a%2fb%20c?q=%c3%a9&r=a+b",
    "/text/k/%2E%2E/x?q='",
    "/text/a\\b",
    "/truncated/1000",
    "/truncated/1000?chunked=1",
    "/truncated/100000?status=500",
]
# These need a new connection. Where a kept-alive one dies unanswered, libcurl asks again.
UNANSWERED = ["/reset", "/text?fault=cut"]


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name == "REQUESTS_CA_BUNDLE":
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def eager_server(tmp_path_factory):
    """Its config asks for all that an adapter must leave to its library."""
    engine = {"retries": 3, "cookies": "yes", "allow_proxy": "yes", "allow_insecure": "yes"}
    with Server(tmp_path_factory.mktemp("server"), engine=engine) as server:
        yield server


@pytest.fixture(params=["embedded", "server"])
def address(request, eager_server):
    return eager_server.address if request.param == "server" else None


def _odd(exchange):
    exchange.send(ODD_HEAD + b"until the connection closes")
    exchange.close()


@pytest.fixture
def origin(origin):
    origin.route("/odd", _odd)
    return origin


@pytest.fixture
def proxy(make_origin):
    """Answers for the origin, so that its `requests` show what a proxy is sent."""
    proxy = make_origin()
    proxy.page("http://*", "from the proxy")
    return proxy


@pytest.fixture
def refused_url():
    return f"http://127.0.0.1:{free_port()}/"


@pytest.fixture
def silent_url():
    """Its TLS handshake never ends."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"https://127.0.0.1:{listener.getsockname()[1]}/"


def take_requests(origin):
    """What the origin has seen since the last call. Only the order of header names is left out."""
    seen = [
        (x.method, x.target, sorted(x.header_pairs, key=lambda pair: pair[0].lower()), x.body)
        for x in origin.requests
    ]
    origin.requests.clear()
    return seen
