import asyncio
import contextlib
import importlib
import io
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import mhs
from mhs.adapters.httpx import AsyncClient, AsyncTransport, Client, Transport
from tests.adapters.conftest import PATHS, UNANSWERED, take_requests
from tests.support import content, free_port


class Awaited:
    """An AsyncClient whose `request` blocks."""

    def __init__(self, client):
        self._client, self._loop = client, asyncio.new_event_loop()
        self.headers, self.cookies = client.headers, client.cookies

    def request(self, *args, **options):
        if isinstance(pieces := options.get("content"), list):
            options["content"] = self._each(pieces)
        return self._loop.run_until_complete(self._client.request(*args, **options))

    async def _each(self, pieces):
        for piece in pieces:
            yield piece

    def close(self):
        self._loop.run_until_complete(self._client.aclose())
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        self._loop.run_until_complete(self._loop.shutdown_default_executor())
        self._loop.close()


def outcome(client, method, url, **options):
    try:
        response = client.request(method, url, **options)
    except Exception as error:
        return type(error)
    return [
        (x.status_code, x.reason_phrase, x.http_version, x.headers.raw, x.url, x.content)
        for x in (*response.history, response)
    ]


@pytest.fixture(params=["httpx", "httpx async", "httpx2", "httpx2 async"])
def compare(request, address):
    """compare(program, origin, **arguments) runs `program(client)` both ways."""
    name, _, is_async = request.param.partition(" ")
    if name == "httpx2" and sys.version_info < (3, 11):
        pytest.skip("httpx2 needs Python 3.11")
    library = importlib.import_module(name)

    def run(program, origin, transport):
        if is_async:
            client = Awaited(library.AsyncClient(transport=transport))
        else:
            client = library.Client(transport=transport)
        with contextlib.closing(client):
            return program(client), take_requests(origin)

    def compare(program, origin, **arguments):
        stock = library.AsyncHTTPTransport if is_async else library.HTTPTransport
        ours = AsyncTransport if is_async else Transport
        # An empty context trusts nobody, and saves loading the certificates.
        trust = {"verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
        expected, expected_requests = run(program, origin, stock(**trust | arguments))
        found, requests = run(program, origin, ours(address, **arguments))
        assert found == expected
        assert requests == expected_requests
        return found

    return compare


def test_responses_and_failures(compare, origin, refused_url):
    def program(client):
        urls = [*map(origin.url, UNANSWERED + PATHS), refused_url, "ftp://127.0.0.1/"]
        seen = {url: outcome(client, "GET", url, follow_redirects=True) for url in urls}
        return seen | {"cookies": dict(client.cookies)}

    seen = compare(program, origin)
    assert seen[origin.url("/gzip/50000")][0][-1] == content(50000)
    assert seen["cookies"] == {"a": "1", "b": "2", "kept": "1"}


def test_requests(compare, origin):
    def program(client):
        url, pairs = origin.url(), [("X-A", "1"), ("X-A", "2"), ("X-B", b"\xe9"), ("X-C", "")]
        form = {"Content-Type": "multipart/form-data; boundary=b"}
        seen = [
            outcome(client, "GET", url, headers=pairs),
            outcome(client, "GET", url, headers={"Host": "other.test"}),
            outcome(client, "HEAD", url),
            outcome(client, "POST", url),
            outcome(client, "PUT", url, content=content(200000)),
            outcome(client, "PUT", url, content=[b"a", b"b"], headers={"Content-Length": "2"}),
            outcome(client, "DELETE", url, json={"a": "é"}),
            outcome(client, "POST", url, files={"file": b"data"}, headers=form),
            outcome(client, "GET", origin.url("/basic/a/b").replace("//", "//a:b@")),
            outcome(client, "GET", origin.url("/set-cookie?dropped=1")),
        ]
        client.headers.clear()
        client.cookies.clear()
        return [*seen, outcome(client, "GET", url)]

    assert {seen[0][0] for seen in compare(program, origin)} == {200}


@pytest.mark.parametrize("compare", ["httpx", "httpx async"], indirect=True)
def test_timeouts(compare, origin, silent_url):
    def program(client):
        seen = [
            outcome(client, "GET", silent_url, timeout=(0.1, 0.02, 9, 9)),
            outcome(client, "GET", origin.url("/bytes/9?after=3&fault=stall"), timeout=(9, 0.1)),
        ]
        origin.wait_for_requests()  # it may note one only after the client has given up
        return seen

    assert compare(program, origin) == [httpx.ConnectTimeout, httpx.ReadTimeout]


@pytest.mark.parametrize("compare", ["httpx"], indirect=True)
def test_proxies_and_unverified_certificates(compare, origin, proxy, tls_origin):
    url = proxy.url("").replace("//", "//ann:s%40cret@")
    [seen] = compare(lambda client: outcome(client, "GET", origin.url()), proxy, proxy=url)
    assert seen[-1] == b"from the proxy"

    def program(client):
        return outcome(client, "GET", tls_origin.url())

    assert compare(program, tls_origin) is httpx.ConnectError
    assert compare(program, tls_origin, verify=False)[0][0] == 200


def test_the_environment_names_the_proxy(origin, proxy, monkeypatch):
    def text(**arguments):
        with httpx.Client(transport=Transport(**arguments)) as client:
            return client.get(origin.url()).text

    monkeypatch.setenv("HTTP_PROXY", proxy.url(""))
    assert (text(), text(trust_env=False)) == ("from the proxy", "ok")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert text() == "ok"


@pytest.mark.parametrize(
    "no_proxy",
    [
        "localhost",
        ".localhost",
        "a.localhost",
        "ocalhost",
        "b, *",
        "http://localhost",
        "localhost:1",
    ],
)
def test_no_proxy_is_read_as_httpx_reads_it(origin, proxy, monkeypatch, no_proxy):
    monkeypatch.setenv("ALL_PROXY", proxy.url(""))
    monkeypatch.setenv("NO_PROXY", no_proxy)
    with httpx.Client() as stock, Client() as ours:
        url = origin.url(host="localhost")
        assert ours.get(url).text == stock.get(url).text


@pytest.mark.parametrize("make", [Client, lambda **given: Awaited(AsyncClient(**given))])
def test_a_client_honours_its_arguments(make, origin, tls_origin, proxy, authority, monkeypatch):
    def get(url, **arguments):
        with contextlib.closing(make(**arguments)) as client:
            found = outcome(client, "GET", url)
        return found if isinstance(found, type) else found[-1][-1]

    assert get("/text/a", base_url=origin.url(""), headers={"A": "1"}, timeout=30) == b"ok"
    assert origin.requests[-1].headers["a"] == "1"
    assert get(tls_origin.url(), verify=authority.ca_file) == b"ok"
    assert get(origin.url(), proxy=proxy.url("")) == b"from the proxy"
    assert get("http://a.test/", proxy=proxy.url(""), deny_hosts="a.test") is httpx.ConnectError
    monkeypatch.setenv("HTTP_PROXY", proxy.url(""))
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.ca_file))
    assert (get(origin.url()), get(tls_origin.url())) == (b"from the proxy", b"ok")
    assert get(origin.url(), trust_env=False) == b"ok"
    assert get(tls_origin.url(), trust_env=False) is httpx.ConnectError


def test_a_client_of_a_server_refuses_what_it_cannot_honour(server, origin, authority):
    with Client(server=server.address) as client:
        assert client.get(origin.url()).text == "ok"
    for arguments, words in [
        ({"verify": authority.ca_file}, "CA bundle"),
        ({"http2": True}, "http2"),
        ({"limits": httpx.Limits()}, "limits"),
        ({"mounts": {"all://": None}}, "mounts"),
        ({"transport": httpx.MockTransport(None)}, "transport"),
    ]:
        with pytest.raises(mhs.ConfigError, match=words):
            Client(server=server.address, **arguments)


def test_certificates_when_embedded(make_origin, authority):
    origin = make_origin(tls=authority.server_context(demand_client_cert=True))
    cert = authority.client_cert, authority.client_key
    with httpx.Client(transport=Transport(verify=authority.ca_file, cert=cert)) as client:
        assert client.get(origin.url()).text == "ok"


def test_http_2_is_used_only_when_asked_for(site, authority):
    for http2, version in (None, "HTTP/1.1"), (True, "HTTP/2"):
        with httpx.Client(transport=Transport(verify=authority.ca_file, http2=http2)) as client:
            response = client.get(site.url("/absent", tls=True))
        assert (response.http_version, response.reason_phrase) == (version, "Not Found")


def test_a_stream_arrives_early_and_closing_cancels_it(address, origin):
    gate = origin.gate(1000, after=10)
    with httpx.Client(transport=Transport(address)) as client:
        with client.stream("GET", gate.url) as response:
            assert next(response.iter_raw()) == gate.body[:10]
        gate.wait_for_hangup()


def test_cancelling_a_task_cancels_its_transfer(address, origin):
    async def program(gate):
        async with httpx.AsyncClient(transport=AsyncTransport(address)) as client:
            task = asyncio.create_task(client.get(gate.url))
            await asyncio.to_thread(gate.wait)
            task.cancel()
            await asyncio.to_thread(gate.wait_for_hangup)
            assert task.cancelled() and (await client.get(origin.url())).text == "ok"

    asyncio.run(program(origin.gate()))
    asyncio.run(program(origin.gate(after=10)))


def test_a_transport_outlives_an_event_loop(address, origin):
    client = httpx.AsyncClient(transport=AsyncTransport(address))
    assert [asyncio.run(client.get(origin.url())).text for _ in range(2)] == ["ok", "ok"]
    asyncio.run(client.aclose())


def test_threads_wait_in_the_queue_without_timing_out(origin):
    transport, began = Transport(per_host_rate=20), time.monotonic()
    with httpx.Client(transport=transport, timeout=0.5) as client, ThreadPoolExecutor(20) as pool:
        texts = pool.map(lambda n: client.get(origin.url(body=n)).text, range(20))
        assert list(texts) == [str(n) for n in range(20)]
    assert origin.requests[-1].time - began > 0.8


def test_uploads_are_streamed(server, origin):
    def raises():
        yield b"a"
        raise ZeroDivisionError

    async def generate():
        yield b"a"
        yield b"b"

    async def post_from_asyncio():
        async with httpx.AsyncClient(transport=AsyncTransport(server.address)) as client:
            await client.post(origin.url(), content=generate())

    large = bytes(17 << 20)
    with httpx.Client(transport=Transport(server.address)) as client:
        client.post(origin.url(), content=iter([b"a", b"b"]))
        client.post(origin.url(), content=large)
        client.post(origin.url(), files={"f": io.BytesIO(large)})
        with pytest.raises(ZeroDivisionError):
            client.post(origin.url(), content=raises())
        with pytest.raises(mhs.RequestError, match="ended after 1 of 2 bytes"):
            client.post(origin.url(), content=iter([b"a"]), headers={"Content-Length": "2"})
    asyncio.run(post_from_asyncio())
    chunked, whole, form, awaited = origin.requests
    assert (chunked.body, chunked.headers["transfer-encoding"]) == (b"ab", "chunked")
    assert (whole.body == large, large in form.body, awaited.body) == (True, True, b"ab")
    assert "content-length" in form.headers


def test_a_body_that_is_held_whole_must_fit_max_post(origin):
    client = httpx.Client(transport=Transport(max_post=1000))
    with client, pytest.raises(mhs.RequestError, match="max_post"):
        client.post(origin.url(), content=bytes(2000))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"verify": __file__}, "ca_file in the server's config"),
        ({"cert": __file__}, "client_cert in the server's config"),
        ({"verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}, "SSLContext"),
        ({"local_address": "127.0.0.2"}, "local_address"),
        ({"uds": "socket"}, "uds"),
        ({"limits": httpx.Limits()}, "per_host"),
        ({"http1": False}, "http1"),
        ({"http2": False}, "http_version"),
        ({"per_host": 2}, "per_host: only for an embedded engine"),
        ({"address": "http://127.0.0.1:2000"}, "HOST:PORT"),
        ({"address": None, "per_hots": 2}, "per_host"),
    ],
)
def test_an_argument_that_cannot_be_honoured(arguments, words):
    with pytest.raises(mhs.ConfigError, match=words):
        Transport(**{"address": f"127.0.0.1:{free_port()}"} | arguments)


def test_a_request_that_cannot_be_honoured(server, tls_origin, proxy):
    for arguments, options, words in [
        ({"verify": False}, {}, "allow_insecure"),
        ({"proxy": proxy.url("")}, {}, "allow_proxy"),
        ({}, {"extensions": {"sni_hostname": "other.test"}}, "sni_hostname"),
        ({}, {"headers": {"Upgrade": "websocket"}}, "upgrade"),
    ]:
        client = httpx.Client(transport=Transport(server.address, **arguments))
        with client, pytest.raises(mhs.RequestError, match=words):
            client.post(tls_origin.url(), **options)
    assert tls_origin.connections == proxy.connections == 0


def test_failures_to_connect_are_retried_on_request(origin, monkeypatch):
    delays = []
    monkeypatch.setattr("mhs.adapters.httpx.time.sleep", delays.append)
    client = httpx.Client(transport=Transport(f"127.0.0.1:{free_port()}", retries=3))
    with client, pytest.raises(httpx.ConnectError, match="no mhs server"):
        client.get(origin.url())
    assert delays == [0, 0.5, 1]


def test_the_libraries_are_imported_on_first_use():
    code = (
        "import sys, mhs; mhs.connect, mhs.adapters;"
        "assert not {'httpx', 'httpx2', 'requests', 'scrapy'} & set(sys.modules);"
        "mhs.adapters.httpx.Transport"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
