"""Certificates, HTTP/2 against nginx, and HTTP/3 against aioquic."""

import asyncio
import shutil
import socket
import ssl
import subprocess
import threading

import pytest
from aioquic.asyncio import QuicConnectionProtocol, serve
from aioquic.h3.connection import H3_ALPN, H3Connection
from aioquic.h3.events import HeadersReceived
from aioquic.quic.configuration import QuicConfiguration

import mhs
from tests.engine.helpers import errors, raw
from tests.support import content, require, wait_for


@pytest.fixture
def trusting(embed, authority):
    return embed(ca_file=authority.ca_file)


@pytest.fixture
def nginx(make_nginx, tmp_path, origin):
    """Serves /small and /large itself, and passes other paths on to `origin`."""
    (tmp_path / "small").write_bytes(content(1000))
    (tmp_path / "large").write_bytes(content(3_000_000))
    upstream = f"location @origin {{ proxy_pass {origin.url('')}; }}"
    return make_nginx(tmp_path, f"location / {{ try_files $uri @origin; }} {upstream}")


def test_an_unknown_authority_is_refused_and_not_retried(embed, tls_origin):
    page = embed(retries=2).fetch(tls_origin.url())
    assert (page.error, page.attempts, tls_origin.requests) == ("certificate", 1, [])


def test_a_certificate_for_another_name_is_refused(trusting, make_origin, authority):
    impostor = make_origin(tls=authority.server_context(["other.test"]))
    assert trusting.fetch(impostor.url()).error == "certificate"


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "CURL_CA_BUNDLE"])
def test_the_environment_can_name_the_ca_file(embed, tls_origin, authority, monkeypatch, variable):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv(variable, authority.ca_file)
    assert embed().fetch(tls_origin.url()).body == b"ok"


def test_a_ca_file_without_certificates(embed, tls_origin, authority):
    assert embed(ca_file=authority.client_key).fetch(tls_origin.url()).error == "certificate"


def test_the_environment_can_name_folders_of_certificates(
    embed, tls_origin, authority, monkeypatch, tmp_path
):
    monkeypatch.setenv("SSL_CERT_DIR", f"{tmp_path}/absent:{tmp_path}")
    shutil.copy(authority.ca_file, tmp_path)
    assert embed().fetch(tls_origin.url()).error == "certificate"
    subprocess.run([require("openssl"), "rehash", tmp_path], check=True)
    assert embed().fetch(tls_origin.url()).body == b"ok"
    assert embed(ca_file=authority.client_cert).fetch(tls_origin.url()).error == "certificate"
    monkeypatch.delattr("os.memfd_create", raising=False)  # as on macOS
    assert embed().fetch(tls_origin.url()).body == b"ok"


def test_a_handshake_that_fails_for_another_reason_stays_tls(trusting, make_origin, authority):
    context = authority.server_context()
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers("aRSA")  # and its key is of another kind
    assert trusting.fetch(make_origin(tls=context).url()).error == "tls"


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_client_certificates(embed, trusting, make_origin, authority, version):
    context = authority.server_context(demand_client_cert=True)
    context.maximum_version = version
    url = make_origin(tls=context).url()
    # Several at once, so that the server often hangs up before its alert has been read.
    for page in trusting.fetch_all([url, mhs.Request(url, body="once")] * 10, retries=2):
        assert (page.error, page.attempts) == ("certificate", 1), page.message
        assert "client certificate" in page.message
    files = {name: getattr(authority, name) for name in ("ca_file", "client_cert", "client_key")}
    assert embed(**files).fetch(url).body == b"ok"
    assert embed(**files | {"client_key": authority.server_key}).fetch(url).error == "certificate"


def test_http2_shares_connections(trusting, nginx):
    assert trusting.fetch(nginx.url("small", tls=True)).ok
    names = ["small"] * 100 + ["large"] * 4
    for page in trusting.fetch_all(nginx.url(name, tls=True) for name in names):
        assert page.body == (nginx.root / page.url.rpartition("/")[2]).read_bytes()
    wait_for(lambda: len(nginx.requests) == 105)
    assert len({connection for _, _, connection, _ in nginx.requests}) == 1
    assert {protocol for protocol, *_ in nginx.requests} == {"HTTP/2.0"}


@pytest.mark.parametrize("options", [{}, {"body": "once"}], ids=["GET", "POST"])
def test_streams_refused_by_goaway_are_sent_again(trusting, make_nginx, tmp_path, options):
    nginx = make_nginx(tmp_path, "keepalive_requests 10; return 200 ok;")
    paths = [f"/{n}" for n in range(1000)]
    pages = list(trusting.fetch_all([nginx.url(path, tls=True) for path in paths], **options))
    assert not errors(pages)
    assert {page.attempts for page in pages} == {1}
    wait_for(lambda: len(nginx.requests) >= len(paths))
    assert sorted(target for *_, target in nginx.requests) == sorted(paths)


def test_a_stream_that_the_server_drops_is_not_sent_again(trusting, make_nginx, tmp_path):
    nginx = make_nginx(tmp_path, "location /drop { return 444; } location / { return 200; }")
    assert trusting.fetch(nginx.url(tls=True)).ok
    assert trusting.fetch(nginx.url("drop", tls=True), body="once").error == "reset"
    assert trusting.fetch(nginx.url("last", tls=True)).ok
    wait_for(lambda: nginx.requests[-1][-1] == "/last")
    assert [target for *_, target in nginx.requests] == ["/", "/drop", "/last"]


def test_http2_can_be_switched_off(embed, nginx):
    assert embed(ca_file=nginx.ca_file, http_version="1.1").fetch(nginx.url("small", tls=True)).ok
    assert wait_for(lambda: nginx.requests)[0][0] == "HTTP/1.1"


def test_a_cancelled_or_cut_off_stream_leaves_the_others_alone(trusting, nginx, origin):
    assert trusting.first([nginx.url(path, tls=True) for path in ("stall", "small")]).mirror == 1
    gate = origin.gate()
    paths = gate.url.removeprefix(origin.url("")), "truncated/100000", "stall"
    held, cut, stalled = (nginx.url(path, tls=True) for path in paths)
    pages = trusting.fetch_all([held, cut, mhs.Request(stalled, timeout=0.1)])
    outcomes = {page.url: page.error for page in (next(pages), next(pages))}
    assert outcomes.pop(cut) in ("truncated", "reset")
    assert outcomes == {stalled: "timeout"}
    gate.release()
    assert next(pages).body == gate.body


@pytest.mark.parametrize("known", [False, True])
def test_a_slow_first_page_holds_up_nothing(trusting, tls_origin, known):
    if known:
        assert trusting.fetch(tls_origin.url(close=1)).ok
    urls = [tls_origin.url("/stall"), *[tls_origin.url()] * 3]
    pages = trusting.fetch_all(urls, deadline=5)
    assert not errors(next(pages) for _ in range(3))


class Http3(QuicConnectionProtocol):
    """Answers /N with `content(N)`."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self._http = None

    def quic_event_received(self, event):
        self._http = self._http or H3Connection(self._quic)
        for request in self._http.handle_event(event):
            if isinstance(request, HeadersReceived):
                size = int(dict(request.headers)[b":path"][1:])
                self._http.send_headers(request.stream_id, [(b":status", b"200")])
                self._http.send_data(request.stream_id, content(size), end_stream=True)


@pytest.fixture
def http3(authority, closed_port):
    """The URL of an origin that speaks nothing but HTTP/3."""
    configuration = QuicConfiguration(is_client=False, alpn_protocols=H3_ALPN)
    configuration.load_cert_chain(authority.server_cert, authority.server_key)
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(
        serve("127.0.0.1", closed_port, configuration=configuration, create_protocol=Http3)
    )
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    yield f"https://127.0.0.1:{closed_port}"
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    server.close()
    loop.run_until_complete(asyncio.sleep(0))
    loop.close()


def test_http3(embed, authority, http3):
    client = embed(ca_file=authority.ca_file, http_version=3)
    expected = {f"{http3}/{size}": content(size) for size in (0, 10, 1000, 200_000)}
    assert {page.url: page.body for page in client.fetch_all(expected)} == expected


def test_http3_falls_back_to_tcp(embed, authority, tls_origin):
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind(("127.0.0.1", tls_origin.port))
        page = embed(ca_file=authority.ca_file, http_version=3).fetch(tls_origin.url())
        assert page.body == b"ok"
        assert silent.recv(2000, socket.MSG_DONTWAIT)


def test_a_body_of_unknown_length_needs_close_notify(trusting, tls_origin):
    assert trusting.fetch(raw(tls_origin, b"HTTP/1.0 200 OK\r\n\r\nall?")).error == "reset"
