"""Real proxies on loopback: tinyproxy and microsocks. Both resolve names with the mock."""

import base64
import contextlib
import os
import subprocess

import pytest

import mhs
from mhs.engine.routes import is_listed
from tests.engine.helpers import echoed
from tests.support import content, free_port, require, wait_for
from tests.support.helpers import accepts

LOGIN = "ann:s3cret@"


@contextlib.contextmanager
def running(command, port, resolver):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | resolver.env, **quiet) as process:
        try:
            wait_for(lambda: accepts(port))
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture(scope="module")
def tinyproxy(tmp_path_factory, resolver):
    port, config = free_port(), tmp_path_factory.mktemp("proxy") / "tinyproxy.conf"
    config.write_text(f"Port {port}\nListen 127.0.0.1\nTimeout 30\nBasicAuth ann s3cret\n")
    with running([require("tinyproxy"), "-d", "-c", config], port, resolver) as address:
        yield address


@pytest.fixture(scope="module")
def microsocks(resolver):
    port = free_port()
    command = [
        require("microsocks"),
        "-i",
        "127.0.0.1",
        "-p",
        str(port),
        "-u",
        "ann",
        "-P",
        "s3cret",
    ]
    with running(command, port, resolver) as address:
        yield address


@pytest.fixture(autouse=True)
def _no_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def went_through_tinyproxy(client, origin):
    headers = echoed(client.fetch(origin.url("/echo")))["headers"]
    assert "proxy-authorization" not in headers
    return "tinyproxy" in headers.get("via", "")


def test_an_http_proxy(embed, tinyproxy, origin):
    client = embed(proxy=f"http://{LOGIN}{tinyproxy}")
    assert went_through_tinyproxy(client, origin)
    posts = client.fetch_all([origin.url("/echo")] * 30, concurrency=1, body="data")
    assert [echoed(page)["body"] for page in posts] == ["data"] * 30
    assert client.fetch(origin.url("/hops/2")).body == b"ok"


def test_a_tunnel_shows_only_the_origins_response(embed, tinyproxy, tls_origin, authority):
    proxy = f"http://{LOGIN}{tinyproxy}"
    page = embed(proxy=proxy, ca_file=authority.ca_file).fetch(tls_origin.url("/bytes/500000"))
    assert (page.status, page.body) == (200, content(500000))
    assert "proxy-agent" not in page.headers
    page = embed(proxy=proxy).fetch(tls_origin.url())
    assert (page.error, page.status, len(page.headers)) == ("certificate", 0, 0)


def test_a_socks_proxy(embed, microsocks, origin, tls_origin, authority):
    client = embed(proxy=f"socks5://{LOGIN}{microsocks}", ca_file=authority.ca_file)
    assert client.fetch(origin.url()).body == client.fetch(tls_origin.url()).body == b"ok"
    page = embed(proxy=f"socks5://ann:wrong@{microsocks}").fetch(origin.url())
    assert page.error == "proxy"


def test_escapes_keep_their_case_through_a_proxy(embed, tinyproxy, microsocks, origin):
    for proxy in (f"http://{LOGIN}{tinyproxy}", f"socks5://{LOGIN}{microsocks}"):
        assert (
            echoed(embed(proxy=proxy).fetch(origin.url("/echo/%c3%a9")))["target"] == "/echo/%c3%a9"
        )


def test_post_is_not_resent_through_a_new_tunnel(embed, tinyproxy, tls_origin, authority):
    client = embed(proxy=f"http://{LOGIN}{tinyproxy}", ca_file=authority.ca_file)
    assert client.fetch(tls_origin.url()).ok
    assert client.fetch(tls_origin.url("/echo", fault="cut"), body="x").error == "reset"
    assert len(tls_origin.seen("/echo")) == 1


def test_the_proxy_resolves_names(make_server, connect, resolver, microsocks, origin):
    server = make_server(engine={"proxy": f"socks5h://{LOGIN}{microsocks}"}, env=resolver.env)
    assert connect(server).fetch(origin.url(host="behind.socks.test")).body == b"ok"
    assert len(resolver.lookups(".socks.test")) == 1


def test_a_proxy_that_refuses_or_is_down(embed, tinyproxy, origin, tls_origin, closed_port):
    assert embed(proxy=tinyproxy).fetch(origin.url()).status == 407
    assert embed(proxy=tinyproxy).fetch(tls_origin.url()).error == "proxy"
    assert embed(proxy=f"127.0.0.1:{closed_port}").fetch(origin.url()).error == "proxy"
    assert origin.connections == tls_origin.connections == 0


@pytest.mark.parametrize(
    "proxy", ["http://ann:s3cret/#@{}", "http://ann:s3cret@{}000", "odd://a:s3cret@{}"]
)
def test_a_malformed_proxy_is_reported_without_its_password(
    embed, origin, closed_port, monkeypatch, proxy
):
    monkeypatch.setenv("http_proxy", proxy.format(f"127.0.0.1:{closed_port}"))
    page = embed(proxy="env").fetch(origin.url())
    assert page.error == "proxy"
    assert "s3cret" not in page.message


def test_no_proxy(embed, tinyproxy, origin, make_origin):
    direct = make_origin("127.0.0.2")
    client = embed(proxy=f"{LOGIN}{tinyproxy}", no_proxy="a.test, 127.0.0.2/31")
    assert [went_through_tinyproxy(client, o) for o in (origin, direct) * 2] == [True, False] * 2


def test_the_environment_counts_only_when_asked(embed, tinyproxy, origin, make_origin, monkeypatch):
    direct = make_origin("127.0.0.2")
    monkeypatch.setenv("http_proxy", f"http://{LOGIN}{tinyproxy}")
    monkeypatch.setenv("no_proxy", "a.test,127.0.0.2")
    assert not went_through_tinyproxy(embed(), origin)
    assert went_through_tinyproxy(embed(proxy="env"), origin)
    assert not went_through_tinyproxy(embed(proxy="env"), direct)
    assert went_through_tinyproxy(embed(proxy=f"{LOGIN}{tinyproxy}"), direct)


def test_the_guard_judges_an_address_in_the_url(embed, tinyproxy, origin, make_origin):
    denied = make_origin("127.0.0.2")
    client = embed(proxy=f"{LOGIN}{tinyproxy}", egress_deny="127.0.0.2")
    for url in (denied.url(), denied.url(host="0x7f.2"), origin.url("/redirect", to=denied.url())):
        assert client.fetch(url).error == "blocked"
    assert denied.connections == 0


def test_a_name_that_only_looks_like_an_address(embed, closed_port):
    client = embed(proxy=f"127.0.0.1:{closed_port}", egress_deny="127.0.0.2")
    assert client.fetch(f"http://127.0.0.1..:{closed_port}/").error in ("proxy", "bad_url")


@pytest.mark.parametrize(
    ("host", "entry", "listed"),
    [
        ("a.test", "A.test", True),
        ("www.a.test", ".a.test", True),
        ("www.a.test", "*.a.test", True),
        ("data.test", "a.test", False),
        ("a.test", "*", True),
        ("10.1.2.3", "10.0.0.0/8", True),
        ("11.1.2.3", "10.0.0.0/8", False),
        ("::1", "[::1]", True),
    ],
)
def test_no_proxy_entries(host, entry, listed):
    assert is_listed(host, [entry]) is listed


# A proxy that a request names


def test_a_request_names_its_proxy(client, tinyproxy, microsocks, origin):
    def via(**options):
        page = client.fetch(origin.url("/redirect", to=origin.url("/echo")), **options)
        return "tinyproxy" in echoed(page)["headers"].get("via", "")

    assert [via(), via(proxy=f"http://{LOGIN}{tinyproxy}"), via()] == [False, True, False]
    assert not via(proxy=f"socks5://{LOGIN}{microsocks}")


def test_a_server_has_to_allow_it(server, make_server, connect, embed, tinyproxy, origin):
    proxy = f"http://{LOGIN}{tinyproxy}"
    for client in (connect(server), embed(allow_proxy=False)):
        page = client.fetch(origin.url(), proxy=proxy)
        assert (page.error, "allow_proxy" in page.message) == ("blocked", True)
    assert origin.connections == 0
    page = connect(make_server(engine={"allow_proxy": "yes"})).fetch(origin.url(), proxy=proxy)
    assert "tinyproxy" in page.headers["via"]


@pytest.mark.parametrize(
    "proxy",
    ["", "env", "odd://a:s3cret@h:1", "a:s3cret@h:70000", "a:s3cret@", "a:s3cret%0a@h", "h:1/x", 5],
)
def test_a_bad_proxy_is_refused_without_its_password(proxy):
    with pytest.raises(mhs.RequestError, match="proxy must be") as caught:
        mhs.Request("http://a.test/", proxy=proxy)
    assert "s3cret" not in str(caught.value)


def test_a_proxys_password_may_hold_anything(client, origin):
    client.fetch("http://a.test/", proxy=f"ann:p/#@%41é@127.0.0.1:{origin.port}")
    login = base64.b64encode("ann:p/#@Aé".encode()).decode()
    assert origin.requests[0].headers["proxy-authorization"] == f"Basic {login}"


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize("scheme", ["http", "socks5h"])
def test_a_login_is_never_lent(
    embed, tinyproxy, microsocks, origin, tls_origin, authority, scheme, tls
):
    address, target = (tinyproxy if scheme == "http" else microsocks), tls_origin if tls else origin
    right = f"{scheme}://{LOGIN}{address}"
    for configured in ("", right):
        client = embed(proxy=configured, ca_file=authority.ca_file)
        for login in ("", "ann:wrong@", "bob:s3cret@"):
            assert client.fetch(target.url(), proxy=None if configured else right).ok
            page = client.fetch(target.url(), proxy=f"{scheme}://{login}{address}")
            assert page.error == "proxy" or page.status in (401, 407)
    assert len(target.requests) == 6


def test_the_guard_judges_the_proxy(embed, names, make_origin):
    proxy = make_origin("127.0.0.2")
    names.addresses["proxy.test"] = ["127.0.0.2"]
    client = embed(egress_deny="127.0.0.2", dns_servers=names.address)
    for host in ("127.0.0.2", "0x7f.2", "proxy.test", "[::ffff:127.0.0.2]"):
        page = client.fetch("http://a.test/", proxy=f"{LOGIN}{host}:{proxy.port}")
        assert (page.error, "the proxy" in page.message) == ("blocked", True)
    assert proxy.connections == 0


def test_the_configs_connection_is_no_way_past_the_guard(embed, make_origin):
    proxy = make_origin("127.0.0.2")
    proxy.route("*", lambda exchange: exchange.reply(200, b"relayed"))
    address = f"127.0.0.2:{proxy.port}"
    client = embed(proxy=address, egress_deny="127.0.0.2")
    assert client.fetch("http://a.test/").body == b"relayed"
    assert client.fetch("http://a.test/", proxy=address).error == "blocked"
    assert len(proxy.requests) == 1
    assert client.fetch("http://a.test/").body == b"relayed"


def test_the_guard_judges_the_target_where_it_can(embed, names, microsocks, origin, make_origin):
    denied = make_origin("127.0.0.2")
    names.addresses["denied.test"] = ["127.0.0.2"]
    client = embed(egress_deny="127.0.0.2", dns_servers=names.address)
    proxy = f"socks5://{LOGIN}{microsocks.replace('127.0.0.1', 'proxy.test')}"
    for url in (denied.url(), denied.url(host="denied.test")):
        assert client.fetch(url, proxy=proxy).error == "blocked"
    for url in (origin.url(), origin.url(host="allowed.test")):
        assert client.fetch(url, proxy=proxy).body == b"ok"
    assert denied.connections == 0


def test_rotating_proxies_share_the_resolver_and_the_targets_limit(embed, names, origin):
    origin.route("*", lambda exchange: exchange.reply(200, b"relayed"))
    client = embed(dns_servers=names.address, per_host=1)
    hosts = [f"p{n}.test" for n in range(200)]
    requests = [mhs.Request("http://a.test/", proxy=f"{h}:{origin.port}") for h in hosts * 2]
    assert [page.body for page in client.fetch_all(requests, 20)] == [b"relayed"] * 400
    assert (set(names.queries), origin.connections) == (set(hosts), 200)
    assert len(names.queries) < 300  # a name whose answer is late is asked for a second time
    origin.route("*", lambda exchange: exchange.pause(5))
    seen = len(origin.requests)
    assert {page.error for page in client.fetch_all(requests[:5], deadline=0.3)} == {"deadline"}
    assert len(origin.requests) - seen < 5


def test_a_proxy_whose_name_is_unknown(embed, names):
    page = embed(dns_servers=names.address).fetch("http://a.test/", proxy=f"{LOGIN}missing.test")
    assert page.error == "proxy"
    assert "missing.test" in page.message
    assert "s3cret" not in page.message
