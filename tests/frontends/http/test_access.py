"""Who may use the frontend, and what it never gives away."""

import http.client
import json
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mhs_frontends.http.checks import is_own_host
from tests.frontends.http.caller import Caller, answer_from
from tests.support import ROOT, free_port, require

TOKEN = "t0ken-s3cret"
PRIVATE = ["/v1/status", "/metrics", "/openapi.json"]


@pytest.mark.parametrize(
    "host",
    ["localhost", "LocalHost.:2002", "a.localhost", "127.0.0.1:80", "[::1]:2002", "192.0.2.1",
     "mhs.test", "MHS.test:443", "a.b.lab.test"],
)  # fmt: skip
def test_own_hosts(host):
    assert is_own_host(host, ["mhs.test", "*.lab.test"])


@pytest.mark.parametrize(
    "host",
    ["", "other.test", "localhost.other.test", "127.0.0.1.other.test", "notlocalhost", "xmhs.test",
     "lab.test", "localhost@other.test", "localhost:x", "[localhost]", "localhost, other.test"],
)  # fmt: skip
def test_foreign_hosts(host):
    assert not is_own_host(host, ["mhs.test", "*.lab.test"])


@given(st.text() | st.from_regex(r"(localhost|127\.0\.0\.1|\[::1\]).?", fullmatch=True))
def test_no_prefix_makes_a_foreign_name_our_own(prefix):
    assert not is_own_host(f"{prefix}.other.test", ["mhs.test"])


def test_host_is_checked_on_every_path(make_api, origin):
    api = make_api(http={"allowed_hosts": "mhs.test"})
    for path in ["/", "/healthz", *PRIVATE]:
        assert api.ask(path, headers={"Host": "mhs.test"}).status == 200
        assert api.ask(path, headers={"Host": f"other.test:{api.port}"}).status == 403
    answer = api.ask("/v1/fetch", {"urls": [origin.url()]}, {"Host": "other.test"})
    assert "allowed_hosts" in answer.json["message"]
    assert not origin.requests


def test_a_port_in_allowed_hosts_is_a_config_error(tmp_path):
    config = tmp_path / "mhs.ini"
    config.write_text("[frontend:http]\nallowed_hosts = mhs.test:443\n")
    done = subprocess.run([require("mhs-server"), "-c", config, "--check"], capture_output=True)
    assert done.returncode == 2
    assert b"without a port" in done.stderr


@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("POST", {"Content-Type": None}, 415),
        ("POST", {"Content-Type": "text/plain; application/json"}, 415),
        ("POST", {"Content-Type": "application/x-www-form-urlencoded"}, 415),
        ("POST", {"Origin": "http://other.test"}, 403),
        ("POST", {"Origin": "null"}, 403),
        ("OPTIONS", {"Origin": "http://other.test", "Access-Control-Request-Method": "POST"}, 405),
        ("POST", {"Content-Type": "Application/JSON; charset=utf-8"}, 200),
    ],
)
def test_what_a_web_page_could_send(api, origin, method, headers, status):
    answer = api.ask("/v1/fetch", {"urls": [origin.url()]}, headers, method)
    assert (answer.status, len(origin.requests)) == (status, status == 200)
    assert not [name for name in answer.headers if name.lower().startswith("access-control")]


def test_a_token_guards_all_but_health_and_the_empty_page(make_api, origin):
    api = make_api(server={"token": TOKEN})
    order = {"urls": [origin.url()]}
    for stranger in Caller(api.server), Caller(api.server, TOKEN[:-1]):
        for request in [*zip(PRIVATE), ("/v1/fetch", order), ("/v1/first", order)]:
            answer = stranger.ask(*request)
            assert (answer.status, answer.json["error"]) == (401, "unauthorized")
            assert answer.headers["WWW-Authenticate"].startswith("Bearer")
        assert stranger.ask(f"/v1/status?token={TOKEN}").status == 401
        assert stranger.ask("/healthz").json == {"status": "ok"}
        assert stranger.ask("/").status == 200
    assert not origin.requests
    with api.connect() as connection:
        assert api.fetch(origin.url(), on=connection)[0]["ok"]
        assert api.ask("/metrics", on=connection).status == 200
        assert Caller(api.server).ask("/metrics", on=connection).status == 401


@pytest.mark.parametrize(("token", "status"), [("", 403), (TOKEN, 401)])
def test_trusted_networks(make_api, make_origin, token, status):
    make_origin("127.0.0.2")  # skips where there is no such address
    api = Caller(make_api(server={"token": token, "trusted_networks": "127.0.0.2"}).server)
    assert api.ask("/v1/status").status == status
    trusted = http.client.HTTPConnection("127.0.0.1", api.port, source_address=("127.0.0.2", 0))
    assert api.ask("/v1/status", headers={"Connection": "close"}, on=trusted).status == 200


def test_no_secret_comes_back(make_api, origin):
    api, gate = make_api(server={"token": TOKEN}), origin.gate()

    def locked(url):
        return url.replace("://", "://me:pa55word@")

    entries = [
        locked(origin.url("/basic/me/other")),
        locked(f"http://127.0.0.1:{free_port()}/"),
        locked("http://["),
        {"url": locked(origin.url()), "auth": "pa55word"},
        {"url": origin.url(), "headers": {"X-Key": "pa55word\n"}},
        {"first": [locked(origin.url("/status/500"))] * 2},
    ]
    with api.open("/v1/fetch", {"urls": [locked(gate.url)]}):
        gate.wait()
        replies = [api.ask("/v1/fetch", {"urls": entries}).body]
        replies += [api.ask(path).body for path in ["/", f"/{TOKEN}", *PRIVATE]]
    replies.append(api.ask("/v1/fetch", b'{"auth": ["me", "pa55word"').body)
    with api.raw(f"GET / HTTP/1.1\r\nAuthorization : Bearer {TOKEN}\r\n\r\n".encode()) as sock:
        replies.append(answer_from(sock).body)
    everything = b"".join(replies).decode() + api.server.log
    assert "me:***@" in everything
    assert "pa55word" not in everything
    assert TOKEN not in everything


def test_behind_the_manuals_proxy(make_api, make_nginx, origin, tmp_path):
    api = make_api({"allowed_hosts": "mhs.test"}, {"token": TOKEN}, engine={"egress": "any"})
    gate = origin.gate()
    manual = (ROOT / "docs/http.md").read_text(encoding="utf-8")
    location = re.search(r"```nginx\n(.*?)```", manual, re.S)[1].replace("2002", str(api.port))
    api.port = make_nginx(tmp_path, location).port
    order = {"urls": [gate.url, origin.url()]}
    with api.open("/mhs/v1/fetch", order, {"Host": "mhs.test"}) as response:
        assert json.loads(response.readline())["index"] == 1
        gate.wait()
    gate.wait_for_hangup()
    assert api.ask("/mhs/", headers={"Host": "other.test"}).status == 403


@pytest.mark.parametrize(
    "header",
    ["X-Forwarded-For", "Forwarded", "X-Real-IP", "X-Forwarded-Host", "Via", "CF-Connecting-IP"],
)
def test_a_forwarded_caller_is_not_a_local_one(api, origin, header):
    answer = api.ask("/v1/fetch", {"urls": [origin.url()]}, {header: "127.0.0.1"})
    assert (answer.status, origin.requests) == (401, [])
    statuses = [api.ask(path, headers={header: "a"}).status for path in ("/healthz", *PRIVATE)]
    assert statuses == [200, 401, 401, 401]


@pytest.mark.parametrize(("egress", "error"), [("auto", "blocked"), ("any", None)])
def test_a_forwarded_caller_with_the_token_reaches_public_addresses(
    make_api, origin, egress, error
):
    server = {"token": TOKEN, "trusted_networks": "127.0.0.0/8"}
    api, mark = make_api(server=server, engine={"egress": egress}), {"X-Forwarded-For": "a"}
    assert api.ask("/v1/status", headers=mark | {"Authorization": None}).status == 401
    with api.connect() as connection:  # a proxy carries many callers on one
        for url in origin.url(), {"url": origin.url(), "egress": "any"}:
            for path in "/v1/fetch", "/v1/first":
                assert api.fetch(url, on=connection)[0]["ok"]
                answer = api.ask(path, {"urls": [url]}, mark, on=connection)
                assert json.loads(answer.body)["error"] == error


def test_only_the_operator_sees_paths(make_api, origin):
    api, gate = make_api(server={"token": TOKEN, "trusted_networks": "127.0.0.0/8"}), origin.gate()
    api.fetch(origin.url("/bot1:SECRET/send"), "bot1:SECRET/send", origin.url("") + "\\SECRET")
    with api.open("/v1/fetch", {"urls": [origin.route("/SECRET", gate.hold)]}):
        gate.wait()
        assert json.dumps(api.status()).count("SECRET") == 4
        for token in None, "Bearer wrong":
            shown = [api.ask(path, headers={"Authorization": token}) for path in ("/", *PRIVATE)]
            assert not any(b"SECRET" in answer.body for answer in shown)
            assert [row["url"] for row in shown[1].json["transfers"]] == [origin.url("/") + "…"]
