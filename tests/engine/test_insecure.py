"""The option `insecure`, and that its connections and TLS sessions serve nobody else."""

import pytest

import mhs


def test_a_server_has_to_allow_it(server, make_server, connect, embed, tls_origin):
    for client in (connect(server), embed(allow_insecure=False)):
        page = client.fetch(tls_origin.url(), insecure=True)
        assert (page.error, "allow_insecure" in page.message) == ("blocked", True)
        assert client.fetch(tls_origin.url(), insecure=False).error == "certificate"
    allowing = make_server(engine={"allow_insecure": "yes"})
    assert connect(allowing).fetch(tls_origin.url(), insecure=True).body == b"ok"


def test_it_accepts_another_name_and_follows_redirects(client, origin, make_origin, authority):
    impostor = make_origin(tls=authority.server_context(["other.test"]))
    assert client.fetch(origin.url("/redirect", to=impostor.url()), insecure=True).body == b"ok"


@pytest.mark.parametrize("keep_alive", ["60", "0"])
@pytest.mark.parametrize("tls_version", ["TLSv1.2", "TLSv1.3"])
@pytest.mark.parametrize(("version", "protocol"), [("1.1", "HTTP/1.1"), ("2", "HTTP/2.0")])
def test_a_verified_request_gets_nothing_unverified(
    embed, make_nginx, tmp_path, version, protocol, tls_version, keep_alive
):
    """Without keep-alive there is no connection to reuse, but a TLS session to resume."""
    (tmp_path / "page").write_text("page")
    extra = f"keepalive_timeout {keep_alive}; ssl_protocols {tls_version};"
    nginx = make_nginx(tmp_path, extra + "ssl_session_cache shared:tests:1m;")
    client, url = embed(http_version=version), nginx.url("/page", tls=True)
    for _ in range(3):
        assert client.fetch(url, insecure=True).body == b"page"
        assert client.fetch(url).error == "certificate"
    assert {request[0] for request in nginx.requests} == {protocol}
    if keep_alive != "0":
        assert len({request[2] for request in nginx.requests}) == 1
    mixed = [mhs.Request(f"{url}?{lax}", insecure=lax) for lax in (True, False) * 10]
    outcomes = {(page.url.partition("?")[2], page.error) for page in client.fetch_all(mixed)}
    assert outcomes == {("True", None), ("False", "certificate")}
