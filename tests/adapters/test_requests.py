import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

import mhs
from mhs.adapters.requests import Adapter
from tests.adapters.conftest import PATHS, UNANSWERED, take_requests
from tests.support import content, free_port, wait_for


def session_with(adapter):
    session = requests.Session()
    session.mount("http://", adapter)
    session.mount("https://", adapter)
    return session


def outcome(session, method, url, **options):
    try:
        response = session.request(method, url, **options)
    except (OSError, ValueError) as error:
        return type(error)
    return [
        (x.status_code, x.reason, x.raw.version, list(x.raw.headers.items()), x.url, x.content)
        for x in (*response.history, response)
    ]


@pytest.fixture
def compare(address):
    """compare(program, origin, **arguments) runs `program(session)` both ways."""

    def compare(program, origin, **arguments):
        with session_with(HTTPAdapter(**arguments)) as session:
            expected, expected_requests = program(session), take_requests(origin)
        with session_with(Adapter(address, **arguments)) as session:
            assert program(session) == expected
        assert take_requests(origin) == expected_requests
        return expected

    return compare


def test_responses_and_failures(compare, origin, refused_url):
    def program(session):
        urls = [*map(origin.url, UNANSWERED + PATHS), origin.url("/loop"), refused_url]
        return {url: outcome(session, "GET", url) for url in urls} | session.cookies.get_dict()

    seen = compare(program, origin)
    assert seen[origin.url("/gzip/50000")][0][-1] == content(50000)
    assert seen["a"] == seen["kept"] == "1"


def test_malformed_proxies_redirects_and_lengths(compare, origin):
    def two_lengths(exchange):
        exchange.send(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab")
        exchange.close()

    def program(session):
        proxies = "http://:8080", "http://127.0.0.1:port"
        places = "http://:1", "http://127.0.0.1:99999/"
        return [
            *(outcome(session, "GET", origin.url(), proxies={"http": each}) for each in proxies),
            *(outcome(session, "GET", origin.url("/redirect", to=each)) for each in places),
            outcome(session, "GET", origin.route("/lengths", two_lengths)),
        ]

    names = [kind.__name__ for kind in compare(program, origin)]
    assert names[::2] == ["InvalidProxyURL", "InvalidURL", "InvalidHeader"]


def test_requests(compare, origin):
    def program(session):
        url = origin.url()
        seen = [
            outcome(session, "GET", url, headers={"X-A": "é", "X-B": b"\xc3\xa9", "X-C": ""}),
            outcome(session, "HEAD", url),
            outcome(session, "POST", url),
            outcome(session, "OPTIONS", url),
            outcome(session, "POST", url, data="é"),
            outcome(session, "POST", url, data={"a": "b c"}),
            outcome(session, "PUT", url, data=io.BytesIO(content(200000))),
            outcome(session, "PUT", origin.url("/redirect?to=/text&status=307"), json=[1]),
            outcome(session, "GET", origin.url("/basic/a/b").replace("//", "//a:b@")),
            outcome(session, "GET", origin.url("/set-cookie?dropped=1")),
        ]
        session.headers.clear()
        session.cookies.clear()
        return [*seen, outcome(session, "GET", url)]

    assert {seen[-1][0] for seen in compare(program, origin)} == {200}


def test_digest_and_uploads_of_unknown_length(address, origin):
    with session_with(Adapter(address)) as session:
        auth = requests.auth.HTTPDigestAuth("a", "b")
        assert session.get(origin.url("/digest/a/b"), auth=auth).text == "welcome"
        assert session.post(origin.url("/echo"), data=iter([b"a", "b"])).json()["body"] == "ab"


def test_a_retry_rewinds_a_file_and_spares_a_generator(address, origin, tmp_path):
    data = bytes(range(256)) * 5000
    (tmp_path / "body").write_bytes(data)
    retries = Retry(1, status_forcelist=[503], raise_on_status=False)
    adapter = Adapter(address, max_retries=retries)
    with session_with(adapter) as session, (tmp_path / "body").open("rb") as file:
        for body in (file, iter([data])):
            assert session.put(origin.url("/status/503"), data=body).status_code == 503
    sent = [(seen.body == data, "content-length" in seen.headers) for seen in origin.requests]
    assert sent == [(True, True), (True, True), (True, False)]


def test_timeouts(compare, origin):
    def program(session):
        silent = outcome(session, "GET", origin.url("/stall"), timeout=(9, 0.05))
        origin.wait_for_requests()
        # This one's head has to come in time.
        stalling = origin.url("/bytes/9?after=3&fault=stall")
        return [silent, outcome(session, "GET", stalling, timeout=(9, 0.5))]

    assert compare(program, origin) == [requests.ReadTimeout, requests.ConnectionError]


def test_the_connect_timeout(address, silent_url):
    with session_with(Adapter(address)) as session, pytest.raises(requests.ConnectTimeout):
        session.get(silent_url, timeout=(0.1, 0.02))


def test_retries(compare, origin, refused_url):
    def program(session):
        urls = origin.url("/flaky/2"), origin.url("/flaky/3"), refused_url
        return [outcome(session, "GET", url) for url in urls]

    mended, *failed = compare(program, origin, max_retries=Retry(2, status_forcelist=[503]))
    assert mended[0][0] == 200
    assert failed == [requests.exceptions.RetryError, requests.ConnectionError]


def test_streams(compare, origin):
    def program(session):
        with session.get(origin.url("/gzip/5000"), stream=True) as response:
            raw = response.raw.read(10), response.raw.read()
        with session.get(origin.url("/bytes/250"), stream=True) as response:
            sizes = [len(piece) for piece in response.iter_content(100)]
        url = origin.url(body="first\nsecond\n", after=6, fault="stall", chunked=1)
        with session.get(url, stream=True) as response:
            line = next(response.iter_lines())
        wait_for(lambda: origin.hangups)
        late = session.get(origin.url("/bytes/3000000"), stream=True)
        session.close()
        return raw[0][:2], len(raw[1]), sizes, line, late.content == content(3000000)

    magic, _, *rest = compare(program, origin)
    assert (magic, *rest) == (b"\x1f\x8b", [100, 100, 50], b"first", True)


def test_proxies_and_unverified_certificates(compare, origin, proxy, tls_origin, refused_url):
    def through(url):
        return lambda session: outcome(session, "GET", origin.url(), proxies={"http": url})

    url = proxy.url("").replace("//", "//ann:s%40cret@")
    assert compare(through(url), proxy)[0][-1] == b"from the proxy"
    assert compare(through(refused_url), proxy) is requests.exceptions.ProxyError
    failure = compare(lambda session: outcome(session, "GET", tls_origin.url()), tls_origin)
    assert failure is requests.exceptions.SSLError


def test_certificates(address, make_origin, tls_origin, authority):
    demanding = make_origin(tls=authority.server_context(demand_client_cert=True))
    cert = authority.client_cert, authority.client_key
    with session_with(Adapter(address)) as session:
        assert session.get(tls_origin.url(), verify=False).ok
        if address:
            with pytest.raises(mhs.ConfigError, match="ca_file in the server's config"):
                session.get(tls_origin.url(), verify=authority.ca_file)
            with pytest.raises(mhs.ConfigError, match="client_cert in the server's config"):
                session.get(demanding.url(), cert=cert)
        else:
            assert session.get(demanding.url(), verify=authority.ca_file, cert=cert).ok
            with pytest.raises(requests.ConnectionError):
                session.get(demanding.url(), verify=authority.ca_file)


def test_what_cannot_be_honoured(server, tls_origin, proxy):
    class OwnContext(Adapter):
        def init_poolmanager(self, *args, **options):
            super().init_poolmanager(*args, source_address=("127.0.0.2", 0), **options)

    with pytest.raises(mhs.ConfigError, match="init_poolmanager"):
        OwnContext()
    with pytest.raises(mhs.ConfigError, match="pool_block"):
        Adapter(pool_block=True)
    with session_with(Adapter(server.address)) as session:
        with pytest.raises(mhs.RequestError, match="allow_insecure"):
            session.get(tls_origin.url(), verify=False)
        with pytest.raises(mhs.RequestError, match="allow_proxy"):
            session.get(tls_origin.url(), proxies={"https": proxy.url("")})
    assert tls_origin.connections == proxy.connections == 0


def test_no_server(origin):
    session = session_with(Adapter(f"127.0.0.1:{free_port()}"))
    with session, pytest.raises(requests.ConnectionError, match="no mhs server"):
        session.get(origin.url())


def test_threads_share_a_session_that_was_pickled(address, origin):
    with session_with(Adapter(address)) as first:
        copy = pickle.loads(pickle.dumps(first.get(origin.url()) and first))
    with copy, ThreadPoolExecutor(20) as pool:
        texts = pool.map(lambda n: copy.get(origin.url(body=n)).text, range(100))
        assert list(texts) == [str(n) for n in range(100)]
