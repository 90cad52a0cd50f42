"""A server for a team, through each of its frontends."""

import base64
import hashlib
import os
import re
import signal
import socket
import time
from collections import Counter
from contextlib import ExitStack, closing
from datetime import datetime, timezone

import pytest

import mhs
from mhs.cli.main import main
from tests.frontends.http.caller import Caller
from tests.frontends.proxy.rig import ProxyRig, request, rest_of
from tests.server.helpers import linux_only, visit, wait_for_reload
from tests.support.helpers import PATIENCE, wait_for
from tests.support.origin import Origin
from tests.support.server import ini

OPERATOR = "operator-secret"
WAYS = ("line", "stream", "unix", "http", "proxy")


def token(name):
    return f"secret-of-{name}"


def team(clients, instances=1, **sections):
    """The config of a server with every frontend, and these {name: settings}."""
    config = {
        "server": {
            "frontends": "line, http, proxy",
            "token": OPERATOR,
            "unix_socket": "mhs.sock",
            "access_log": "access.log",
        },
        "scheduler": {"instance_min": instances, "instance_max": instances},
        "frontend:proxy": {"connect_ports": "any"},
    }
    config |= {f"client:{name}": {"token": token(name)} | own for name, own in clients.items()}
    return config | {name: config.get(name, {}) | values for name, values in sections.items()}


def instance_ports(server):
    report = visit(server.admin_port, f"auth: {OPERATOR}\n".encode())
    return {int(a): int(b) for a, b in re.findall(r"Instance (\d+) has pid (\d+)", report)}


def connect(server, name, **options):
    return mhs.connect(port=server.user_port, token=token(name), **options)


def session(server, secret, port=None):
    client = server.client(port)
    client.do(f"auth: {secret}")
    return client


def login(secret, name="claimed"):
    return [
        ("Proxy-Authorization", f"Basic {base64.b64encode(f'{name}:{secret}'.encode()).decode()}")
    ]


def fetch(server, way, secret, url, claim="claimed"):
    """One request through that frontend. Gives its line of the access log."""
    if way == "line":
        with session(server, secret) as client:
            client.do(f"name: {claim}"), client.do(f"get: {url}"), client.wait(url)
    elif way == "http":
        caller = Caller(server, secret)
        caller.headers["Mhs-Client"] = claim
        caller.fetch(url)
    elif way == "proxy":
        ProxyRig(server).ask(url, headers=login(secret, claim))
    else:
        where = (
            {"path": server.folder / "mhs.sock"} if way == "unix" else {"port": server.user_port}
        )
        with mhs.connect(token=secret, name=claim, **where) as client:
            client.fetch(url)
    return ProxyRig(server).logged(url=url)


@pytest.fixture(scope="module")
def shared(make_module_server):
    digest = hashlib.sha256(token("hashed").encode()).hexdigest()
    clients = {
        "Alice": {},
        "hashed": {"token": f"SHA256:{digest.upper()}"},
        "listed": {"allow_hosts": "127.0.0.1", "robots": "yes"},
        "denied": {"deny_hosts": "127.0.0.1"},
        "public": {"egress": "public"},
        "loose": {"allow_hosts": "*", "egress": "any", "robots": "no"},
        "tunnel": {"quota_bytes": "1MB/d"},
        "tunnels": {"quota_requests": "2/d"},
        "cached": {"quota_bytes": "10kB/d"},
        **{f"quota-{way}": {"quota_requests": "2/h"} for way in WAYS},
    }
    engine = {"cache_dir": "cache", "allow_proxy": "yes", "deny_hosts": "127.0.0.3"}
    return make_module_server(team(clients, engine=engine))


def stored(origin, path="/stored", size=1000):
    return origin.page(path, "x" * size, headers={"Cache-Control": "max-age=600"})


# Who is who


@pytest.mark.parametrize("way", WAYS)
def test_the_token_decides_the_name(shared, origin, way):
    def name(secret, claim):
        url = origin.page(f"/{len(origin.requests)}", "ok")
        return fetch(shared, way, secret, url, claim)["client"]

    assert name(token("Alice"), "hashed") == "Alice"
    assert name(token("hashed"), "claimed") == "hashed"
    assert name(OPERATOR, "claimed") == "claimed"
    assert name(OPERATOR, "alice") == "(not) alice"


def test_each_request_on_a_connection_is_its_own_token_s(shared, origin):
    with Caller(shared).connect() as connection:
        errors = [
            Caller(shared, secret).fetch(origin.url(), on=connection)[0].get("error")
            for secret in (token("denied"), token("Alice"), token("public"), OPERATOR)
        ]
    assert errors == ["blocked", None, "blocked", None]


def test_a_hash_is_no_token_and_a_wrong_token_is_refused_even_where_none_is_needed(shared):
    digest = "sha256:" + hashlib.sha256(token("hashed").encode()).hexdigest()
    with pytest.raises(mhs.ServerError, match="wrong token"):
        mhs.connect(path=shared.folder / "mhs.sock", token=digest)


@pytest.mark.slow
def test_guesses_are_answered_late_and_keep_nobody_out(make_server, origin):
    server = make_server(team({"a": {}}, limits={"max_connections": 4}))
    [port] = instance_ports(server)
    guesses = {
        port: b"auth: guess\n",
        server.admin_port: b"auth: guess\n",
        server.http_port: b"GET /v1/status HTTP/1.0\r\nAuthorization: Bearer guess\r\n\r\n",
        server.proxy_port: request(origin.url(), headers=login("guess")),
    }
    for door, guess in guesses.items():
        began = time.monotonic()
        assert "wrong token" in visit(door, guess)
        assert time.monotonic() - began > 0.4
    with ExitStack() as stack:
        for _ in range(4):
            sock = stack.enter_context(socket.create_connection(("127.0.0.1", port), PATIENCE))
            assert sock.recv(1000)
            sock.sendall(b"auth: guess\n" * 3)
        assert session(server, token("a"), port).fetch(origin.url(body="hi")) == b"hi"


@linux_only
def test_named_clients_close_the_server_to_all_but_the_trusted(make_server, origin):
    server = make_server(team({"a": {}}, server={"token": "", "trusted_networks": "127.0.0.2"}))
    assert "send 'auth: TOKEN' first" in server.client().error(f"get: {origin.url()}")
    assert Caller(server).ask("/v1/status").status == 401
    assert server.client(source="127.0.0.2").fetch(origin.url(body="hi")) == b"hi"
    assert server.report().instances  # for this machine, since there is no operator's token
    assert visit(server.admin_port, b"\n", "127.0.0.2").startswith("MultiHttpServer")


# A client's own rules


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["denied", "public"])
def test_a_client_s_rules_hold_for_a_stored_page_too(shared, origin, way, name):
    url = stored(origin)
    with connect(shared, "Alice") as alice:
        wait_for(lambda: alice.fetch(url).cache == "hit")
    asked = len(origin.requests)
    fetch(shared, way, token(name), url)
    assert ProxyRig(shared).logged(url=url, client=name)["error"] == "blocked"
    assert len(origin.requests) == asked


@linux_only
def test_no_option_or_detour_leads_past_a_client_s_lists(shared, origin, make_origin):
    other = make_origin("127.0.0.2")
    origin.page("/robots.txt", "User-agent: *\nDisallow: /private\n")
    with connect(shared, "listed") as client:
        assert client.fetch(origin.url()).ok
        assert client.fetch(origin.url("/private"), robots=False).error == "robots"
        refused = [
            client.fetch(other.url()),
            client.fetch(origin.url("/redirect", to=other.url())),
            client.fetch(origin.url(), proxy=other.url("/")),
            client.fetch(origin.url(), headers={"Host": "127.0.0.2"}),
            client.first([other.url(), other.url("/status/200")]),
        ]
        for page in refused:
            assert page.message.endswith("127.0.0.2 is not in allow_hosts of [client:listed]")
    tunnel = ProxyRig(shared).ask(f"127.0.0.2:{other.port}", "CONNECT", login(token("listed")))
    assert tunnel.status == 403
    assert other.connections == 0


@linux_only
def test_robots_txt_is_fetched_under_the_client_s_lists(shared, origin, make_origin):
    other = make_origin("127.0.0.2")
    origin.page("/robots.txt", "", 302, {"Location": other.page("/rules", "")})
    with connect(shared, "listed") as listed, connect(shared, "Alice") as alice:
        assert listed.fetch(origin.url()).error == "blocked"
        assert other.connections == 0
        assert alice.fetch(origin.url(), robots=True).ok


@linux_only
def test_a_client_s_section_loosens_nothing(shared, make_origin):
    with connect(shared, "loose") as client:
        assert client.fetch(make_origin("127.0.0.3").url()).message == "127.0.0.3 is in deny_hosts"


def test_egress_holds_in_a_tunnel_and_behind_another_client_s_request(shared, origin):
    target = f"localhost:{origin.port}"
    assert ProxyRig(shared).ask(target, "CONNECT", login(token("public"))).status == 403
    gate = origin.gate()

    def page(exchange):
        gate.hold(exchange)
        exchange.send(b"HTTP/1.1 200 OK\r\nCache-Control: max-age=60\r\nContent-Length: 1\r\n\r\n!")

    url = origin.route("/wanted", page)
    leader, follower = session(shared, token("Alice")), session(shared, token("public"))
    leader.do(f"get: {url}")
    gate.wait()
    follower.do(f"get: {url}")
    gate.release()
    assert (leader.wait(url), follower.wait(url)) == ("received", "Error 7")


# Shares


@pytest.mark.parametrize("share", [1, 2])
def test_shares_of_a_limited_host_go_by_client(make_server, origin, share):
    clients = {"a": {"share": share}, "b": {}, "c": {}}
    server = make_server(team(clients, instances=2, engine={"per_host": 1}))
    ports, gate = list(instance_ports(server)), origin.gate()
    session(server, OPERATOR).do(f"get: {gate.url}")
    gate.wait()
    for number, name in enumerate("ab" + 8 * "c"):
        client = session(server, token(name), ports[number % 2])
        client.send(*(f"get: {origin.url(f'/bytes/1/{name}/{n}')}" for n in range(120)))
        assert all(client.reply().ok for _ in range(120))
    gate.release()
    origin.wait_for_requests(180, "/bytes/1/")
    served = Counter(seen.target.split("/")[3] for seen in origin.seen("/bytes/1/")[:180])
    each = served["a"] / share, served["b"], served["c"]
    assert min(each) >= 0.85 * max(each), served


# Quotas


@pytest.mark.parametrize("way", WAYS)
def test_a_refusal_tells_when_the_quota_renews(shared, origin, way):
    urls = [origin.page(f"/{n}", "ok") for n in range(3)]
    lines = [fetch(shared, way, token(f"quota-{way}"), url) for url in urls]
    assert [line["error"] for line in lines] == [None, None, "quota"]
    said = rf"quota-{way} has used up its quota_requests \(2/h\), which renews at (.*) UTC, in "
    renews = datetime.fromisoformat(re.match(said, lines[2]["message"])[1])
    assert 3400 < renews.replace(tzinfo=timezone.utc).timestamp() - time.time() < 3602
    assert len(origin.requests) == 2


def outcomes(client, urls):
    return Counter(page.error for page in client.fetch_all(urls))


def test_a_quota_holds_over_instances_reloads_and_deaths(make_server, origin):
    server = make_server(team({"a": {"quota_requests": "500/d"}}, instances=2))
    url = origin.url()
    with connect(server, "a", instances=2) as client:
        assert outcomes(client, [origin.url("/hops/1")] * 105) == {None: 105}
    wait_for_reload(server, server.reload())
    with connect(server, "a", instances=2) as client:
        assert outcomes(client, [url] * 500) == {None: 395, "quota": 105}
        wait_for_reload(server, server.reload({"client:a": {"quota_requests": "600/d"}}))
        # The sessions of before go on, and their instances hear of the new quota a moment later.
        seen = Counter()
        wait_for(
            lambda: seen.update(outcomes(client, [url] * (51 - seen[None]))) or seen[None] == 51
        )
        assert seen.keys() <= {None, "quota"}
    mark = len(server.log)
    wait_for(lambda: len(instance_ports(server)) == 2)
    with connect(server, "a") as client:
        assert client.fetch(url).ok
    for pid in instance_ports(server).values():
        os.kill(pid, signal.SIGKILL)
    server.wait_for_log(r"(?s)lost instance.*lost instance", mark)
    with connect(server, "a") as client:
        assert 48 - 600 // 50 <= outcomes(client, [url] * 100)[None] <= 48


def test_queued_requests_do_not_overrun_a_quota_of_bytes(make_server, origin):
    server = make_server(team({"a": {"quota_bytes": "100kB/d"}}, 2, engine={"per_host": 2}))
    with connect(server, "a", instances=2) as client:
        counts = outcomes(client, [origin.url(f"/bytes/10000/{n}") for n in range(300)])
    assert 10 <= counts[None] <= 12
    assert (counts["quota"], len(origin.requests)) == (300 - counts[None], counts[None])


def test_stored_pages_count_against_a_quota_of_bytes(shared, origin):
    url = stored(origin)
    with connect(shared, "Alice") as alice, connect(shared, "cached") as client:
        wait_for(lambda: alice.fetch(url).cache == "hit")
        assert outcomes(client, [url] * 50) == {None: 10, "quota": 40}


def test_a_tunnel_ends_with_its_quota(shared, origin):
    proxy, target, headers = ProxyRig(shared), f"127.0.0.1:{origin.port}", login(token("tunnel"))
    with proxy.tunnel(target, headers) as sock:
        sock.sendall(b"GET /endless HTTP/1.1\r\nHost: a\r\n\r\n")
        assert 990_000 < len(rest_of(sock)) < 1_000_000 + (256 << 10)
    assert proxy.logged(client="tunnel")["error"] == "quota"
    assert proxy.ask(target, "CONNECT", headers).status == 429


def test_a_tunnel_counts_as_a_request(shared, origin):
    proxy, target, headers = ProxyRig(shared), f"127.0.0.1:{origin.port}", login(token("tunnels"))
    with proxy.tunnel(target, headers), proxy.tunnel(target, headers):
        assert proxy.ask(target, "CONNECT", headers).status == 429


# Reloads


def test_a_reload_ends_the_sessions_of_lost_tokens_and_no_others(make_server, origin):
    clients = {name: {} for name in ("kept", "changed", "removed", "tightened")}
    server = make_server(team(clients))
    sessions = {name: session(server, token(name)) for name in clients}
    operator, gate = session(server, OPERATOR), origin.gate()
    sessions["removed"].do(f"get: {gate.url}")
    tunnel = ProxyRig(server).tunnel(f"127.0.0.1:{origin.port}", login(token("removed")))
    gate.wait()
    digest = hashlib.sha256(token("kept").encode()).hexdigest()
    clients = {
        "kept": {"token": f"sha256:{digest}"},
        "changed": {"token": "new"},
        "tightened": {"deny_hosts": "127.0.0.1"},
    }
    wait_for_reload(server, server.reload(ini(team(clients))))
    assert sessions["changed"].rest() == sessions["removed"].rest() == b""
    with closing(tunnel), pytest.raises(ConnectionResetError):
        tunnel.recv(1)
    gate.wait_for_hangup()
    url = origin.url(body="hi")
    assert sessions["kept"].fetch(url) == operator.fetch(url) == b"hi"
    sessions["tightened"].do(f"get: {url}")
    assert sessions["tightened"].wait(url) == "Error 7"
    assert operator.error(f"auth: {token('removed')}") == "wrong token"
    assert "secret" not in server.log


def test_without_named_clients_a_session_outlasts_its_token(make_server, origin):
    server = make_server(server={"token": "first"})
    client = session(server, "first")
    wait_for_reload(server, server.reload(server={"token": "second"}))
    assert client.fetch(origin.url(body="hi")) == b"hi"


# The status


@pytest.fixture(scope="module")
def watched(make_module_server):
    """Each of two clients has had a page and an error, and has a transfer running."""
    clients = {"a": {"quota_requests": "1000/d", "quota_bytes": "1MB/d"}, "b": {"share": 2}}
    server = make_module_server(team(clients, server={"trusted_networks": "127.0.0.2"}))
    with Origin() as origin:
        gate = origin.gate()
        for name, host, running in ("b", "localhost", 30), ("a", "127.0.0.1", 1):
            client, base = session(server, token(name)), f"http://{host}:{origin.port}"
            client.fetch(f"{base}/bytes/1000")
            client.do(f"get: {base}/reset"), client.wait(f"{base}/reset")
            origin.route(f"/path-of-{name}", gate.hold)
            for number in range(running):
                client.do(f"get: {base}/path-of-{name}?{number}")
            origin.wait_for_requests(running, f"/path-of-{name}")
        yield server


def test_the_operator_sees_all_and_each_client_s_quota(watched):
    operator = Caller(watched, OPERATOR)
    status = operator.status()
    a, b = status["named_clients"]
    assert (a["name"], a["requests"], b["share"], b["quota_bytes"]) == ("a", 3, 2, None)
    assert (a["quota_requests"]["left"], a["quota_bytes"]["left"]) == (997, 10**6 - a["bytes"])
    assert 0 < a["quota_requests"]["renews_at"] - time.time() <= 86400
    assert {row["client"] for row in status["transfers"]} == {"a", "b"}
    assert b'mhs_client_quota_requests_left{client="a"} 997' in operator.ask("/metrics").body


def test_a_client_sees_the_totals_and_its_own(watched):
    caller = Caller(watched, token("a"))
    status = caller.status()
    assert (status["counters"]["succeeded"], status["instances"][0]["running"]) == (2, 31)
    assert ["/path-of-a" in row["url"] for row in status["transfers"]] == [True]
    assert [row["client"] for row in status["errors"]] == ["a"]
    assert [row["host"] for row in status["hosts"]] == ["127.0.0.1"]
    for path in "/v1/status", "/metrics":
        assert not re.search(rb'"b"|//localhost|"localhost"', caller.ask(path).body)


@linux_only
def test_a_guest_sees_nothing_of_named_clients(watched):
    for port, sent in (
        (watched.http_port, b"GET /v1/status HTTP/1.0\r\n\r\n"),
        (watched.admin_port, b"hosts\n"),
    ):
        answer = visit(port, sent, "127.0.0.2")
        assert "instances" in answer
        assert not re.search(r'"[ab]"|  [ab]  |localhost:|127\.0\.0\.1', answer)


def test_mhs_status_gives_each_client_s_figures(watched, monkeypatch, capfd):
    def named_clients(secret):
        monkeypatch.setenv("MHS_TOKEN", secret)
        assert main(["status", "--admin", f"127.0.0.1:{watched.admin_port}"]) == 0
        table = capfd.readouterr().out.partition("\n\nNamed clients:\n")[2]
        return [re.split(r"  +", line.strip()) for line in table.splitlines()[1:]]

    a, b = named_clients(OPERATOR)
    assert a == ["a", "1", "3", "1.0 kB", "0", "997 of 1000", "999 kB of 1.0 MB"]
    assert named_clients(token("b")) == [b] == [["b", "2", "32", "1.0 kB", "0", "-", "-"]]
