"""The local authority, and what holds inside an intercepted CONNECT."""

import os
import ssl
import stat
from pathlib import Path

import pytest

from mhs_frontends.proxy.authority import LocalAuthority, UnusableAuthority
from tests.frontends.proxy.rig import WEBSOCKET, request, response_from, rest_of, sections


def test_the_authority_is_made_once_and_its_key_is_private(make_proxy, tls_origin):
    rig = make_proxy({"intercept": "yes"})
    folder = Path(rig.ca_file).parent
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()}
    assert modes == {"ca.key": 0o600, "ca.pem": 0o644}
    assert b"PRIVATE" not in (folder / "ca.pem").read_bytes()
    second = make_proxy({"intercept": "yes", "ca_dir": folder})
    with second.tls(f"localhost:{tls_origin.port}", rig.ca_file) as sock:
        sock.sendall(request("/text", headers={"Host": f"localhost:{tls_origin.port}"}))
        assert response_from(sock).text == "ok"


def test_the_default_folder_and_none_without_intercept(make_proxy, tmp_path):
    make_proxy({"ca_dir": ""}, env={"XDG_DATA_HOME": tmp_path})
    assert os.listdir(tmp_path) == []
    make_proxy({"intercept": "yes", "ca_dir": ""}, env={"XDG_DATA_HOME": tmp_path})
    assert (tmp_path / "mhs/authority/ca.pem").exists()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda folder: (folder / "ca.key").chmod(0o640), "chmod 600"),
        (lambda folder: (folder / "ca.key").unlink(), "missing"),
        (lambda folder: (folder / "ca.key").write_text("x"), "damaged"),
        (lambda folder: (folder / "ca.pem").write_bytes(LocalAuthority().certificate_pem), "pair"),
    ],
)
def test_an_unusable_authority_is_left_as_it_is(tmp_path, damage, words):
    LocalAuthority.in_folder(tmp_path)
    damage(tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(UnusableAuthority, match=words):
        LocalAuthority.in_folder(tmp_path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_an_unusable_authority_is_a_mistake_in_the_config(make_server, authority, tmp_path):
    (tmp_path / "ca.pem").write_text("")
    config = sections(authority.ca_file, {"intercept": "yes", "ca_dir": tmp_path})
    server = make_server(config, wait=False)
    assert server.process.wait() == 2
    assert "[frontend:proxy] the authority in ca_dir can't be used" in server.log


def test_nobody_is_contacted_before_a_request(make_proxy, names, make_origin, authority):
    origin = make_origin(tls=authority.server_context(["a.test"]))
    rig = make_proxy({"intercept": "yes"}, engine={"dns_servers": names.address})
    for host in ("[::1]", "a_b.test", "x" * 60 + "." + "y" * 60 + ".test"):
        rig.tls(f"{host}:{origin.port}").close()
    with rig.tls(f"a.test:{origin.port}") as sock:
        assert (names.queries, origin.connections) == ([], 0)
        sock.sendall(request("/text", headers={"Host": f"a.test:{origin.port}"}))
        assert response_from(sock).text == "ok"
    assert rig.logged(url=origin.url(host="a.test"))["status"] == 200


@pytest.mark.parametrize("headers", [{}, WEBSOCKET])
def test_the_origin_is_verified(intercepting, make_origin, authority, headers):
    misnamed = make_origin(tls=authority.server_context(["other.test"]))
    # One that the proxy's own authority vouches for is no better.
    own = LocalAuthority.in_folder(Path(intercepting.ca_file).parent).context_for("127.0.0.1")
    for origin in (misnamed, make_origin(tls=own)):
        with intercepting.tls(f"127.0.0.1:{origin.port}") as sock:
            sock.sendall(request("/", headers={"Host": f"127.0.0.1:{origin.port}"} | headers))
            response = response_from(sock)
        assert (response.status, response.headers["Mhs-Error"]) == (502, "certificate")
        assert origin.requests == []


def test_each_inner_host_is_held_to_the_lists(make_proxy, tls_origin):
    rig = make_proxy({"intercept": "yes"}, engine={"allow_hosts": "localhost, also.test"})
    refused = rig.ask(f"127.0.0.1:{tls_origin.port}", "CONNECT")
    assert (refused.status, "allow_hosts" in refused.text) == (403, True)
    for target, headers, status in [
        ("/text", {"Host": "other.test"}, 403),
        ("/text", {"Host": "other.test", "Content-Length": 5, "Expect": "100-continue"}, 403),
        ("/text", {"Host": "other.test"} | WEBSOCKET, 403),
        ("https://other.test/text", {"Host": "localhost"}, 403),
        ("/text", {"Host": "other.test/.localhost"}, 400),
        (".other.test/", {"Host": "localhost"}, 400),
        ("/text", {"Host": "Also.test:1"}, 200),
    ]:
        with rig.tls(f"localhost:{tls_origin.port}") as sock:
            sock.sendall(request(target, headers=headers))
            assert response_from(sock).status == status, (target, headers)
    assert [seen.headers["host"] for seen in tls_origin.requests] == ["Also.test:1"]


def test_one_inner_host_cannot_fill_the_cache_for_another(make_proxy, tls_origin):
    rig = make_proxy({"intercept": "yes"}, engine={"cache_dir": "cache"})
    kept = {"Cache-Control": "max-age=600"}
    tls_origin.route("/", lambda exchange: exchange.reply(200, exchange.headers["host"], kept))
    own = f"localhost:{tls_origin.port}"
    with rig.tls(own) as sock:
        for host in ("other.test", own):
            sock.sendall(request("/", headers={"Host": host}))
            assert response_from(sock).text == host


def test_a_client_that_distrusts_the_authority_is_logged(intercepting, tls_origin, authority):
    with pytest.raises(ssl.SSLCertVerificationError):
        intercepting.tls(f"localhost:{tls_origin.port}", authority.ca_file)
    line = intercepting.logged(url=f"localhost:{tls_origin.port}", error="tls")
    assert "must trust" in line["message"]


def test_a_slow_handshake_and_another_protocol_end(make_proxy, origin):
    rig = make_proxy({"intercept": "yes", "request_timeout": 1})
    target = f"127.0.0.1:{origin.port}"
    with rig.tunnel(target) as silent, rig.tunnel(target) as slow, rig.tunnel(target) as ssh:
        slow.sendall(b"\x16\x03\x01\x02\x00\x01")
        ssh.sendall(b"SSH-2.0-x\r\n")
        assert (rest_of(silent), rest_of(slow), response_from(ssh).status) == (b"", b"", 400)
    assert origin.connections == 0
