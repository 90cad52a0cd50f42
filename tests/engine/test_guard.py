"""The ranges are tested as a pure function. Sockets go only to this test's servers on loopback."""

from ipaddress import ip_network

import pytest

from mhs.config import Config, ServerSettings
from mhs.engine.guard import Guard, destination, is_public, refusal

NOT_PUBLIC = """
    0.0.0.0 0.1.2.3 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 127.9.9.9 169.254.0.1
    172.16.0.0 172.31.255.255 192.0.0.8 192.0.2.1 192.168.1.1 198.19.0.1 203.0.113.1 224.0.0.1
    240.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:10.0.0.1 ::ffff:0.0.0.0 64:ff9b::a00:1
    64:ff9b:1::1 2001::1 2001:db8::1 2002:7f00:1:: fc00::1 fd12::1 fe80::1 fe80::1%1 ff02::1
"""
PUBLIC = """
    9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255
    ::ffff:11.0.0.1 64:ff9b::b00:1 2002:b00:1:: 2600::1
"""
SPELLINGS = ["127.0.0.2", "127.2", "2130706434", "0x7f.0.0.2", "0177.0.0.02", "127.0.0.2."]
SPELLINGS += ["%31%32%37.0.0.2", "１２７.０.０.２", "[::ffff:127.0.0.2]", "[0:0::ffff:7f00:2]"]


def test_what_is_public():
    assert [text for text in NOT_PUBLIC.split() if is_public(destination(text))] == []
    assert [text for text in PUBLIC.split() if not is_public(destination(text))] == []


def test_deny_beats_allow_in_every_form_of_an_address():
    allow, deny = [ip_network("10.0.0.0/8")], [ip_network("10.1.0.0/16"), ip_network("11.0.0.0/8")]
    assert refusal(destination("10.2.0.1"), True, allow, deny) is None
    assert "not a public" in refusal(destination("192.168.0.1"), True, allow, deny)
    for text in ("10.1.0.1", "::ffff:10.1.0.1", "64:ff9b::b00:1", "2002:b00:1::"):
        assert "egress_deny" in refusal(destination(text), True, allow, deny)


@pytest.mark.parametrize(("host", "refused"), [("127.0.0.1", False), ("0.0.0.0", True)])
def test_auto_depends_on_where_the_server_listens(host, refused):
    guard = Guard(Config(server=ServerSettings(host=host)))
    assert bool(guard.refusal("10.0.0.1", 80)) is refused


def test_own_ports_in_every_form():
    guard = Guard(Config())
    guard.set_own_ports([("127.0.0.1", 2000), ("0.0.0.0", 2001)])
    assert all(guard.refusal(host, 2000) for host in ("127.0.0.1", "::ffff:127.0.0.1", "0.0.0.0"))
    assert guard.refusal("127.0.0.9", 2001)
    assert guard.refusal("127.0.0.9", 2000) is guard.refusal("127.0.0.1", 2002) is None


@pytest.mark.parametrize(
    "settings", [{"egress_deny": "127.0.0.2"}, {"egress": "public", "egress_allow": "127.0.0.1"}]
)
def test_no_spelling_or_redirect_gets_past(embed, origin, make_origin, settings):
    denied, client = make_origin("127.0.0.2"), embed(retries=1, **settings)
    urls = [denied.url(host=host) for host in SPELLINGS]
    urls += [origin.url("/redirect", to=url) for url in urls]
    for page in client.fetch_all([*urls, denied.url().replace("http", "ftp")]):
        assert (page.error, page.attempts) == ("blocked", 1), page.url
        assert "127.0.0.2" in page.message
    assert denied.connections == 0
    assert client.fetch(origin.url()).ok


def test_the_servers_own_ports_are_always_refused(make_server, connect, origin):
    server = make_server(engine={"egress": "any"}, scheduler={"instance_min": 2})
    ports = [*server.ports.values(), *server.wait_for_report(lambda r: len(r.ports) == 2).ports]
    urls = [f"http://{host}:{port}/" for port in ports for host in ("127.1", "[::ffff:127.0.0.1]")]
    urls += [origin.url("/redirect", to=url) for url in urls]
    for client in (connect(server), connect(server)):
        assert {page.error for page in client.fetch_all(urls)} == {"blocked"}
