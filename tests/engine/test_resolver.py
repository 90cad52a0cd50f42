"""Host names through c-ares. tests/support/names.py says what each name does."""

import socket
import subprocess
import sys
from collections import Counter

import pytest

import mhs
from mhs.engine.resolver import ares, local_files
from tests.engine.helpers import errors, run_script
from tests.support import require, wait_for
from tests.support.helpers import missing


@pytest.fixture
def embed(embed, names):
    return lambda **settings: embed(**{"dns_servers": names.address, "retry_delay": 0} | settings)


def test_equal_names_are_merged_and_remembered(client, origin, make_origin, names):
    other_port = make_origin()
    urls = [server.url(host="slow-50.a.test") for server in (origin, other_port)] * 20
    assert not errors(client.fetch_all(urls))
    assert client.fetch(make_origin().url(host="slow-50.a.test")).ok
    assert names.queries == ["slow-50.a.test"]


def test_a_lookup_counts_as_connecting(client, origin):
    timings = client.fetch(origin.url(host="slow-200.a.test")).timings
    assert 0.19 < timings.connect <= timings.first_byte <= timings.total


def test_an_answer_lasts_for_its_ttl(client, origin, make_origin, names):
    moved, url = make_origin("127.0.0.2", origin.port), origin.url(host="ttl-1.a.test", close=1)
    lasting = origin.url(host="ttl-300.a.test", close=1)
    assert not errors(client.fetch_all([url, lasting]))
    names.addresses = {"ttl-1.a.test": ["127.0.0.2"], "ttl-300.a.test": ["127.0.0.2"]}
    wait_for(lambda: not errors(client.fetch_all([url, lasting])) and moved.requests)
    assert Counter(names.queries) == {"ttl-1.a.test": 2, "ttl-300.a.test": 1}


def test_old_addresses_stand_in_while_the_name_server_fails(client, origin, names):
    url = origin.url(host="ttl-0.a.test", close=1)
    assert client.fetch(url).ok
    names.failing = True
    wait_for(lambda: errors([client.fetch(url)]) or len(names.queries) > 3)
    assert client.fetch(url).ok


@pytest.mark.parametrize(
    ("name", "cause"),
    [("missing.a.test", "no such name"), ("empty.a.test", "the name has no address")],
)
def test_an_absent_name_is_neither_retried_nor_asked_again(client, origin, names, name, cause):
    pages = [*client.fetch_all([origin.url(host=name)] * 300, 300, retries=3)]
    pages.append(client.fetch(origin.url(host=name), retries=3))
    outcomes = {(page.error, page.message, page.attempts) for page in pages}
    assert (len(pages), outcomes) == (301, {("dns", f"can't resolve {name}: {cause}", 1)})
    assert names.queries.count(name) == 1


def test_a_temporary_failure_is_asked_again_without_any_retries(client, origin):
    page = client.fetch(origin.url(host="again-1.a.test"))
    assert (page.body, page.attempts) == (b"ok", 1)


def test_a_failure_for_ipv4_alone_is_not_taken_for_a_name_without_addresses(client, origin):
    assert not errors(client.fetch_all(origin.url(host=f"half-{n}.a.test") for n in (1, 2)))


@pytest.mark.parametrize("failures", [1, 2])
def test_a_failure_for_ipv4_does_not_leave_a_name_with_ipv6_alone(client, origin, names, failures):
    names.addresses[name := f"half-{failures}.a.test"] = ["::1", "127.0.0.1"]
    assert client.fetch(origin.url(host=name)).ok


@pytest.mark.parametrize("failures", [1, 2])
def test_a_failure_for_ipv6_is_not_taken_for_a_name_without_addresses(make_engine, names, failures):
    names.addresses[name := f"six-{failures}.a.test"] = ["::1"]
    rig, found = make_engine(dns_servers=names.address), []
    rig.engine.resolver.resolve(name, found.append)
    rig.run_until(lambda: found)
    assert found[0].addresses == ("::1",)


def test_a_search_goes_on_past_a_failing_domain(embed, origin, names, tmp_path, monkeypatch):
    (tmp_path / "conf").write_text("domain old.test\nsearch broken.test lan # c\noptions ndots:5\n")
    monkeypatch.setattr(local_files, "RESOLV_CONF", tmp_path / "conf")
    client = embed()
    assert client.fetch(origin.url(host="a.test")).ok
    assert names.queries == ["a.test.broken.test", "a.test.lan", "a.test"]
    assert client.fetch(origin.url(host="missing.test")).message.endswith("failed for the moment")


def test_a_name_gets_only_its_own_lines_of_the_hosts_file(
    make_engine, names, tmp_path, monkeypatch
):
    (hosts := tmp_path / "hosts").write_text(
        "127.0.0.1 localhost mine\n::1 localhost\n127.0.0.2 prod shared # staging\n"
        "127.0.0.3\tSTAGING shared\r\nnonsense prod\n"
    )
    monkeypatch.setattr(local_files, "HOSTS", hosts)
    rig = make_engine(dns_servers=names.address)

    def addresses(name):
        found = []
        rig.engine.resolver.resolve(name, found.append)
        rig.run_until(lambda: found)
        return " ".join(found[0].addresses)

    found = [addresses(name) for name in ("mine", "prod", "staging", "shared")]
    assert found == ["127.0.0.1", "127.0.0.2", "127.0.0.3", "127.0.0.2 127.0.0.3"]
    hosts.write_text("127.0.0.4 new\n")
    assert (addresses("new"), names.queries) == ("127.0.0.4", [])


def test_a_lasting_failure_is_transient_and_floods_nobody(client, origin, names):
    page = client.fetch(origin.url(host="again-3.a.test"), retries=1)
    assert (page.body, page.attempts, len(names.queries)) == (b"ok", 2, 4)


def test_a_name_server_that_does_not_answer(embed, origin):
    page = embed(dns_timeout=0.1).fetch(origin.url(host="silent.a.test"), retries=1)
    assert (page.error, page.attempts) == ("dns", 2)
    assert page.message == "can't resolve silent.a.test: the name server didn't answer within 0.1 s"


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"timeout": 0.1}, "timeout"),
        ({"connect_timeout": 0.1}, "timeout"),
        ({"stall_timeout": 0.1}, "stalled"),
    ],
)
def test_a_lookup_is_attempt_time(embed, origin, settings, error):
    page = embed(**settings).fetch(origin.url(host="silent.a.test"))
    assert (page.error, page.attempts) == (error, 1)


def test_the_second_name_server_stands_in(embed, origin, names):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as gone:
        gone.bind(("127.0.0.1", 0))
        closed = f"127.0.0.1:{gone.getsockname()[1]}"
    assert embed(dns_servers=[closed, names.address]).fetch(origin.url(host="a.test")).ok
    page = embed(dns_servers=closed, dns_timeout=0.5).fetch(origin.url(host="a.test"))
    assert page.error == "dns" and "the name server didn't answer" in page.message


@pytest.mark.slow
def test_a_slow_name_succeeds_after_many_quick_ones(embed, origin):
    """By then c-ares has shortened its timeout to fit the quick ones."""
    client = embed(dns_timeout=3.8)  # too short for its own tries to reach 2.5 s
    assert not errors(client.fetch_all([origin.url(host=f"n{n}.test") for n in range(30)], 1))
    assert client.fetch(origin.url(host="slow-2500.a.test")).ok


def test_a_dead_name_does_not_keep_its_channel_and_a_slow_one_outlives_it(
    make_engine, origin, names, monkeypatch
):
    """A channel's cache grows with every answer, and can only be dropped with the channel."""
    monkeypatch.setattr(ares, "_LOOKUPS_PER_CHANNEL", 5)
    rig = make_engine(dns_servers=names.address, dns_timeout=60)
    fetch = rig.channel().fetch
    hosts = [
        "slow-800.a.test",
        *(f"{kind}.n{n}.test" for n in range(20) for kind in ("silent", "a")),
    ]
    for host in hosts:
        fetch(origin.url(host=host), rig.keep, host)
    rig.run_until(lambda: len(rig.results) == 21)
    assert not errors(rig.results.values())
    assert len(rig.engine.resolver._sources["ares"]._channels) == 1


def test_dead_names_take_no_slot_and_delay_no_other(embed, origin, names):
    dead = [origin.url(host=f"silent.n{n}.test") for n in range(1100)]
    pages = embed(max_transfers=2, dns_timeout=60).fetch_all(
        [*dead, origin.url(host="a.test")], 2000
    )
    assert next(pages).ok
    assert len(set(names.queries)) > 600


def test_a_list_of_dead_names_leaves_room_for_another_client(make_server, connect, origin, names):
    server = make_server(
        scheduler={"instance_max": 1}, engine={"dns_servers": names.address, "dns_timeout": 60}
    )
    client = connect(server)
    with server.client() as line:
        line.send(*(f"get: {origin.url(host=f'silent.n{n}.test')}" for n in range(6000)))
        wait_for(lambda: names.queries)
        assert client.fetch(origin.url(host="a.test"), deadline=10).ok
        assert names.queries.index("a.test") < 3000
        assert line.reply()


def test_a_burst_of_names_comes_at_the_name_server_s_pace(embed, origin, names, monkeypatch):
    # Or else more are let go after a moment, while late requests are still within their deadline.
    monkeypatch.setattr("mhs.engine.resolver.resolver._RECENT_FOR", 60)
    urls = [origin.url(host=f"silent.n{n}.test") for n in range(1000)]
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as mute:
        mute.bind(("127.0.0.1", 0))
        client = embed(dns_servers=f"127.0.0.1:{mute.getsockname()[1]}")
        pages = list(client.fetch_all(urls, 1000, deadline=0.5))
    assert 0 < sum(page.attempts for page in pages) <= 512


def test_every_address_is_tried(client, make_origin, names):
    last = make_origin("127.0.0.3")
    names.addresses["a.test"] = ["::1", "127.0.0.2", "127.0.0.3", "127.0.0.4"]
    assert client.fetch(last.url(host="a.test")).ok


def test_a_name_with_ipv6_alone(client, make_origin, names):
    try:
        origin = make_origin("::1")
    except OSError:
        pytest.skip("this machine has no IPv6")
    names.addresses["a.test"] = ["::1"]
    assert client.fetch(origin.url(host="a.test")).ok


def test_the_guard_judges_the_address(embed, make_origin, names):
    denied = make_origin("127.0.0.2")
    names.addresses["a.test"] = ["127.0.0.2"]
    assert embed(egress_deny="127.0.0.2").fetch(denied.url(host="a.test")).error == "blocked"
    assert denied.connections == 0


def test_a_certificate_is_checked_against_the_name(embed, tls_origin, authority):
    page = embed(ca_file=authority.ca_file).fetch(tls_origin.url(host="other.test"))
    assert page.error == "certificate"


def test_some_names_are_never_sent_to_a_name_server(embed, origin, names):
    client = embed()
    assert not errors(client.fetch_all(origin.url(host=h) for h in ("localhost", "a.localhost")))
    assert client.fetch(origin.url(host="hidden.onion")).error == "dns"
    proxied = embed(proxy=f"127.0.0.1:{origin.port}").fetch("http://behind.test/")
    assert proxied.status and not names.queries


@pytest.mark.parametrize("name", ["-a.b.test", "a-.b.test", "_a.b.test", "a.b.test."])
def test_odd_names_reach_libcurl(client, origin, name):
    assert not errors([client.fetch(origin.url(host=name), deadline=5)])


def test_the_longest_name(client, origin, names):
    longest = ("a" * 60 + ".") * 4 + "aaaa.test"
    assert not errors(client.fetch_all(origin.url(host=longest + end) for end in ("", ".")))
    page = client.fetch(origin.url(host="a" + longest), deadline=5)
    assert page.message.endswith("no such name") and set(names.queries) == {longest}


@pytest.mark.skipif(sys.platform != "linux", reason="counts descriptors in /proc")
def test_a_forked_child_keeps_no_socket_of_a_closed_client(origin, names):
    source = """
        import os, sys, warnings, mhs
        warnings.simplefilter("ignore")  # about forking with threads
        def descriptors_after_a_fetch():
            with mhs.embedded(dns_servers=sys.argv[1]) as client:
                assert client.fetch(sys.argv[2]).ok
            return len(os.listdir("/proc/self/fd"))
        descriptors_after_a_fetch()
        if os.fork():
            os.wait()
        else:
            counts = [descriptors_after_a_fetch() for _ in range(4)]
            print(counts[-1] - counts[0])
    """
    assert run_script(source, names.address, origin.url(host="a.test")) == 0


def test_search_domains_apply_unless_the_name_ends_in_a_dot(origin, names):
    script = """
        import json, sys, mhs
        with mhs.embedded(dns_servers=sys.argv[1]) as client:
            print(json.dumps([client.fetch(url).error for url in sys.argv[2:]]))
    """
    urls = [origin.url(host=host) for host in ("wiki", "wiki.", "a.test.")]
    outcomes = run_script(script, names.address, *urls, env={"LOCALDOMAIN": "office.test"})
    assert outcomes == [None, "dns", None]
    assert names.queries == ["wiki.office.test", "wiki", "a.test"]


def test_the_hosts_file_comes_first(origin, make_origin, names, tmp_path):
    other = make_origin("127.0.0.2", origin.port)
    (tmp_path / "hosts").write_text("127.0.0.2 other shared\n127.0.0.1 missing.a.test shared\n")
    mount = 'mount --bind "$0" /etc/hosts && exec "$@"'
    prefix = [require("unshare"), "-rm", "sh", "-c", mount, tmp_path / "hosts"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        missing("a private hosts file needs user namespaces")
    script = "import sys, mhs; print(mhs.embedded(dns_servers=sys.argv[1]).fetch(sys.argv[2]).text)"
    command = [sys.executable, "-c", script, names.address, origin.url(host="missing.a.test")]
    assert subprocess.check_output([*prefix, *command]) == b"ok\n"
    assert not (names.queries or other.requests)


def test_names_beyond_dns_go_to_the_system(origin, names, resolver):
    script = """
        import json, sys, mhs
        with mhs.embedded(dns_servers=sys.argv[1]) as client:
            print(json.dumps(client.fetch(sys.argv[2]).text))
    """
    url = origin.url(host="printer.beyond.local")
    assert run_script(script, names.address, url, env=resolver.env) == "ok"
    assert resolver.lookups(".beyond.local") and not names.queries


def test_hosts_that_come_back_after_hundreds_of_others(client, origin, names):
    """Meanwhile their entries have left libcurl's cache, but not the resolver's."""
    urls = [origin.url(host=f"n{n}.test", close=1) for n in range(250)]
    for concurrency in (50, 3):
        assert not errors(client.fetch_all(urls, concurrency, deadline=10))
    assert len(set(names.queries)) == 250


@pytest.mark.parametrize("taken", [0, 40])
def test_more_hosts_than_descriptors(origin, names, taken):
    """With some `taken` by the program, idle connections are what must make room."""
    script = """
        import json, os, resource, sys, mhs
        server, taken, *urls = sys.argv[1:]
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        with mhs.embedded(dns_servers=server) as client:
            held = [os.dup(0) for _ in range(int(taken))]
            pages = client.fetch_all(urls, concurrency=30, deadline=8)
            print(json.dumps([page.error and page.message for page in pages]))
    """
    urls = [origin.url(host=f"n{n}.test") for n in range(150)]
    assert run_script(script, names.address, taken, *urls) == [None] * 150


@pytest.mark.parametrize(
    "settings",
    [
        {"dns_servers": "ns.example.org"},
        {"dns_servers": "127.0.0.1:0"},
        {"dns_servers": "127.0.0.1", "resolver": "system"},
    ],
)
def test_name_servers_that_cannot_be_used(settings):
    with pytest.raises(mhs.ConfigError, match="dns_servers"):
        mhs.embedded(**settings)
